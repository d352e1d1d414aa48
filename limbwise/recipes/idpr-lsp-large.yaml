# IDPR on LSP's own labels for a GPU, with DINOv2 as its backbone.
extends: idpr-lsp-best
person_pixels: 212
crop_pixels: 256
network:
  backbone: vit_base_patch14_dinov2.lvd142m
  channels: 192
training:
  steps: 3000
  batch_size: 32
  lr: 0.001
  backbone_lr: 0.0001
  layer_decay: 0.8
svm:
  views: 200
