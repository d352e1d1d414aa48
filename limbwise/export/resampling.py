"""`warp_image` for a scale and a translation, as tensor operations that ONNX has."""

from typing import NamedTuple

import torch
from torch import Tensor

from limbwise.media.warping import BORDER_GREY, MIN_BILINEAR_SCALE
from limbwise.models.rcnn.padding import gather_slots


class _AxisSamples(NamedTuple):
    """Each output pixel interpolates two pixels of the reduced image. Each is (..., pixels, 2)."""

    starts: Tensor
    ends: Tensor
    """The interval of source pixels that each of them averages."""
    weights: Tensor
    """0 outside the image."""


def warp_images(images: Tensor, scales: Tensor, shifts: Tensor, width: int, height: int) -> Tensor:
    """Map x to `scales` (images, slots) times x plus `shifts` (images, slots, 2).

    `images` are (images, rows, columns, 3), and the result is (images x slots, height, width, 3).
    It is rounded where OpenCV rounds, so that the networks get the same pixels.
    """
    rows = _sample_axis(scales, shifts[..., 1], images.shape[1], height)
    columns = _sample_axis(scales, shifts[..., 0], images.shape[2], width)
    border = BORDER_GREY[0]  # As 0 it needs no weight, and the cumulative sums stay small.
    strips = _average_intervals(
        images.float() - border, rows.starts.flatten(1), rows.ends.flatten(1)
    )
    strips = strips.unflatten(1, (-1, 2 * height)).flatten(0, 1).transpose(1, 2)
    intervals = (ends.flatten(0, 1).flatten(1) for ends in columns[:2])
    reduced = _average_intervals(strips, *intervals).round().unflatten(1, (width, 2))
    blended = (reduced * columns.weights.flatten(0, 1)[..., None, None]).sum(dim=2)
    blended = blended.transpose(1, 2).unflatten(1, (height, 2))
    return (blended * rows.weights.flatten(0, 1)[..., None, None]).sum(dim=2).round() + border


def _sample_axis(scales: Tensor, shifts: Tensor, source_length: int, length: int) -> _AxisSamples:
    scales, shifts = scales[..., None, None], shifts[..., None, None]
    # In the precision of `scales`, since a length such as 256.5 must be rounded as on the host.
    reduced_length = (source_length * scales).round().float().clamp(min=1)
    reduced_length = torch.where(scales < MIN_BILINEAR_SCALE, reduced_length, source_length)
    scales = scales.float()
    step = source_length / reduced_length
    source_positions = (torch.arange(length)[:, None] - shifts) / scales
    positions = (source_positions - (step - 1) / 2) / step
    indices = positions.floor() + torch.arange(2)
    weights = (1 - (positions - indices).abs()) * ((indices >= 0) & (indices < reduced_length))
    indices = indices.clamp(min=0).minimum(reduced_length - 1)
    return _AxisSamples(indices * step, (indices + 1) * step, weights)


def _average_intervals(values: Tensor, starts: Tensor, ends: Tensor) -> Tensor:
    """The means of `values` (batch, length, a, b) over intervals (batch, count) of that axis."""
    sums = values.cumsum(dim=1)

    def integrate(positions: Tensor) -> tuple[Tensor, Tensor]:
        """The integral up to each position, as a large and a small term, for precision."""
        indices = positions.floor().clamp(max=values.shape[1] - 1)
        excess = (indices + 1 - positions)[..., None, None] * gather_slots(values, indices.long())
        return gather_slots(sums, indices.long()), excess

    (low, low_excess), (high, high_excess) = integrate(starts), integrate(ends)
    return (high - low + low_excess - high_excess) / (ends - starts)[..., None, None]
