"""The detection head: a softmax over the background and every category."""

from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor

from limbwise.models.rcnn.heads.base import FeatureShapes, HeadConfig, LinearHead, RegionFeatures
from limbwise.models.rcnn.padding import gather_slots
from limbwise.models.rcnn.targets import Assignment, Targets

if TYPE_CHECKING:
    from limbwise.models.rcnn.architecture import Architecture


class ClassHead(LinearHead):
    def predict(self, features: RegionFeatures) -> dict[str, Tensor]:
        return {"category_probabilities": self(features.fc7).softmax(dim=-1)[..., 1:]}

    def compute_losses(
        self, features: RegionFeatures, assignment: Assignment, targets: Targets
    ) -> dict[str, Tensor]:
        classes = gather_slots(targets.classes, assignment.instance) * assignment.positive
        losses = compute_detection_loss(self(features.fc7), classes, targets.exhaustive_categories)
        return {"detection": self.reduce_losses(losses, assignment.positive | assignment.negative)}


class ClassHeadConfig(HeadConfig):
    def build_head(self, architecture: "Architecture", shapes: FeatureShapes) -> ClassHead | None:
        weight = architecture.loss_weights.detection
        class_count = 1 + len(architecture.vocabulary.categories)
        return ClassHead(architecture.network.hidden, class_count, weight) if weight else None


def compute_detection_loss(
    logits: Tensor, classes: Tensor, exhaustive_categories: Tensor
) -> Tensor:
    """Equation 1, for `logits` (..., regions, classes).

    A negative region is only known not to be in `exhaustive_categories` (..., categories), so the
    other categories count as background for it.
    """
    log_probabilities = logits.log_softmax(dim=-1)
    excluded = F.pad(exhaustive_categories, (1, 0))[..., None, :]
    negative = log_probabilities.masked_fill(excluded, -torch.inf).logsumexp(dim=-1)
    positive = log_probabilities.gather(-1, classes[..., None])[..., 0]
    return -torch.where(classes > 0, positive, negative)
