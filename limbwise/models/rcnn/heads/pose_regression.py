"""The paper's keypoint head: a linear regression of positions relative to the region."""

from typing import TYPE_CHECKING

from torch import Tensor

from limbwise.models.rcnn.coordinates import denormalise_points, normalise_points
from limbwise.models.rcnn.heads.base import FeatureShapes, HeadConfig, LinearHead, RegionFeatures
from limbwise.models.rcnn.padding import gather_slots
from limbwise.models.rcnn.targets import Assignment, Targets

if TYPE_CHECKING:
    from limbwise.models.rcnn.architecture import Architecture


class PoseHead(LinearHead):
    def predict(self, features: RegionFeatures) -> dict[str, Tensor]:
        return {"keypoints": denormalise_points(self._regress_points(features), features.boxes)}

    def compute_losses(
        self, features: RegionFeatures, assignment: Assignment, targets: Targets
    ) -> dict[str, Tensor]:
        keypoints = gather_slots(targets.keypoints, assignment.instance)
        losses = compute_pose_loss(
            self._regress_points(features),
            normalise_points(keypoints, features.boxes),
            gather_slots(targets.labelled, assignment.instance),
        )
        return {"pose": self.reduce_losses(losses, assignment.has_pose)}

    def _regress_points(self, features: RegionFeatures) -> Tensor:
        return self(features.fc7).unflatten(-1, (-1, 2))


class PoseHeadConfig(HeadConfig):
    def build_head(self, architecture: "Architecture", shapes: FeatureShapes) -> PoseHead | None:
        if architecture.skeleton is None:
            return None
        output_size = 2 * len(architecture.skeleton.keypoints)
        return PoseHead(architecture.network.hidden, output_size, architecture.loss_weights.pose)


def compute_pose_loss(predicted: Tensor, target: Tensor, labelled: Tensor) -> Tensor:
    """Equation 2, for points (..., keypoints, 2) that are normalised to their regions."""
    return (labelled * (predicted - target).square().sum(dim=-1)).mean(dim=-1)
