"""The graphical model's weights, and the features that they multiply."""

from typing import Self

import numpy as np

from limbwise.models.tree.grid import ScoreMaps
from limbwise.models.tree.relations import Relations


class TreeWeights:
    """One flat vector, with a view of each kind of term. Features have the same layout."""

    def __init__(self, relations: Relations, vector: np.ndarray | None = None) -> None:
        edge_count, type_count = relations.used.shape
        ends = np.cumsum([1, len(relations.parents), edge_count, edge_count * type_count * 4])
        self.vector = np.zeros(ends[-1]) if vector is None else vector
        self.bias, self.parts, self.types, springs = np.split(self.vector, ends[:-1])
        self.springs = springs.reshape(edge_count, type_count, 4)
        """Costs of dx^2, dx, dy^2 and dy, about each type's mean offset."""

    @classmethod
    def create_constant(
        cls,
        relations: Relations,
        *,
        evidence: float,
        quadratic: float,
        linear: float = 0,
        bias: float = 0,
    ) -> Self:
        """`evidence` fills the part and type weights; `quadratic` and `linear` fill the springs."""
        weights = cls(relations)
        weights.bias[:] = bias
        weights.parts[:] = weights.types[:] = evidence
        weights.springs[:] = quadratic, linear, quadratic, linear
        return weights


def compute_pose_features(
    relations: Relations, maps: ScoreMaps, cells: np.ndarray, types: np.ndarray
) -> np.ndarray:
    """The vector whose product with the weights is the pose's score."""
    x, y = cells.T
    sources = relations.edges[:, 0]
    part_scores = maps.parts[np.arange(len(cells)), y, x]
    type_scores = maps.types[np.arange(len(types)), types, y[sources], x[sources]]
    return assemble_features(relations, cells, types, part_scores, type_scores)


def assemble_features(
    relations: Relations,
    cells: np.ndarray,
    types: np.ndarray,
    part_scores: np.ndarray,
    type_scores: np.ndarray,
) -> np.ndarray:
    """As `compute_pose_features`, from the maps' values at the pose."""
    features = TreeWeights(relations)
    edges = np.arange(len(types))
    features.bias[:] = 1
    features.parts[:] = part_scores
    features.types[:] = type_scores
    features.springs[edges, types] = compute_spring_features(
        relations.compute_offsets(cells) - relations.means[edges, types]
    )
    return features.vector


def compute_spring_features(deviations: np.ndarray) -> np.ndarray:
    """Map offsets from a type's mean (..., 2) to the features of its spring (..., 4)."""
    dx, dy = deviations[..., 0], deviations[..., 1]
    return -np.stack([dx * dx, dx, dy * dy, dy], axis=-1)
