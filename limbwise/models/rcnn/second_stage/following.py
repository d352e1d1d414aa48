"""Taking a frame's crops from the previous frame's poses, instead of from the detector."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from limbwise.models.rcnn.second_stage.rescoring import RefinedInstance
from limbwise.structures.boxes import compute_bounding_box
from limbwise.structures.person import Person

_MIN_RELATIVE_QUALITY = 0.75
_MAX_EDGE_SHIFT = 0.2  # Per frame, as a fraction of the box's longer side.
_MIN_PEAK_PROBABILITY = 0.3


class FollowedInstance(NamedTuple):
    detection: Person
    """The last detection, with its box moved to the previous frame's pose."""
    measurement: np.ndarray
    """The previous frame's."""
    detected_quality: float


def start_following(instances: Sequence[RefinedInstance]) -> list[FollowedInstance]:
    return [FollowedInstance(each.detection, each.measurement, each.quality) for each in instances]


def continue_following(
    followed: Sequence[FollowedInstance], instances: Sequence[RefinedInstance]
) -> tuple[list[Person], list[FollowedInstance]] | None:
    """`instances` with moved boxes, and the next frame's state. None if the detector must run.

    That is so if two poses coincide, or if one is much less certain or has moved far in its crop.
    """
    if len(instances) < len(followed):
        return None
    previous_by_detection = {each.detection: each for each in followed}
    people, states = [], []
    for instance in instances:
        previous = previous_by_detection[instance.detection]
        box = _move_box(instance.detection.box, previous.measurement, instance.measurement)
        if box is None or instance.quality < _MIN_RELATIVE_QUALITY * previous.detected_quality:
            return None
        people.append(replace(instance.person, box=box))
        detection = replace(instance.detection, box=box)
        states.append(previous._replace(detection=detection, measurement=instance.measurement))
    return people, states


def _move_box(box: np.ndarray, previous: np.ndarray, current: np.ndarray) -> np.ndarray | None:
    """Each edge moves with the outermost keypoint that is located in both measurements."""
    both = np.stack([previous, current])
    is_located = ((both[..., 2] > _MIN_PEAK_PROBABILITY) & (both[..., 3] > 0)).all(axis=0)
    if not is_located.any():
        return None
    before, after = compute_bounding_box(both[:, is_located, :2])
    moved = box + after - before
    is_near = np.abs(after - before).max() <= _MAX_EDGE_SHIFT * (box[2:] - box[:2]).max()
    return moved if is_near and (moved[2:] > moved[:2]).all() else None
