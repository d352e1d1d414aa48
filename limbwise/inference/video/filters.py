"""Tracking, gap filling and smoothing, each on a stream of frames with a bounded delay."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, repeat

import numpy as np

from limbwise.inference.video.chunks import PredictedFrame
from limbwise.models.tracking import Tracker
from limbwise.structures.person import Person

type _Frames = Iterable[PredictedFrame]


def assign_identities(frames: _Frames, max_instances: int | None) -> Iterator[PredictedFrame]:
    tracker = Tracker(max_instances)
    for entry in frames:
        yield entry._replace(people=tracker.update(entry.frame.frame_index or 0, entry.people))


def fill_gaps(frames: _Frames, max_gap: int) -> Iterator[PredictedFrame]:
    """Interpolate a track linearly over up to `max_gap` consecutive frames that lack it."""
    recent: deque[PredictedFrame] = deque()
    for entry in frames:
        for person in entry.people:
            for gap, earlier in enumerate(reversed(recent)):
                if start := _find_instance(earlier, person.track_id):
                    first, last = (each.frame.frame_index or 0 for each in (earlier, entry))
                    for missing in (recent[-offset] for offset in range(1, gap + 1)):
                        fraction = ((missing.frame.frame_index or 0) - first) / (last - first)
                        missing.people.append(_interpolate_instance(start, person, fraction))
                    break
        recent.append(entry._replace(people=list(entry.people)))
        if len(recent) > max_gap + 1:
            yield recent.popleft()
    yield from recent


def smooth_tracks(frames: _Frames, window_length: int) -> Iterator[PredictedFrame]:
    """A running median. Near a track's ends the window shrinks on both sides, so nothing lags."""
    radius = window_length // 2
    window: deque[PredictedFrame | None] = deque([None] * radius, window_length)
    for entry in chain(frames, repeat(None, radius)):
        window.append(entry)
        if len(window) == window_length and (centre := window[radius]):
            yield centre._replace(people=[_smooth_instance(p, window) for p in centre.people])


def _find_instance(entry: PredictedFrame | None, track_id: int | None) -> Person | None:
    return next((p for p in (entry.people if entry else ()) if p.track_id == track_id), None)


def _interpolate_instance(start: Person, end: Person, fraction: float) -> Person:
    """Its scores are 0, so that a threshold excludes it in a format that has no status."""
    return replace(
        start,
        score=0.0,
        box=start.box + fraction * (end.box - start.box),
        keypoints=start.keypoints + fraction * (end.keypoints - start.keypoints),
        keypoint_scores=np.zeros_like(start.keypoint_scores),
        actions=dict.fromkeys(start.actions, 0.0),
        status="interpolated",
    )


def _smooth_instance(person: Person, window: Sequence[PredictedFrame | None]) -> Person:
    radius = len(window) // 2
    instances = [person]
    for offset in range(1, radius + 1):
        before, after = (
            _find_instance(window[radius + side], person.track_id) for side in (-offset, offset)
        )
        if not (before and after):
            break
        instances += before, after
    if len(instances) == 1:
        return person
    return replace(
        person,
        box=np.median([each.box for each in instances], axis=0),
        keypoints=np.median([each.keypoints for each in instances], axis=0),
        status="smoothed" if person.status == "predicted" else person.status,
    )
