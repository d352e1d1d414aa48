# IDPR on LSP with a pretrained backbone: 25 minutes on two CPU cores that have bf16.
data:
  path: lsp
  negatives: negatives
  labels: observer
types: 13
network:
  kind: dense
  backbone: convnext_atto.d2_in1k
training:
  steps: 5000
  batch_size: 16
svm:
  objective: loss_augmented
