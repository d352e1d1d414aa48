# The whole IDPR pipeline on generated scenes. It reads no data set and downloads nothing.
data:
  scenes: 1000
  svm_photos: 0.1
  svm_negatives: 0.15
person_pixels: 64
crop_pixels: 96
types: 6
augmentation:
  rotation: 10
  any_angle: 0
  scale: 0.15
  occlusion: 0.3
network:
  kind: dense
  backbone: test_convnext2
  pretrained: false
  channels: 48
training:
  steps: 1200
  batch_size: 16
  backbone_lr: 0.003
svm:
  views: 200
