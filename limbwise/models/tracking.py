"""Assigning identities to a video's instances, by their motion and the similarity of poses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from limbwise.structures.person import Person

# Distances are fractions of the longer side of a track's box.
_MAX_DISTANCE = 1.0
_MAX_DISTANCE_PER_MISS = 0.1
_COST_PER_MISS = 0.005
_MAX_MISSES = 30
_MAX_EXTRAPOLATED_FRAMES = 10
_VELOCITY_MOMENTUM = 0.5
_MIN_WEIGHT = 0.05
_FORBIDDEN_COST = 1e9


@dataclass
class _Track:
    person: Person
    frame_index: int
    miss_count: int = 0
    """The number of updates since it was last matched."""
    velocity: np.ndarray | None = None
    """In pixels per frame."""

    def predict_points(self, frame_index: int) -> np.ndarray:
        elapsed = frame_index - self.frame_index
        frames = elapsed * min(1, _MAX_EXTRAPOLATED_FRAMES / (self.miss_count + 1))
        return _get_points(self.person) + (0 if self.velocity is None else frames * self.velocity)

    def extend(self, person: Person, frame_index: int, is_continuous: bool) -> None:
        velocity = None
        if is_continuous:
            weights = _get_weights(self.person) * _get_weights(person)
            shift = weights @ (_get_points(person) - _get_points(self.person)) / weights.sum()
            velocity = shift / max(frame_index - self.frame_index, 1)
            if self.velocity is not None:
                velocity += _VELOCITY_MOMENTUM * (self.velocity - velocity)
        self.person, self.frame_index, self.velocity = person, frame_index, velocity
        self.miss_count = 0


class Tracker:
    """Sees one video's frames in order. Identities are 1, 2, 3...

    With `max_instances` there are at most that many: they never expire, and once all exist, an
    instance that is far from every track takes the nearest free one.
    """

    def __init__(self, max_instances: int | None = None) -> None:
        self._max_instances = max_instances
        self._tracks: dict[int, _Track] = {}
        self._identity_count = 0

    def update(self, frame_index: int, people: Sequence[Person]) -> list[Person]:
        """The first `max_instances` of `people`, in the same order, with their `track_id`."""
        people = people[: self._max_instances]
        identities = list(self._tracks)
        misses = np.array([track.miss_count for track in self._tracks.values()]).reshape(-1, 1)
        misses = misses.clip(max=_MAX_MISSES)
        distances = self._measure_distances(frame_index, people)
        costs = distances**2 + _COST_PER_MISS * misses
        is_near = distances <= _MAX_DISTANCE + _MAX_DISTANCE_PER_MISS * misses
        rows = _assign_rows(costs, is_near)

        unmatched = [column for column in range(len(people)) if column not in rows]
        new_count = len(unmatched)
        if self._max_instances is not None:
            new_count = min(new_count, self._max_instances - len(identities))
        if new_count < len(unmatched):
            is_free = np.zeros_like(is_near)
            is_free[:, unmatched[new_count:]] = True
            is_free[list(rows.values())] = False
            rows |= _assign_rows(costs, is_free)

        for track in self._tracks.values():
            track.miss_count += 1
        tracked = []
        for column, person in enumerate(people):
            if column in rows:
                identity = identities[rows[column]]
                self._tracks[identity].extend(person, frame_index, is_near[rows[column], column])
            else:
                identity = self._identity_count = self._identity_count + 1
                self._tracks[identity] = _Track(person, frame_index)
            tracked.append(replace(person, track_id=identity))
        if self._max_instances is None:
            self._tracks = {k: t for k, t in self._tracks.items() if t.miss_count <= _MAX_MISSES}
        return tracked

    def _measure_distances(self, frame_index: int, people: Sequence[Person]) -> np.ndarray:
        """(tracks, people): the mean distance from the predicted points, weighted by confidence."""
        tracks = list(self._tracks.values())
        if not (tracks and people):
            return np.zeros((len(tracks), len(people)))
        predicted = np.stack([track.predict_points(frame_index) for track in tracks])
        points = np.stack(list(map(_get_points, people)))
        weights = np.stack([_get_weights(track.person) for track in tracks])[:, None]
        weights = weights * np.stack(list(map(_get_weights, people)))
        distances = np.linalg.norm(predicted[:, None] - points, axis=-1)
        sizes = [max((track.person.box[2:] - track.person.box[:2]).max(), 1) for track in tracks]
        return (distances * weights).sum(axis=-1) / weights.sum(axis=-1) / np.c_[sizes]


def _assign_rows(costs: np.ndarray, is_allowed: np.ndarray) -> dict[int, int]:
    """The row of each assigned column: as many allowed pairs as possible, at the least cost."""
    from scipy.optimize import linear_sum_assignment  # Slow to import, and images need no tracks.

    pairs = zip(*linear_sum_assignment(np.where(is_allowed, costs, _FORBIDDEN_COST)), strict=True)
    return {int(column): int(row) for row, column in pairs if is_allowed[row, column]}


def _get_points(person: Person) -> np.ndarray:
    """The keypoints or, from a model without any, the box's corners."""
    return person.keypoints if len(person.keypoints) else person.box.reshape(2, 2)


def _get_weights(person: Person) -> np.ndarray:
    return person.keypoint_scores.clip(_MIN_WEIGHT, 1) if len(person.keypoints) else np.ones(2)
