"""The steps by which every trainer loads data: generate, read, limit, validate and hold out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

from limbwise.data.dataset import DatasetReader, Role
from limbwise.data.read_context import ReadContext
from limbwise.data.splits import SPLIT_SEED, assign_validation, split_by_group
from limbwise.data.validation import map_sources, validate_images
from limbwise.errors import LimbwiseError
from limbwise.media.sources import VideoFrame
from limbwise.runtime.cache import Stage, StageCache
from limbwise.runtime.progress import console
from limbwise.structures.sample import ImageSource, Sample, split_randomly
from limbwise.structures.skeleton import Skeleton

SamplesByRole = dict[str, list[Sample]]
Holdout = Literal["hash", "permutation"]
SceneWriter = Callable[[Path, int, int], None]
"""Takes an output directory, a scene count and a seed."""


def create_scene_generator(
    cache: StageCache[Path], stage: Stage, write_scenes: SceneWriter, count: int | None
) -> Callable[[], Path] | None:
    """A picklable function that returns the directory of `count` scenes. None without `count`."""
    return None if count is None else partial(_generate_scenes, cache, stage, write_scenes, count)


def read_roles(
    reader: DatasetReader, split_names: Mapping[Role, str], context: ReadContext
) -> tuple[SamplesByRole, Skeleton | None]:
    """The samples of each role, and the skeleton of the training split."""
    splits = {role: reader.read(name, context) for role, name in split_names.items()}
    skeleton = splits["train"].skeleton
    for role, split in splits.items():
        origin = f"{reader.path}: the {split_names[role]} split"
        context.require_same_keypoints(skeleton, split.skeleton, origin)
    return {role: split.samples for role, split in splits.items()}, skeleton


def limit_and_validate(
    roles: SamplesByRole, limit: int | None, context: ReadContext, cache: StageCache[Path]
) -> SamplesByRole:
    """Keep `limit` random samples per role, and raise all problems of `context` and the images."""
    if limit is not None:
        roles = {
            role: split_randomly(samples, limit, SPLIT_SEED)[1] for role, samples in roles.items()
        }
    roles = validate_images(_store_video_frames(roles, cache.root / "frames"), context)
    context.raise_problems()
    for note in context.notes:
        console.print(note)
    return roles


def unify_bit_depth(data_sets: Sequence[SamplesByRole]) -> list[SamplesByRole]:
    """Give every sample the largest bit depth among the training samples of all `data_sets`."""
    bit_depth = max(sample.bit_depth for roles in data_sets for sample in roles["train"])
    return [
        {
            role: [replace(sample, bit_depth=bit_depth) for sample in samples]
            for role, samples in roles.items()
        }
        for roles in data_sets
    ]


def hold_out_validation(
    roles: SamplesByRole, fraction: float, holdout: Holdout
) -> tuple[list[Sample], list[Sample]]:
    """Training and validation samples. Without a validation role, `fraction` is held out."""
    samples = roles["train"]
    if "validation" in roles:
        return samples, roles["validation"]
    if holdout == "hash" or any(sample.frame_index is not None for sample in samples):
        return assign_validation(samples, fraction)
    return split_by_group(samples, fraction * len(samples), "data.validation")


def _store_video_frames(roles: SamplesByRole, directory: Path) -> SamplesByRole:
    """Decode each labelled video frame once, since training reads them in random order."""

    def store_frame(source: ImageSource) -> ImageSource:
        assert isinstance(source, VideoFrame)
        try:
            return source.store_decoded(directory) if source.path.is_file() else source
        except LimbwiseError:  # Validation reports an unreadable frame.
            return source

    sources = (sample.source for samples in roles.values() for sample in samples)
    stored = map_sources(store_frame, (s for s in sources if isinstance(s, VideoFrame)))
    return {
        role: [replace(s, source=stored[s.source]) if s.source in stored else s for s in samples]
        for role, samples in roles.items()
    }


def _generate_scenes(
    cache: StageCache[Path], stage: Stage, write_scenes: SceneWriter, count: int
) -> Path:
    return cache.run(stage, [count], lambda directory: write_scenes(directory, count, SPLIT_SEED))
