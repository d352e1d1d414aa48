"""Rescoring, duplicate suppression and calibration error, against worked answers."""

import numpy as np
import pytest
import torch
from scipy.special import expit

from limbwise.evaluation.reports.calibration import measure_calibration
from limbwise.models.layers.feature_pyramid import DenseFeatures
from limbwise.models.rcnn.second_stage.rescoring import Calibration, refine_detections
from limbwise.recipes.loading import load_recipe
from limbwise.structures.person import Person
from limbwise.trainers.network.schedule import TrainingConfig, build_optimizer, freeze_blocks
from limbwise.trainers.registry import TRAINERS


def test_detections_are_rescored_by_present_keypoints_and_duplicates_are_dropped():
    box = np.array([0, 0, 100, 100])
    people = [
        Person(score, box, None, np.zeros((2, 2)), np.ones(2), {"run": score})
        for score in (0.9, 0.8, 0.7)
    ]
    measurements = np.array(
        [
            [[10, 10, 0.25, 9], [90, 90, 0.25, 9]],
            [[11, 10, 0.81, 9], [90, 91, 0.01, -20]],  # The first's pose, with an absent keypoint.
            [[60, 10, 0.25, 0], [30, 90, 0.25, 0]],
        ]
    )
    calibration = Calibration(weights=(1, 0, 0), bias=-1, quality_exponent=0.5)

    images = [([], measurements[:0]), (people[:1], measurements[:1]), (people, measurements)]
    empty, (single,), instances = refine_detections(images, calibration)
    refined = [instance.person for instance in instances]

    assert (empty, single.person.score) == ([], pytest.approx(0.45))
    assert [person.score for person in refined] == pytest.approx([0.72, 0.35], abs=1e-3)
    assert refined[0].actions == {"run": refined[0].score}
    np.testing.assert_allclose(refined[0].keypoint_scores, expit([8, -21]))


def test_without_calibration_a_diffuse_heatmap_has_low_confidence_whatever_the_presence():
    person = Person(0.9, np.array([0, 0, 100, 100]), None, np.zeros((2, 2)), np.ones(2), {})
    measurement = np.array([[10, 10, 0.9, 15], [90, 90, 0.2, 15]])
    refined = refine_detections([([person], measurement[None])], Calibration())[0][0].person
    np.testing.assert_allclose(refined.keypoint_scores, [0.81, 0.18], atol=1e-5)


def test_calibration_error_weighs_each_bin_by_its_count():
    scores = np.array([0.05, 1.0, 0.9, 0.95])
    mean_scores, hit_rates, error = measure_calibration(scores, np.array([1, 1, 1, 0], bool))
    np.testing.assert_allclose([mean_scores, hit_rates], [[0.05, 0.95], [1, 2 / 3]])
    assert error == pytest.approx((0.95 + 3 * (0.95 - 2 / 3)) / 4)


def test_dinov2_gives_stride_4_features_and_its_learning_rates_decay_by_block():
    network = DenseFeatures("vit_small_patch14_dinov2", pretrained=False, width=8, stride=4)
    assert network.encode(torch.zeros(1, 32, 80, 3)).shape == (1, 8, 20, 8)

    optimizer = build_optimizer(network, TrainingConfig(lr=3, backbone_lr=1, layer_decay=0.5))
    rates = {id(p): group["lr"] for group in optimizer.param_groups for p in group["params"]}
    transformer = network.backbone.trunk.model
    parameters = [transformer.pos_embed, *(transformer.blocks[i].mlp.fc1.weight for i in (0, 11))]
    assert [rates[id(parameter)] for parameter in parameters] == [0.5**12, 0.5**11, 1]
    assert rates[id(network.upsampling[0][0].weight)] == 3


def test_frozen_blocks_are_the_first_ones_and_the_layers_before_them():
    network = DenseFeatures("test_vit", pretrained=False, width=8, stride=4)
    freeze_blocks(network, 2)
    transformer = network.backbone.trunk.model
    assert not transformer.pos_embed.requires_grad
    trained = [block.mlp.fc1.weight.requires_grad for block in transformer.blocks]
    assert trained == [False, False, True, True, True, True]


def test_the_smaller_batch_of_two_stages_limits_the_workers():
    get_min_batch_size = TRAINERS["rcnn"].get_min_batch_size
    assert get_min_batch_size(load_recipe("rcnn-coco", ["training.batch_size=64"])) == 8
    assert get_min_batch_size(load_recipe("rcnn-joint", ["training.batch_size=64"])) == 64
