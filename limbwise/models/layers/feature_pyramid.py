"""A backbone with a top-down decoder, which brings deep features to fine strides."""

import torch.nn.functional as F
from timm.layers import LayerNorm2d
from torch import Tensor, nn

from limbwise.models.layers.backbones import Backbone


class FeaturePyramid(nn.Module):
    def __init__(self, backbone: Backbone, width: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.size_multiple = backbone.strides[-1]
        # Normalised per pixel, so that neither the batch nor the image's size matters.
        self.laterals = nn.ModuleList(
            nn.Sequential(LayerNorm2d(channels), nn.Conv2d(channels, width, 1))
            for channels in backbone.channels
        )
        self.blends = nn.ModuleList(
            nn.Conv2d(width, width, 3, padding=1) for _ in backbone.channels[1:]
        )

    def merge(self, stages: list[Tensor]) -> list[Tensor]:
        """One map with `width` channels for each of the backbone's `stages`, finest first."""
        merged = [self.laterals[-1](stages[-1])]
        for index in reversed(range(len(self.blends))):
            finer = self.laterals[index](stages[index])
            finer = finer + F.interpolate(merged[0], finer.shape[2:], mode="bilinear")
            merged.insert(0, F.relu(self.blends[index](finer)))
        return merged


class DenseFeatures(FeaturePyramid):
    """One map at `stride`. A coarser backbone, such as a vision transformer, is upsampled."""

    def __init__(self, name: str, pretrained: bool, width: int, stride: int) -> None:
        super().__init__(Backbone(name, pretrained, stride), width)
        octave_count = (self.backbone.strides[0] // stride).bit_length() - 1
        self.upsampling = nn.Sequential(
            *(
                nn.Sequential(
                    nn.ConvTranspose2d(width, width, 4, stride=2, padding=1),
                    LayerNorm2d(width),
                    nn.GELU(),
                )
                for _ in range(octave_count)
            )
        )

    def encode(self, images: Tensor) -> Tensor:
        """(batch, height, width, 3) uint8 pixels to (batch, rows, columns, channels)."""
        return self.upsampling(self.merge(self.backbone(images))[0]).permute(0, 2, 3, 1)
