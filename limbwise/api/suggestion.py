"""Suggesting video frames to label, with model-labelled poses to correct."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched
from os import PathLike
from pathlib import Path

import numpy as np

from limbwise.api.home import AnyPath, resolve_output_path
from limbwise.api.references import load
from limbwise.data.dataset import DatasetReader
from limbwise.data.read_context import ReadContext
from limbwise.data.validation import map_sources
from limbwise.data.writers.base import LabelSet, assign_image_names, write_images
from limbwise.data.writers.registry import LABEL_WRITERS, resolve_label_format
from limbwise.errors import LimbwiseError
from limbwise.inference.sources import find_input_files
from limbwise.inference.video.suggestion import (
    Candidate,
    create_thumbnail,
    describe_frame,
    select_candidates,
)
from limbwise.inference.writers.base import assign_output_stems
from limbwise.media.images import MIN_BIT_DEPTH
from limbwise.media.sources import VideoFrame
from limbwise.media.video import Video, is_video
from limbwise.models.base import Model
from limbwise.runtime.executor import ThreadPool
from limbwise.runtime.files import remove_abandoned_files, write_atomically
from limbwise.runtime.outputs import require_new_directory
from limbwise.runtime.progress import show_progress
from limbwise.structures.person import Person
from limbwise.structures.sample import Instance, Sample
from limbwise.structures.skeleton import Skeleton

_MAX_COUNT = 2000
_CANDIDATES_PER_SUGGESTION = 15
_MIN_CANDIDATES = 200
_CANDIDATES_PER_TASK = 32
_MIN_KEYPOINT_CONFIDENCE = 0.1


@dataclass(frozen=True)
class SuggestedFrame:
    video: Path
    frame: int
    uncertainty: float
    jump: float


@dataclass(frozen=True)
class SuggestionResult:
    path: Path
    format: str
    """A label format, or `images` if neither a model nor labels give a skeleton."""
    frames: list[SuggestedFrame]
    notes: list[str]


def suggest(
    model: AnyPath | None,
    videos: AnyPath | Sequence[AnyPath],
    out: AnyPath = "suggestions",
    *,
    count: int = 20,
    labels: AnyPath | None = None,
    format: str | None = None,
    home: AnyPath | None = None,
) -> SuggestionResult:
    """Write `count` frames to the new directory `out`. Frames that `labels` has are avoided."""
    if not 1 <= count <= _MAX_COUNT:
        raise LimbwiseError(f"--count must be from 1 to {_MAX_COUNT:,}, not {count}.")
    directory = resolve_output_path(out)
    require_new_directory(directory)
    format_name = resolve_label_format(format) if format else None
    entries = [videos] if isinstance(videos, str | PathLike) else videos
    files = find_input_files([Path(entry).expanduser() for entry in entries], ())
    if not (paths := list(filter(is_video, files))):
        raise LimbwiseError("suggest needs a video, or a directory of videos.")

    context = ReadContext("person")
    loaded_model = None if model is None else load(model, home=home)
    if loaded_model and loaded_model.skeleton is None:
        raise LimbwiseError(f"{model} predicts no keypoints. Leave it out to pick by diversity.")
    skeleton = loaded_model.skeleton if loaded_model else None
    project_format = loaded_model.description.label_format if loaded_model else None
    labelled: list[Sample] = []
    if labels is not None:
        reader = DatasetReader(Path(labels).expanduser())
        project_format = reader.format.name
        for split in (reader.read(name, context) for name in reader.splits):
            context.require_same_keypoints(skeleton, split.skeleton, str(reader.path))
            skeleton = skeleton or split.skeleton
            labelled += split.samples
        context.raise_problems()
    if format_name and skeleton is None:
        raise LimbwiseError("--format needs a skeleton. Give a model, or the project as --labels.")

    candidates = _describe_candidates(loaded_model, paths, count, labelled, context)
    thumbnails = map_sources(
        lambda source: create_thumbnail(source.read(MIN_BIT_DEPTH)), (s.source for s in labelled)
    )
    chosen = [candidates[i] for i in select_candidates(candidates, count, [*thumbnails.values()])]
    if len(chosen) < count:
        context.add_note(f"The videos have only {len(chosen)} frames to suggest.")
    format_name = format_name or (project_format if project_format in LABEL_WRITERS else "coco")
    _write_suggestions(chosen, paths, skeleton, format_name or "coco", directory)
    frames = [
        SuggestedFrame(c.source.path, c.source.frame_index, float(c.uncertainty), c.jump)
        for c in chosen
    ]
    return SuggestionResult(
        directory, str(format_name) if skeleton else "images", frames, context.notes
    )


def _describe_candidates(
    model: Model | None,
    paths: Sequence[Path],
    count: int,
    labelled: Sequence[Sample],
    context: ReadContext,
) -> list[Candidate]:
    """Evenly spaced frames of all videos, without those that are labelled or unreadable."""
    margin = 1 if model else 0
    lengths = [Video(path).count_frames() for path in paths]
    step = max(1, sum(lengths) // max(_MIN_CANDIDATES, _CANDIDATES_PER_SUGGESTION * count))
    # A frame's file is in a directory that is named after its video.
    labelled_frames = {
        (s.path.parent.name if s.source.frame_index is None else s.path.stem, s.frame_index)
        for s in labelled
    }
    sources = [
        VideoFrame(path.absolute(), index)
        for path, length in zip(paths, lengths, strict=True)
        for index in range(margin, length - margin, step)
        if (path.stem, index) not in labelled_frames
    ]

    def describe_batch(model: Model | None, batch: Sequence[VideoFrame]) -> list[Candidate]:
        described = []
        for source in batch:
            with unreadable.collect_errors():
                described.append(describe_frame(model, source))
        return described

    unreadable = ReadContext()
    candidates: list[Candidate] = []
    with show_progress("Reading candidates", len(sources)) as update_progress:
        for batch in ThreadPool(model).map(describe_batch, batched(sources, _CANDIDATES_PER_TASK)):
            candidates += batch
            update_progress(len(candidates))
    if not candidates:
        unreadable.raise_problems()
        raise LimbwiseError("The videos have no unlabelled frame to suggest.")
    if problems := unreadable.problems:
        context.add_note(f"{len(problems)} frames could not be read. The first: {problems[0]}")
    return candidates


def _write_suggestions(
    chosen: Sequence[Candidate],
    paths: Sequence[Path],
    skeleton: Skeleton | None,
    format_name: str,
    directory: Path,
) -> None:
    clips = {path.absolute(): stem for path, stem in assign_output_stems(paths).items()}
    samples = [
        Sample(
            number,
            candidate.source,
            tuple(map(_create_instance, candidate.people)),
            group_id=clips[candidate.source.path],
            frame_index=candidate.source.frame_index,
        )
        for number, candidate in enumerate(chosen)
    ]
    remove_abandoned_files(directory.parent)
    with write_atomically(directory) as temporary_directory:
        if skeleton is None:
            write_images(samples, assign_image_names(samples), temporary_directory)
        else:
            label_set = LabelSet({"train": samples}, skeleton, defaultdict(list), True)
            LABEL_WRITERS[format_name](label_set, temporary_directory)


def _create_instance(person: Person) -> Instance:
    """A keypoint that is probably absent is left unlabelled."""
    is_likely = person.keypoint_scores[:, None] >= _MIN_KEYPOINT_CONFIDENCE
    keypoints = np.where(is_likely, person.keypoints, np.nan)
    return Instance(person.box, keypoints=keypoints, confidence=person.keypoint_scores)
