"""Running a model on a stream of frames, in batches, on a pool of workers."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from limbwise.errors import LimbwiseError
from limbwise.inference.sources import Frame
from limbwise.models.base import Model
from limbwise.models.people import People
from limbwise.runtime.batching import BATCH_IMAGES, BATCH_PIXELS, iterate_batches
from limbwise.runtime.executor import Pool
from limbwise.structures.person import Person

_SHARDS_PER_WORKER = 32  # In flight. Workers decode the images, so a shard is small.


class FramePrediction(NamedTuple):
    people: People
    described: list[Person]
    """One for each of the frame's `boxes`."""


@dataclass(frozen=True)
class Query:
    """What a model is asked for on every frame."""

    max_people: int | None = None
    min_score: float | None = None
    n_best: int | None = None
    pinned: Mapping[str, ArrayLike] | None = None

    @property
    def searches_poses(self) -> bool:
        """Whether the results are alternative poses, which may be of one instance."""
        return self.n_best is not None or bool(self.pinned)

    def predict(
        self, model: Model, frames: Sequence[Frame], images: Sequence[np.ndarray]
    ) -> list[FramePrediction]:
        if self.searches_poses:
            count = 1 if self.n_best is None else self.n_best
            detections = [model.search(image).best(count, self.pinned) for image in images]
        elif all(frame.constraint for frame in frames):
            detections = [
                People(model.predict_within(image, frame.constraint), image, model.draws_boxes)
                for frame, image in zip(frames, images, strict=True)
                if frame.constraint
            ]
        else:
            detections = model.predict_batch(images, self.max_people, self.min_score)
        boxes = {
            index: frame.boxes for index, frame in enumerate(frames) if frame.boxes is not None
        }
        described = {}
        if boxes:
            results = model.predict_batch([images[i] for i in boxes], boxes=list(boxes.values()))
            described = dict(zip(boxes, results, strict=True))
        return [
            FramePrediction(people, list(described.get(index, ())))
            for index, people in enumerate(detections)
        ]


type BatchTask[Result] = Callable[[Model, Sequence[Frame], Sequence[np.ndarray]], list[Result]]
"""Runs on a worker. It calls `Query.predict`, and returns what is needed of each prediction."""


def map_frames[Result](
    pool: Pool[Model], worker_count: int, task: BatchTask[Result], frames: Iterable[Frame]
) -> Iterator[tuple[Frame, Result | LimbwiseError]]:
    """Each frame in order, with its result or with the error that decoding it raised."""
    pending: deque[Frame] = deque()

    def record_frames(group: Iterable[Frame]) -> Iterator[Frame]:
        for frame in group:
            pending.append(frame)
            yield frame

    shards = batched(record_frames(frames), BATCH_IMAGES)
    for results in pool.map(partial(_run_shard, task), shards, worker_count * _SHARDS_PER_WORKER):
        for result in results:
            yield pending.popleft(), result


def _run_shard[Result](
    task: BatchTask[Result], model: Model, frames: Sequence[Frame]
) -> list[Result | LimbwiseError]:
    results: dict[int, Result | LimbwiseError] = {}

    def decode_frames() -> Iterator[tuple[int, np.ndarray]]:
        for index, frame in enumerate(frames):
            try:
                yield index, frame.read_image(model.description.bit_depth)
            except LimbwiseError as error:
                results[index] = LimbwiseError(str(error))  # Its traceback would hold the file.

    for batch in iterate_batches(
        decode_frames(), BATCH_IMAGES, lambda pair: pair[1].size // 3, BATCH_PIXELS
    ):
        indices, images = zip(*batch, strict=True)
        batch_results = task(model, [frames[index] for index in indices], images)
        results.update(zip(indices, batch_results, strict=True))
    return [results[index] for index in range(len(frames))]
