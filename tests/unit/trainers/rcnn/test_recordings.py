"""The settings and the training examples for labels without boxes."""

from pathlib import Path

import numpy as np
import pytest

from limbwise.api.training.pipeline_factory import PipelineFactory
from limbwise.config import flatten_keys
from limbwise.media.sources import ImageFile
from limbwise.structures.boxes import derive_box
from limbwise.structures.sample import Instance, Sample
from limbwise.trainers.rcnn.config import RcnnConfig
from limbwise.trainers.rcnn.second_stage.estimates import estimate_for_recordings
from tests import arena
from tests.helpers import create_training_loop


def estimate_settings(pose, image_side, counts):
    pose = np.array(pose, float)
    person = Instance(derive_box(pose, 32), keypoints=pose, has_derived_box=True)
    samples = [Sample(0, ImageFile(Path()), (person,) * n, size=(image_side,) * 2) for n in counts]
    return flatten_keys(estimate_for_recordings(RcnnConfig(), samples, has_second_stage=True))


@pytest.mark.parametrize(("length", "image_side"), [(15, 640), (15, 3712), (1000, 3712)])
def test_the_detector_sees_any_subject_at_a_usable_size(length, image_side):
    settings = estimate_settings([[0, 0], [length, 0]], image_side, [2] * 5)
    assert 20 <= 1.3 * length * settings["inference.image_pixels"] / image_side <= 64


def test_one_widely_spread_upright_instance_is_read_from_the_whole_image():
    settings = estimate_settings([[100, 500], [600, 300]], 800, [1] * 5)
    assert settings["second_stage.network.region"] == "image"
    assert "augmentation.any_angle" not in settings


@pytest.mark.parametrize(("counts", "expected"), [([3] * 19 + [2], 3), ([2] * 19 + [3], None)])
def test_the_number_of_instances_is_known_only_if_it_is_constant(counts, expected):
    assert estimate_settings([[5, 5]], 640, counts)["inference.max_instances"] == expected


def test_estimates_are_printed_and_stated_keys_win(tmp_path, capsys):
    overrides = [f"data.path={arena.write_project(tmp_path / 'project', 6)}"]
    factory = PipelineFactory(tmp_path)
    recipe = factory.resolve("rcnn", [*overrides, "training.steps=5000"])
    assert (recipe.augmentation.any_angle, recipe.second_stage.training.steps) == (1, 5000)
    assert "inference.max_instances=2" in capsys.readouterr().err
    recipe = factory.resolve("rcnn", [*overrides, "second_stage.enabled=false"])
    assert recipe.network.keypoint_head == "heatmap"


def test_rotated_examples_keep_their_keypoints_and_boxes_on_the_fish(tmp_path):
    overrides = [f"data.path={arena.write_project(tmp_path / 'project', 6)}", *arena.TRAINING]
    examples = create_training_loop(
        tmp_path, "rcnn", [*overrides, "augmentation.colour=0"]
    ).examples
    headings = []
    for example in map(examples.__getitem__, range(30)):
        for pose, labelled, box in zip(
            example["keypoints"], example["labelled"], example["boxes"], strict=True
        ):
            if labelled.all() and (pose < 95).all():
                x, y = pose[0].round().astype(int)
                assert example["images"][y, x, 0] > 200 > example["images"][y, x, 1]
                np.testing.assert_allclose(box, derive_box(pose, 0).clip(0, 96), atol=1e-3)
                headings.append(np.arctan2(*(pose[0] - pose[4])))
    assert np.histogram(headings, 4, (-np.pi, np.pi))[0].min() > 0
