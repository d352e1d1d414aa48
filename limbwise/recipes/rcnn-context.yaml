# The joint network, which also learns the four objects that context rescoring reads.
extends: rcnn-joint
data:
  sources:
    voc: {path: voc/VOC2012, weight: 0.08, train: train, test: null}
  objects: [horse, bicycle, motorbike, tvmonitor]
