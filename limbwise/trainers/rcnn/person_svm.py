"""The person SVM on fc7, with hard negatives that workers mine from the shards."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from limbwise.models.rcnn.scoring import LinearSvm, compute_person_features
from limbwise.models.rcnn.targets import NEGATIVE_IOU
from limbwise.runtime.executor import Pool
from limbwise.structures.boxes import compute_iou
from limbwise.structures.sample import stack_boxes
from limbwise.structures.skeleton import PERSON
from limbwise.trainers.rcnn.config import LinearSvmConfig
from limbwise.trainers.rcnn.shards import Shard
from limbwise.trainers.svm.linear import fit_linear_svm

_POSITIVE_IOU = 0.6
_HARD_NEGATIVE_MARGIN = -1.0


def fit_person_svm(
    pool: Pool[Any], shards: Sequence[Shard], config: LinearSvmConfig, use_labelled_boxes: bool
) -> np.ndarray | None:
    """Alternate mining and fitting until a round adds no hard negative.

    `config.cache_size` is divided equally among the shards, which bounds the memory.
    """
    shards = [
        shard
        for shard in shards
        if any(PERSON in sample.exhaustive_categories for sample in shard.samples)
    ]
    if not shards:
        return None
    quota = max(1, config.cache_size // len(shards))
    sample_positives = partial(_sample_positives, use_labelled_boxes, quota)
    positives = np.concatenate(list(pool.map(sample_positives, shards)))

    weights = np.zeros(positives.shape[1] + 1)
    cached_rows: list[list[int]] = [[] for _ in shards]
    for _ in range(config.max_rounds):
        items = list(zip(shards, cached_rows, strict=True))
        mined = list(pool.map(partial(_mine_hard_negatives, weights, quota), items))
        if all(set(rows) <= set(old) for (rows, _), old in zip(mined, cached_rows, strict=True)):
            break
        cached_rows = [rows for rows, _ in mined]
        features = np.concatenate([positives, *(negatives for _, negatives in mined)])
        is_positive = np.arange(len(features)) < len(positives)
        weights = fit_linear_svm(features, is_positive, config.person_c)
    return weights[None]


def _sample_positives(use_labelled_boxes: bool, quota: int, _: object, shard: Shard) -> np.ndarray:
    rows = []
    for sample, (_, detected, labelled) in shard.read():
        usable = np.array([not person.difficult for person in sample.people], bool)
        ious = compute_iou(detected.boxes.numpy(), stack_boxes(sample.people)[usable])
        rows.append(compute_person_features(detected).numpy()[(ious > _POSITIVE_IOU).any(axis=1)])
        if use_labelled_boxes:
            rows.append(compute_person_features(labelled).numpy()[usable])
    features = np.concatenate(rows)
    return features[np.random.default_rng(0).permutation(len(features))[:quota]]


def _mine_hard_negatives(
    weights: np.ndarray, quota: int, _: object, item: tuple[Shard, list[int]]
) -> tuple[list[int], np.ndarray]:
    """The indices and features of the hardest negatives that violate the margin or are cached."""
    shard, cached_rows = item
    rows = []
    for sample, (_, detected, _) in shard.read():
        if PERSON in sample.exhaustive_categories:
            ious = compute_iou(detected.boxes.numpy(), stack_boxes(sample.people))
            is_negative = torch.tensor((ious < NEGATIVE_IOU).all(axis=1))
            rows.append(compute_person_features(detected)[is_negative])
    features = torch.cat(rows)
    margins = LinearSvm(weights[None])(features)[:, 0].numpy()
    violations = np.flatnonzero(margins > _HARD_NEGATIVE_MARGIN)
    candidates = np.union1d(violations, np.array(cached_rows, int))
    hardest = candidates[np.argsort(-margins[candidates], kind="stable")[:quota]]
    return hardest.tolist(), features.numpy()[hardest]
