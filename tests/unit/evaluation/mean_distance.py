"""An example of a minimised metric, which tests add to the registry."""

import numpy as np

from limbwise.evaluation.metrics.base import Metric
from limbwise.evaluation.metrics.outcomes import ClassSums, MetricSums
from limbwise.evaluation.metrics.pose_matching import has_labelled_poses, match_poses


def compute_distances(split, predictions):
    if (poses := match_poses(split, predictions)) is None:
        return None
    distances = np.linalg.norm(poses.predicted - poses.targets, axis=-1)
    classes = {}
    for name, values in zip(poses.skeleton.keypoints, distances.T, strict=True):
        is_finite = np.isfinite(values)
        image_indices = poses.image_indices[is_finite]
        classes[name] = ClassSums(
            sums=np.bincount(image_indices, values[is_finite], len(split.samples)),
            counts=np.bincount(image_indices, minlength=len(split.samples)),
        )
    return MetricSums(classes=classes)


METRIC = Metric(
    title="Mean distance",
    unit="px",
    direction="min",
    is_labelled=has_labelled_poses,
    compute=compute_distances,
)
