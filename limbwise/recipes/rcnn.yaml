# The R-CNN on your own data set: limbwise train rcnn data.path=DIRECTORY
method: rcnn
estimate: true
data:
  root: .
  validation: 0.15
