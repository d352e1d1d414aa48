"""Choosing the frames of a video that are most worth labelling."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from limbwise.media.sources import VideoFrame
from limbwise.models.base import Model
from limbwise.structures.person import Person

_THUMBNAIL_PIXELS = 48
_MIN_PRIORITY = 0.25


class Candidate(NamedTuple):
    source: VideoFrame
    thumbnail: np.ndarray
    people: Sequence[Person] = ()
    uncertainty: float = 0
    """1 minus the mean keypoint confidence, in which a missing instance counts as 0."""
    jump: float = 0
    """The farthest that a keypoint lies from the middle of its neighbours in time, in box sizes."""


def create_thumbnail(image: np.ndarray) -> np.ndarray:
    size = (_THUMBNAIL_PIXELS, _THUMBNAIL_PIXELS)
    return (
        cv2.resize(image, size, interpolation=cv2.INTER_AREA).mean(axis=2, dtype=np.float32).ravel()
    )


def describe_frame(model: Model | None, source: VideoFrame) -> Candidate:
    """With a model, the frames before and after `source` must exist."""
    if model is None:
        return Candidate(source, create_thumbnail(source.read()))
    indices = range(source.frame_index - 1, source.frame_index + 2)
    before, centre, after = model.track(VideoFrame(source.path, index).read() for index in indices)
    expected_count = model.description.max_people or max(len(before), len(centre), len(after), 1)
    confidence = sum(person.keypoint_scores.clip(0, 1).mean() for person in centre) / expected_count
    jumps = [
        np.linalg.norm(person.keypoints - (first.keypoints + last.keypoints) / 2, axis=1).max()
        / max((person.box[2:] - person.box[:2]).max(), 1)
        for person in centre
        for first in before
        for last in after
        if first.track_id == person.track_id == last.track_id
    ]
    is_flickering = not len(before) == len(centre) == len(after)
    jump = float(max([is_flickering, *jumps]))
    return Candidate(source, create_thumbnail(centre.image), list(centre), 1 - confidence, jump)


def select_candidates(
    candidates: Sequence[Candidate], count: int, labelled_thumbnails: Sequence[np.ndarray]
) -> list[int]:
    """Greedily, the candidate with the largest priority times distance from all chosen frames.

    The priority grows with the higher of a candidate's ranks in uncertainty and in jump. Frames
    that are already labelled count as chosen.
    """
    thumbnails = np.stack([candidate.thumbnail for candidate in candidates])
    signals = np.array([(candidate.uncertainty, candidate.jump) for candidate in candidates]).T
    ranks = [np.searchsorted(np.sort(values), values) / len(values) for values in signals]
    priorities = _MIN_PRIORITY + np.max(ranks, axis=0) ** 2
    distances = np.full(len(candidates), np.inf)
    for thumbnail in labelled_thumbnails or [thumbnails.mean(axis=0)]:
        distances = np.minimum(distances, np.linalg.norm(thumbnails - thumbnail, axis=1))
    chosen = []
    for _ in range(min(count, len(candidates))):
        chosen.append(index := int((priorities * distances).argmax()))
        distances = np.minimum(distances, np.linalg.norm(thumbnails - thumbnails[index], axis=1))
        distances[index] = -1
    return sorted(chosen)
