"""Learned proposals: each cell of each pyramid level scores the categories and predicts a box."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn
from torchvision.ops import box_area, box_iou

from limbwise.models.rcnn.coordinates import apply_box_deltas, clip_boxes
from limbwise.models.rcnn.heads.base import FeatureShapes, HeadConfig
from limbwise.models.rcnn.heads.box import compute_box_loss
from limbwise.models.rcnn.nms import apply_nms
from limbwise.models.rcnn.padding import PaddedBoxes, gather_slots
from limbwise.models.rcnn.targets import BACKGROUND, Targets

if TYPE_CHECKING:
    from limbwise.models.rcnn.architecture import Architecture

_CENTRE_RADIUS_CELLS = 1.5
_CANDIDATES_PER_PROPOSAL = 4
_NMS_IOU = 0.7
_TRAINING_NMS_ROUNDS = 4
_MIN_POSITIVE_COUNT = 12
_INITIAL_LOGIT = -4.0


class ProposalOutputs(NamedTuple):
    """Each tensor is (images, cells, size), with the cells of all levels concatenated."""

    logits: Tensor
    boxes: Tensor
    cell_boxes: Tensor

    def select_proposals(self, frames: Tensor, count: int) -> tuple[PaddedBoxes, Tensor]:
        """Up to `count` boxes per image after NMS, and their scores (images, slots, categories)."""
        boxes, scores = self._select_candidates(frames, count)
        best_scores = scores.amax(dim=2)
        indices, valid = apply_nms(boxes, best_scores, best_scores > 0, _NMS_IOU, count)
        return PaddedBoxes(gather_slots(boxes, indices), valid), gather_slots(scores, indices)

    def select_training_proposals(self, frames: Tensor, count: int) -> Tensor:
        """Exactly `count` boxes per image, filled up with the best suppressed ones.

        In each round only the unsuppressed boxes suppress others. That converges to greedy NMS,
        usually within a few rounds.
        """
        boxes, _ = self._select_candidates(frames, count)
        suppresses = (box_iou(boxes, boxes) > _NMS_IOU).triu(1)
        suppressed = suppresses.any(dim=1)
        for _ in range(_TRAINING_NMS_ROUNDS):
            suppressed = (suppresses & ~suppressed[..., None]).any(dim=1)
        return gather_slots(boxes, suppressed.long().argsort(dim=1, stable=True)[:, :count])

    def _select_candidates(self, frames: Tensor, count: int) -> tuple[Tensor, Tensor]:
        scores = self.logits.detach().sigmoid()
        candidate_count = min(scores.shape[1], _CANDIDATES_PER_PROPOSAL * count)
        indices = scores.amax(dim=2).topk(candidate_count).indices
        boxes = clip_boxes(gather_slots(self.boxes.detach(), indices), frames)
        return boxes, gather_slots(scores, indices)


class ProposalHead(nn.Module):
    def __init__(
        self,
        config: "ProposalHeadConfig",
        channels: int,
        category_count: int,
        strides: Sequence[int],
    ) -> None:
        super().__init__()
        self._config = config
        self._strides = strides
        self.hidden = nn.Conv2d(channels, channels, 3, padding=1)
        self.output = nn.Linear(channels, 4 + category_count)
        nn.init.normal_(self.output.weight, std=0.01)
        nn.init.zeros_(self.output.bias[:4])
        nn.init.constant_(self.output.bias[4:], _INITIAL_LOGIT)

    def forward(
        self, levels: Sequence[Tensor], masks: Sequence[Tensor] | None = None
    ) -> ProposalOutputs:
        """A cell where its level's mask is False gets the score 0, and proposes nothing."""
        hidden = torch.cat(
            [F.relu(self.hidden(level)).permute(0, 2, 3, 1).flatten(1, 2) for level in levels],
            dim=1,
        )
        with torch.autocast(hidden.device.type, enabled=False):
            outputs = self.output(hidden.float())
        pairs = zip(levels, self._strides, strict=True)
        cell_boxes = torch.cat([_create_cell_boxes(*pair) for pair in pairs])
        margin = (cell_boxes[:, 2:] - cell_boxes[:, :2]) * (self._config.anchor_cells - 1) / 2
        anchors = cell_boxes + torch.cat([-margin, margin], dim=1)
        offsets = self._config.offset_scale * outputs[..., :2]
        boxes = apply_box_deltas(anchors, torch.cat([offsets, outputs[..., 2:4]], dim=-1))
        logits = outputs[..., 4:]
        if masks:
            is_inside = torch.cat([mask.flatten(1) for mask in masks], dim=1)
            logits = logits.masked_fill(~is_inside[..., None], -torch.inf)
        return ProposalOutputs(logits, boxes, cell_boxes.expand_as(boxes))

    def compute_losses(self, outputs: ProposalOutputs, targets: Targets) -> dict[str, Tensor]:
        return {"proposal": torch.vmap(self._compute_image_loss)(outputs, targets)}

    def _compute_image_loss(self, outputs: ProposalOutputs, targets: Targets) -> Tensor:
        """A positive cell regresses its instance's box, and its score regresses that box's IoU.

        The target of every other score is 0, for the exhaustively labelled categories.
        """
        logits, boxes, cell_boxes = outputs
        instance, positive = self._assign_cells(cell_boxes, targets)
        iou = box_iou(boxes.detach(), targets.boxes).nan_to_num().gather(1, instance[:, None])
        classes = 1 + torch.arange(len(targets.exhaustive_categories), device=instance.device)
        is_target = (targets.classes[instance, None] == classes) & positive[:, None]
        ignore_mask = targets.compute_ignore_mask(cell_boxes)[:, None]
        loss_mask = is_target | (targets.exhaustive_categories & ~ignore_mask)
        focal_weights = (logits.sigmoid() - is_target * iou).square()
        score_losses = focal_weights * F.binary_cross_entropy_with_logits(
            logits, is_target * iou, reduction="none"
        )
        box_losses = compute_box_loss(boxes, targets.boxes[instance])
        total = (score_losses * loss_mask).sum() + (box_losses * positive).sum()
        return total / positive.sum().clamp(min=_MIN_POSITIVE_COUNT)

    def _assign_cells(self, cell_boxes: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
        """Each cell's smallest matching instance, and whether it has one.

        A cell matches if it is near the centre, on the level with the closest anchor size.
        """
        centres = (cell_boxes[:, :2] + cell_boxes[:, 2:]) / 2
        strides = cell_boxes[:, 2:3] - cell_boxes[:, :1]
        sizes = targets.boxes[:, 2:] - targets.boxes[:, :2]
        areas = box_area(targets.boxes)
        mismatch = (areas.sqrt().clamp(min=1) / (self._config.anchor_cells * strides)).log().abs()
        distances = (centres[:, None] - targets.boxes[:, :2] - sizes / 2).abs()
        radii = (sizes / 2).clamp(strides[..., None] / 2, strides[..., None] * _CENTRE_RADIUS_CELLS)
        matches = (
            (mismatch == mismatch.amin(dim=0))
            & (distances <= radii).all(dim=-1)
            & (targets.classes > BACKGROUND)
        )
        return torch.where(matches, areas, torch.inf).argmin(dim=1), matches.any(dim=1)


class ProposalHeadConfig(HeadConfig):
    anchor_cells: float = Field(6, gt=0)
    """The side of a cell's anchor box."""
    offset_scale: float = Field(0.25, gt=0)
    """The factor from the layer's outputs to centre offsets, which are small."""

    def build_head(
        self, architecture: "Architecture", shapes: FeatureShapes
    ) -> ProposalHead | None:
        if architecture.proposals.source != "learned":
            return None
        category_count = len(architecture.vocabulary.categories)
        return ProposalHead(self, architecture.network.channels, category_count, shapes.strides)


def _create_cell_boxes(level: Tensor, stride: int) -> Tensor:
    rows, columns = (torch.arange(size, device=level.device) for size in level.shape[2:])
    corners = torch.cartesian_prod(rows, columns).flip(1).float()
    return stride * torch.cat([corners, corners + 1], dim=1)
