# One network for people, keypoints and actions: under an hour on two cores that have bf16.
method: rcnn
data:
  sources:
    coco: {path: coco, weight: 0.7, train: train, test: val, holdout: permutation}
    stanford40: {path: stanford40, weight: 0.3, train: train, test: test, holdout: permutation}
  action_renames:  # To the names of VOC's ten actions.
    playing_guitar: playinginstrument
    playing_violin: playinginstrument
    riding_a_bike: ridingbike
    riding_a_horse: ridinghorse
    taking_photos: takingphoto
    using_a_computer: usingcomputer
    walking_the_dog: walking
network:
  backbone: convnext_pico.d1_in1k
loss_weights: {detection: 1, pose: 1, action: 2}
training:
  steps: 5000
