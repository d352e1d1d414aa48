"""Targets for heads that predict a position as a distribution over cells."""

import torch
from torch import Tensor

_SIGMA_CELLS = 1.0


def create_gaussian_targets(centres: Tensor, length: int) -> Tensor:
    """Along one axis: (batch, points) to (batch, length, points), summing to one over `length`."""
    distance = torch.arange(length, device=centres.device)[:, None] - centres[:, None]
    return (-0.5 * (distance / _SIGMA_CELLS) ** 2).softmax(dim=1)
