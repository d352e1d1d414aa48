"""Ranking labelled poses by how much a model disagrees with them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from limbwise.structures.person import Person
from limbwise.structures.sample import Sample
from limbwise.structures.skeleton import Skeleton

_MIN_TYPICAL_ERROR = 0.005  # As a fraction of the box's longer side.
_MAX_SWAPPED_ERROR_RATIO = 0.5


@dataclass(frozen=True)
class SuspectLabel:
    image: str
    instance: int
    """The 0-based index among the image's instances."""
    keypoint: str
    distance: float
    """From the label to the model's keypoint, in pixels."""
    score: float
    """That distance in multiples of the keypoint's median, times the model's confidence."""
    swapped_with: str | None
    """The keypoint on the other side, if swapping the two labels would at least halve the error."""


def rank_suspect_labels(
    poses: Sequence[tuple[Sample, int, Person]], skeleton: Skeleton
) -> list[tuple[Sample, SuspectLabel]]:
    """Each of `poses`, from `describe_labelled_poses`, with its worst keypoint, worst first."""
    if not poses:
        return []
    instances = [sample.people[index] for sample, index, _ in poses]
    people = [person for _, _, person in poses]
    predicted = np.stack([person.keypoints for person in people])
    labels = np.array([instance.keypoints for instance in instances])
    distances = np.linalg.norm(predicted - labels, axis=-1)
    swapped_distances = np.linalg.norm(predicted - labels[:, skeleton.mirror], axis=-1)

    errors = distances / np.c_[[instance.size for instance in instances]]
    typical = np.ma.median(np.ma.masked_invalid(errors), axis=0).filled(1).clip(_MIN_TYPICAL_ERROR)
    confidences = np.stack([person.keypoint_scores for person in people]).clip(0, 1)
    scores = np.nan_to_num(errors / typical * confidences, nan=-1)
    suspects = []
    for row, (sample, instance, _) in enumerate(poses):
        index = int(scores[row].argmax())
        pair = [index, skeleton.mirror[index]]
        is_swapped = np.fmax.reduce(swapped_distances[row, pair]) < (
            _MAX_SWAPPED_ERROR_RATIO * distances[row, index]
        )
        suspect = SuspectLabel(
            str(sample.source),
            instance,
            skeleton.keypoints[index],
            round(float(distances[row, index]), 1),
            round(float(scores[row, index]), 2),
            skeleton.keypoints[pair[1]] if is_swapped else None,
        )
        suspects.append((sample, suspect))
    return sorted(suspects, key=lambda pair: -pair[1].score)
