"""Exact inference on the part tree, by dynamic programming from the leaves to the root."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from limbwise.errors import LimbwiseError
from limbwise.models.tree.grid import ScoreMaps
from limbwise.models.tree.kernels.backtracking import backtrack
from limbwise.models.tree.kernels.messages import add_message
from limbwise.models.tree.relations import Relations
from limbwise.models.tree.weights import TreeWeights, compute_pose_features


class TracedPose(NamedTuple):
    cells: np.ndarray
    features: np.ndarray
    """The vector whose product with the weights is the pose's score, without any bonus."""


class TreeModel:
    def __init__(self, relations: Relations, vector: np.ndarray) -> None:
        self.relations = relations
        self.weights = TreeWeights(relations, vector)
        if not (np.isfinite(vector).all() and (self.weights.springs[..., ::2] > 0).all()):
            raise LimbwiseError("The weights must be finite, and the quadratic ones positive.")
        self.type_weights = self.weights.types.astype(np.float32)
        self.springs = self.weights.springs.astype(np.float32)
        self.means = relations.means.astype(np.float32)
        self.pair_springs = _combine_springs(self.weights.springs, relations.means)
        """For a message along each directed edge: the parabolas and peaks of `add_message`."""

    def __reduce__(self) -> tuple[Any, ...]:
        # Sent to workers with every shard, so send only what the rest is derived from.
        return TreeModel, (self.relations, self.weights.vector)

    def solve(
        self, maps: ScoreMaps, bonus: np.ndarray | None = None, allowed: np.ndarray | None = None
    ) -> "Solution":
        """Find the best pose for every position of the root.

        `bonus` (parts, height, width) is added to the parts' scores, and `allowed`
        (directed edges, max types) limits the types.
        """
        allowed = self.relations.used if allowed is None else allowed
        scores = self.weights.parts.astype(np.float32)[:, None, None] * maps.parts
        scores[0] += self.weights.bias
        if bonus is not None:
            scores += bonus
        messages = np.zeros_like(scores)
        for child in range(len(scores) - 1, 0, -1):
            edges = slice(2 * child - 2, 2 * child)
            add_message(
                messages[child],
                scores[child],
                maps.types[edges],
                self.type_weights[edges],
                allowed[edges],
                *self.pair_springs[edges.start],
            )
            scores[self.relations.parents[child]] += messages[child]
        return Solution(self, maps, allowed, scores, messages)

    def compute_max_marginals(self, solution: "Solution") -> np.ndarray:
        """Pass messages from the root to the leaves, with each edge's two directions swapped."""
        marginals = solution.subtree_scores.copy()
        for child in range(1, len(marginals)):
            edges = [2 * child - 1, 2 * child - 2]
            add_message(
                marginals[child],
                marginals[self.relations.parents[child]] - solution.messages[child],
                solution.maps.types[edges],
                self.type_weights[edges],
                solution.allowed[edges],
                *self.pair_springs[edges[0]],
            )
        return marginals


@dataclass(frozen=True)
class Solution:
    """One level solved on a CPU: a `TreeSolution`."""

    model: TreeModel
    maps: ScoreMaps
    allowed: np.ndarray
    subtree_scores: np.ndarray
    messages: np.ndarray
    """From each part to its parent."""

    @cached_property
    def max_marginals(self) -> np.ndarray:
        return self.model.compute_max_marginals(self)

    @property
    def root_scores(self) -> np.ndarray:
        return self.subtree_scores[0]

    @property
    def part_maps(self) -> np.ndarray:
        return self.maps.parts

    def trace(self, other_roots: Sequence[int] = ()) -> list[np.ndarray]:
        return [self.backtrack_pose(root)[0] for root in (None, *other_roots)]

    def trace_features(self, roots: Sequence[int] | None = None) -> list[TracedPose]:
        poses = [self.backtrack_pose()] if roots is None else map(self.backtrack_pose, roots)
        return [
            TracedPose(cells, compute_pose_features(self.model.relations, self.maps, cells, types))
            for cells, types in poses
        ]

    def backtrack_pose(self, root: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The cells and types of the best pose, or of the best with its root at this flat index."""
        model = self.model
        return backtrack(
            int(self.root_scores.argmax() if root is None else root),
            self.subtree_scores,
            self.maps.types,
            model.relations.parents,
            model.type_weights,
            self.allowed,
            model.springs,
            model.means,
        )


def _combine_springs(springs: np.ndarray, means: np.ndarray) -> list[tuple[np.ndarray, ...]]:
    """Add each edge's two springs for every pair of types, in the form `add_message` takes."""
    upwards = np.s_[0::2, :, None]
    downwards = np.s_[1::2, None, :]
    quadratic = springs[..., 0::2]
    linear = springs[..., 1::2]
    # One spring is heights - quadratic * (offset - rest_offsets)^2.
    # Upward offsets are -d.
    rest_offsets = means - linear / (2 * quadratic)
    heights = linear**2 / (4 * quadratic)
    up = quadratic[upwards]
    down = quadratic[downwards]
    curvature = up + down
    centre = (down * rest_offsets[downwards] - up * rest_offsets[upwards]) / curvature
    disagreement = up * down / curvature * (rest_offsets[upwards] + rest_offsets[downwards]) ** 2
    peaks = (heights[upwards] + heights[downwards] - disagreement).sum(axis=-1)
    return [
        tuple(np.ascontiguousarray(array, np.float32) for array in pair)
        for parabolas, peak in zip(np.stack([curvature, centre], axis=-1), peaks, strict=True)
        for pair in ((parabolas, peak), (parabolas.swapaxes(0, 1) * [1, -1], peak.T))
    ]
