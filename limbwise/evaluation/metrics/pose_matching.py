"""One-to-one assignment of predicted poses to labelled poses."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from limbwise.evaluation.metrics.base import LabelledSplit, Predictions
from limbwise.evaluation.metrics.instances import PeopleByImage, has_instance_poses, has_poses
from limbwise.structures.person import Person
from limbwise.structures.sample import Sample, split_by_pose, stack_poses
from limbwise.structures.skeleton import Skeleton

_MATCH_MARGIN = 0.25  # Around a labelled box, as a fraction of its longer side.
_MIN_MATCH_MARGIN_PIXELS = 8


class MatchedPoses(NamedTuple):
    """One row per labelled pose of a split."""

    skeleton: Skeleton
    targets: np.ndarray
    """(poses, keypoints, 2), with NaN for unlabelled keypoints."""
    predicted: np.ndarray
    """(poses, keypoints, 2), with NaN where there is no prediction."""
    boxes: np.ndarray
    """(poses, 4): the labelled boxes."""
    box_sizes: np.ndarray
    """(poses,): their longer sides."""
    image_indices: np.ndarray
    """(poses,): the index of the pose's sample, in ascending order."""

    @property
    def errors(self) -> np.ndarray:
        """(poses, keypoints), in pixels. NaN without a label or without a prediction."""
        return np.linalg.norm(self.predicted - self.targets, axis=-1)


def has_labelled_poses(split: LabelledSplit) -> bool:
    return split.is_single_pose or has_instance_poses(split)


def match_poses(split: LabelledSplit, predictions: Predictions) -> MatchedPoses | None:
    """None if no pose is labelled, or if the predictions have no keypoints.

    A single-pose split uses each image's best prediction. Other splits use the reported
    predictions, at most as many per image as it has instances.
    """
    candidates = predictions.people if split.is_single_pose else predictions.reported
    limited = [p[: len(sample.people)] for sample, p in zip(split.samples, candidates, strict=True)]
    return _match_candidates(split, limited) if predictions.has_keypoints else None


def match_reported_poses(split: LabelledSplit, predictions: Predictions) -> MatchedPoses | None:
    """As `match_poses`, with every reported prediction, and no match to another location.

    A match has at least half of the keypoints that both poses have in or near the labelled box.
    """
    poses = _match_candidates(split, predictions.reported) if predictions.has_keypoints else None
    if poses is None:
        return None
    margins = np.maximum(_MATCH_MARGIN * poses.box_sizes, _MIN_MATCH_MARGIN_PIXELS)[:, None, None]
    low, high = poses.boxes[:, None, :2] - margins, poses.boxes[:, None, 2:] + margins
    is_compared = np.isfinite(poses.errors)
    is_near = is_compared & ((low <= poses.predicted) & (poses.predicted <= high)).all(axis=-1)
    poses.predicted[2 * is_near.sum(axis=1) < is_compared.sum(axis=1)] = np.nan
    return poses


def _match_candidates(split: LabelledSplit, candidates: PeopleByImage) -> MatchedPoses | None:
    samples = split.samples
    if split.is_single_pose:
        targets_by_image = [[sample] for sample in samples]
    else:
        targets_by_image = [split_by_pose([s]) if has_poses(s) else [] for s in samples]
    all_targets = [target for targets in targets_by_image for target in targets]
    if not (split.skeleton and all_targets):
        return None
    predicted = [
        _assign_poses(targets, people)
        for targets, people in zip(targets_by_image, candidates, strict=True)
        if targets
    ]
    return MatchedPoses(
        skeleton=split.skeleton,
        targets=stack_poses(all_targets),
        predicted=np.concatenate(predicted),
        boxes=np.stack([target.people[0].box for target in all_targets]),
        box_sizes=_get_box_sizes(all_targets),
        image_indices=np.repeat(np.arange(len(samples)), list(map(len, targets_by_image))),
    )


def _assign_poses(targets: Sequence[Sample], people: Sequence[Person]) -> np.ndarray:
    """(targets, keypoints, 2): the predicted pose that is assigned to each target, or NaN."""
    expected = stack_poses(targets)
    assigned = np.full_like(expected, np.nan, float)
    if poses := [person.keypoints for person in people if len(person.keypoints)]:
        distances = np.linalg.norm(expected[:, None] - np.stack(poses), axis=-1)
        errors = distances / _get_box_sizes(targets)[:, None, None]
        rows, columns = linear_sum_assignment(np.fmin(errors, 1).sum(axis=-1))
        assigned[rows] = np.stack(poses)[columns]
    return assigned


def _get_box_sizes(targets: Sequence[Sample]) -> np.ndarray:
    return np.array([target.people[0].size for target in targets])
