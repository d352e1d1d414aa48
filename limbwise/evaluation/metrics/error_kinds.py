"""Keypoint errors by their cause, after Ronchi and Perona (2017)."""

import numpy as np

from limbwise.evaluation.metrics.pose_matching import MatchedPoses

# As fractions of the longer side of the labelled box.
_ACCURATE_RADIUS = 0.025
_NEAR_RADIUS = 0.1


def count_error_kinds(poses: MatchedPoses) -> dict[str, float]:
    """The percentage of labelled keypoints of each kind. The first kind that applies counts."""
    sizes = poses.box_sizes[:, None]
    mirror_errors = poses._replace(targets=poses.targets[:, poses.skeleton.mirror]).errors
    conditions = {
        "accurate": poses.errors <= _ACCURATE_RADIUS * sizes,
        "jitter": poses.errors <= _NEAR_RADIUS * sizes,
        "left_right_swap": mirror_errors <= _NEAR_RADIUS * sizes,
        "wrong_instance": _is_near_any_instance(poses),
        "miss": np.ones_like(poses.errors, bool),
    }
    is_labelled = np.isfinite(poses.targets).all(axis=-1)
    kinds = np.argmax(list(conditions.values()), axis=0)[is_labelled]
    percentages = 100 * np.bincount(kinds, minlength=len(conditions)) / max(len(kinds), 1)
    return dict(zip(conditions, percentages.round(2).tolist(), strict=True))


def rank_worst_images(poses: MatchedPoses) -> np.ndarray:
    """The indices of the images with poses, by descending sum of relative keypoint errors."""
    is_labelled = np.isfinite(poses.targets).all(axis=-1)
    errors = is_labelled * np.fmin(poses.errors / poses.box_sizes[:, None], 1)
    indices = np.unique(poses.image_indices)
    totals = np.bincount(poses.image_indices, errors.sum(axis=1))[indices]
    return indices[np.argsort(-totals, kind="stable")]


def _is_near_any_instance(poses: MatchedPoses) -> np.ndarray:
    """(poses, keypoints): whether the prediction is near a label of that keypoint in its image."""
    starts = np.flatnonzero(np.diff(poses.image_indices)) + 1
    masks = []
    for rows in np.split(np.arange(len(poses.targets)), starts):
        distances = np.linalg.norm(poses.predicted[rows, None] - poses.targets[rows], axis=-1)
        masks.append((distances <= _NEAR_RADIUS * poses.box_sizes[rows, None]).any(axis=1))
    return np.concatenate(masks)
