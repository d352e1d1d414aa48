# The paper's Action R-CNN.
extends: rcnn-joint
loss_weights: {detection: 0, pose: 0, action: 1}
