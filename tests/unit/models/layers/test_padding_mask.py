"""Images of different sizes in one batch give the results that each gives alone."""

from pathlib import Path

import cv2
import numpy as np
import pytest

import limbwise
from limbwise.models.layers.feature_pyramid import DenseFeatures
from limbwise.models.layers.padding_mask import can_mask_padding
from limbwise.models.rcnn.batching import iterate_input_batches

STORED = Path(__file__).parents[3] / "stored"


@pytest.fixture(autouse=True)
def use_float32_on_the_cpu(monkeypatch):
    monkeypatch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: False)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)


def create_images():
    scene = cv2.imread(str(STORED / "scene.png"))
    return [cv2.resize(scene, size) for size in ((160, 60), (90, 150), (140, 140), (30, 150))]


def stack_results(results):
    return np.stack(
        [
            np.r_[person.score, person.box, person.keypoints.ravel(), person.keypoint_scores]
            for people in results
            for person in people
        ]
    )


@pytest.mark.parametrize(
    ("backbone", "expected"),
    [("test_convnext", True), ("test_vit", False), ("test_efficientnet", False)],
)
def test_only_networks_without_global_operations_are_padded(backbone, expected):
    network = DenseFeatures(backbone, False, 8, 4).eval()
    assert can_mask_padding(network.encode, network.size_multiple) == expected


@pytest.mark.parametrize("boxes", [None, [[[2, 2, 28, 58]]] * 4])
def test_the_rcnn_gives_the_same_results_on_a_shared_canvas(boxes):
    model = limbwise.load(STORED / "rcnn-v2")
    images = create_images()
    options = {"boxes": boxes} if boxes else {"min_score": 0}
    expected = stack_results(model.predict_batch(images, **options))
    extractor = model.detector.extractor
    assert extractor.network.features.supports_extents()
    extractor.pads_images = True
    assert len(list(iterate_input_batches(extractor, images))) == 1
    actual = stack_results(model.predict_batch(images, **options))
    np.testing.assert_allclose(actual, expected, atol=2e-3)


def test_idpr_gives_the_same_results_on_a_shared_canvas():
    model = limbwise.load(STORED / "idpr-dense-v2")
    images = create_images()
    expected = stack_results(model.predict_batch(images, min_score=-np.inf))
    model.extractor.pads_images = True
    actual = stack_results(model.predict_batch(images, min_score=-np.inf))
    np.testing.assert_allclose(actual, expected, atol=2e-3)
