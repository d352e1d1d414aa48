"""IDPR as a keypoint head: a region's heatmaps are the unary terms of a tree of parts."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torchvision.ops import box_iou

from limbwise.models.layers.type_head import TypeHead
from limbwise.models.rcnn.config import PERSON_NMS_IOU, PoseTree
from limbwise.models.rcnn.heads.base import FeatureShapes, HeadConfig
from limbwise.models.rcnn.heads.heatmap import HeatmapGrid, HeatmapLayer, HeatmapOutputs
from limbwise.models.rcnn.nms import apply_nms
from limbwise.models.rcnn.padding import PaddedBoxes, gather_slots
from limbwise.models.tree.grid import Level, ScoreMaps
from limbwise.models.tree.model import TreeModel
from limbwise.models.tree.parts import PartTree
from limbwise.models.tree.solver import solve_levels

if TYPE_CHECKING:
    from limbwise.models.rcnn.architecture import Architecture


class TreeHead(nn.Module):
    """Predicts the parts between keypoints, and each edge's type, from the heatmap features."""

    part_weights: Tensor
    """(parts, keypoints): each part's position as a weighted sum of the keypoints."""
    part_order: Tensor
    inner_parts: Tensor

    def __init__(
        self, config: "TreeHeadConfig", channels: int, tree: PoseTree, grid: HeatmapGrid
    ) -> None:
        super().__init__()
        self._config = config
        self._grid = grid
        parts = PartTree(tree.skeleton)
        self._keypoint_parts = parts.keypoint_parts
        inner_parts = np.setdiff1d(np.arange(len(parts)), parts.keypoint_parts)
        self.inner = HeatmapLayer(channels, len(inner_parts), grid) if len(inner_parts) else None
        self.types = TypeHead(channels, tree.relations)
        buffers = {
            "part_weights": parts.locate(np.eye(len(parts.keypoint_parts))).astype(np.float32),
            "part_order": np.concatenate([parts.keypoint_parts, inner_parts]).argsort(),
            "inner_parts": inner_parts,
        }
        for name, value in buffers.items():
            self.register_buffer(name, torch.tensor(value), persistent=False)

    def compute_region_losses(
        self, hidden: Tensor, boxes: Tensor, keypoints: Tensor, labelled: Tensor
    ) -> dict[str, Tensor]:
        """An edge's type is trained in the bin of its source part."""
        grid = self._grid
        parts = (self.part_weights[..., None] * keypoints[:, None]).sum(dim=2)
        is_known = ((self.part_weights == 0) | labelled[:, None]).all(dim=2)
        cells = grid.convert_to_cells(parts, boxes)
        sources, neighbours = self.types.edges.T
        bins = ((cells[:, sources] + 0.5) / grid.cells_per_bin).long().clamp(0, grid.bins - 1)
        rows = torch.arange(len(hidden), device=hidden.device)[:, None]
        probed = hidden[rows, :, bins[..., 1], bins[..., 0]]
        type_losses = self.types.compute_loss(probed, self.types.compute_targets(cells))
        edge_mask = (is_known & grid.contains_cells(cells))[:, sources] & is_known[:, neighbours]
        losses = (edge_mask * type_losses).mean(dim=1)
        if self.inner is not None:
            inner = self.inner_parts
            part_losses = grid.compute_loss(
                self.inner(hidden), boxes, parts[:, inner], is_known[:, inner]
            )
            losses = losses + len(inner) / keypoints.shape[1] * part_losses
        return {"tree": losses}

    def compute_score_maps(self, hidden: Tensor, heatmaps: Tensor) -> list[ScoreMaps]:
        """The tree solver's input for each row."""
        if self.inner is not None:
            heatmaps = torch.cat([heatmaps, self.inner(hidden)], dim=1)
        types = self.types.compute_maps(hidden.permute(0, 2, 3, 1))
        for axis in (-1, -2):
            types = types.repeat_interleave(self._grid.cells_per_bin, dim=axis)
        return list(map(ScoreMaps.from_tensors, heatmaps[:, self.part_order], types))

    def find_best_cells(self, tree: TreeModel, hidden: Tensor, heatmaps: Tensor) -> Tensor:
        """(rows, keypoints, 2): the cells of each row's best pose."""
        score_maps = self.compute_score_maps(hidden, heatmaps)
        solutions = solve_levels(tree, (Level(maps, np.eye(2, 3)) for maps in score_maps))
        part_cells = np.stack([solution.trace()[0] for _, solution in solutions])
        return torch.tensor(part_cells[:, self._keypoint_parts], device=hidden.device)

    def decode_poses(
        self,
        tree: TreeModel,
        outputs: HeatmapOutputs,
        regions: PaddedBoxes,
        scores: Tensor,
        max_count: int,
    ) -> tuple[Tensor, Tensor]:
        """The `keypoints` and `peaks` of `outputs`, with the tree's for the best-scoring regions.

        This synchronises with the host, because the solver returns its poses there.
        """
        eligible = regions.valid & (scores >= self._config.min_score)
        count = min(int(eligible.sum(dim=1).max()), max_count)
        if not count:
            return outputs.keypoints, outputs.peaks
        slots = scores.masked_fill(~eligible, -1).topk(count).indices
        inputs = outputs.keypoints, outputs.peaks, regions.boxes, scores, eligible
        occupancy = self._compute_occupancy(*(gather_slots(values, slots) for values in inputs))

        images, ranks = gather_slots(eligible, slots).nonzero(as_tuple=True)
        index = images, slots[images, ranks]
        rows = outputs.rows[index]
        boxes = regions.boxes[index]
        heatmaps = outputs.heatmaps[rows]
        penalised = heatmaps - self._config.occupancy_penalty * occupancy[images, ranks]
        cells = self.find_best_cells(tree, outputs.hidden[rows], penalised)
        keypoints, _ = self._grid.decode_heatmaps(heatmaps, boxes, cells)
        _, peaks = self._grid.decode_heatmaps(penalised, boxes, cells)
        return outputs.keypoints.index_put(index, keypoints), outputs.peaks.index_put(index, peaks)

    def _compute_occupancy(
        self, keypoints: Tensor, peaks: Tensor, boxes: Tensor, scores: Tensor, valid: Tensor
    ) -> Tensor:
        """The confidence, from 0 to 1, that a higher-scoring person has the keypoint at each cell.

        Returns (images, slots, keypoints, cells, cells).
        """
        kept = apply_nms(boxes, scores, valid, PERSON_NMS_IOU, scores.shape[1])
        is_kept = torch.zeros_like(scores).scatter_add(1, kept.indices, kept.valid.float()) > 0
        # Dimension 1 is the region that is decoded, and dimension 2 the other region.
        competes = (
            is_kept[:, None]
            & (scores[:, None] > scores[..., None])
            & (box_iou(boxes, boxes) <= PERSON_NMS_IOU)
        )
        weights = competes[..., None] * (2 * scores[..., None] * peaks).clamp(max=1)[:, None]
        sizes = (boxes[..., 2:] - boxes[..., :2]).amax(dim=-1).clamp(min=1)
        sigmas = self._config.occupancy_sigma * sizes[:, None, :, None, None, None]
        centres = self._grid.compute_cell_centres(boxes)[:, :, None, None]
        distances = (centres - keypoints[:, None, :, :, None]) / sigmas
        along_x, along_y = (-0.5 * distances.square()).exp().unbind(dim=-1)
        total = torch.einsum("brjky,brjkx->brkyx", weights[..., None] * along_y, along_x)
        return total.float().clamp(max=1)


class TreeHeadConfig(HeadConfig):
    min_score: float = Field(0.15, ge=0)
    """Regions with a lower person score keep the heatmap head's keypoints."""
    occupancy_penalty: float = Field(3, ge=0)
    """The log-probability that is subtracted at a higher-scoring person's keypoint."""
    occupancy_sigma: float = Field(0.06, gt=0)
    """The extent of that penalty, as a fraction of that person's box."""

    def build_head(self, architecture: "Architecture", shapes: FeatureShapes) -> TreeHead | None:
        if architecture.tree is None:
            return None
        grid = architecture.heads.heatmap_head.grid
        return TreeHead(self, architecture.network.channels, architecture.tree, grid)
