"""Settings for labels without boxes, which are typically frames of a lab's recordings.

The scene varies little, so a small detector suffices, and most of the time goes to the keypoints.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from limbwise.structures.sample import Sample, split_by_pose, stack_poses
from limbwise.trainers.estimates import (
    estimate_image_pixels,
    has_any_heading,
    measure_subject_sizes,
    round_up_to_32,
)
from limbwise.trainers.rcnn.config import RcnnConfig

_DETECTED_SUBJECT_PIXELS = 48
_DETECTOR_STEPS = 400
_MIN_CONSTANT_COUNT_FRACTION = 0.9
_MIN_SPREAD_FRACTION = 1 / 3
_MAX_WHOLE_IMAGE_PIXELS = 320
_MAX_CROP_PIXELS = 128
_TRAINED_PIXELS = 300_000_000
"""The second stage's budget, which makes its training time independent of the crop's size."""
_MAX_STEPS = 2000


def estimate_for_recordings(
    config: RcnnConfig, samples: Sequence[Sample], has_second_stage: bool
) -> dict[str, Any]:
    sizes, fractions = measure_subject_sizes(samples)
    instance_count = _find_constant_count(samples)
    image_pixels = estimate_image_pixels(_DETECTED_SUBJECT_PIXELS, fractions)
    large_subject_pixels = float(np.percentile(fractions, 90)) * image_pixels
    rotation = {"any_angle": 1} if has_any_heading(samples) else {"rotation": 15}
    if not has_second_stage:  # The first network locates the keypoints, so it keeps its size.
        return {"augmentation": rotation, "inference": {"max_instances": instance_count}}

    if instance_count == 1 and np.median(fractions) > _MIN_SPREAD_FRACTION:
        # A crop around the visible keypoints would miss a distant one when it appears.
        image_side = float(np.median(sizes / fractions))
        crop_pixels = round_up_to_32(image_side, 64, _MAX_WHOLE_IMAGE_PIXELS)
        network = {"region": "image", "span": 1, "crop_pixels": crop_pixels}
        batch_size = 4
    else:
        # One keypoint's box is a guess, so its crop shows more around it.
        span = 2 if stack_poses(split_by_pose(samples)).shape[1] == 1 else 1.25
        crop_pixels = round_up_to_32(span * np.median(sizes), 64, _MAX_CROP_PIXELS)
        network = {"span": span, "crop_pixels": crop_pixels}
        batch_size = 8
    steps = round(_TRAINED_PIXELS // (batch_size * crop_pixels**2), -2)
    return {
        "crop_pixels": round_up_to_32(2 * large_subject_pixels, 96, min(image_pixels, 192)),
        "augmentation": rotation,
        "background_share": 0.25,
        "network": {"keypoint_head": "regression"},
        "training": {"steps": _DETECTOR_STEPS},
        "inference": {"image_pixels": image_pixels, "max_instances": instance_count},
        "second_stage": {
            "network": network | {"channels": config.network.channels * 2 // 3},
            "augmentation": rotation | {"shift": 0.1},
            "training": {"steps": min(steps, _MAX_STEPS), "batch_size": batch_size},
            "flip_test": False,
        },
    }


def _find_constant_count(samples: Sequence[Sample]) -> int | None:
    """The number of instances that nearly every labelled image has, and that none exceeds."""
    counts = Counter(len(sample.people) for sample in samples if sample.people)
    is_constant = counts[max(counts)] >= _MIN_CONSTANT_COUNT_FRACTION * counts.total()
    return max(counts) if is_constant else None
