"""Keypoint error in the original image's pixels, and the recall of the instances that it covers."""

import numpy as np

from limbwise.evaluation.metrics.base import LabelledSplit, Metric, Predictions
from limbwise.evaluation.metrics.outcomes import ClassSums, ClassValues, MetricSums, MetricValues
from limbwise.evaluation.metrics.pose_matching import has_labelled_poses, match_reported_poses


def _compute_errors(split: LabelledSplit, predictions: Predictions) -> MetricValues | None:
    if (poses := match_reported_poses(split, predictions)) is None:
        return None
    classes = {}
    for name, errors in zip(poses.skeleton.keypoints, poses.errors.T, strict=True):
        is_measured = np.isfinite(errors)
        counts = np.bincount(poses.image_indices[is_measured], minlength=len(split.samples))
        classes[name] = ClassValues(values=errors[is_measured].round(4), counts=counts)
    return MetricValues(classes=classes)


def _compute_error_sums(split: LabelledSplit, predictions: Predictions) -> MetricSums | None:
    errors = _compute_errors(split, predictions)
    return errors.sum_by_image() if errors else None


def _compute_recall(split: LabelledSplit, predictions: Predictions) -> MetricSums | None:
    if (poses := match_reported_poses(split, predictions)) is None:
        return None
    percentages = 100 * np.isfinite(poses.errors).any(axis=1)
    sums, counts = (
        np.bincount(poses.image_indices, weights, len(split.samples))
        for weights in (percentages, None)
    )
    return MetricSums(classes={"instances": ClassSums(sums=sums, counts=counts)})


PIXEL_ERROR = Metric(
    title="Mean error",
    unit="px",
    direction="min",
    is_labelled=has_labelled_poses,
    compute=_compute_error_sums,
    class_label="keypoint",
)
PIXEL_ERROR_MEDIAN = Metric(
    title="Median error",
    unit="px",
    direction="min",
    is_labelled=has_labelled_poses,
    compute=_compute_errors,
    class_label="keypoint",
)
INSTANCE_RECALL = Metric(
    title="Instance recall",
    is_labelled=has_labelled_poses,
    compute=_compute_recall,
    class_label=None,
)
