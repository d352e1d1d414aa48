# A small version of sweep-lambda, on generated scenes.
extends: demo-rcnn
data:
  scenes: 400
  validation: 0.2
network:
  backbone: test_convnext
  channels: 32
training:
  steps: 400
  batch_size: 4
search:
  algorithm: optuna
  trials: 4
  early_rungs: 1
  space:
    loss_weights.detection: {low: 0.25, high: 4, log: true}
    loss_weights.pose: {low: 0.25, high: 4, log: true}
    loss_weights.action: {low: 0.25, high: 4, log: true}
  objective: {person_ap: 1, apk: 1, action_map: 1}
