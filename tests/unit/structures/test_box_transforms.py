"""Box transforms against the pixels of a transformed image."""

import numpy as np
import pytest

from limbwise.media.warping import warp_image
from limbwise.structures.boxes import transform_boxes
from limbwise.structures.transforms import create_similarity, get_image_centre


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("scale", [0.5, 1, 3])
def test_a_transformed_box_encloses_the_transformed_pixels(scale, mirror):
    image = np.full((40, 60, 3), 128, np.uint8)
    image[10:20, 4:22] = 255
    width, height = round(60 * scale), round(40 * scale)
    matrix = create_similarity(
        get_image_centre(60, 40), get_image_centre(width, height), scale, mirror=mirror
    )
    rows, columns = np.nonzero(warp_image(image, matrix, width, height)[..., 0] > 191)
    expected = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    np.testing.assert_allclose(transform_boxes(matrix, np.array([4, 10, 22, 20]))[0], expected)
