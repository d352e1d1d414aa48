"""The tree's dynamic programme on a GPU, for a batch of levels. Type maps stay on the device."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor
from triton import next_power_of_2

from limbwise.models.tree.grid import ScoreMaps, require_finite
from limbwise.models.tree.kernels import triton_kernels
from limbwise.models.tree.model import TracedPose, TreeModel
from limbwise.models.tree.weights import assemble_features, compute_spring_features
from limbwise.runtime.image_batches import copy_to_device

SWEEP_CELLS = 128
BACKTRACK_CELLS = 2048


class _DeviceTree:
    """A model's arrays as tensors on `device`."""

    def __init__(self, model: TreeModel, device: torch.device) -> None:
        def to_device(array: np.ndarray, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.tensor(np.ascontiguousarray(array), dtype=dtype, device=device)

        relations = model.relations
        self.part_weights = to_device(model.weights.parts[:, None])
        self.springs = [
            [
                to_device(array[: relations.counts[edge], : relations.counts[edge ^ 1]])
                for array in pair
            ]
            for edge, pair in enumerate(model.pair_springs)
        ]
        self.backtracking_arguments = (
            *(to_device(array, torch.int32) for array in (relations.parents, relations.counts)),
            *map(to_device, (model.type_weights, model.springs, model.means)),
        )


_get_device_tree = lru_cache(maxsize=8)(_DeviceTree)


class SolvedBatch:
    def __init__(
        self, model: TreeModel, maps: Sequence[ScoreMaps], bonuses: Sequence[np.ndarray | None]
    ) -> None:
        self.model = model
        self._parts = torch.cat([level_maps.parts.flatten(1) for level_maps in maps], dim=1)
        self._types = torch.cat([level_maps.types.flatten(2) for level_maps in maps], dim=2)
        self._tree = _get_device_tree(model, self._parts.device)
        self._shapes = np.array([level_maps.parts.shape[1:] for level_maps in maps])
        sizes = self._shapes.prod(axis=1)
        self._starts = sizes.cumsum() - sizes
        self._levels = self._create_index_table(np.column_stack([self._starts, self._shapes]))
        self._blocks = self._create_index_table(
            [
                (index, first)
                for index, size in enumerate(sizes)
                for first in range(0, size, SWEEP_CELLS)
            ]
        )

        scores = self._scores = self._tree.part_weights * self._parts
        scores[0] += model.weights.bias.item()
        if any(bonus is not None for bonus in bonuses):
            all_bonuses = np.zeros(scores.shape, np.float32)
            for start, size, bonus in zip(self._starts, sizes, bonuses, strict=True):
                if bonus is not None:
                    all_bonuses[:, start : start + size] = bonus.reshape(-1, size)
            scores += copy_to_device(all_bonuses, scores.device)
        self._messages = torch.empty_like(scores)
        for child in range(len(scores) - 1, 0, -1):
            self._send_message(2 * child - 2, scores[child], self._messages[child])
            scores[model.relations.parents[child]] += self._messages[child]

    @cached_property
    def root_scores(self) -> list[np.ndarray]:
        require_finite(self._parts.sum() + self._types.sum())
        return self._split_by_level(self._scores[0])

    @cached_property
    def part_maps(self) -> list[np.ndarray]:
        return self._split_by_level(self._parts)

    @cached_property
    def max_marginals(self) -> list[np.ndarray]:
        marginals = self._scores.clone()
        message = torch.empty_like(self._scores[0])
        for child, parent in enumerate(self.model.relations.parents[1:], start=1):
            self._send_message(2 * child - 1, marginals[parent] - self._messages[child], message)
            marginals[child] += message
        return self._split_by_level(marginals)

    @cached_property
    def best_cells(self) -> np.ndarray:
        return self.trace(
            [(index, scores.argmax()) for index, scores in enumerate(self.root_scores)]
        )

    @cached_property
    def best_poses(self) -> list[TracedPose]:
        return self.compute_features(np.arange(len(self._shapes)), self.best_cells)

    def compute_features(self, levels: np.ndarray, cells: np.ndarray) -> list[TracedPose]:
        """For poses (poses, parts, 2) on `levels`, with each edge's best type for those cells."""
        relations, weights = self.model.relations, self.model.weights
        flat_cells = self._create_index_table(
            self._starts[levels, None] + cells[..., 1] * self._shapes[levels, 1:] + cells[..., 0]
        ).long()
        part_scores = self._parts.gather(1, flat_cells.T).T.cpu().numpy()
        sources = flat_cells[:, relations.edges[:, 0]].T[:, None]
        gathered = self._types.gather(2, sources.expand(-1, self._types.shape[1], -1))
        type_scores = gathered.permute(2, 0, 1).cpu().numpy()  # (poses, edges, types)
        deviations = relations.compute_offsets(cells)[:, :, None] - relations.means
        scores = (compute_spring_features(deviations) * weights.springs).sum(axis=-1)
        scores += weights.types[:, None] * type_scores
        types = np.where(relations.used, scores, -np.inf).argmax(axis=-1)
        chosen_scores = np.take_along_axis(type_scores, types[..., None], axis=-1)[..., 0]
        return [
            TracedPose(pose[0], assemble_features(relations, *pose))
            for pose in zip(cells, types, part_scores, chosen_scores, strict=True)
        ]

    def trace(self, roots: Sequence[tuple[int, int | np.integer]]) -> np.ndarray:
        """Each (level, root cell) to its pose: (roots, parts, 2)."""
        part_count, cell_count = self._scores.shape
        cells = self._levels.new_empty(len(roots), part_count)
        triton_kernels.backtrack[len(roots),](
            *(
                cells,
                self._create_index_table(roots),
                self._scores,
                self._types,
                *self._tree.backtracking_arguments,
            ),
            *(self._levels, cell_count, part_count, self._types.shape[1]),
            BLOCK=BACKTRACK_CELLS,
            num_warps=16,
        )
        widths = self._shapes[[level for level, _ in roots], 1:]
        return np.stack(np.divmod(cells.cpu().numpy(), widths)[::-1], axis=-1)

    def _send_message(self, edge: int, scores: Tensor, message: Tensor) -> None:
        """Along a directed edge: from its source's `scores` to the `message` for its neighbour."""
        parabolas, peaks = self._tree.springs[edge]
        weights = self.model.type_weights.tolist()
        sources = scores.add(self._types[edge, : len(peaks)], alpha=weights[edge])
        low, high = sources.aminmax()
        column_maxima = sources.new_empty(*peaks.shape, len(scores))
        layout = (high - low, self._levels, self._blocks, len(scores), *peaks.shape)
        sizes = {"TYPE_LANES": next_power_of_2(peaks.shape[1]), "BLOCK": SWEEP_CELLS}
        triton_kernels.sweep_columns[len(self._blocks), len(peaks)](
            column_maxima, sources, parabolas, *layout, **sizes
        )
        triton_kernels.sweep_rows[len(self._blocks),](
            *(message, column_maxima, self._types[edge ^ 1], weights[edge ^ 1], parabolas, peaks),
            *layout,
            **sizes,
        )

    def _create_index_table(self, rows: Sequence[object] | np.ndarray) -> Tensor:
        return copy_to_device(np.array(rows, np.int32), self._parts.device)

    def _split_by_level(self, values: Tensor) -> list[np.ndarray]:
        """One copy to the host, for the whole batch."""
        arrays = np.split(values.cpu().numpy(), self._starts[1:], axis=-1)
        return [
            array.reshape(*array.shape[:-1], *shape)
            for array, shape in zip(arrays, self._shapes, strict=True)
        ]


@dataclass(frozen=True)
class GpuSolution:
    """One level of a batch, as a `TreeSolution`."""

    batch: SolvedBatch
    index: int

    @property
    def model(self) -> TreeModel:
        return self.batch.model

    @property
    def root_scores(self) -> np.ndarray:
        return self.batch.root_scores[self.index]

    @property
    def part_maps(self) -> np.ndarray:
        return self.batch.part_maps[self.index]

    @property
    def max_marginals(self) -> np.ndarray:
        return self.batch.max_marginals[self.index]

    def trace(self, other_roots: Sequence[int] = ()) -> list[np.ndarray]:
        roots = [(self.index, root) for root in other_roots]
        return [self.batch.best_cells[self.index], *(self.batch.trace(roots) if roots else ())]

    def trace_features(self, roots: Sequence[int] | None = None) -> list[TracedPose]:
        if roots is None:
            return [self.batch.best_poses[self.index]]
        if not roots:
            return []
        cells = self.batch.trace([(self.index, root) for root in roots])
        return self.batch.compute_features(np.full(len(roots), self.index), cells)
