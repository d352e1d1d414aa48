"""IDF1 (Ristani et al., 2016) and identity switches, on runs of neighbouring labelled frames."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from limbwise.evaluation.metrics.base import LabelledSplit, Metric, Predictions
from limbwise.evaluation.metrics.instances import has_poses
from limbwise.evaluation.metrics.outcomes import ClassSums, MetricSums
from limbwise.structures.person import Person
from limbwise.structures.sample import Sample, group_frame_runs, split_by_pose

_MAX_DISTANCE = 0.25  # The mean over keypoints, as a fraction of the labelled box's longer side.
_FORBIDDEN_COST = 1e9

type _Identity = int | str | None


class _FramePairs(NamedTuple):
    sample_index: int
    distances: dict[tuple[_Identity, _Identity], float]
    """By labelled and predicted identity, for the pairs that are near enough to match."""
    instance_count: int
    """Labelled and predicted together."""


def find_tracked_runs(samples: Sequence[Sample]) -> list[list[int]]:
    """The runs in which every labelled pose has an identity. Empty if most frames are in none."""
    runs = [
        run
        for run in group_frame_runs(samples)
        if len(run) > 1
        and all(has_poses(samples[index]) for index in run)
        and None not in (identities := {p.track_id for i in run for p in samples[i].people})
        and identities
    ]
    return runs if 2 * sum(map(len, runs)) >= len(samples) else []


def _pair_runs(split: LabelledSplit, predictions: Predictions) -> Iterator[list[_FramePairs]]:
    for run in find_tracked_runs(split.samples) if predictions.tracked else ():
        assert predictions.tracked
        yield [_pair_frame(i, split.samples[i], predictions.tracked[i]) for i in run]


def _pair_frame(sample_index: int, sample: Sample, people: Sequence[Person]) -> _FramePairs:
    targets = split_by_pose([sample])
    distances: dict[tuple[_Identity, _Identity], float] = {}
    for target in targets:
        is_labelled = np.isfinite(target.pose).all(axis=1)
        for person in (person for person in people if len(person.keypoints)):
            errors = np.linalg.norm(person.keypoints - target.pose, axis=1)[is_labelled]
            # A missing keypoint counts as one box length.
            distance = float(np.fmin(errors / target.people[0].size, 1).mean())
            if distance <= _MAX_DISTANCE:
                distances[target.people[0].track_id, person.track_id] = distance
    return _FramePairs(sample_index, distances, len(targets) + len(people))


def _assign_identities(
    costs: dict[tuple[_Identity, _Identity], float], absent_cost: float
) -> list[tuple[_Identity, _Identity]]:
    """The keys of `costs` that form the cheapest one-to-one assignment."""
    rows, columns = (list(dict.fromkeys(pair[side] for pair in costs)) for side in (0, 1))
    matrix = [[costs.get((row, column), absent_cost) for column in columns] for row in rows]
    assignment = zip(
        *linear_sum_assignment(np.reshape(matrix, (len(rows), len(columns)))), strict=True
    )
    return [pair for i, j in assignment if (pair := (rows[i], columns[j])) in costs]


def _compute_idf1(split: LabelledSplit, predictions: Predictions) -> MetricSums:
    sums, counts = np.zeros(len(split.samples)), np.zeros(len(split.samples), int)
    for frames in _pair_runs(split, predictions):
        overlaps = Counter(pair for frame in frames for pair in frame.distances)
        assigned = _assign_identities({pair: -count for pair, count in overlaps.items()}, 0)
        for frame in frames:
            sums[frame.sample_index] = 200 * sum(pair in frame.distances for pair in assigned)
            counts[frame.sample_index] = frame.instance_count
    return MetricSums(classes={"instances": ClassSums(sums=sums, counts=counts)})


def _count_switches(split: LabelledSplit, predictions: Predictions) -> MetricSums:
    """As in CLEAR MOT, a match persists while it is near enough."""
    switches, counts = np.zeros(len(split.samples)), np.zeros(len(split.samples), int)
    for frames in _pair_runs(split, predictions):
        last_matches: dict[_Identity, _Identity] = {}
        for frame in frames:
            kept = {b: a for a, b in last_matches.items() if (a, b) in frame.distances}
            free = {
                (labelled, predicted): distance
                for (labelled, predicted), distance in frame.distances.items()
                if predicted not in kept and labelled not in kept.values()
            }
            for labelled, predicted in _assign_identities(free, _FORBIDDEN_COST):
                switches[frame.sample_index] += last_matches.pop(labelled, predicted) != predicted
                last_matches[labelled] = predicted
            counts[frame.sample_index] = 1
    # The score is a mean over frames, and this factor makes it the total.
    return MetricSums(classes={"frames": ClassSums(sums=switches * counts.sum(), counts=counts)})


def _has_tracks(split: LabelledSplit) -> bool:
    return bool(find_tracked_runs(split.samples))


IDF1 = Metric(title="IDF1", is_labelled=_has_tracks, compute=_compute_idf1, class_label=None)
ID_SWITCHES = Metric(
    title="Identity switches",
    unit="count",
    direction="min",
    is_labelled=_has_tracks,
    compute=_count_switches,
    class_label=None,
)
