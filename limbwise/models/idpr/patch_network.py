"""The paper's part network: one softmax over every part and combination of types, per patch."""

import math
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from limbwise.config import Config
from limbwise.models.tree.grid import PART_BOX_CELLS, STRIDE
from limbwise.models.tree.relations import Relations

PATCH_PIXELS = PART_BOX_CELLS * STRIDE
BACKGROUND = 0
_ROWS_PER_STRIP = 16


class PatchNetworkConfig(Config):
    kind: Literal["patch"]
    channels: int = Field(128, ge=8)
    """The width of the 3x3 layers; the first layer has 3/8 as many."""
    hidden: int = Field(4096, ge=1)
    """The width of the two fully connected layers."""
    dropout: float = Field(0.5, ge=0, lt=1)


class JointLabels:
    """The class indices: background, then for each part every combination of its edges' types."""

    def __init__(self, relations: Relations) -> None:
        sources = relations.edges[:, 0]
        self.edges = [np.flatnonzero(sources == part) for part in range(len(relations.parents))]
        self.shapes = [tuple(relations.counts[edges].tolist()) for edges in self.edges]
        self.starts = np.cumsum([1, *map(math.prod, self.shapes)]).tolist()

    def __len__(self) -> int:
        return self.starts[-1]

    def get_label(self, part: int, types: np.ndarray) -> int:
        """The class of `part` in a pose whose directed edges have these types."""
        combination = np.ravel_multi_index(tuple(types[self.edges[part]]), self.shapes[part])
        return self.starts[part] + int(combination)


class PatchNetwork(nn.Module):
    size_multiple = STRIDE

    def __init__(self, config: PatchNetworkConfig, relations: Relations) -> None:
        super().__init__()
        self.labels = JointLabels(relations)
        self._type_shape = relations.used.shape
        self._keep_probability = 1 - config.dropout
        first_width = config.channels * 3 // 8
        width = config.channels
        self.convolutions = nn.Sequential(
            *(nn.Conv2d(3, first_width, 5, padding=2), nn.ReLU(), *_create_pooling_layers()),
            *(nn.Conv2d(first_width, width, 3, padding=1), nn.ReLU(), *_create_pooling_layers()),
            *(nn.Conv2d(width, width, 3, padding=1), nn.ReLU()),
            *(nn.Conv2d(width, width, 3, padding=1), nn.ReLU()),
            *(nn.Conv2d(width, width, 3, padding=1), nn.ReLU()),
        )
        self.fc6 = nn.Linear(width * PART_BOX_CELLS**2, config.hidden)
        self.fc7 = nn.Linear(config.hidden, config.hidden)
        self.fc8 = nn.Linear(config.hidden, len(self.labels))
        for layer in (*self.convolutions, self.fc6, self.fc7):
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")

    def _apply_convolutions(self, images: Tensor) -> Tensor:
        # The division only moves a constant from the first layer's initial weights to its input.
        return self.convolutions((images.permute(0, 3, 1, 2).float() - 128) / 128)

    def classify(self, patches: Tensor, dropout: Tensor) -> Tensor:
        """(batch, 36, 36, 3) pixels to logits. `dropout` (batch, 2, hidden) scales fc6 and fc7."""
        hidden = F.relu(self.fc6(self._apply_convolutions(patches).flatten(1))) * dropout[:, 0]
        return self.fc8(F.relu(self.fc7(hidden)) * dropout[:, 1])

    def forward(self, patches: Tensor, labels: Tensor, dropout: Tensor) -> dict[str, Tensor]:
        """Each patch's loss. `dropout` is true for the units that are kept."""
        logits = self.classify(patches, dropout / self._keep_probability)
        return {"joint": F.cross_entropy(logits, labels, reduction="none")}

    def compute_dense_features(self, image: Tensor) -> Tensor:
        """fc7 for every patch of a (height, width, 3) image, with fc6 as a 9x9 convolution."""
        kernel = self.fc6.weight.view(self.fc6.out_features, -1, PART_BOX_CELLS, PART_BOX_CELLS)
        hidden = F.relu(F.conv2d(self._apply_convolutions(image[None]), kernel, self.fc6.bias))
        return F.relu(self.fc7(hidden[0].permute(1, 2, 0)))

    def encode(self, images: Tensor) -> Tensor:
        """The identity: activations are too large to batch, so the score maps do all the work."""
        return images

    def compute_part_maps(self, image: Tensor) -> Tensor:
        return self.compute_score_maps(image)[0]

    def compute_score_maps(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """(height, width, 3) to the two arrays of `ScoreMaps`."""
        margin = (PATCH_PIXELS - STRIDE) // 2
        hidden = self.compute_dense_features(
            F.pad(image, (0, 0, margin, margin, margin, margin), value=128)
        )
        # In strips, because the joint distribution of a whole image takes gigabytes.
        strips = [
            self._compute_marginals(self.fc8(strip)) for strip in hidden.split(_ROWS_PER_STRIP)
        ]
        parts, types = (torch.cat(maps, dim=-2) for maps in zip(*strips, strict=True))
        return parts, types

    def _compute_marginals(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        joint = logits.float().log_softmax(dim=-1).permute(2, 0, 1)
        parts = joint.new_empty(len(self.labels.shapes), *joint.shape[1:])
        types = joint.new_zeros(*self._type_shape, *joint.shape[1:])
        for part, shape in enumerate(self.labels.shapes):
            block = joint[self.labels.starts[part] : self.labels.starts[part + 1]]
            parts[part] = block.logsumexp(dim=0)
            for axis, edge in enumerate(self.labels.edges[part]):
                by_type = block.unflatten(0, (math.prod(shape[:axis]), shape[axis], -1))
                types[edge, : shape[axis]] = by_type.logsumexp(dim=(0, 2)) - parts[part]
        return parts, types


def _create_pooling_layers() -> tuple[nn.Module, nn.Module]:
    return nn.MaxPool2d(3, stride=2, ceil_mode=True), nn.LocalResponseNorm(5)
