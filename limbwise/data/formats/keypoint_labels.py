"""The conventions by which label files mark a keypoint as unlabelled or occluded."""

import numpy as np

from limbwise.data.read_context import RecordNotes
from limbwise.structures.sample import Visibility


def is_placeholder(positions: np.ndarray) -> np.ndarray:
    """(..., 2) in the file's coordinates to (...,): whether each position is `-1 -1`."""
    return (positions == -1).all(axis=-1)


def decode_keypoints(values: np.ndarray, notes: RecordNotes, record: str) -> np.ndarray:
    """(keypoints, 2 or 3) to (keypoints, 2), with NaN for unlabelled keypoints.

    A third value is a visibility flag or a model's confidence. `0 0` is a position only with a
    flag of 1 or more: models write it for low-confidence keypoints.
    """
    positions = values[:, :2]
    is_zero = ~positions.any(axis=1)
    has_position = np.isfinite(positions).all(axis=1) & ~is_placeholder(positions)
    if values.shape[1] == 2:
        return np.where((has_position & ~is_zero)[:, None], positions, np.nan)

    visibility = values[:, 2]
    is_flagged = visibility > 0
    is_labelled = has_position & is_flagged & (~is_zero | (visibility >= 1))
    if (is_flagged & ~is_labelled).any():
        notes[
            "instances with keypoints that are read as unlabelled because their position is a "
            "placeholder (0 0, -1 -1 or not a number)"
        ].append(record)
    if (has_position & ~is_zero & ~is_flagged).any():
        notes[
            "instances with keypoints that have a position but are read as unlabelled because "
            "their visibility is 0"
        ].append(record)
    return np.where(is_labelled[:, None], positions, np.nan)


def decode_occlusion(values: np.ndarray) -> np.ndarray | None:
    """(keypoints, 2 or 3) to `Instance.occluded`. A third value of 1 marks an occluded keypoint."""
    if values.shape[1] == 2:
        return None
    is_occluded = values[:, 2] == Visibility.OCCLUDED.value
    return is_occluded if is_occluded.any() else None
