"""Metrics of matched poses: strict PCP, PCK and the PDJ curves. All are percentages.

A NaN prediction is a miss, and a NaN target is excluded.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from limbwise.evaluation.metrics.average_precision import ClassMatches
from limbwise.evaluation.metrics.base import LabelledSplit, Metric, Predictions
from limbwise.evaluation.metrics.instances import TORSO_PER_BOX
from limbwise.evaluation.metrics.outcomes import MetricMatches
from limbwise.evaluation.metrics.pose_matching import MatchedPoses, has_labelled_poses, match_poses

PDJ_THRESHOLDS = np.arange(51) / 100
_PCK_THRESHOLD = 0.2

type _Correctness = dict[str, np.ndarray]
"""By class, (poses, members of the class): 1 if correct, 0 if incorrect, NaN if unlabelled."""


class PdjCurves(NamedTuple):
    """The percentage of keypoints within each of `PDJ_THRESHOLDS`."""

    by_keypoint: dict[str, np.ndarray]
    mean: np.ndarray


def compute_pdj(poses: MatchedPoses) -> PdjCurves:
    is_correct, is_labelled = _threshold_errors(poses, PDJ_THRESHOLDS)
    curves = 100 * is_correct.sum(axis=0) / is_labelled.sum(axis=0).clip(min=1)[:, None]
    return PdjCurves(
        dict(zip(poses.skeleton.keypoints, curves, strict=True)),
        100 * is_correct.sum(axis=(0, 1)) / max(is_labelled.sum(), 1),
    )


def _threshold_errors(poses: MatchedPoses, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the correct (poses, keypoints, thresholds) and the labelled (poses, keypoints).

    `thresholds` are fractions of the torso's diagonal.
    """
    skeleton = poses.skeleton
    if skeleton.torso_diagonal:
        start, end = skeleton.get_indices(*skeleton.torso_diagonal)
        torsos = np.linalg.norm(poses.targets[:, start] - poses.targets[:, end], axis=-1)
    else:
        torsos = TORSO_PER_BOX * poses.box_sizes
    is_labelled = np.isfinite(poses.targets).all(axis=-1) & np.isfinite(torsos)[:, None]
    return poses.errors[..., None] <= torsos[:, None, None] * thresholds, is_labelled


def _score_keypoints(poses: MatchedPoses) -> _Correctness:
    is_correct, is_labelled = _threshold_errors(poses, np.array([_PCK_THRESHOLD]))
    correctness = np.where(is_labelled, is_correct[..., 0], np.nan)
    return {name: correctness[:, [index]] for index, name in enumerate(poses.skeleton.keypoints)}


def _score_segments(poses: MatchedPoses) -> _Correctness:
    """By limb: whether both ends of a segment are within half of its labelled length."""
    limbs: dict[str, list[np.ndarray]] = {}
    for segment in poses.skeleton.sticks:
        ends = [poses.skeleton.get_indices(*names) for names in (segment.start, segment.end)]
        targets = np.array([poses.targets[:, indices].mean(axis=1) for indices in ends])
        predicted = np.array([poses.predicted[:, indices].mean(axis=1) for indices in ends])
        lengths = np.linalg.norm(targets[0] - targets[1], axis=-1)
        is_correct = (np.linalg.norm(predicted - targets, axis=-1) <= lengths / 2).all(axis=0)
        limbs.setdefault(segment.limb, []).append(np.where(np.isnan(lengths), np.nan, is_correct))
    return {limb: np.column_stack(columns) for limb, columns in limbs.items()}


def _compute_outcomes(
    score_poses: Callable[[MatchedPoses], _Correctness],
    split: LabelledSplit,
    predictions: Predictions,
) -> MetricMatches | None:
    if (poses := match_poses(split, predictions)) is None:
        return None
    classes = {}
    for name, correctness in score_poses(poses).items():
        rows, columns = np.nonzero(np.isfinite(correctness))
        classes[name] = ClassMatches(
            image_indices=poses.image_indices[rows],
            hits=correctness[rows, columns] > 0,
            scores=np.zeros(len(rows)),
            counts=np.bincount(poses.image_indices[rows], minlength=len(split.samples)),
        )
    return MetricMatches(rule="share", classes=classes)


def _has_labelled_segments(split: LabelledSplit) -> bool:
    return bool(split.skeleton and split.skeleton.sticks) and has_labelled_poses(split)


PCP = Metric(
    title="Strict PCP",
    is_labelled=_has_labelled_segments,
    compute=partial(_compute_outcomes, _score_segments),
    class_label="limb",
    objective_role="fallback",
)
PCK = Metric(
    title="PCK",
    is_labelled=has_labelled_poses,
    compute=partial(_compute_outcomes, _score_keypoints),
    class_label="keypoint",
    objective_role="fallback",
)
