"""Predicting a video in independent chunks, so that any number of workers gives one result."""

import json
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched, chain
from typing import Any, NamedTuple

import numpy as np

from limbwise.inference.predictor import Query
from limbwise.inference.sources import Frame
from limbwise.inference.video.journal import Journal
from limbwise.models.base import Model
from limbwise.models.people import People
from limbwise.runtime.batching import BATCH_IMAGES
from limbwise.runtime.executor import Pool
from limbwise.structures.person import Person
from limbwise.structures.skeleton import Skeleton

_MAX_CHUNK_PIXELS = 2**25
_MIN_CHUNK_FRAMES = 4
_SEGMENTS_PER_CHUNK = 4


class PredictedFrame(NamedTuple):
    frame: Frame
    people: list[Person]
    omitted_count: int = 0
    """The instances that reached the threshold, but were past the limit."""


class ChunkPlan(NamedTuple):
    """A segment starts with the detector, and its later frames may follow the instances."""

    segment_length: int
    chunk_length: int


def plan_chunks(pixel_count: int, segment_length: int) -> ChunkPlan:
    """A chunk holds whole segments, as many as can be batched within a memory limit."""
    max_length = max(_MAX_CHUNK_PIXELS // pixel_count, _MIN_CHUNK_FRAMES)
    segment_length = min(segment_length, max_length)
    max_segments = _SEGMENTS_PER_CHUNK if segment_length > 1 else BATCH_IMAGES
    return ChunkPlan(
        segment_length, segment_length * min(max_segments, max_length // segment_length)
    )


def predict_chunks(
    frames: Iterable[Frame],
    plan: ChunkPlan,
    chunk_task: "ChunkTask",
    pool: Pool[Any],
    worker_count: int,
    skeleton: Skeleton | None,
    journal: Journal | None = None,
) -> Iterator[PredictedFrame]:
    """Chunks that `journal` holds are not predicted again, and the others are added to it."""
    chunks = batched(frames, plan.chunk_length)
    for chunk in chunks:
        if (record := journal.read_record() if journal else None) is None:
            break
        yield from _parse_record(chunk, record, skeleton)
    else:
        return

    pending: deque[Sequence[Frame]] = deque()

    def queue_chunks(remaining: Iterable[Sequence[Frame]]) -> Iterator[list[Frame]]:
        for frames in remaining:
            pending.append(frames)
            # A `Video` holds the time of every frame, which no worker needs.
            yield [replace(frame, video=None) for frame in frames]

    task = partial(chunk_task, plan.segment_length)
    # One more chunk than there are workers is decoded while they predict.
    for record in pool.map(task, queue_chunks(chain([chunk], chunks)), worker_count + 1):
        if journal:
            journal.append_record(record)
        yield from _parse_record(pending.popleft(), record, skeleton)


type ChunkTask = Callable[[int, Any, Sequence[Frame]], bytes]
"""`predict_chunk`, without its first argument."""


def predict_chunk(
    query: Query, segment_length: int, model: Model, frames: Sequence[Frame]
) -> bytes:
    """One line of JSON. A resumed call parses the same bytes, so it writes the same results."""
    images = [frame.read_image(model.description.bit_depth) for frame in frames]
    if segment_length == 1:
        results = [prediction.people for prediction in query.predict(model, frames, images)]
    else:
        results = _predict_segments(query, segment_length, model, images)
    return json.dumps(
        [[people.omitted_count, list(map(_dump_person, people))] for people in results]
    ).encode()


def _predict_segments(
    query: Query, segment_length: int, model: Model, images: Sequence[np.ndarray]
) -> list[People]:
    """The frames at the same offset in every segment form one batch."""
    results: dict[int, People] = {}
    states: list[Any] = [None] * len(images[::segment_length])
    for offset in range(min(segment_length, len(images))):
        indices = range(offset, len(images), segment_length)
        batch = images[offset::segment_length]
        outputs = model.predict_next(batch, states[: len(batch)], query.max_people, query.min_score)
        results.update(zip(indices, (people for people, _ in outputs), strict=True))
        states = [state for _, state in outputs]
    return [results[index] for index in range(len(images))]


def _dump_person(person: Person) -> list[Any]:
    arrays = (person.box, person.keypoints, person.keypoint_scores)
    return [float(person.score), *(array.tolist() for array in arrays), person.actions]


def _parse_record(
    frames: Sequence[Frame], record: bytes, skeleton: Skeleton | None
) -> Iterator[PredictedFrame]:
    for frame, (omitted_count, entries) in zip(frames, json.loads(record), strict=True):
        people = [
            Person(
                score,
                np.array(box),
                skeleton,
                np.reshape(points, (-1, 2)),
                np.array(scores),
                actions,
            )
            for score, box, points, scores, actions in entries
        ]
        yield PredictedFrame(frame, people, omitted_count)
