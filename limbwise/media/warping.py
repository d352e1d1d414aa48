"""Resampling images under similarity transforms."""

import cv2
import numpy as np

from limbwise.structures.sample import Sample
from limbwise.structures.transforms import compose_transforms, invert_transform, transform_points

BORDER_GREY = (128, 128, 128)
MIN_BILINEAR_SCALE = 0.6
"""Below this scale bilinear sampling alone would alias, so the image is averaged down first."""
_REGION_MARGIN = 2  # In the crop's pixels, for interpolation.
_MAX_REGION_FRACTION = 0.5


def warp_image(image: np.ndarray, matrix: np.ndarray, width: int, height: int) -> np.ndarray:
    """Draw the transformed image on a grey canvas."""
    scale = float(np.hypot(*matrix[0, :2]))
    if scale < MIN_BILINEAR_SCALE:
        size = np.array(image.shape[1::-1])
        reduced_size = np.maximum(np.rint(size * scale), 1).astype(int)
        image = cv2.resize(image, reduced_size.tolist(), interpolation=cv2.INTER_AREA)
        step = size / reduced_size
        matrix = compose_transforms(matrix, np.column_stack([np.diag(step), (step - 1) / 2]))
    return cv2.warpAffine(image, matrix, (width, height), borderValue=BORDER_GREY)


def read_for_transform(sample: Sample, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The image at the lowest resolution that `matrix` needs, and `matrix` for that resolution."""
    scale = float(np.hypot(*matrix[0, :2]))
    image, to_original = sample.source.read_reduced(scale, sample.bit_depth)
    return image, compose_transforms(matrix, to_original)


def read_crop_region(
    sample: Sample, matrix: np.ndarray, side: int
) -> tuple[np.ndarray, np.ndarray]:
    """As `read_for_transform`, but of a much larger image only the part that a crop shows."""
    image, matrix = read_for_transform(sample, matrix)
    corners = (side + 2 * _REGION_MARGIN) * np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    points = transform_points(invert_transform(matrix), corners - _REGION_MARGIN)
    size = np.array(image.shape[1::-1])
    low = np.floor(points.min(axis=0)).astype(int).clip(0, size - 1)
    high = (np.ceil(points.max(axis=0)).astype(int) + 1).clip(low + 1, size)
    if (high - low).prod() > _MAX_REGION_FRACTION * size.prod():
        low, high = np.zeros(2, int), size
    region = np.ascontiguousarray(image[low[1] : high[1], low[0] : high[0]])
    return region, compose_transforms(matrix, np.column_stack([np.eye(2), low]))
