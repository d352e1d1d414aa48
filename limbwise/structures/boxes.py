"""Boxes as NumPy rows of x1, y1, x2, y2."""

import numpy as np

from limbwise.structures.transforms import transform_points

_DERIVED_BOX_MARGIN = 0.15


def compute_areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).clip(min=0).prod(axis=-1)


def compute_intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(n, 4) and (m, 4) to (n, m)."""
    low = np.maximum(first[:, None, :2], second[None, :, :2])
    high = np.minimum(first[:, None, 2:], second[None, :, 2:])
    return (high - low).clip(min=0).prod(axis=-1)


def compute_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection over union: (n, 4) and (m, 4) to (n, m)."""
    intersection = compute_intersections(first, second)
    union = compute_areas(first)[:, None] + compute_areas(second) - intersection
    return intersection / union.clip(min=1e-9)


def compute_bounding_box(points: np.ndarray) -> np.ndarray:
    """(..., points, 2) to (..., 4). NaN points are ignored."""
    return np.concatenate(
        [np.fmin.reduce(points, axis=-2), np.fmax.reduce(points, axis=-2)], axis=-1
    )


def derive_box(keypoints: np.ndarray, default_side: float) -> np.ndarray:
    """The box of a pose that has none. `default_side` is for keypoints that span under a pixel."""
    box = compute_bounding_box(keypoints) + 0.5  # From pixel centres to pixel edges.
    extent = float((box[2:] - box[:2]).max())
    margin = _DERIVED_BOX_MARGIN * extent if extent >= 1 else default_side / 2
    return box + margin * np.array([-1, -1, 1, 1])


def enlarge_boxes(boxes: np.ndarray, factor: float) -> np.ndarray:
    margin = (factor - 1) / 2 * (boxes[..., 2:] - boxes[..., :2])
    return boxes + np.concatenate([-margin, margin], axis=-1)


def convert_xywh_to_box(x: float, y: float, width: float, height: float) -> np.ndarray:
    return np.array([x, y, x + width, y + height], float)


def convert_box_to_xywh(box: np.ndarray) -> list[float]:
    return [*box[:2].tolist(), *(box[2:] - box[:2]).tolist()]


def rotate_boxes(matrix: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """As `transform_boxes`, for a `matrix` that may rotate: each encloses its inscribed ellipse."""
    low, high = boxes[..., :2], boxes[..., 2:]
    centres = transform_points(matrix, (low + high) / 2 - 0.5) + 0.5
    half_sizes = np.linalg.norm(matrix[:, :2] * (high - low)[..., None, :] / 2, axis=-1)
    return np.concatenate([centres - half_sizes, centres + half_sizes], axis=-1)


def transform_boxes(matrix: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Map (n, 4) boxes by a `matrix` that scales, translates or mirrors, but does not rotate.

    `matrix` maps pixel centres. Pixel 0 has its centre at 0, and its box edges at 0 and 1.
    """
    return compute_bounding_box(transform_points(matrix, boxes.reshape(-1, 2, 2) - 0.5)) + 0.5
