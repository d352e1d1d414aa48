"""Scoring a model on labelled samples, through the inference path that `predict` runs."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched
from typing import Any

import numpy as np

from limbwise.data.formats.lsp import to_observer_centric
from limbwise.errors import LimbwiseError
from limbwise.evaluation.metrics.instances import has_actions
from limbwise.evaluation.metrics.tracking import find_tracked_runs
from limbwise.evaluation.scoring import Evaluation, LabelledSplit, Predictions, score_predictions
from limbwise.inference.predictor import BatchTask, Query, map_frames
from limbwise.inference.sources import Frame
from limbwise.inference.video.chunks import plan_chunks, predict_chunk, predict_chunks
from limbwise.inference.video.filters import assign_identities
from limbwise.models.base import DETECTION_INTERVAL, Model, Provenance
from limbwise.runtime.device import select_device
from limbwise.runtime.executor import Pool, ThreadPool
from limbwise.runtime.progress import show_progress
from limbwise.structures.person import Person
from limbwise.structures.sample import Sample, split_by_pose, stack_boxes
from limbwise.structures.skeleton import Skeleton

_EVERY_DETECTION = Query(min_score=-np.inf)
_MAX_WORKERS = 1024  # Samples are decoded by the workers, so all can be queued at once.
_MIN_BOX_PIXELS = 0.01

type _SamplePrediction = tuple[list[Person], list[Person]]
"""The detections, and the descriptions of the labelled boxes."""


def evaluate_model(
    model: Model,
    split: LabelledSplit,
    pool: Pool[Any] | None = None,
    adapt: Callable[[Any], Model] = lambda model: model,
) -> Evaluation:
    """With a `pool` of models, `adapt` must turn a worker's into a copy of `model`."""
    task = partial(_predict_batch, adapt)
    results = map_samples(model, split, pool, task, f"Scoring {split.name}")
    tracked = _track_runs(model, split, pool or ThreadPool(model), adapt)
    return _score(model, split, results, model.description.threshold, tracked)


def evaluate_variants(
    model: Model,
    split: LabelledSplit,
    pool: Pool[Any],
    create_variants: Callable[[Any], Mapping[str, Model]],
) -> dict[str, Evaluation]:
    """Score simpler forms of `model`, with no threshold, since their scores have other scales.

    On a CPU, `create_variants` is called on a worker's model once per image, so the variants can
    share that image's intermediate results. On a GPU each variant predicts a whole batch.
    """
    task = partial(_predict_variants, create_variants)
    results = map_samples(model, split, pool, task, f"Ablations: {split.name}")
    return {
        name: _score(model, split, [result[name] for result in results], -np.inf)
        for name in results[0]
    }


def describe_labelled_poses(
    model: Model, samples: Sequence[Sample], skeleton: Skeleton
) -> list[tuple[Sample, int, Person]]:
    """Each labelled pose's sample and index among its people, and the model's pose in its box."""
    split = LabelledSplit("labels", [s for s in samples if split_by_pose([s])], skeleton)
    results = map_samples(model, split, None, _describe_boxes, "Checking labels", needs_boxes=True)
    return [
        (sample, index, people[index])
        for sample, people in zip(split.samples, results, strict=True)
        for index in (sample.people.index(pose.people[0]) for pose in split_by_pose([sample]))
    ]


def count_training_overlap(provenance: Provenance, samples: Sequence[Sample]) -> int | None:
    """How many samples show an image that the model was trained on, or None if that is unknown."""
    trained = set(provenance.train)
    count = sum(sample.digest in trained for sample in samples)
    return count if count or provenance.complete else None


def map_samples[Result](
    model: Model,
    split: LabelledSplit,
    pool: Pool[Any] | None,
    task: BatchTask[Result],
    title: str,
    needs_boxes: bool = False,
) -> list[Result]:
    """With `needs_boxes`, every frame has its labelled boxes, and not only those with actions."""
    needs_keypoints = model.skeleton is not None or split.is_single_pose
    predicted_names = model.skeleton.keypoints if model.skeleton else ()
    if needs_keypoints and split.skeleton and split.skeleton.keypoints != predicted_names:
        raise LimbwiseError(
            f"The model does not predict the keypoints of the split '{split.name}': "
            f"{', '.join(split.skeleton.keypoints)}."
        )
    frames = [
        # VOC's protocol classifies the actions in the true boxes.
        _create_frame(sample, needs_boxes or (bool(model.actions) and has_actions(sample)))
        for sample in split.samples
    ]
    results: list[Result] = []
    with show_progress(title, len(frames)) as update_progress:
        for _, result in map_frames(pool or ThreadPool(model), _MAX_WORKERS, task, frames):
            if isinstance(result, LimbwiseError):
                raise result
            results.append(result)
            update_progress(len(results))
    return results


