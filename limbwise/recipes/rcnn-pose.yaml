# The paper's Pose R-CNN.
extends: rcnn-joint
loss_weights: {detection: 0, pose: 1, action: 0}
