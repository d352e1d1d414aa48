"""Describing known boxes, with small stored models."""

from pathlib import Path

import numpy as np
import pytest

import limbwise
from limbwise.media.images import read_image

STORED = Path(__file__).parents[2] / "stored"
SCENE = STORED / "scene.png"


@pytest.mark.parametrize("name", ["idpr-dense-v2", "rcnn-v2"])
def test_boxes_give_one_instance_each_in_order(name):
    model = limbwise.load(STORED / name)
    image = read_image(SCENE)
    (expected,) = model.predict(image, 1, -np.inf)
    corner = np.array([0, 0, 30, 30])
    box = expected.box + (np.array([-4, -4, 4, 4]) if name.startswith("idpr") else 0)

    described, empty = model.predict_batch([image, image], boxes=[[corner, box], []])

    assert (len(described), empty) == (2, [])
    assert described[0].keypoints.max() < 40
    assert np.median(np.abs(described[1].keypoints - expected.keypoints)) < 1
    for boxes in ([], [[[5, 5, 1, 9]]]):
        with pytest.raises(limbwise.LimbwiseError, match="boxes"):
            model.predict_batch([image], boxes=boxes)
