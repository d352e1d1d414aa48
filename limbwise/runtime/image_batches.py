"""Grouping images into batches on a device."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

# On a CPU batching is faster only while the batch fits in the cache.
_BATCH_PIXELS = {"cpu": 300_000, "cuda": 8_000_000}
_CANVAS_MULTIPLE = 64


class ImageBatch(NamedTuple):
    indices: list[int]
    pixels: Tensor
    """(images, height, width, 3). An image that is smaller lies at the top left."""
    extents: Tensor | None
    """(images, 2): each image's own height and width, or None if no image is padded."""


def batch_images(
    images: Sequence[np.ndarray], device: torch.device, pad: bool = False
) -> Iterator[ImageBatch]:
    """Batch images of equal shape or, with `pad`, those that fit the same square canvas."""
    indices_by_shape = defaultdict(list)
    for index, image in enumerate(images):
        side = math.ceil(max(image.shape[:2]) / _CANVAS_MULTIPLE) * _CANVAS_MULTIPLE
        indices_by_shape[(side, side) if pad else image.shape[:2]].append(index)
    for (height, width), all_indices in indices_by_shape.items():
        batch_size = max(1, _BATCH_PIXELS[device.type] // (height * width))
        if device.type == "cuda":  # `GraphedFunction` would pad it to a power of two.
            batch_size = 1 << (batch_size.bit_length() - 1)
        for indices in batched(all_indices, batch_size):
            # A network ignores the padding, so it is not initialised.
            pixels = torch.empty(
                (len(indices), height, width, 3),
                dtype=torch.uint8,
                pin_memory=device.type == "cuda",
            )
            shapes = [images[index].shape[:2] for index in indices]
            for canvas, index, (rows, columns) in zip(pixels.numpy(), indices, shapes, strict=True):
                canvas[:rows, :columns] = images[index]
            extents = copy_to_device(np.array(shapes), device) if pad else None
            yield ImageBatch(list(indices), pixels.to(device, non_blocking=True), extents)


def copy_to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Without waiting for the work that is queued on a GPU."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor
