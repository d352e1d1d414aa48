# People and keypoints on COCO: a detector, then DINOv2 on a crop of each person.
method: rcnn
data:
  sources:
    coco: {path: coco, train: train, test: val, holdout: permutation}
crop_pixels: 256
loss_weights: {detection: 1, pose: 0.5, action: 0}
training:
  steps: 1200
second_stage:
  enabled: true
  network: {backbone: vit_small_patch14_dinov2.lvd142m, crop_pixels: 192}
  training:
    steps: 2000
    batch_size: 8
    lr: 0.002
    backbone_lr: 0.00005
    layer_decay: 0.8
    frozen_blocks: 4
