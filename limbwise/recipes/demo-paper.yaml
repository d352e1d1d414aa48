# idpr-lsp-paper at a size for a CPU, on generated scenes. It downloads nothing.
extends: idpr-lsp-paper
data:
  scenes: 400
  svm_negatives: 0.2
person_pixels: 64
crop_pixels: 96
types: 4
network:
  channels: 32
  hidden: 256
  dropout: 0.2
training:
  steps: 2000
  batch_size: 128
  lr: 0.03  # At the paper's 0.005, so short a schedule leaves the network untrained.
svm:
  views: 200
inference:
  pyramid:
    levels_per_octave: 2
