from pathlib import Path
from unittest import mock

import numpy as np

import limbwise
from limbwise.structures.sample import RegionConstraint

STORED = Path(__file__).parents[3] / "stored"


def test_describing_boxes_runs_the_network_once_per_image_that_has_any():
    model = limbwise.load(STORED / "idpr-dense-v2")
    image = model.decode_image(STORED / "scene.png")
    boxes = np.array([[0.0, 0, 40, 60], [20, 10, 70, 70]])
    extract_pyramids = mock.Mock(wraps=model.extractor.extract_pyramids)
    variant = model.create_variant(extract_pyramids=extract_pyramids)
    people, no_people = variant.predict_batch([image, image], boxes=[boxes, []])

    assert extract_pyramids.call_count == 1
    assert len(no_people) == 0
    for person, box in zip(people, boxes, strict=True):
        (expected,) = model.predict_within(image, RegionConstraint(None, box))
        np.testing.assert_array_equal(person.keypoints, expected.keypoints)
