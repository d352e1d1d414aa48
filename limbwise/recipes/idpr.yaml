# IDPR on your own data set: limbwise train idpr data.path=DIRECTORY
estimate: true
data:
  root: .
  path: null
  negatives: null
