"""IDPR's settings for a data set that no recipe was tuned on."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from limbwise.trainers.estimates import (
    can_mirror,
    estimate_step_count,
    has_any_heading,
    measure_subject_sizes,
    round_up_to_32,
)
from limbwise.trainers.idpr.config import IdprConfig
from limbwise.trainers.idpr.data import IdprData

_EPOCHS = 100
_MANY_KEYPOINTS = 40
_MAX_LEVEL_PIXELS = 1024


def estimate_idpr(
    config: IdprConfig, splits: IdprData, estimate_sizes: bool, stated: Mapping[str, Any]
) -> dict[str, Any]:
    """The pyramid is relative to each image's size, so that the model suits any resolution."""
    flip = can_mirror(splits.skeleton)
    if not estimate_sizes:
        unmirrored = {"augmentation": {"flip": False}}
        return {} if flip else unmirrored | {"svm": unmirrored, "inference": {"flip": False}}
    pixels, fractions = measure_subject_sizes(splits.network)
    small_fraction = np.percentile(fractions, 10)
    person_pixels = round(
        float(np.clip(min(np.median(pixels), small_fraction * _MAX_LEVEL_PIXELS), 64, 160))
    )
    max_pixels = round_up_to_32(person_pixels / small_fraction, 32, _MAX_LEVEL_PIXELS)
    instance_count = len(splits.network)
    augmentation = {"flip": flip} | ({"any_angle": 1} if has_any_heading(splits.network) else {})
    return {
        "person_pixels": person_pixels,
        "crop_pixels": round_up_to_32(1.2 * person_pixels, 64, 2048),
        "types": 13 if len(splits.skeleton.keypoints) <= _MANY_KEYPOINTS else 4,
        "augmentation": augmentation,
        "training": {
            "steps": estimate_step_count(instance_count, _EPOCHS, config.training.batch_size)
        },
        "svm": {
            "views": min(900, 4 * instance_count),
            "augmentation": augmentation,
            "pyramid": {"max_zoom": None, "max_pixels": min(max_pixels, 2 * person_pixels)},
        },
        "inference": {"flip": flip, "pyramid": {"max_zoom": None, "max_pixels": max_pixels}},
    }
