"""Running a convolutional network on padded images, with the results of the unpadded ones."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

_PROBE_TOLERANCE = 1e-4


class PaddingMask(TorchFunctionMode):
    """Within it, convolutions and upsampling treat an image's extent as the border of its map."""

    def __init__(self, images: Tensor, extents: Tensor) -> None:
        """`extents` (images, 2) are heights and widths, in multiples of the coarsest stride."""
        super().__init__()
        self._height = images.shape[1]
        self._extents = extents
        self._masks: dict[tuple[int, ...], Tensor] = {}

    def get_mask(self, maps: Tensor) -> Tensor:
        """For `maps` (images, channels, rows, columns): True at the cells inside each image."""
        if (shape := maps.shape[2:]) not in self._masks:
            limits = self._extents * shape[0] // self._height
            rows, columns = (
                torch.arange(size, device=maps.device) < limits[:, axis, None]
                for axis, size in enumerate(shape)
            )
            self._masks[shape] = rows[:, None, :, None] & columns[:, None, None]
        return self._masks[shape]

    def zero_padding(self, maps: Tensor) -> Tensor:
        return maps * self.get_mask(maps)

    def __torch_function__(
        self, function: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        def apply(maps: Tensor) -> Tensor:
            return function(maps, *args[1:], **(kwargs or {}))

        if function in (F.conv2d, F.conv_transpose2d) and args[1].shape[2:].numel() > 1:
            return apply(self.zero_padding(args[0]))
        if function is F.interpolate:  # Renormalised weights repeat the border cells.
            weights = apply(self.get_mask(args[0]).to(args[0].dtype))
            return apply(self.zero_padding(args[0])) / weights.clamp(min=0.01)
        return function(*args, **(kwargs or {}))


def mask_padding(
    images: Tensor, extents: Tensor | None
) -> AbstractContextManager[PaddingMask | None]:
    return nullcontext() if extents is None else PaddingMask(images, extents)


@torch.inference_mode()
def can_mask_padding(encode: Callable[[Tensor], Tensor], size_multiple: int) -> bool:
    """Whether `PaddingMask` is exact for `encode`, which attention and global pooling prevent.

    `encode` runs on the CPU, and maps images to (images, rows, columns, channels).
    """
    if 64 % size_multiple:  # Canvases have sides in multiples of 64.
        return False
    generator = torch.Generator().manual_seed(0)
    canvas = torch.randint(256, (1, 128, 128, 3), generator=generator, dtype=torch.uint8)
    canvas[:, 64:] = 0
    expected = encode(canvas[:, :64, :64])
    with PaddingMask(canvas, torch.tensor([[64, 64]])):
        actual = encode(canvas)[:, : expected.shape[1], : expected.shape[2]]
    return bool((actual - expected).abs().max() <= _PROBE_TOLERANCE * expected.abs().max())
