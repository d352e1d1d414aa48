# People and keypoints on COCO for a GPU: a detector, then DINOv2 on a crop of each person.
method: rcnn
data:
  sources:
    coco: {path: coco, train: train, test: val, holdout: permutation}
crop_pixels: 448
network:
  backbone: convnext_tiny.fb_in22k
  channels: 128
loss_weights: {detection: 1, pose: 0.5, action: 0}
training:
  steps: 2500
  batch_size: 16
  lr: 0.001
  backbone_lr: 0.0001
second_stage:
  enabled: true
  network: {backbone: vit_base_patch14_dinov2.lvd142m, channels: 192, crop_pixels: 256}
  training: {steps: 4000, batch_size: 32, lr: 0.001, backbone_lr: 0.0001, layer_decay: 0.8}
inference:
  image_pixels: 608
