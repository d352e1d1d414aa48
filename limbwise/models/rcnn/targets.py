"""Training labels as tensors, and the paper's rules for matching regions to instances."""

from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.ops import box_area, box_iou

POSITIVE_IOU = 0.5
NEGATIVE_IOU = 0.3
ACTION_IOU = 0.7
BACKGROUND = 0
IGNORED = -1


class Targets(NamedTuple):
    """The shapes are one image's; a batch adds a first dimension. Padding has empty boxes."""

    boxes: Tensor
    classes: Tensor
    """1 + the category's index, or `IGNORED` for crowds and small or truncated instances."""
    keypoints: Tensor
    labelled: Tensor
    """(instances, keypoints)."""
    actions: Tensor
    """(instances, actions): a distribution, or zeros."""
    exhaustive_categories: Tensor
    """(categories,): whether every instance of the category in this image has a box."""

    def compute_ignore_mask(self, boxes: Tensor) -> Tensor:
        """For one image: whether an ignored instance covers more than half of each box."""
        low = torch.maximum(boxes[:, None, :2], self.boxes[:, :2])
        high = torch.minimum(boxes[:, None, 2:], self.boxes[:, 2:])
        intersections = (high - low).clamp(min=0).prod(dim=-1) * (self.classes == IGNORED)
        return intersections.amax(dim=1) > box_area(boxes) / 2


class Assignment(NamedTuple):
    """For each region: the instance with the highest IoU, and the masks of the losses."""

    instance: Tensor
    positive: Tensor
    negative: Tensor
    has_pose: Tensor
    has_action: Tensor


def assign_regions(regions: Tensor, targets: Targets) -> Assignment:
    """Match one image's `regions` (regions, 4) to its instances."""
    ious = box_iou(regions, targets.boxes).nan_to_num()
    best_iou, instance = (ious * (targets.classes > BACKGROUND)).max(dim=1)
    positive = best_iou > POSITIVE_IOU
    is_background = (ious.amax(dim=1) < NEGATIVE_IOU) & ~targets.compute_ignore_mask(regions)
    return Assignment(
        instance,
        positive,
        negative=is_background & targets.exhaustive_categories.any(),
        has_pose=positive & targets.labelled.any(dim=1)[instance],
        has_action=(best_iou > ACTION_IOU) & targets.actions.any(dim=1)[instance],
    )


def sample_regions(assignment: Assignment, sampling_keys: Tensor, count: int) -> Tensor:
    """The indices of `count` regions: up to half positive, then negatives, then any.

    `sampling_keys` are random numbers in [0, 1), one per region, which order each group.
    """
    rank = torch.where(assignment.positive, sampling_keys, 2).argsort().argsort()
    preferred = assignment.positive & (rank < count // 2)
    priority = torch.where(
        preferred, 0, torch.where(assignment.negative, 1, 3 - assignment.positive.long())
    )
    return (priority + sampling_keys).argsort()[:count]
