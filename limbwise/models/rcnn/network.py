"""The multi-task network: region features, fc6 and fc7, and the heads of the registry."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from limbwise.models.rcnn.architecture import Architecture
from limbwise.models.rcnn.heads.base import FeatureShapes, LinearHead, RegionFeatures
from limbwise.models.rcnn.heads.heatmap import HeatmapHead, KeypointHead
from limbwise.models.rcnn.heads.proposal import ProposalHead
from limbwise.models.rcnn.heads.tree import TreeHead
from limbwise.models.rcnn.padding import PaddedBoxes
from limbwise.models.rcnn.region_features import ImageFeatures, SharedFeatures, WarpedFeatures
from limbwise.models.rcnn.targets import Assignment, Targets, assign_regions, sample_regions

TRAINING_PROPOSALS = 64


class Rcnn(nn.Module):
    """Holds the trained layers. `forward` is the training pass; `RcnnDetector` runs inference."""

    box_head: LinearHead | None
    heatmap_head: HeatmapHead | None
    proposal_head: ProposalHead | None
    tree_head: TreeHead | None

    def __init__(
        self, architecture: Architecture, pretrained: bool, regions_per_image: int = 0
    ) -> None:
        super().__init__()
        self.architecture = architecture
        self._regions_per_image = regions_per_image
        config = architecture.network
        features_class = SharedFeatures if config.regions == "shared" else WarpedFeatures
        self.features = features_class(config, architecture.pooling, pretrained)
        self.fc6 = nn.Linear(self.features.grid_size + self.features.pooled_size, config.hidden)
        self.fc7 = nn.Linear(config.hidden, config.hidden)
        shapes = FeatureShapes(self.features.backbone.strides, self.features.pooled_size)
        for name, head_config in architecture.heads:
            setattr(self, name, head_config.build_head(architecture, shapes))
        self._linear_heads = [head for head in self.children() if isinstance(head, LinearHead)]
        self._keypoint_heads = [head for head in self.children() if isinstance(head, KeypointHead)]

    def forward(
        self,
        images: Tensor,
        frames: Tensor,
        regions: Tensor,
        sampling_keys: Tensor,
        **labels: Tensor,
    ) -> dict[str, Tensor]:
        """The named losses, each (images,), weighted as in equation 5.

        `regions` are candidates besides the learned proposals, `sampling_keys` are random numbers
        for `sample_regions`, and `labels` are the fields of `Targets`. No shape depends on the
        data, so the pass can be recorded as a CUDA graph.
        """
        targets = Targets(**labels)
        image_features = self.features.encode_images(images, frames)
        if self.proposal_head:
            proposal_outputs = self.proposal_head(image_features.levels)
            proposals = proposal_outputs.select_training_proposals(frames, TRAINING_PROPOSALS)
            regions = torch.cat([regions, proposals], dim=1)
        boxes, assignment = torch.vmap(self._sample_regions)(
            regions, sampling_keys[:, : regions.shape[1]], targets
        )
        valid = torch.ones_like(assignment.positive)
        features = self.compute_region_features(image_features, PaddedBoxes(boxes, valid))

        losses: dict[str, Tensor] = {}
        with torch.autocast(images.device.type, enabled=False):
            for head in self._linear_heads:
                losses |= head.compute_losses(features, assignment, targets)
        if self.heatmap_head:
            losses |= self.heatmap_head.compute_losses(
                image_features.fine, boxes, assignment, targets, self._keypoint_heads
            )
        if self.proposal_head:
            losses |= self.proposal_head.compute_losses(proposal_outputs, targets)
        return losses

    def compute_region_features(
        self, image_features: ImageFeatures, regions: PaddedBoxes
    ) -> RegionFeatures:
        grid, pooled = self.features.pool_regions(image_features, regions)
        fc6 = F.relu(self.fc6(torch.cat([grid, pooled.to(grid.dtype)], dim=-1)))
        fc7 = F.relu(self.fc7(fc6))
        return RegionFeatures(regions.boxes, pooled.float(), fc6.float(), fc7.float())

    def run_linear_heads(self, features: RegionFeatures) -> dict[str, Tensor]:
        """The named outputs of every `LinearHead`."""
        outputs: dict[str, Tensor] = {}
        with torch.autocast(features.fc7.device.type, enabled=False):
            for head in self._linear_heads:
                outputs |= head.predict(features)
        return outputs

    def _sample_regions(
        self, candidates: Tensor, sampling_keys: Tensor, targets: Targets
    ) -> tuple[Tensor, Assignment]:
        assignment = assign_regions(candidates, targets)
        indices = sample_regions(assignment, sampling_keys, self._regions_per_image)
        return candidates[indices], Assignment._make(field[indices] for field in assignment)
