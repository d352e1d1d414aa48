"""Random transforms move keypoints and pixels together."""

import cv2
import numpy as np
import pytest

from limbwise.data.augmentation import Augmentation
from limbwise.media.warping import warp_image
from limbwise.structures.transforms import transform_points


@pytest.mark.parametrize("scale", [0.13, 0.5, 1, 1.7])
def test_points_move_with_their_pixels(scale):
    y, x = np.mgrid[:301, :403]
    spot = 127 * np.exp(-((x - 210) ** 2 + (y - 140) ** 2) / (2 * (3 / scale) ** 2))
    image = np.dstack([(128 + spot).round().astype(np.uint8)] * 3)
    for seed in range(5):
        matrix = Augmentation(any_angle=1, scale=0).sample_transform(
            np.random.default_rng(seed), np.array([200, 150]), scale, 128
        )
        moments = cv2.moments(warp_image(image, matrix, 128, 128)[..., 0] - 128.0)
        centre = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
        np.testing.assert_allclose(centre, transform_points(matrix, np.array([210, 140])), atol=0.1)
