"""Average precision, and PASCAL VOC's rules for matching predictions to targets.

`image_weights` is (resamples, images): how many times each image counts in each resample.
"""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, PlainValidator

from limbwise.structures.boxes import compute_iou

RECALL_THRESHOLDS = np.linspace(0, 1, 101)
_MIN_IOU = 0.5
_APK_THRESHOLD = 0.2
_RESAMPLE_BATCH_SIZE = 50
_AS_LIST = PlainSerializer(lambda array: array.tolist())

type BoolArray = Annotated[np.ndarray, PlainValidator(partial(np.asarray, dtype=bool)), _AS_LIST]
type IntArray = Annotated[np.ndarray, PlainValidator(partial(np.asarray, dtype=int)), _AS_LIST]
type FloatArray = Annotated[np.ndarray, PlainValidator(partial(np.asarray, dtype=float)), _AS_LIST]
type PrecisionRule = Literal["voc", "coco"]
"""The area under the precision envelope, or the envelope's mean at `RECALL_THRESHOLDS`."""


class Matches(NamedTuple):
    """One image's predictions, without those that are ignored."""

    scores: np.ndarray
    hits: np.ndarray
    target_count: int


NO_MATCHES = Matches(np.empty(0), np.empty(0, bool), 0)
"""For an image that is not labelled for the task."""


class ClassMatches(BaseModel):
    """One class's predictions on all images, in descending order of score."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    image_indices: IntArray = Field(alias="photos")
    hits: BoolArray
    scores: FloatArray
    counts: IntArray = Field(alias="truths")
    """The number of targets in each image."""

    @property
    def ap(self) -> float:
        """VOC's average precision, as a percentage."""
        return compute_average_precision(self, np.ones((1, len(self.counts))), "voc").item()

    def sum_by_image(self, values: np.ndarray) -> np.ndarray:
        """(predictions,) to (images,)."""
        return np.bincount(self.image_indices, values, len(self.counts))


def rank_matches(images: Sequence[Matches]) -> ClassMatches:
    """Merge the matches of a split. `images` has one entry per sample."""
    scores = np.concatenate([image.scores for image in images])
    order = np.argsort(-scores, kind="stable")
    image_indices = np.repeat(np.arange(len(images)), [len(image.scores) for image in images])
    return ClassMatches(
        image_indices=image_indices[order],
        hits=np.concatenate([image.hits for image in images])[order],
        scores=scores[order],
        counts=np.array([image.target_count for image in images]),
    )


def compute_precision_recall(
    matches: ClassMatches, image_weights: np.ndarray, rule: PrecisionRule, *, hits_only: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Precision and recall, each (resamples, points).

    Under "voc", equal scores form one point, so their order has no effect. `hits_only` keeps the
    points at which recall can increase.
    """
    ranks = np.arange(len(matches.hits))
    if rule == "voc":
        ranks = np.flatnonzero(np.diff(matches.scores, append=-np.inf))
    if hits_only:
        ranks = ranks[np.diff(matches.hits.cumsum()[ranks], prepend=0) > 0]
    weights = image_weights[:, matches.image_indices]
    hit_counts = (weights * matches.hits).cumsum(axis=1)[:, ranks]
    prediction_counts = weights.cumsum(axis=1)[:, ranks].clip(min=1)
    target_counts = (image_weights @ matches.counts).clip(min=1)
    return hit_counts / prediction_counts, hit_counts / target_counts[:, None]


def compute_average_precision(
    matches: ClassMatches, image_weights: np.ndarray, rule: PrecisionRule
) -> np.ndarray:
    """(resamples,) percentages, with NaN for a resample without targets."""
    scores = []
    for start in range(0, len(image_weights), _RESAMPLE_BATCH_SIZE):
        batch = image_weights[start : start + _RESAMPLE_BATCH_SIZE]
        if rule == "coco":
            scores.append(interpolate_precision(matches, batch, rule).mean(axis=1))
        else:
            envelope, recall = _compute_envelope(matches, batch, rule)
            scores.append((np.diff(recall, prepend=0) * envelope).sum(axis=1))
    return np.where(image_weights @ matches.counts > 0, 100 * np.concatenate(scores), np.nan)


def interpolate_precision(
    matches: ClassMatches, image_weights: np.ndarray, rule: PrecisionRule
) -> np.ndarray:
    """(resamples, thresholds): the precision envelope at `RECALL_THRESHOLDS`."""
    envelopes, recalls = _compute_envelope(matches, image_weights, rule)
    return np.array(
        [
            np.append(envelope, 0)[np.searchsorted(recall, RECALL_THRESHOLDS)]
            for envelope, recall in zip(envelopes, recalls, strict=True)
        ]
    )


def _compute_envelope(
    matches: ClassMatches, image_weights: np.ndarray, rule: PrecisionRule
) -> tuple[np.ndarray, np.ndarray]:
    """The highest precision at each recall or above it, and the recalls."""
    precision, recall = compute_precision_recall(matches, image_weights, rule, hits_only=True)
    return np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1], recall


def match_boxes(
    boxes: np.ndarray, scores: np.ndarray, targets: np.ndarray, difficult: Sequence[bool]
) -> Matches:
    """Assign each box to the target with the highest IoU.

    Duplicates are false positives, and matches of `difficult` targets are ignored.
    """
    is_difficult = np.array([*difficult, False])
    iou = np.column_stack([compute_iou(boxes, targets), np.zeros(len(boxes))])
    target_indices = iou.argmax(axis=1)
    is_match = iou.max(axis=1) > _MIN_IOU
    is_counted = ~(is_match & is_difficult[target_indices])
    hits = _select_hits(scores, target_indices, is_match)
    return Matches(scores[is_counted], hits[is_counted], len(targets) - int(is_difficult.sum()))


def compute_keypoint_errors(
    points: np.ndarray, targets: np.ndarray, torsos: np.ndarray
) -> np.ndarray:
    """(n, ..., 2) and (m, ..., 2) to (n, ..., m), where 1 is APK's limit. Unlabelled is inf."""
    distances = np.moveaxis(np.linalg.norm(points[:, None] - targets, axis=-1), 1, -1)
    return np.nan_to_num(distances / (_APK_THRESHOLD * torsos), nan=np.inf, posinf=np.inf)


def match_keypoints(
    points: np.ndarray,
    scores: np.ndarray,
    targets: np.ndarray,
    torsos: np.ndarray,
    ignore_mask: np.ndarray,
) -> Matches:
    """APK for one keypoint. A point is assigned to the nearest target, never to the second nearest.

    Points in `ignore_mask` are ignored unless they are hits.
    """
    errors = np.column_stack(
        [compute_keypoint_errors(points, targets, torsos), np.full(len(points), np.inf)]
    )
    hits = _select_hits(scores, errors.argmin(axis=1), errors.min(axis=1) <= 1)
    is_counted = hits | ~ignore_mask
    target_count = int(np.isfinite(targets).all(axis=1).sum())
    return Matches(scores[is_counted], hits[is_counted], target_count)


def _select_hits(
    scores: np.ndarray, target_indices: np.ndarray, is_match: np.ndarray
) -> np.ndarray:
    """A mask of the highest-scoring match of each target."""
    order = np.argsort(-scores, kind="stable")
    candidates = order[is_match[order]]
    hits = np.zeros(len(scores), bool)
    hits[candidates[np.unique(target_indices[candidates], return_index=True)[1]]] = True
    return hits
