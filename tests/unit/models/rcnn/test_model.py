"""Batched inference, its device synchronisation, and the saved description."""

import json
import shutil
from contextlib import nullcontext
from copy import deepcopy
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_map_only

import limbwise
from limbwise.media.images import read_image
from limbwise.models.rcnn.architecture import Architecture
from limbwise.models.rcnn.batching import iterate_input_batches
from limbwise.models.rcnn.scoring import ScoringConfig
from tests.unit.models.rcnn.factories import WARPED, create_architecture, create_model

STORED = Path(__file__).parents[3] / "stored"
BOXES = np.array([[5.0, 5, 40, 30], [20, 2, 70, 35], [50, 10, 60, 30]])


@pytest.fixture(scope="module")
def images():
    """The first three have the same padded shape."""
    scene = read_image(STORED / "scene.png")
    return [scene, scene[::-1].copy(), scene[2:-2, ::-1].copy(), scene[:40].copy()]


@pytest.fixture(scope="module")
def svm_model():
    """A model that takes every score from an SVM."""
    rng = np.random.default_rng(0)
    shapes = {
        "svm_person": (1, 18),
        "svm_keypoints": (14, 20),
        "svm_fc6": (2, 17),
        "svm_context": (2, 5),
    }
    choices = ScoringConfig(
        person="svm", keypoints="svm", action="svm_fc6", context=True, action_detection="svm_fc6"
    )
    svms = {name: rng.normal(0, 0.2, shape) for name, shape in shapes.items()}
    return create_model(create_architecture()).replace_svms(svms, choices)


@pytest.fixture(scope="module")
def tree_model():
    return limbwise.load(STORED / "rcnn-v2")


def stack_people(people):
    rows = [
        [p.score, *p.box, *p.keypoints.ravel(), *p.keypoint_scores, *p.actions.values()]
        for p in people
    ]
    return np.array(rows)


@pytest.mark.parametrize("fixture_name", ["svm_model", "tree_model"])
def test_a_batch_gives_the_results_of_single_images(request, images, fixture_name):
    model = request.getfixturevalue(fixture_name)
    boxes = [BOXES, BOXES[:0], BOXES[1:2], BOXES[:2]]
    detected = model.predict_batch(images, min_score=0)
    described = model.predict_batch(images, boxes=boxes)
    assert all(detected)
    assert [len(people) for people in described] == [3, 0, 1, 2]
    for index, image in enumerate(images):
        expected = stack_people(model.predict(image, min_score=0))
        np.testing.assert_allclose(stack_people(detected[index]), expected, atol=1e-3)
        expected = stack_people(model.predict_batch([image], boxes=[boxes[index]])[0])
        np.testing.assert_allclose(stack_people(described[index]), expected, atol=1e-3)


@pytest.mark.parametrize("options", [{"min_score": 0}, {"boxes": [BOXES] * 3}])
def test_a_batch_is_copied_to_the_host_once(svm_model, images, options):
    copied_shapes = []

    def record_copy(tensor):
        copied_shapes.append(tensor.shape)
        return tensor

    with mock.patch.object(torch.Tensor, "cpu", record_copy):
        assert all(svm_model.predict_batch(images[:3], **options))
    assert len(copied_shapes) == 1


@pytest.mark.parametrize("boxes", [None, [BOXES, BOXES[:1]]])
def test_the_detector_never_reads_a_tensors_value(svm_model, images, boxes):
    """The meta device has no values, so any synchronisation or data-dependent shape raises."""
    detector = deepcopy(svm_model.detector).to("meta")
    ((_, batch),) = iterate_input_batches(svm_model.detector.extractor, images[:2], boxes)
    batch = tree_map_only(torch.Tensor, lambda tensor: tensor.to("meta"), batch)
    with mock.patch.object(torch, "autocast", return_value=nullcontext()):
        detections = detector(*batch)
    assert detections.keypoints.shape == (2, 5 if boxes is None else 3, 14, 2)


@pytest.mark.parametrize("fixture_name", ["svm_model", "tree_model"])
def test_the_static_shapes_of_a_gpu_give_the_cpus_results(request, images, fixture_name):
    model = request.getfixturevalue(fixture_name)
    expected = model.predict_batch(images, min_score=0)
    with mock.patch.object(torch.Tensor, "is_cpu", False):
        results = model.predict_batch(images, min_score=0)
    for people, expected_people in zip(results, expected, strict=True):
        np.testing.assert_allclose(stack_people(people), stack_people(expected_people), atol=1e-3)


def test_described_boxes_use_the_chosen_keypoint_decoding(tree_model, images):
    (person,) = tree_model.predict(images[0], 1, 0)
    heatmap_model = tree_model.replace_svms({}, ScoringConfig())
    by_tree, by_heatmap = (
        model.predict_batch(images[:1], boxes=[[person.box]])[0][0]
        for model in (tree_model, heatmap_model)
    )
    np.testing.assert_allclose(by_tree.keypoints, person.keypoints, atol=1e-2)
    np.testing.assert_allclose(
        by_tree.keypoint_scores / by_tree.score, person.keypoint_scores / person.score, atol=1e-4
    )
    assert np.abs(by_heatmap.keypoints - person.keypoints).max() > 1


@pytest.mark.parametrize(
    "backbone",
    ["test_resnet", "test_efficientnet", "test_vit", "swin_tiny_patch4_window7_224", "alexnet"],
)
def test_other_backbone_families_accept_any_image_size(backbone):
    options = WARPED if backbone == "alexnet" else {}
    extractor = create_model(create_architecture(backbone=backbone, **options)).detector.extractor
    image = np.zeros((37, 90, 3), np.uint8)
    ((_, batch),) = iterate_input_batches(extractor, [image], [BOXES[:1]], [BOXES[:1]])
    with torch.inference_mode():
        encoded = extractor.encode_images(batch.images, batch.sizes)
        _, detected = extractor.detect_regions(encoded, batch.proposals, "heatmap")
        described = extractor.describe_boxes(encoded, batch.boxes, None)
    np.testing.assert_allclose(described.boxes[0], BOXES[:1], atol=1e-3)
    assert detected.keypoints.shape[2:] == (14, 2)
    assert detected.keypoints.isfinite().all()


def test_the_saved_description_determines_the_heads_shapes(images, tmp_path):
    shapes = {
        "pooling": {"shared_bins": 3},
        "heads": {"heatmap_head": {"grid": {"bins": 5, "cells_per_bin": 3}, "dilations": [2]}},
    }
    model = create_model(Architecture.model_validate(create_architecture().model_dump() | shapes))
    model.save(tmp_path / "model")
    loaded = limbwise.load(tmp_path / "model")
    assert loaded.get_tensors()["network.heatmap_head.position"].shape == (5, 5, 16)
    expected, actual = (stack_people(each.predict(images[0], 3, 0)) for each in (model, loaded))
    np.testing.assert_array_equal(actual, expected)


def test_a_stored_model_that_chose_person_score_scores_each_keypoint(tmp_path):
    file = shutil.copytree(STORED / "rcnn-v1", tmp_path / "model") / "model.json"
    description = json.loads(file.read_text())
    description["choices"]["keypoints"] = "person_score"
    file.write_text(json.dumps(description))
    person = limbwise.load(file.parent).predict(STORED / "scene.png", 1, 0)[0]
    assert len(set(person.keypoint_scores)) == len(person.keypoints)
    assert person.keypoint_scores.max() < person.score
