"""Similarity transforms of images and points, as 2x3 matrices."""

import numpy as np

from limbwise.structures.skeleton import Skeleton


def create_similarity(
    source: np.ndarray, target: np.ndarray, scale: float, degrees: float = 0, mirror: bool = False
) -> np.ndarray:
    """A transform that mirrors, rotates and scales about `source`, and maps it to `target`."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    linear = scale * np.array([[cos, -sin], [sin, cos]]) * [-1 if mirror else 1, 1]
    return np.column_stack([linear, target - linear @ source])


def transform_points(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    return points @ matrix[:, :2].T + matrix[:, 2]


def compose_transforms(second: np.ndarray, first: np.ndarray) -> np.ndarray:
    return np.column_stack([second[:, :2] @ first[:, :2], transform_points(second, first[:, 2])])


def invert_transform(matrix: np.ndarray) -> np.ndarray:
    linear = np.linalg.inv(matrix[:, :2])
    return np.column_stack([linear, -linear @ matrix[:, 2]])


def get_image_centre(width: int, height: int) -> np.ndarray:
    return np.array([width - 1, height - 1]) / 2


def transform_pose(matrix: np.ndarray, keypoints: np.ndarray, skeleton: Skeleton) -> np.ndarray:
    """Transform `keypoints`, and swap left with right if the transform mirrors."""
    transformed = transform_points(matrix, keypoints)
    return transformed[..., skeleton.mirror, :] if np.linalg.det(matrix[:, :2]) < 0 else transformed
