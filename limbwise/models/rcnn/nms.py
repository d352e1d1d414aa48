"""Greedy non-maximum suppression (NMS) on a padded batch, without device synchronisation."""

from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.ops import batched_nms, box_iou, nms

from limbwise.models.rcnn.padding import allows_dynamic_shapes


class NmsResult(NamedTuple):
    indices: Tensor
    """(images, slots): the kept boxes, by descending score. There is at least one slot."""
    valid: Tensor
    """(images, slots): False for padding, which comes last."""


def apply_nms(
    boxes: Tensor,
    scores: Tensor,
    valid: Tensor,
    max_iou: float,
    max_count: int,
    categories: Tensor | None = None,
) -> NmsResult:
    """`boxes` are (images, slots, 4), and the other tensors (images, slots).

    With `categories`, a box suppresses only those of its category. Both implementations are exact.
    """
    implementation = (
        _apply_nms_on_cpu if allows_dynamic_shapes(boxes) else apply_nms_with_static_shapes
    )
    return implementation(boxes, scores, valid, max_iou, max_count, categories)


def apply_nms_with_static_shapes(
    boxes: Tensor,
    scores: Tensor,
    valid: Tensor,
    max_iou: float,
    max_count: int,
    categories: Tensor | None = None,
) -> NmsResult:
    suppresses = box_iou(boxes, boxes) > max_iou
    if categories is not None:
        suppresses &= categories[:, :, None] == categories[:, None]
    return select_greedily(suppresses, scores, valid, max_count)


def select_greedily(suppresses: Tensor, scores: Tensor, valid: Tensor, max_count: int) -> NmsResult:
    """Each step keeps the best remaining slot of every image, and removes those it `suppresses`."""
    image_count, slot_count = scores.shape
    suppresses = suppresses | torch.eye(slot_count, dtype=torch.bool, device=scores.device)
    remaining = scores.masked_fill(~valid, -torch.inf)[:, None]
    steps = []
    for _ in range(min(max_count, slot_count)):
        steps.append(best := remaining.max(dim=2, keepdim=True))
        removed = suppresses.gather(1, best.indices.expand(image_count, 1, slot_count))
        remaining = remaining.masked_fill(removed, -torch.inf)
    kept_scores, indices = (torch.cat(each, dim=1)[..., 0] for each in zip(*steps, strict=True))
    return NmsResult(indices, kept_scores > -torch.inf)


def _apply_nms_on_cpu(
    boxes: Tensor,
    scores: Tensor,
    valid: Tensor,
    max_iou: float,
    max_count: int,
    categories: Tensor | None,
) -> NmsResult:
    """torchvision's kernel needs no IoU matrix, and fewer slots save work in later layers."""
    kept_by_image = []
    for image, mask in enumerate(valid):
        slots = mask.nonzero()[:, 0]
        inputs = boxes[image, slots], scores[image, slots]
        if categories is None:
            kept = nms(*inputs, max_iou)
        else:
            kept = batched_nms(*inputs, categories[image, slots], max_iou)
        kept_by_image.append(slots[kept[:max_count]])
    counts = torch.tensor([len(kept) for kept in kept_by_image])
    is_kept = torch.arange(max(1, int(counts.max()))) < counts[:, None]
    indices = torch.zeros_like(is_kept, dtype=torch.long)
    return NmsResult(indices.masked_scatter(is_kept, torch.cat(kept_by_image)), is_kept)
