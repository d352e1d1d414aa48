"""The action classification head, on fc7 and the pooled backbone features."""

from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor

from limbwise.models.rcnn.heads.base import FeatureShapes, HeadConfig, LinearHead, RegionFeatures
from limbwise.models.rcnn.padding import gather_slots
from limbwise.models.rcnn.targets import Assignment, Targets

if TYPE_CHECKING:
    from limbwise.models.rcnn.architecture import Architecture


class ActionHead(LinearHead):
    def predict(self, features: RegionFeatures) -> dict[str, Tensor]:
        return {"action_probabilities": self._compute_logits(features).softmax(dim=-1)}

    def compute_losses(
        self, features: RegionFeatures, assignment: Assignment, targets: Targets
    ) -> dict[str, Tensor]:
        actions = gather_slots(targets.actions, assignment.instance)
        losses = compute_action_loss(self._compute_logits(features), actions)
        # The backbone means alone can satisfy that loss, which would leave fc6 and fc7 untrained.
        fc7_logits = F.linear(features.fc7, self.weight[:, : features.fc7.shape[-1]], self.bias)
        losses = (losses + compute_action_loss(fc7_logits, actions)) / 2
        return {"action": self.reduce_losses(losses, assignment.has_action)}

    def _compute_logits(self, features: RegionFeatures) -> Tensor:
        return self(torch.cat([features.fc7, features.pooled], dim=-1))


class ActionHeadConfig(HeadConfig):
    def build_head(self, architecture: "Architecture", shapes: FeatureShapes) -> ActionHead | None:
        weight = architecture.loss_weights.action
        action_count = len(architecture.vocabulary.actions)
        if not (weight and action_count):
            return None
        return ActionHead(architecture.network.hidden + shapes.pooled_size, action_count, weight)


def compute_action_loss(logits: Tensor, target: Tensor) -> Tensor:
    """Equation 3. `target` (..., actions) is uniform over a person's actions."""
    return -(target * logits.log_softmax(dim=-1)).sum(dim=-1)
