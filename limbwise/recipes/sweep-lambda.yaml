# The R-CNN's three loss weights, by Optuna. ASHA stops poor trials at 1/4 and 1/2 of the steps.
extends: rcnn-joint
search:
  algorithm: optuna
  trials: 16
  early_rungs: 2
  space:
    loss_weights.detection: {low: 0.25, high: 4, log: true}
    loss_weights.pose: {low: 0.25, high: 4, log: true}
    loss_weights.action: {low: 0.25, high: 4, log: true}
  objective: {person_ap: 1, apk: 1, action_map: 1}
