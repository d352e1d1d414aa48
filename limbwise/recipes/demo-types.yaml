# A small version of sweep-types, on generated scenes.
extends: demo-idpr
data:
  scenes: 400
  validation: 0.25
network:
  backbone: test_convnext
  channels: 32
training:
  steps: 400
refit:
  trunk_types: 6
  views: 1000
svm:
  views: 40
  latent_passes: 1
search:
  space:
    types: [2, 6]
    svm.ranking_c: [0.1, 1]
  objective: {pcp: 1}
