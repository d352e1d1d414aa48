"""Finding each directed edge's types by k-means on its offsets."""

from collections.abc import Sequence

import numpy as np
from sklearn.cluster import KMeans

from limbwise.errors import LimbwiseError
from limbwise.models.tree.relations import Relations, list_directed_edges


def get_type_counts(types: int | Sequence[int], part_count: int) -> np.ndarray:
    """T for each directed edge, from one number or one per edge."""
    if isinstance(types, int):
        return np.full(2 * (part_count - 1), types)
    if len(types) != part_count - 1:
        raise LimbwiseError(
            f"types lists {len(types)} numbers, but the tree has {part_count - 1} edges. "
            "Give one number, or one per edge."
        )
    return np.repeat(types, 2)


def cluster_offsets(
    cells: np.ndarray, parents: np.ndarray, counts: np.ndarray, seed: int
) -> Relations:
    """`cells` (poses, parts, 2) may hold NaN. No edge gets more types than it has offsets."""
    counts = counts.copy()
    means = np.zeros((len(counts), counts.max(), 2))
    for edge, (source, neighbour) in enumerate(list_directed_edges(parents)):
        offsets = (cells[:, neighbour] - cells[:, source]).round(3)
        offsets = offsets[np.isfinite(offsets).all(axis=1)]
        if not len(offsets):  # Its two ends are never labelled together.
            offsets = np.zeros((1, 2))
        counts[edge] = min(counts[edge], len(np.unique(offsets, axis=0)))
        # The two directions of an edge get different seeds, so their types do not coincide.
        clusters = KMeans(counts[edge], n_init=2, random_state=seed + edge).fit(offsets)
        # Threads sum in any order; rounding keeps that out of the result.
        means[edge, : counts[edge]] = clusters.cluster_centers_.round(4)
    return Relations(parents, counts, means)
