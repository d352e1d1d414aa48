"""The grid of cells on which score maps and poses are defined."""

from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from limbwise.errors import LimbwiseError
from limbwise.runtime.device import can_use_triton
from limbwise.structures.transforms import transform_points

STRIDE = 4
"""Network pixels per cell."""
PART_BOX_CELLS = 9
"""The side of the box around a part: the paper's patch."""
OFF_GRID = -100.0
"""The cell of a part that is outside the image."""


def pixels_to_cells[Points: (np.ndarray, Tensor)](pixels: Points) -> Points:
    return (pixels - (STRIDE - 1) / 2) / STRIDE


def cells_to_pixels(cells: np.ndarray) -> np.ndarray:
    return cells * STRIDE + (STRIDE - 1) / 2


class ScoreMaps(NamedTuple):
    """A part network's output for one image at one scale: arrays, or tensors on a GPU."""

    parts: Any
    """log p(part | patch): (parts, height, width)."""
    types: Any
    """log p(type | part, patch): (directed edges, max types, height, width)."""

    @classmethod
    def from_tensors(cls, parts: Tensor, types: Tensor) -> "ScoreMaps":
        """CUDA tensors stay on the device if its solver works, and others become arrays."""
        maps = cls(parts, types)
        return maps if parts.is_cuda and can_use_triton() else maps.to_host()

    def to_host(self) -> "ScoreMaps":
        if isinstance(self.parts, np.ndarray):
            return self
        require_finite(self.parts.sum() + self.types.sum())
        return ScoreMaps(*(maps.contiguous().cpu().numpy() for maps in self))


class Level(NamedTuple):
    maps: ScoreMaps
    to_image: np.ndarray
    """The transform from this level's pixels to the original image's."""
    bonus: np.ndarray | None = None
    """(parts, height, width), added to the parts' scores."""

    def map_to_image(self, cells: np.ndarray) -> np.ndarray:
        """(..., 2) cells of this level to pixels of the original image."""
        return transform_points(self.to_image, cells_to_pixels(cells))


def require_finite(total: Any) -> None:
    if not np.isfinite(float(total)):
        raise LimbwiseError("The network's scores are not finite. Train it with a lower lr.")
