# The R-CNN on your own data set, for a GPU: limbwise train rcnn-large data.path=DIRECTORY
extends: rcnn
network:
  backbone: convnext_tiny.fb_in22k
  channels: 128
training:
  lr: 0.001
  backbone_lr: 0.0001
second_stage:
  network: {backbone: vit_base_patch14_dinov2.lvd142m, channels: 192, crop_pixels: 256}
  training: {batch_size: 32, lr: 0.001, layer_decay: 0.8}
