"""Fitting the second stage's confidence, rescoring and threshold on validation images."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import batched
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

from limbwise.evaluation.metrics.instances import (
    compute_person_curves,
    has_poses,
    label_keypoint_hits,
)
from limbwise.evaluation.model_evaluation import map_samples
from limbwise.evaluation.scoring import LabelledSplit, Predictions, score_predictions
from limbwise.models.rcnn.model import RcnnModel
from limbwise.models.rcnn.second_stage.rescoring import (
    Calibration,
    MeasuredImage,
    compute_confidence_features,
    refine_detections,
)
from limbwise.runtime.batching import BATCH_IMAGES
from limbwise.runtime.executor import Pool
from limbwise.structures.person import Person
from limbwise.trainers.rcnn.threshold import choose_person_threshold

_QUALITY_EXPONENTS = (0, 0.5, 1)
_MIN_CLASS_COUNT = 20
"""With fewer errors than this, the fit is nearly constant, and would be sure of any keypoint."""


def calibrate_second_stage(
    model: RcnnModel,
    split: LabelledSplit,
    pool: Pool[RcnnModel],
    adapt: Callable[[RcnnModel], RcnnModel],
) -> tuple[Calibration, float]:
    """The calibration, and the threshold for the scores that it gives."""
    measured = map_samples(model, split, pool, partial(_measure_batch, adapt), "Calibrating")
    confidence = fit_confidence(split, measured)
    limit = model.description.max_people

    def refine_all(calibration: Calibration) -> list[list[Person]]:
        return [
            [instance.person for instance in instances[:limit]]
            for batch in batched(measured, BATCH_IMAGES)
            for instances in refine_detections(batch, calibration)
        ]

    def compute_objective(calibration: Calibration) -> float:
        scores = score_predictions(split, Predictions(refine_all(calibration))).totals
        return scores.get("person_ap", 0) + scores.get("oks_ap", 0)

    candidates = (confidence.model_copy(update={"quality_exponent": e}) for e in _QUALITY_EXPONENTS)
    best = max(candidates, key=compute_objective)
    return best, choose_person_threshold(compute_person_curves(split.samples, refine_all(best)))


def _measure_batch(
    adapt: Callable[[RcnnModel], RcnnModel], model: Any, _: object, images: Sequence[np.ndarray]
) -> list[MeasuredImage]:
    return adapt(model).measure_detections(images)


def fit_confidence(split: LabelledSplit, measured: Sequence[MeasuredImage]) -> Calibration:
    """A logistic regression of whether APK counts a keypoint as a hit."""
    features, labels = [], []
    for sample, (people, measurements) in zip(split.samples, measured, strict=True):
        if not (split.skeleton and has_poses(sample) and people):
            continue
        boxes = np.stack([person.box for person in people])
        scores = torch.tensor([person.score for person in people], dtype=torch.float64)
        rows = compute_confidence_features(scores, torch.tensor(measurements)).numpy()
        hits, is_counted = label_keypoint_hits(
            sample, split.skeleton, boxes, measurements[..., :2], rows.sum(axis=-1)
        )
        features.append(rows[is_counted])
        labels.append(hits[is_counted])
    is_hit = np.concatenate([np.empty(0, bool), *labels])
    inputs = np.concatenate([np.empty((0, 3)), *features])
    # Errors on unlikely detections say nothing about a wrong keypoint of a real instance.
    is_likely = inputs[:, -1] > 0
    if np.bincount(is_hit[is_likely], minlength=2).min() < _MIN_CLASS_COUNT:
        return Calibration()
    regression = LogisticRegression().fit(inputs, is_hit)
    return Calibration(weights=regression.coef_[0].tolist(), bias=regression.intercept_[0])
