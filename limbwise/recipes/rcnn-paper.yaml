# As Gkioxari et al. built it: AlexNet on warped selective-search regions. It needs a GPU.
extends: rcnn-joint
crop_pixels: 512
regions_per_image: 32
augmentation: {scale: 0, colour: 0}
network:
  backbone: alexnet
  regions: warp
  hidden: 4096
  box_regression: false
  keypoint_head: regression
proposals:
  source: selective_search
training:
  steps: 70000
  batch_size: 4
  optimizer: sgd
  lr: 0.001
  backbone_lr: 0.001
  weight_decay: 0.0005
  schedule: thirds
