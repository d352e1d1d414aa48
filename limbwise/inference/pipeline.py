"""Source, model, tracker, writers."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby
from typing import Any, NamedTuple

import numpy as np

from limbwise.data.read_context import ReadContext, summarise_problems
from limbwise.errors import LimbwiseError
from limbwise.inference.predictor import Query, map_frames
from limbwise.inference.sources import FileSource, Frame
from limbwise.inference.video.chunks import plan_chunks, predict_chunk, predict_chunks
from limbwise.inference.video.filters import assign_identities, fill_gaps, smooth_tracks
from limbwise.inference.video.journal import Journal
from limbwise.inference.writers.base import Encoder, ResultInfo, Writer
from limbwise.models.base import DETECTION_INTERVAL, Model
from limbwise.models.people import People
from limbwise.runtime.executor import Pool
from limbwise.runtime.progress import show_progress
from limbwise.structures.skeleton import Skeleton

_MAX_FILTER_FRAMES = 101  # Filters hold this many decoded frames.


@dataclass(frozen=True)
class VideoOptions:
    track: bool = True
    detect_every: int = DETECTION_INTERVAL
    fill_gaps: int = 0
    smooth: int = 1

    def __post_init__(self) -> None:
        if self.detect_every < 1:
            raise LimbwiseError(f"--detect-every must be at least 1, not {self.detect_every}.")
        if not 0 <= self.fill_gaps <= _MAX_FILTER_FRAMES:
            raise LimbwiseError(
                f"--fill-gaps must be from 0 to {_MAX_FILTER_FRAMES}, not {self.fill_gaps}."
            )
        if self.smooth not in range(1, _MAX_FILTER_FRAMES + 1, 2):
            raise LimbwiseError(
                f"--smooth must be an odd number from 1 to {_MAX_FILTER_FRAMES}, not {self.smooth}."
            )
        if self.is_filtered and not self.track:
            raise LimbwiseError(
                "--smooth and --fill-gaps need tracks, so they do not go with --no-track, "
                "--n-best or --pin."
            )

    @property
    def is_filtered(self) -> bool:
        return self.fill_gaps > 0 or self.smooth > 1


@dataclass
class InferenceCounts:
    images: int = 0
    people: int = 0
    images_without_people: int = 0
    images_over_limit: int = 0
    """Those in which more instances reached the threshold than the limit allows."""


class ModelInfo(NamedTuple):
    """What the driver needs to know about the workers' model."""

    skeleton: Skeleton | None
    draws_boxes: bool
    max_instances: int | None
    can_follow: bool


def describe_model(model: Model, query: Query) -> ModelInfo:
    limit = query.max_people or model.description.max_people
    if query.searches_poses:
        return ModelInfo(model.skeleton, model.draws_boxes, query.n_best or 1, can_follow=False)
    return ModelInfo(model.skeleton, model.draws_boxes, limit, model.can_follow(limit))


class _EncodedFrame(NamedTuple):
    instance_count: int
    omitted_count: int
    records: list[Any]
    """One per writer."""


@dataclass(frozen=True)
class InferencePipeline:
    pool: Pool[Model]
    worker_count: int
    query: Query
    options: VideoOptions
    writers: Sequence[Writer]

    def run(
        self, source: FileSource, context: ReadContext, journal: Journal | None = None
    ) -> InferenceCounts:
        """Frames that cannot be read go to `context.problems`. If none can, nothing is written."""
        (model_info,) = self.pool.map(describe_model, [self.query])
        result_info = ResultInfo(
            model_info.skeleton,
            model_info.max_instances,
            source.selection,
            self.options.is_filtered,
        )
        counts = InferenceCounts()
        started_at = time.monotonic()
        with (
            ExitStack() as stack,
            show_progress("Predicting", source.estimate_frame_count()) as update_progress,
        ):
            write_functions = [stack.enter_context(w.open(result_info)) for w in self.writers]
            for frame, result in self._predict_frames(source, model_info, journal):
                if isinstance(result, LimbwiseError):
                    context.problems.append(str(result))
                    continue
                for write, record in zip(write_functions, result.records, strict=True):
                    write(frame, record)
                counts.images += 1
                counts.people += result.instance_count
                counts.images_without_people += not result.instance_count
                counts.images_over_limit += bool(result.omitted_count)
                rate = counts.images / max(time.monotonic() - started_at, 1e-3)
                update_progress(counts.images + len(context.problems), f"{rate:.1f} frames/s")
            if not counts.images:
                raise LimbwiseError(summarise_problems(context.problems))
        return counts

    def _predict_frames(
        self, source: FileSource, info: ModelInfo, journal: Journal | None
    ) -> Iterator[tuple[Frame, _EncodedFrame | LimbwiseError]]:
        encoders = [writer.encode for writer in self.writers]
        for video, frames in groupby(source, lambda frame: frame.video):
            if video:
                yield from self._predict_video(frames, info, encoders, journal)
            else:
                task = partial(_predict_and_encode, self.query, encoders)
                yield from map_frames(self.pool, self.worker_count, task, frames)

    def _predict_video(
        self,
        frames: Iterator[Frame],
        info: ModelInfo,
        encoders: Sequence[Encoder],
        journal: Journal | None,
    ) -> Iterator[tuple[Frame, _EncodedFrame]]:
        """Identities depend on all earlier frames, so they are assigned here and not on workers."""
        options = self.options
        first = next(frames)
        height, width, _ = np.shape(first.image)  # type: ignore[arg-type]
        results = predict_chunks(
            chain([first], frames),
            plan_chunks(height * width, options.detect_every if info.can_follow else 1),
            partial(predict_chunk, self.query),
            self.pool,
            self.worker_count,
            info.skeleton,
            journal,
        )
        if options.track:
            results = assign_identities(results, info.max_instances)
        if options.fill_gaps:
            results = fill_gaps(results, options.fill_gaps)
        if options.smooth > 1:
            results = smooth_tracks(results, options.smooth)
        for frame, instances, omitted_count in results:
            people = People(instances, np.asarray(frame.image), info.draws_boxes)
            people.frame_index, people.omitted_count = frame.frame_index, omitted_count
            yield frame, _encode_frame(encoders, frame, people)


def _predict_and_encode(
    query: Query,
    encoders: Sequence[Encoder],
    model: Model,
    frames: Sequence[Frame],
    images: Sequence[np.ndarray],
) -> list[_EncodedFrame]:
    predictions = zip(frames, query.predict(model, frames, images), strict=True)
    return [_encode_frame(encoders, frame, prediction.people) for frame, prediction in predictions]


def _encode_frame(encoders: Iterable[Encoder], frame: Frame, people: People) -> _EncodedFrame:
    records = [encode(frame, people) for encode in encoders]
    return _EncodedFrame(len(people), people.omitted_count, records)
