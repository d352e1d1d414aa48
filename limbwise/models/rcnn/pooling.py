"""RoIAlign as two matrix products.

Averaging a bilinear interpolation over a bin is separable, so pooling is one small matrix per axis.
That is RoIAlign with unlimited samples per bin. Unlike a sampling kernel it runs at the speed of a
matrix product on any device, in the backward pass too, and in bf16.
"""

import torch
from torch import Tensor

_CHUNK_SLOTS = 64


def roi_align(features: Tensor, boxes: Tensor, stride: float, bins: int) -> Tensor:
    """Pool `features` (images, rows, columns, channels) in `boxes` (images, slots, 4), in pixels.

    Returns (images, slots, bins, bins, channels).
    """
    if boxes.shape[1] > _CHUNK_SLOTS:
        chunks = boxes.split(_CHUNK_SLOTS, dim=1)
        return torch.cat([roi_align(features, chunk, stride, bins) for chunk in chunks], dim=1)
    _, rows, columns, channels = features.shape
    row_weights = _compute_bin_weights(boxes[..., 1::2] / stride, bins, rows).to(features.dtype)
    column_weights = _compute_bin_weights(boxes[..., 0::2] / stride, bins, columns)
    strips = row_weights.flatten(1, 2) @ features.flatten(2)
    strips = strips.view(*boxes.shape[:2], bins, columns, channels)
    return column_weights.to(features.dtype)[:, :, None] @ strips


def _compute_bin_weights(intervals: Tensor, bins: int, length: int) -> Tensor:
    """Convert `intervals` (..., 2), in cells, to each cell's weight per bin (..., bins, length)."""
    start = intervals[..., :1]
    size = (intervals[..., 1:] - start).clamp(min=0.01)
    edges = start + size * torch.linspace(0, 1, bins + 1, device=intervals.device)
    # A cell's interpolation kernel is a triangle about its centre; this is its integral.
    offset = (edges[..., None] - 0.5 - torch.arange(length, device=intervals.device)).clamp(-1, 1)
    integral = offset - offset * offset.abs() / 2
    return integral.diff(dim=-2) * (bins / size[..., None])
