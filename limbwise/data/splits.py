"""Assigning a data set's splits to roles, and holding groups of images out of training."""

from collections.abc import Sequence
from itertools import compress
from pathlib import Path

import numpy as np
from pydantic import Field

from limbwise.config import Config
from limbwise.data.dataset import DatasetReader, Role
from limbwise.errors import LimbwiseError
from limbwise.runtime.files import compute_digest
from limbwise.runtime.progress import console
from limbwise.structures.sample import NEIGHBOUR_FRAMES, Sample, group_frame_runs, split_randomly

# Splits do not depend on a recipe's seed, so that runs can be compared.
SPLIT_SEED = 0


class SplitNames(Config):
    """The split for each role. By default it is inferred from the split names."""

    train: str | None = None
    validation: str | None = None
    test: str | None = None

    def resolve_roles(self, reader: DatasetReader) -> dict[Role, str]:
        explicit = {
            role: reader.find_split(name) for role, name in self.model_dump().items() if name
        }
        roles: tuple[Role, ...] = ("train", "validation", "test")
        candidates = {
            role: reader.find_split_for_role(role) for role in roles if role not in explicit
        }
        inferred = {
            role: name
            for role, name in candidates.items()
            if name and name not in explicit.values()
        }
        if "train" not in inferred | explicit:
            raise LimbwiseError(
                f"{reader.path} has no split to train on. Name one with data.splits.train: "
                f"{', '.join(reader.splits)}."
            )
        return {role: (inferred | explicit)[role] for role in roles if role in inferred | explicit}


class DatasetConfig(Config):
    root: Path = Path("data")
    path: Path | None = None
    """The labelled images, relative to `root`."""
    category: str | None = None
    splits: SplitNames = SplitNames()
    validation: float = Field(0.15, gt=0, lt=1)
    """The fraction of the training images that is held out, if there is no validation split."""
    svm_photos: float = Field(0, ge=0, lt=1)
    """The fraction that is held out of network training for the SVMs. At 0 both use all images."""
    limit: int | None = Field(None, ge=2)
    """Use only this many random images of each split."""
    scenes: int | None = Field(None, ge=8, le=100_000)
    """Generate this many labelled scenes instead of reading a data set."""

    def resolve_path(self, path: Path) -> Path:
        return self.root.expanduser().absolute() / path.expanduser()


def assign_validation(
    samples: Sequence[Sample], fraction: float
) -> tuple[list[Sample], list[Sample]]:
    """The remaining samples, and those whose group hashes to below `fraction`.

    Adding images moves no other image. Each side gets at least one labelled group. In a clip, a
    group is a run of neighbouring frames. A long run instead gives its end to validation, and the
    neighbours of that end are used by neither side.
    """
    groups = {index: sample.group_id for index, sample in enumerate(samples)}
    held_out: dict[int, bool] = {}
    for run in group_frame_runs(samples):
        frames = [samples[index].frame_index or 0 for index in run]
        count = int(fraction * len(run))
        if count and frames[len(run) // 4] < frames[-count] - NEIGHBOUR_FRAMES:
            for index, frame in zip(run, frames, strict=True):
                del groups[index]
                if not frames[-count] - NEIGHBOUR_FRAMES <= frame < frames[-count]:
                    held_out[index] = frame >= frames[-count]
        else:
            groups |= dict.fromkeys(run, f"{samples[run[0]].group_id}:{frames[0]}")

    hashes = {index: int(compute_digest(group), 16) / 16**16 for index, group in groups.items()}
    threshold = fraction
    if not held_out:
        labelled = sorted({value for index, value in hashes.items() if samples[index].people})
        if len(labelled) < 2:
            raise LimbwiseError(
                "Training needs at least two different labelled images, to hold one out for "
                f"validation. Frames of one clip must be more than {NEIGHBOUR_FRAMES} apart."
            )
        threshold = min(max(fraction, labelled[0]), np.nextafter(labelled[-1], 0))
    held_out |= {index: value <= threshold for index, value in hashes.items()}
    if unused_count := len(samples) - len(held_out):
        console.print(
            f"{unused_count} labelled frames are not used, because they are within "
            f"{NEIGHBOUR_FRAMES} frames of a validation frame."
        )
    indices = sorted(held_out)
    return _partition_samples([samples[i] for i in indices], [held_out[i] for i in indices])


def split_by_group(
    samples: Sequence[Sample], count: float, key: str
) -> tuple[list[Sample], list[Sample]]:
    """The remaining samples, and whole groups of about `count`. `key` names the recipe key.

    Each frame of a clip is a group of its own, so `assign_validation` must hold out frames that
    are scored.
    """
    groups = [(sample.group_id, sample.frame_index) for sample in samples]
    distinct = list(dict.fromkeys(groups))
    group_count = max(1, round(count * (len(distinct) / max(len(samples), 1))))
    remaining, held_out = map(set, split_randomly(distinct, group_count, SPLIT_SEED))
    if not remaining:
        raise LimbwiseError(
            f"{key} takes all {len(samples)} images and leaves none for the network. "
            "Lower it, or add images."
        )
    return _partition_samples(samples, [group in held_out for group in groups])


def _partition_samples(
    samples: Sequence[Sample], held_out: list[bool]
) -> tuple[list[Sample], list[Sample]]:
    return list(compress(samples, np.logical_not(held_out))), list(compress(samples, held_out))
