"""Counting, drawing and checking a data set."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from limbwise.api.home import AnyPath, resolve_home, resolve_output_path
from limbwise.data.dataset import DatasetReader
from limbwise.data.read_context import ReadContext
from limbwise.data.validation import validate_images
from limbwise.errors import LimbwiseError
from limbwise.evaluation.label_audit import SuspectLabel, rank_suspect_labels
from limbwise.evaluation.reports.check_sheet import Tile, draw_check_sheet
from limbwise.evaluation.reports.overlays import sample_indices_evenly
from limbwise.media.images import encode_image
from limbwise.runtime.files import compute_digest
from limbwise.runtime.outputs import write_output
from limbwise.runtime.storage import write_file
from limbwise.structures.sample import Sample, Split
from limbwise.structures.skeleton import Skeleton

_TILE_COUNT = 16


@dataclass(frozen=True)
class SplitCounts:
    images: int
    people: int
    keypoints: dict[str, int]
    """The number of labels of each keypoint."""
    actions: dict[str, int]


@dataclass(frozen=True)
class DataCheck:
    format: str
    images: int
    people: int
    problems: list[str]
    notes: list[str]
    splits: dict[str, SplitCounts]
    skeleton: Skeleton | None
    sheet: Path | None
    suspects: list[SuspectLabel]
    """With a model, the labels that it disagrees with most, worst first."""


def check_data(
    path: AnyPath,
    *,
    category: str | None = None,
    model: AnyPath | None = None,
    out: AnyPath | None = None,
    home: AnyPath | None = None,
) -> DataCheck:
    """Read every label and decode every image. Problems are returned, not raised."""
    reader = DatasetReader(Path(path).expanduser())
    loaded_model = None
    if model is not None:
        from limbwise.api.references import load  # Only a model needs torch.

        loaded_model = load(model, home=home)
    context = ReadContext(loaded_model.description.labels if loaded_model else "person", category)
    split_by_name: dict[str, Split] = {}
    partitions = reader.format.partition_splits(reader.splits)
    with context.collect_notes(reader.path) as notes:
        notes["splits that are not checked because they repeat others"] += [
            name for name in reader.splits if name not in chain(*partitions)
        ]
    for name in chain(*partitions):
        with context.collect_errors():
            split_by_name[name] = reader.read(name, context)
    skeleton = next((split.skeleton for split in split_by_name.values() if split.skeleton), None)
    for name, split in split_by_name.items():
        context.require_same_keypoints(skeleton, split.skeleton, f"{reader.path}: the {name} split")

    valid_samples = []
    for names in partitions:
        splits = {name: split_by_name[name].samples for name in names if name in split_by_name}
        valid_samples += [
            sample for samples in validate_images(splits, context).values() for sample in samples
        ]
    suspects = []
    if loaded_model:
        from limbwise.evaluation.model_evaluation import describe_labelled_poses

        if not (skeleton and loaded_model.skeleton):
            raise LimbwiseError("--model checks keypoints, so both it and the labels need some.")
        poses = describe_labelled_poses(loaded_model, valid_samples, skeleton)
        suspects = rank_suspect_labels(poses, skeleton)[:_TILE_COUNT]

    sheet = None
    if valid_samples:
        sheet = (
            resolve_output_path(out)
            if out
            else resolve_home(home) / "checks" / f"{compute_digest(reader.path)}.jpg"
        )
        tiles = [_create_suspect_tile(*pair) for pair in suspects] or _sample_tiles(valid_samples)
        content = encode_image(draw_check_sheet(tiles, skeleton), sheet.suffix)
        (write_output if out else write_file)(sheet, content)

    counts = {name: _count_labels(*split) for name, split in split_by_name.items()}
    images = sum(count.images for count in counts.values())
    people = sum(count.people for count in counts.values())
    problems = list(dict.fromkeys(context.problems))
    return DataCheck(
        reader.format.name,
        images,
        people,
        problems,
        context.notes,
        counts,
        skeleton,
        sheet,
        [suspect for _, suspect in suspects],
    )


def _count_labels(samples: Sequence[Sample], skeleton: Skeleton | None) -> SplitCounts:
    people = [person for sample in samples for person in sample.people]
    names = skeleton.keypoints if skeleton else ()
    poses = [person.keypoints for person in people if person.keypoints is not None]
    labelled = np.isfinite(np.reshape(poses, (len(poses), len(names), 2))).all(axis=2).sum(axis=0)
    actions = Counter(action for person in people for action in person.actions or ())
    return SplitCounts(
        len({sample.source for sample in samples}),
        len(people),
        dict(zip(names, labelled.tolist(), strict=True)),
        dict(sorted(actions.items())),
    )


def _sample_tiles(samples: Sequence[Sample]) -> list[Tile]:
    tiles = [Tile(sample, person) for sample in samples for person in sample.people]
    tiles = [tile for tile in tiles if tile.instance and not tile.instance.difficult] or tiles
    tiles = tiles or [Tile(sample, None) for sample in samples]
    return [tiles[index] for index in sample_indices_evenly(len(tiles), _TILE_COUNT)]


def _create_suspect_tile(sample: Sample, suspect: SuspectLabel) -> Tile:
    remark = f"{suspect.keypoint}: {suspect.distance} px"
    if suspect.swapped_with:
        remark += f", swapped with {suspect.swapped_with}?"
    return Tile(sample, sample.people[suspect.instance], remark)
