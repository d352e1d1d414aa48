# IDPR on your own data set, for a GPU: limbwise train idpr-large data.path=DIRECTORY
extends: idpr
network:
  backbone: convnext_tiny.fb_in22k
  channels: 192
training:
  lr: 0.001
  backbone_lr: 0.0001
