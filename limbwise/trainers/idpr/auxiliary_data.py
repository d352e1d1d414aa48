"""Poses from other data sets, relabelled for the skeleton that is being learned."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import Field

from limbwise.config import Config
from limbwise.data.formats.lsp import to_observer_centric
from limbwise.errors import LimbwiseError
from limbwise.structures.boxes import compute_bounding_box
from limbwise.structures.sample import LabelConvention, Sample, split_by_pose
from limbwise.structures.skeleton import Skeleton

_MIN_BONE_FRACTION = 0.3
_DECAY_FRACTION = 0.5


class AuxiliarySource(Config):
    path: Path
    """A data set, relative to `data.root`."""
    splits: tuple[str, ...] = Field(("train",), min_length=1)


class AuxiliaryData(NamedTuple):
    samples: Sequence[Sample]
    initial_fraction: float
    example_count: int
    """In the whole schedule."""

    def get_fraction(self, index: int) -> float:
        """At example `index`. It decays to 0, so that training ends on the main data's labels."""
        return self.initial_fraction * min(1, (1 - index / self.example_count) / _DECAY_FRACTION)


def convert_auxiliary_poses(
    samples: Sequence[Sample],
    source: Skeleton | None,
    target: Skeleton,
    labels: LabelConvention,
    origin: Path,
) -> list[Sample]:
    """One sample per pose, with keypoints matched by name from `source` to `target`.

    Poses with too few labelled bones to give their scale are dropped.
    """
    source_names = source.keypoints if source else ()
    common_names = [name for name in target.keypoints if name in source_names]
    source_indices = [source_names.index(name) for name in common_names]
    converted = []
    for sample in split_by_pose(samples) if common_names else ():
        pose = np.full((len(target.keypoints), 2), np.nan)
        pose[target.get_indices(*common_names)] = sample.pose[source_indices]
        if labels == "observer":
            pose = _convert_to_observer_labels(pose, target)
        if (target.compute_bone_lengths(pose) > 0).mean() >= _MIN_BONE_FRACTION:
            box = compute_bounding_box(pose) if target.sticks else sample.people[0].box
            person = replace(sample.people[0], keypoints=pose, box=box, occluded=None)
            converted.append(replace(sample, instances=(person,)))
    if not converted:
        raise LimbwiseError(
            f"data.extra: {origin} has no pose with enough of these keypoints, which are matched "
            f"by name: {', '.join(target.keypoints)}."
        )
    return converted


def _convert_to_observer_labels(pose: np.ndarray, skeleton: Skeleton) -> np.ndarray:
    """All NaN unless both shoulders and hips are labelled, since they determine the sides."""
    torso = pose[skeleton.find_indices("shoulder") + skeleton.find_indices("hip")]
    if not np.isfinite(torso).all():
        return np.full_like(pose, np.nan)
    return to_observer_centric(pose[None], skeleton)[0]
