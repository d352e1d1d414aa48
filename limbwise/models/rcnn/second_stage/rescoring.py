"""From the crop network's outputs to keypoint confidences, instance scores and OKS suppression."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from limbwise.config import Config
from limbwise.models.rcnn.nms import NmsResult, select_greedily
from limbwise.structures.person import Person
from limbwise.structures.skeleton import DEFAULT_OKS_SIGMA

_DUPLICATE_OKS = 0.9
_EPSILON = 1e-4

type MeasuredImage = tuple[list[Person], np.ndarray]
"""An image's detections, and `CropNetwork.measure_keypoints` of each."""


class Calibration(Config):
    """Fitted on validation images."""

    weights: tuple[float, float, float] | None = None
    """Of `compute_confidence_features`, in the logistic model of a keypoint being correct.
    With None, the confidence is the product of the three probabilities."""
    bias: float = 0
    quality_exponent: float = 0.5
    """An instance's score is the detector's times its keypoints' quality to this power."""


class Rescoring(NamedTuple):
    qualities: Tensor
    """(...): the mean peak probability of an instance's present keypoints."""
    factors: Tensor
    """(...): what the detector's score is multiplied by."""
    confidences: Tensor
    """(..., keypoints)."""


def compute_confidence_features(scores: Tensor, measurements: Tensor) -> Tensor:
    """(..., keypoints, 3): the logits of presence, of the peak's probability and of `scores`."""
    peaks, presence = measurements[..., 2], measurements[..., 3]
    probabilities = torch.stack([peaks, scores[..., None].expand_as(peaks)], dim=-1)
    logits = probabilities.clamp(_EPSILON, 1 - _EPSILON).logit()
    return torch.cat([presence[..., None], logits], dim=-1)


def rescore_measurements(
    scores: Tensor, measurements: Tensor, calibration: Calibration
) -> Rescoring:
    """`scores` (...) are the detector's, and `measurements` are (..., keypoints, 4)."""
    features = compute_confidence_features(scores, measurements)
    if calibration.weights is None:
        confidences = features.sigmoid().prod(dim=-1)
    else:
        logits = (features * features.new_tensor(calibration.weights)).sum(dim=-1)
        confidences = (logits + calibration.bias).sigmoid()
    weights = measurements[..., 3].sigmoid() + _EPSILON
    qualities = ((measurements[..., 2] * weights).sum(dim=-1) / weights.sum(dim=-1)).clamp(max=1)
    return Rescoring(qualities, qualities**calibration.quality_exponent, confidences)


def suppress_duplicates(
    scores: Tensor, boxes: Tensor, keypoints: Tensor, valid: Tensor
) -> NmsResult:
    """Each tensor is (images, slots, ...). An instance that repeats a better pose is dropped."""
    squared_distances = (keypoints[:, :, None] - keypoints[:, None]).square().sum(dim=-1)
    areas = (boxes[..., 2:] - boxes[..., :2]).clamp(min=0).prod(dim=-1).clamp(min=1)
    variances = (2 * DEFAULT_OKS_SIGMA) ** 2 * areas[..., None, None]
    similarities = (-squared_distances / (2 * variances)).exp().mean(dim=-1)
    return select_greedily(similarities >= _DUPLICATE_OKS, scores, valid, scores.shape[1])


class RefinedInstance(NamedTuple):
    person: Person
    detection: Person
    """With the detector's score."""
    measurement: np.ndarray
    quality: float


def apply_measurement(person: Person, measurement: np.ndarray, calibration: Calibration) -> Person:
    """`person` with the second stage's keypoints and their confidence."""
    score = torch.tensor(person.score, dtype=torch.float64)
    confidences = rescore_measurements(
        score, torch.from_numpy(measurement), calibration
    ).confidences
    return replace(person, keypoints=measurement[:, :2], keypoint_scores=confidences.numpy())


def refine_detections(
    measured: Sequence[MeasuredImage], calibration: Calibration
) -> list[list[RefinedInstance]]:
    """Each image's rescored instances, best first, without those that repeat a better pose."""
    detections = [person for people, _ in measured for person in people]
    if not detections:
        return [[] for _ in measured]
    measurements = np.concatenate([rows for _, rows in measured])
    scores = torch.tensor([person.score for person in detections], dtype=torch.float64)
    rescoring = rescore_measurements(scores, torch.from_numpy(measurements), calibration)
    qualities, factors, confidences = (tensor.numpy() for tensor in rescoring)

    counts = np.array([len(people) for people, _ in measured])
    is_kept = np.arange(counts.max()) < counts[:, None]
    indices = np.zeros(is_kept.shape, int)  # (images, slots): indices into `detections`.
    indices[is_kept] = np.arange(len(detections))
    if counts.max() > 1:
        boxes = np.stack([person.box for person in detections])
        inputs = [
            array[indices] for array in (scores.numpy() * factors, boxes, measurements[..., :2])
        ]
        kept = suppress_duplicates(*map(torch.from_numpy, (*inputs, is_kept)))
        indices, is_kept = np.take_along_axis(indices, kept.indices.numpy(), 1), kept.valid.numpy()

    def refine_person(index: int) -> RefinedInstance:
        detection, factor = detections[index], float(factors[index])
        person = replace(
            detection,
            score=factor * detection.score,
            keypoints=measurements[index, :, :2],
            keypoint_scores=confidences[index],
            actions={name: factor * score for name, score in detection.actions.items()},
        )
        return RefinedInstance(person, detection, measurements[index], float(qualities[index]))

    return [list(map(refine_person, row[mask])) for row, mask in zip(indices, is_kept, strict=True)]
