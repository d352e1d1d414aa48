# The whole R-CNN pipeline on generated scenes. It reads no data set and downloads nothing.
method: rcnn
data:
  scenes: 800
crop_pixels: 128
regions_per_image: 24
augmentation: {scale: 0.2}
network:
  backbone: test_convnext2
  pretrained: false
  channels: 48
  hidden: 128
proposals:
  count: 40
training:
  steps: 1000
  lr: 0.003
  backbone_lr: 0.003
inference:
  image_pixels: 184
  regions: 10
