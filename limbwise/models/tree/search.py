"""Repeated queries on one image's score maps: the n best poses, or poses with pinned keypoints."""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from limbwise.errors import LimbwiseError
from limbwise.models.people import People
from limbwise.models.tree.decoding import constrain_level, find_distinct_poses
from limbwise.models.tree.grid import Level
from limbwise.models.tree.model import TreeModel
from limbwise.models.tree.pose_decoder import PoseDecoder

MAX_POSES = 100


class PoseSearch:
    """Keeps the score maps, so that each query costs only dynamic programming."""

    def __init__(
        self, decoder: PoseDecoder, tree: TreeModel, image: np.ndarray, levels: Iterable[Level]
    ) -> None:
        self._decoder = decoder
        self._tree = tree
        self._image = image
        self._levels = list(levels)

    def best(self, count: int = 1, pinned: Mapping[str, ArrayLike] | None = None) -> People:
        """The `count` best poses, each with a keypoint far from its position in every better one.

        `pinned` maps keypoint names to fixed (x, y) positions.
        """
        if not 1 <= count <= MAX_POSES:
            raise LimbwiseError(f"The number of poses must be from 1 to {MAX_POSES}, not {count}.")
        pins = dict(self._validate_pin(name, point) for name, point in (pinned or {}).items())
        levels = self._levels
        parts = self._decoder.keypoint_parts
        for keypoint, point in pins.items():
            levels = [
                constrain_level(level, parts[[keypoint]], np.tile(point, 2)) for level in levels
            ]
        free_parts = np.delete(parts, list(pins))
        poses = find_distinct_poses(levels, self._tree, free_parts, count)
        people = list(map(self._decoder.create_person, poses))
        for person in people:
            for keypoint, point in pins.items():  # Cells are coarser than the caller's pixels.
                person.keypoints[keypoint] = point
                person.keypoint_scores[keypoint] = 1
        return People(people, self._image, boxes=False)

    def _validate_pin(self, name: str, position: ArrayLike) -> tuple[int, np.ndarray]:
        """The keypoint's index, and `position` as an array."""
        point = np.asarray(position, float)
        names = self._decoder.skeleton.keypoints
        if name not in names:
            raise LimbwiseError(
                f"There is no keypoint '{name}' to pin. There are: {', '.join(names)}."
            )
        height, width = self._image.shape[:2]
        if point.shape != (2,) or not ((point >= -0.5) & (point <= (width, height))).all():
            raise LimbwiseError(
                f"{name} must be pinned at an x and a y inside the {width}x{height} image."
            )
        return names.index(name), point
