# Exceeds the paper's PCP on LSP after a few minutes on two CPU cores.
extends: idpr-lsp
data:
  svm_negatives: 0.04
person_pixels: 132
crop_pixels: 160
types: 8
augmentation:
  any_angle: 0.06
  occlusion: 0.2
network:
  channels: 64
training:
  steps: 700
  backbone_lr: 0.0008
svm:
  views: 100
  latent_passes: 1
inference:
  pyramid: {levels_per_octave: 1}
