"""Per-image lists as padded tensors of shape (images, slots, ...) with a validity mask."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from limbwise.runtime.graphs import round_up_to_power_of_two
from limbwise.runtime.image_batches import copy_to_device


class PaddedBoxes(NamedTuple):
    boxes: Tensor
    """(images, slots, 4), with at least one slot."""
    valid: Tensor
    """(images, slots): False for padding."""


def pad_boxes(boxes_by_image: Sequence[np.ndarray], device: torch.device) -> PaddedBoxes:
    counts = np.array([len(boxes) for boxes in boxes_by_image])
    slot_count = int(counts.max(initial=1))
    if device.type == "cuda":  # Each new shape is slow.
        slot_count = round_up_to_power_of_two(slot_count)
    valid = np.arange(slot_count) < counts[:, None]
    padded = np.zeros((*valid.shape, 4), np.float32)
    padded[valid] = np.concatenate(boxes_by_image)
    return PaddedBoxes(copy_to_device(padded, device), copy_to_device(valid, device))


def gather_slots(values: Tensor, indices: Tensor) -> Tensor:
    """Index `values` (images, slots, ...) with `indices` (images, count)."""
    return values[torch.arange(indices.shape[0], device=indices.device)[:, None], indices]


def allows_dynamic_shapes(tensor: Tensor) -> bool:
    """Shapes that depend on the data would synchronise a GPU, and cannot be exported."""
    return tensor.is_cpu and not torch.compiler.is_exporting()


class RowSelection:
    """Flattens images and slots into rows, for layers that are expensive per region.

    On a CPU, the rows where `mask` is False are dropped. Other devices keep them, because
    counting them would synchronise with the host.
    """

    def __init__(self, mask: Tensor) -> None:
        self._shape = mask.shape
        self._indices = mask.flatten().nonzero()[:, 0] if allows_dynamic_shapes(mask) else None

    def gather(self, values: Tensor) -> Tensor:
        """Convert (images, slots, ...) to (rows, ...)."""
        rows = values.flatten(0, 1)
        if self._indices is None or len(self._indices) == len(rows):
            return rows
        return rows[self._indices]

    def scatter(self, rows: Tensor) -> Tensor:
        """The inverse of `gather`, with zeros for dropped rows."""
        if self._indices is not None:
            zeros = rows.new_zeros(self._shape.numel(), *rows.shape[1:])
            rows = zeros.index_copy(0, self._indices, rows)
        return rows.unflatten(0, self._shape)
