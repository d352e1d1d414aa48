"""Points and boxes relative to a region's centre, width and height.

Boxes are (..., 4) and points are (..., points, 2), with leading dimensions that broadcast.
"""

import torch
from torch import Tensor

_MAX_LOG_SCALE = 2.0


def _compute_centres_and_sizes(boxes: Tensor) -> tuple[Tensor, Tensor]:
    low, high = boxes[..., None, :2], boxes[..., None, 2:]
    return (low + high) / 2, (high - low).clamp(min=1)


def normalise_points(points: Tensor, boxes: Tensor) -> Tensor:
    """Convert pixels to fractions of the box's size, with 0 at its centre."""
    centres, sizes = _compute_centres_and_sizes(boxes)
    return (points - centres) / sizes


def denormalise_points(points: Tensor, boxes: Tensor) -> Tensor:
    """The inverse of `normalise_points`."""
    centres, sizes = _compute_centres_and_sizes(boxes)
    return centres + points * sizes


def apply_box_deltas(boxes: Tensor, deltas: Tensor) -> Tensor:
    """`deltas` are x and y offsets as fractions of the size, then the logs of two scale factors."""
    offsets = deltas[..., :2]
    half_sizes = deltas[..., 2:].clamp(max=_MAX_LOG_SCALE).exp() / 2
    corners = torch.stack([offsets - half_sizes, offsets + half_sizes], dim=-2)
    return denormalise_points(corners, boxes).flatten(-2)


def clip_boxes(boxes: Tensor, frames: Tensor) -> Tensor:
    """Clip `boxes` (images, regions, 4) to `frames` (images, 4)."""
    return boxes.clamp(frames[:, None, :2].tile(2), frames[:, None, 2:].tile(2))