def _track_runs(
    model: Model, split: LabelledSplit, pool: Pool[Any], adapt: Callable[[Any], Model]
) -> list[list[Person]] | None:
    """Each sample's instances, from reading each run of frames as a video."""
    if not (model.skeleton and (runs := find_tracked_runs(split.samples))):
        return None
    tracked: list[list[Person]] = [[] for _ in split.samples]
    segment_length = DETECTION_INTERVAL if model.can_follow(None) else 1
    for run in runs:
        samples = [split.samples[index] for index in run]
        frames = (Frame(s.image_id, s.path, s.source, frame_index=s.frame_index) for s in samples)
        plan = plan_chunks(math.prod(samples[0].read_size()), segment_length)
        task = partial(_predict_chunk, adapt)
        results = predict_chunks(frames, plan, task, pool, _MAX_WORKERS, model.skeleton)
        for index, result in zip(
            run, assign_identities(results, model.description.max_people), strict=True
        ):
            tracked[index] = result.people
    return tracked


def _predict_chunk(
    adapt: Callable[[Any], Model], segment_length: int, model: Model, frames: Sequence[Frame]
) -> bytes:
    return predict_chunk(Query(), segment_length, adapt(model), frames)


def _create_frame(sample: Sample, has_boxes: bool) -> Frame:
    boxes = None
    if has_boxes:
        boxes = stack_boxes(sample.people)
        boxes[:, 2:] = np.maximum(boxes[:, 2:], boxes[:, :2] + _MIN_BOX_PIXELS)
    return Frame(
        sample.image_id, sample.path, sample.source, constraint=sample.constraint, boxes=boxes
    )


def _predict_batch(
    adapt: Callable[[Any], Model],
    model: Model,
    frames: Sequence[Frame],
    images: Sequence[np.ndarray],
) -> list[_SamplePrediction]:
    predictions = _EVERY_DETECTION.predict(adapt(model), frames, images)
    return [(list(people), described) for people, described in predictions]


def _describe_boxes(
    model: Model, frames: Sequence[Frame], images: Sequence[np.ndarray]
) -> list[list[Person]]:
    boxes = [np.asarray(frame.boxes) for frame in frames]
    return list(map(list, model.predict_batch(images, boxes=boxes)))


def _predict_variants(
    create_variants: Callable[[Any], Mapping[str, Model]],
    model: Model,
    frames: Sequence[Frame],
    images: Sequence[np.ndarray],
) -> list[dict[str, _SamplePrediction]]:
    results: list[dict[str, _SamplePrediction]] = []
    batch_size = len(frames) if select_device().type == "cuda" else 1
    for inputs in zip(batched(frames, batch_size), batched(images, batch_size), strict=True):
        variants = create_variants(model)
        columns = [_predict_batch(lambda same: same, each, *inputs) for each in variants.values()]
        results += (dict(zip(variants, row, strict=True)) for row in zip(*columns, strict=True))
    return results


def _score(
    model: Model,
    split: LabelledSplit,
    results: Sequence[_SamplePrediction],
    threshold: float,
    tracked: list[list[Person]] | None = None,
) -> Evaluation:
    skeleton = model.skeleton
    people = [detections for detections, _ in results]
    if skeleton and (model.description.labels, split.labels) == ("person", "observer"):
        people = [
            [replace(p, keypoints=to_observer_centric(p.keypoints[None], skeleton)[0]) for p in own]
            for own in people
        ]
    true_box_actions = [
        np.array([[person.actions[name] for name in model.actions] for person in described])
        if described
        else np.zeros((len(sample.people), len(model.actions)))
        for sample, (_, described) in zip(split.samples, results, strict=True)
    ]
    predictions = Predictions(
        people,
        has_keypoints=skeleton is not None,
        actions=model.actions,
        true_box_actions=true_box_actions if model.actions else None,
        threshold=threshold,
        tracked=tracked,
    )
    return score_predictions(split, predictions)
