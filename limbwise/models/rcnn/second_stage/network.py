"""The crop network: a heatmap and a presence logit per keypoint."""

from typing import Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from limbwise.config import Config
from limbwise.models.layers.feature_pyramid import DenseFeatures
from limbwise.models.rcnn.config import PoseTree
from limbwise.models.rcnn.heads.heatmap import HeatmapGrid
from limbwise.models.rcnn.heads.tree import TreeHead, TreeHeadConfig
from limbwise.models.tree.grid import STRIDE
from limbwise.models.tree.model import TreeModel

CROP_FRAMING_KEYS = {"span", "region"}
"""They depend on the data, so a fine-tuned model does not inherit them."""


class CropNetworkConfig(Config):
    backbone: str = "convnext_atto.d2_in1k"
    pretrained: bool = True
    channels: int = Field(96, ge=1)
    """The decoder's width."""
    crop_pixels: int = Field(192, ge=32, le=1024, multiple_of=32)
    span: float = Field(1.25, ge=1)
    """The crop's side, relative to the longer side of the instance's box."""
    region: Literal["instance", "image"] = "instance"
    """With `image`, the whole image replaces that box, for a single, widely spread instance."""

    def locate_crop[Array: (np.ndarray, Tensor)](
        self, boxes: Array, image_box: Array
    ) -> tuple[Array, Array]:
        """For `boxes` (..., 4): each crop's centre in the image, and its pixels per image pixel."""
        if self.region == "image":
            boxes = 0 * boxes + image_box
        centres = (boxes[..., :2] + boxes[..., 2:]) / 2 - 0.5  # From pixel edges to pixel centres.
        sizes = (boxes[..., 2:] - boxes[..., :2]).clip(min=1)
        return centres, self.crop_pixels / (self.span * sizes[..., 0].clip(min=sizes[..., 1]))


class CropOutputs(NamedTuple):
    heatmaps: Tensor
    """(crops, keypoints, rows, columns): log-probabilities."""
    presence: Tensor
    """(crops, keypoints): logits."""
    hidden: Tensor
    """(crops, channels, rows, columns)."""


class CropNetwork(DenseFeatures):
    frame: Tensor

    def __init__(
        self,
        config: CropNetworkConfig,
        keypoint_count: int,
        tree: PoseTree | None,
        pretrained: bool,
    ) -> None:
        super().__init__(config.backbone, pretrained, config.channels, STRIDE)
        self.heatmap_head = nn.Linear(config.channels, keypoint_count)
        self.presence_head = nn.Linear(config.channels, keypoint_count)
        self.grid = HeatmapGrid(bins=config.crop_pixels // STRIDE, cells_per_bin=1, span=1)
        self.tree_head = (
            TreeHead(TreeHeadConfig(), config.channels, tree, self.grid) if tree else None
        )
        frame = torch.tensor([[0, 0, config.crop_pixels, config.crop_pixels]]) - 0.5
        self.register_buffer("frame", frame, persistent=False)

    def forward(self, images: Tensor, keypoints: Tensor, present: Tensor) -> dict[str, Tensor]:
        """Each crop's losses. `present` marks the `keypoints` that are labelled and in the crop."""
        heatmaps, presence, hidden = self._compute_outputs(images)
        errors = F.binary_cross_entropy_with_logits(presence, present.float(), reduction="none")
        losses = {
            "heatmap": self.grid.compute_loss(heatmaps, self.frame, keypoints, present),
            "presence": errors.mean(dim=1),
        }
        if self.tree_head:
            losses |= self.tree_head.compute_region_losses(hidden, self.frame, keypoints, present)
        return losses

    def average_views(self, crops: Tensor, mirror: Tensor | None) -> CropOutputs:
        """With `mirror`, each keypoint's index in a mirrored image, that view is averaged in."""
        if mirror is None:
            return self._compute_outputs(crops)
        outputs = self._compute_outputs(torch.cat([crops, crops.flip(2)]))
        heatmaps, presence, hidden = (output.unflatten(0, (2, -1)) for output in outputs)
        logits = (heatmaps[0] + heatmaps[1][:, mirror].flip(3)) / 2
        return CropOutputs(
            logits - logits.logsumexp(dim=(2, 3), keepdim=True),
            (presence[0] + presence[1][:, mirror]) / 2,
            hidden[0],
        )

    def measure_keypoints(self, outputs: CropOutputs, tree: TreeModel | None) -> Tensor:
        """(crops, keypoints, 4): x, y, the probability near that point, and the presence logit."""
        cells = None
        if tree and self.tree_head:
            cells = self.tree_head.find_best_cells(tree, outputs.hidden, outputs.heatmaps)
        points, mass = self.grid.decode_heatmaps(outputs.heatmaps, self.frame, cells)
        return torch.cat([points, mass[..., None], outputs.presence[..., None]], dim=-1)

    def _compute_outputs(self, crops: Tensor) -> CropOutputs:
        features = self.encode(crops).float()
        with torch.autocast(features.device.type, enabled=False):  # bf16 is too coarse for peaks.
            cells = features.flatten(1, 2)
            heatmaps = self.heatmap_head(cells).mT.log_softmax(dim=2)
            # Presence is read where the heatmap expects the keypoint.
            presence = (heatmaps.detach().exp() * self.presence_head(cells).mT).sum(dim=2)
        return CropOutputs(
            heatmaps.unflatten(2, features.shape[1:3]), presence, features.permute(0, 3, 1, 2)
        )
