"""The default part network: a pretrained backbone, a top-down decoder, heads for the marginals."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from limbwise.config import Config
from limbwise.models.layers.feature_pyramid import DenseFeatures
from limbwise.models.layers.heatmaps import create_gaussian_targets
from limbwise.models.layers.type_head import TypeHead
from limbwise.models.tree.grid import OFF_GRID, STRIDE
from limbwise.models.tree.relations import Relations

_CALIBRATION_WEIGHT = 0.1
_INITIAL_LOG_PROBABILITY = -7.5  # About 1 / (the number of cells of a typical crop).


class DenseNetworkConfig(Config):
    kind: Literal["dense"] = "dense"
    backbone: str = "convnext_atto.d2_in1k"
    pretrained: bool = True
    channels: int = Field(96, ge=1)
    """The decoder's width."""


class DenseNetwork(DenseFeatures):
    def __init__(self, config: DenseNetworkConfig, relations: Relations, pretrained: bool) -> None:
        width = config.channels
        super().__init__(config.backbone, pretrained, width, STRIDE)
        self.part_head = nn.Linear(width, len(relations.parents))
        self.type_head = TypeHead(width, relations)
        nn.init.constant_(self.part_head.bias, _INITIAL_LOG_PROBABILITY)

    def compute_part_maps(self, features: Tensor) -> Tensor:
        """One image's features to part maps, (parts, rows, columns)."""
        head = self.part_head
        # bf16 is too coarse to locate peaks.
        with torch.autocast(features.device.type, enabled=False):
            maps = torch.addmm(head.bias[:, None], head.weight, features.flatten(0, 1).float().T)
        return maps.unflatten(1, features.shape[:2])

    def compute_score_maps(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """One image's features to the two arrays of `ScoreMaps`."""
        with torch.autocast(features.device.type, enabled=False):
            features = features.float()
            type_maps = self.type_head.compute_maps(features[None])[0]
        return self.compute_part_maps(features), type_maps

    def forward(self, images: Tensor, cells: Tensor, probes: Tensor) -> dict[str, Tensor]:
        """Each crop's losses.

        `cells` (batch, parts, 2) are the true positions, which lie off the grid for absent parts
        and are NaN for unlabelled ones, which give no loss.
        The type loss is computed only at `probes`, integer cells at or next to those positions.
        """
        features = self.encode(images)
        batch_size, rows, columns, _ = features.shape
        size = torch.stack([cells.new_full((), columns), cells.new_full((), rows)])
        labelled = cells.isfinite().all(dim=-1)
        type_targets = self.type_head.compute_targets(cells)
        sources = self.type_head.edges[:, 0]
        cells = cells.nan_to_num(OFF_GRID)
        present = ((cells >= -0.5) & (cells < size - 0.5)).all(dim=-1)  # (batch, parts)

        with torch.autocast(features.device.type, enabled=False):
            features = features.float()
            logits = self.part_head(features)  # (batch, rows, columns, parts)
            x_targets = create_gaussian_targets(cells[..., 0], columns)
            y_targets = create_gaussian_targets(cells[..., 1], rows)
            target_logits = ((logits * x_targets[:, None]).sum(dim=2) * y_targets).sum(dim=1)
            log_mass = logits.logsumexp(dim=(1, 2))
            # A spatial softmax ignores a constant. This Poisson term drives a map's sum to 1
            # where the part is present and to 0 elsewhere, which makes the logits
            # log-probabilities that are comparable across scales and with background images.
            calibration = labelled * log_mass.exp() - present * (log_mass + 1)

            x, y = probes.clamp(min=0).minimum(size.long() - 1)[:, sources].unbind(dim=-1)
            probed = features[torch.arange(batch_size, device=x.device)[:, None], y, x]
            type_loss = self.type_head.compute_loss(probed, type_targets)
        return {
            "part": (present * (log_mass - target_logits)).mean(dim=1),
            "type": (present[:, sources] * type_loss).mean(dim=1),
            "calibration": _CALIBRATION_WEIGHT * calibration.mean(dim=1),
        }
