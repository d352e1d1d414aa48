"""The box regression head, for all categories."""

from typing import TYPE_CHECKING

import torch
from pydantic import Field
from torch import Tensor

from limbwise.models.rcnn.coordinates import apply_box_deltas
from limbwise.models.rcnn.heads.base import FeatureShapes, HeadConfig, LinearHead, RegionFeatures
from limbwise.models.rcnn.padding import gather_slots
from limbwise.models.rcnn.targets import Assignment, Targets

if TYPE_CHECKING:
    from limbwise.models.rcnn.architecture import Architecture

_EPSILON = 1e-7


class BoxHead(LinearHead):
    def __init__(self, input_size: int, loss_weight: float, delta_scale: float) -> None:
        super().__init__(input_size, 4, loss_weight)
        self._delta_scale = delta_scale

    def predict(self, features: RegionFeatures) -> dict[str, Tensor]:
        return {"boxes": apply_box_deltas(features.boxes, self._delta_scale * self(features.fc7))}

    def compute_losses(
        self, features: RegionFeatures, assignment: Assignment, targets: Targets
    ) -> dict[str, Tensor]:
        target_boxes = gather_slots(targets.boxes, assignment.instance)
        losses = compute_box_loss(self.predict(features)["boxes"], target_boxes)
        return {"box": self.reduce_losses(losses, assignment.positive)}


class BoxHeadConfig(HeadConfig):
    delta_scale: float = Field(0.2, gt=0)
    """The factor from the layer's outputs to box deltas."""

    def build_head(self, architecture: "Architecture", shapes: FeatureShapes) -> BoxHead | None:
        weight = architecture.loss_weights.detection
        if not (weight and architecture.network.box_regression):
            return None
        return BoxHead(architecture.network.hidden, weight, self.delta_scale)


def compute_box_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """1 - generalised IoU, for boxes (..., 4). torchvision's version synchronises the device."""
    low, high = torch.minimum(predicted, target), torch.maximum(predicted, target)
    intersection = _compute_area(high[..., :2], low[..., 2:])
    areas = (_compute_area(boxes[..., :2], boxes[..., 2:]) for boxes in (predicted, target))
    union = sum(areas) - intersection
    hull = _compute_area(low[..., :2], high[..., 2:])
    return 1 - intersection / (union + _EPSILON) + (hull - union) / (hull + _EPSILON)


def _compute_area(low: Tensor, high: Tensor) -> Tensor:
    width, height = (high - low).clamp(min=0).unbind(dim=-1)
    return width * height
