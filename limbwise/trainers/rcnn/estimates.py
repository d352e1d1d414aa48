"""The R-CNN's settings for a data set that no recipe was tuned on."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from limbwise.config import merge_values
from limbwise.models.layers.backbones import ALEXNET
from limbwise.structures.sample import split_by_pose
from limbwise.trainers.estimates import (
    can_mirror,
    estimate_image_pixels,
    estimate_step_count,
    measure_subject_sizes,
    round_up_to_32,
)
from limbwise.trainers.rcnn.config import RcnnConfig
from limbwise.trainers.rcnn.data import DatasetMixture
from limbwise.trainers.rcnn.second_stage.estimates import estimate_for_recordings

_EPOCHS = 40


def estimate_rcnn(
    config: RcnnConfig, mixture: DatasetMixture, estimate_sizes: bool, stated: Mapping[str, Any]
) -> dict[str, Any]:
    augmentation = {"flip": config.augmentation.flip and can_mirror(mixture.vocabulary.skeleton)}
    if not estimate_sizes:
        return {"augmentation": augmentation, "second_stage": {"augmentation": augmentation}}
    samples = mixture.splits["network"]
    sizes, fractions = measure_subject_sizes(samples)
    subject_pixels = np.clip(np.median(sizes), 64, 160)
    image_pixels = estimate_image_pixels(float(subject_pixels), fractions)
    large_subject_pixels = 1.2 * np.percentile(fractions, 90) * image_pixels
    max_people = int(np.percentile([len(sample.people) for sample in samples], 99))
    region_count = max(config.inference.regions, 2 * max_people)
    steps = estimate_step_count(len(samples), _EPOCHS, config.training.batch_size)
    crop_side = config.second_stage.network.span * np.median(sizes)
    second_stage = {
        "enabled": config.network.keypoint_head != "regression"
        and config.network.backbone != ALEXNET
        and bool(split_by_pose(samples)),
        "augmentation": augmentation,
        "network": {
            **config.network.model_dump(include={"backbone", "pretrained", "channels"}),
            "crop_pixels": round_up_to_32(crop_side, 64, 192),
        },
        "training": {
            **config.training.model_dump(include={"backbone_lr", "precision", "cuda_graphs"}),
            "steps": steps,
            "batch_size": max(config.second_stage.training.batch_size, config.training.batch_size),
        },
    }
    settings = {
        "crop_pixels": round_up_to_32(large_subject_pixels, 96, min(image_pixels, 384)),
        "augmentation": augmentation,
        "training": {"steps": steps},
        "second_stage": second_stage,
        "proposals": {"count": max(config.proposals.limit, min(3 * region_count, 10_000))},
        "inference": {"image_pixels": image_pixels, "regions": region_count},
    }
    if all(person.has_derived_box for sample in samples for person in sample.people):
        is_stated = "enabled" in (stated.get("second_stage") or {})
        is_enabled = config.second_stage.enabled if is_stated else bool(second_stage["enabled"])
        settings = merge_values(settings, estimate_for_recordings(config, samples, is_enabled))
    if "steps" in (stated.get("training") or {}):
        settings = merge_values(
            settings, {"second_stage": {"training": {"steps": config.training.steps}}}
        )
    return settings
