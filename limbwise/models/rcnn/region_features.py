"""Region features: pooled from one shared feature map, or from a warped crop as in the paper."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from limbwise.config import Config
from limbwise.models.layers.backbones import Backbone
from limbwise.models.layers.feature_pyramid import FeaturePyramid
from limbwise.models.layers.padding_mask import can_mask_padding, mask_padding
from limbwise.models.rcnn.config import RcnnNetworkConfig
from limbwise.models.rcnn.padding import PaddedBoxes, RowSelection
from limbwise.models.rcnn.pooling import roi_align

_WARP_CHUNK_SIZE = 16
_PADDING_VALUE = 128


class PoolingConfig(Config):
    finest_stride: int = Field(8, ge=1)
    """The stride of the shared feature map, in pixels."""
    shared_bins: int = Field(7, ge=1)
    warped_bins: int = Field(6, ge=1)
    warp_padding: float = Field(16 / 224, ge=0, lt=0.5)
    """The context on each side of a warped region, as a fraction of the crop's side."""


class ImageFeatures(NamedTuple):
    """A batch of images, from which regions are pooled."""

    fine: Tensor
    """(images, rows, columns, channels): the finest pyramid level, or the pixels for warping."""
    deep: Tensor
    """Likewise, the backbone's last map."""
    levels: list[Tensor]
    """The pyramid, finest first, each (images, channels, rows, columns)."""
    frames: Tensor
    """(images, 4): the box of each image within the padded input."""
    masks: list[Tensor] | None = None
    """For images on a larger canvas, each level's `PaddingMask.get_mask`."""


class PooledFeatures(NamedTuple):
    grid: Tensor
    """(images, slots, grid_size)."""
    pooled: Tensor
    """(images, slots, pooled_size): spatial means of the backbone's last map."""


class SharedFeatures(FeaturePyramid):
    def __init__(self, config: RcnnNetworkConfig, pooling: PoolingConfig, pretrained: bool) -> None:
        backbone = Backbone(config.backbone, pretrained, pooling.finest_stride)
        super().__init__(backbone, config.channels)
        self._bins = pooling.shared_bins
        self.grid_size = config.channels * self._bins**2
        self.pooled_size = 2 * self.backbone.channels[-1]

    def encode_images(
        self, images: Tensor, frames: Tensor, extents: Tensor | None = None
    ) -> ImageFeatures:
        """`extents` are those of `ImageBatch`."""
        with mask_padding(images, extents) as mask:
            stages = self.backbone(images)
            levels = self.merge(stages)
        deep, masks = stages[-1], None
        if mask:
            deep, *levels = map(mask.zero_padding, (deep, *levels))
            masks = list(map(mask.get_mask, levels))
        fine, deep = (maps.permute(0, 2, 3, 1) for maps in (levels[0], deep))
        return ImageFeatures(fine, deep, levels, frames, masks)

    def supports_extents(self) -> bool:
        """Whether a larger canvas changes no result. The weights must be on the CPU."""
        return can_mask_padding(
            lambda images: self.encode_images(images, torch.empty(0)).fine, self.size_multiple
        )

    def pool_regions(self, features: ImageFeatures, regions: PaddedBoxes) -> PooledFeatures:
        strides = self.backbone.strides
        # The mean over the whole image is appended, because context predicts actions.
        boxes = torch.cat([regions.boxes, features.frames[:, None]], dim=1)
        means = roi_align(features.deep, boxes, strides[-1], 1).flatten(2)
        means = F.layer_norm(means, means.shape[2:])
        region_means = means[:, :-1]
        pooled = torch.cat([region_means, means[:, -1:].expand_as(region_means)], dim=2)
        grid = roi_align(features.fine, regions.boxes, strides[0], self._bins)
        return PooledFeatures(grid.flatten(2), pooled)


class WarpedFeatures(nn.Module):
    size_multiple = 1

    def __init__(self, config: RcnnNetworkConfig, pooling: PoolingConfig, pretrained: bool) -> None:
        super().__init__()
        self.backbone = Backbone(config.backbone, pretrained, finest_stride=config.warp_pixels)
        self.pooled_size = self.backbone.channels[-1]
        self.grid_size = self.pooled_size * pooling.warped_bins**2
        self._side = config.warp_pixels
        self._pooling = pooling

    def encode_images(
        self, images: Tensor, frames: Tensor, extents: Tensor | None = None
    ) -> ImageFeatures:
        pixels = images.float()
        return ImageFeatures(pixels, pixels, [], frames)

    def supports_extents(self) -> bool:
        return False

    def pool_regions(self, features: ImageFeatures, regions: PaddedBoxes) -> PooledFeatures:
        boxes, valid = regions
        slots = torch.arange(valid.numel(), device=valid.device).view_as(valid)
        selection = RowSelection(valid | (slots == 0))  # The backbone needs at least one row.
        chunks = zip(
            selection.gather(slots // valid.shape[1]).split(_WARP_CHUNK_SIZE),
            selection.gather(boxes).split(_WARP_CHUNK_SIZE),
            strict=True,
        )
        maps = torch.cat(
            [self.backbone(self.warp_regions(features.fine, *chunk))[-1] for chunk in chunks]
        )
        maps = F.layer_norm(maps.permute(0, 2, 3, 1), maps.shape[1:2]).permute(0, 3, 1, 2)
        grid = F.adaptive_avg_pool2d(maps, self._pooling.warped_bins).flatten(1)
        return PooledFeatures(selection.scatter(grid), selection.scatter(maps.mean(dim=(2, 3))))

    def warp_regions(self, images: Tensor, image_indices: Tensor, boxes: Tensor) -> Tensor:
        """Resize `boxes` (rows, 4) and their context to (rows, side, side, 3), padded with grey."""
        size = torch.stack([boxes.new_full((), side) for side in images.shape[2:0:-1]])
        scales = (boxes[:, 2:] - boxes[:, :2]) / size / (1 - 2 * self._pooling.warp_padding)
        centres = (boxes[:, :2] + boxes[:, 2:]) / size - 1
        with torch.autocast(images.device.type, enabled=False):
            matrices = torch.cat([scales.diag_embed(), centres[..., None]], dim=2)
            shape = [len(boxes), 3, self._side, self._side]
            grid = F.affine_grid(matrices, shape, align_corners=False)
            centred = images - _PADDING_VALUE
            if len(images) == 1:  # A view, where indexing would copy the image for each box.
                sources = centred.expand(len(boxes), -1, -1, -1)
            else:
                sources = centred.index_select(0, image_indices)
            crops = F.grid_sample(sources.permute(0, 3, 1, 2), grid, align_corners=False)
            return (crops + _PADDING_VALUE).permute(0, 2, 3, 1).contiguous()
