# IDPR as Chen and Yuille trained it. At this size it needs a GPU.
data:
  path: lsp
  negatives: negatives
  labels: observer
  svm_photos: 0.05
  svm_negatives: 0.41
person_pixels: 132  # The person size in LSP's images.
types: 13
background_share: 0.1
augmentation: &flips_and_rotations
  any_angle: 1
  angle_step: 9
  scale: 0
  shift: 0
  colour: 0
  occlusion: 0
network:
  kind: patch
training:
  steps: 60000
  batch_size: 512
  optimizer: sgd
  lr: 0.005
  weight_decay: 0.0005
  schedule: thirds
  max_gradient_norm: null
svm:
  objective: hinge
  views: 2000
  augmentation: *flips_and_rotations
  pyramid:
    levels_per_octave: 3
inference:
  flip: false
  pyramid:
    levels_per_octave: 10
