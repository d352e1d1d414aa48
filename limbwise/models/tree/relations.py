"""The directed edges of the part tree, and the types of spatial relation on each."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


def list_directed_edges(parents: np.ndarray) -> np.ndarray:
    """(source, neighbour) rows. Row 2(c-1) is part c to its parent; the next row is the reverse."""
    upwards = np.column_stack([np.arange(1, len(parents)), parents[1:]])
    return np.stack([upwards, upwards[:, ::-1]], axis=1).reshape(-1, 2)


@dataclass(frozen=True, eq=False)
class Relations:
    """Edges with fewer types than the maximum leave their last slots unused, in every array."""

    parents: np.ndarray
    """(parts,), with -1 for the root, part 0. Parents come before their children."""
    counts: np.ndarray
    """(directed edges,): the number of types of each edge."""
    means: np.ndarray
    """(directed edges, max types, 2): each type's mean offset to the neighbour, in cells."""

    def __post_init__(self) -> None:
        # The kernels check no bounds, so they rely on this.
        edge_count = 2 * (len(self.parents) - 1)
        if not (
            self.counts.shape == (edge_count,)
            and self.counts.min() >= 1
            and self.means.shape[::2] == (edge_count, 2)
            and np.isfinite(self.means).all()
        ):
            raise ValueError("counts and means must have one finite, non-empty entry per edge")

    @cached_property
    def edges(self) -> np.ndarray:
        return list_directed_edges(self.parents)

    @cached_property
    def used(self) -> np.ndarray:
        """(directed edges, max types): which slots hold a type."""
        return np.arange(self.means.shape[1]) < self.counts[:, None]

    def compute_offsets(self, cells: np.ndarray) -> np.ndarray:
        """(..., parts, 2) to each edge's offset from source to neighbour, (..., edges, 2)."""
        return cells[..., self.edges[:, 1], :] - cells[..., self.edges[:, 0], :]

    def compute_distances(self, cells: np.ndarray) -> np.ndarray:
        """The distance from each offset to each type's mean: (..., edges, max types)."""
        distances = np.linalg.norm(self.compute_offsets(cells)[..., None, :] - self.means, axis=-1)
        return np.where(self.used, distances, np.inf)
