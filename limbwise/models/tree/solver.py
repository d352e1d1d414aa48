"""Solving levels on their maps' device: one by one on a CPU, and in batches on a GPU."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Protocol

import numpy as np

from limbwise.models.tree.grid import Level
from limbwise.models.tree.model import TracedPose, TreeModel
from limbwise.runtime.batching import iterate_batches

_MAX_BATCH_LEVELS = 1024
_MAX_BATCH_BYTES = 1 << 29


class TreeSolution(Protocol):
    """One solved level. All its arrays are in host memory."""

    @property
    def model(self) -> TreeModel: ...

    @property
    def part_maps(self) -> np.ndarray: ...

    @property
    def root_scores(self) -> np.ndarray:
        """(height, width): the score of the best pose with its root at each cell."""

    @property
    def max_marginals(self) -> np.ndarray:
        """(parts, height, width): the score of the best pose that has the part at each cell."""

    def trace(self, other_roots: Sequence[int] = ()) -> list[np.ndarray]:
        """The cells of the best pose, then of the best with its root at each of `other_roots`."""

    def trace_features(self, roots: Sequence[int] | None = None) -> list[TracedPose]:
        """The best pose with its root at each of `roots` or, with None, the best pose of all."""


def solve_levels(tree: TreeModel, levels: Iterable[Level]) -> Iterator[tuple[Level, TreeSolution]]:
    """`levels` is consumed lazily, since type maps are large."""
    for on_host, group in groupby(levels, lambda level: isinstance(level.maps.types, np.ndarray)):
        if on_host:
            yield from ((level, tree.solve(level.maps, level.bonus)) for level in group)
            continue
        from limbwise.models.tree import gpu_solver  # Only a CUDA build of torch installs Triton.

        for batch in iterate_batches(
            group, _MAX_BATCH_LEVELS, lambda level: level.maps.types.nbytes, _MAX_BATCH_BYTES
        ):
            maps = [level.maps for level in batch]
            solved = gpu_solver.SolvedBatch(tree, maps, [level.bonus for level in batch])
            for index, level in enumerate(batch):
                yield level, gpu_solver.GpuSolution(solved, index)
