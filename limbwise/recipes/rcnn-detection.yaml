# The paper's Detection R-CNN.
extends: rcnn-joint
loss_weights: {detection: 1, pose: 0, action: 0}
