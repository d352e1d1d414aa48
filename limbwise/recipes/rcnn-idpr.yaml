# People and keypoints on COCO, with IDPR's tree as the keypoint head.
method: rcnn
data:
  sources:
    coco: {path: coco, train: train, test: val, holdout: permutation}
network:
  keypoint_head: idpr
loss_weights: {detection: 1, pose: 2, action: 0}
training:
  steps: 3000
