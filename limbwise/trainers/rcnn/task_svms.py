"""The SVMs for keypoint confidence, for actions, and for rescoring actions in context."""

from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor

from limbwise.evaluation.metrics.instances import has_actions, has_poses, label_keypoint_hits
from limbwise.models.rcnn.extractor import KeypointDecoding
from limbwise.models.rcnn.scoring import (
    RegionScorer,
    compute_action_features,
    compute_context_features,
    compute_keypoint_features,
    suppress_regions,
)
from limbwise.structures.sample import Sample
from limbwise.structures.skeleton import Skeleton
from limbwise.trainers.rcnn.shards import Extraction, Shard, read_shards, remove_padding
from limbwise.trainers.svm.linear import fit_linear_svm

_MIN_SPREAD = 1e-3

type ObjectScorer = Callable[[Sample, Extraction], Tensor]
"""Returns (labelled people, categories): the best score of each object near each person."""


def fit_keypoint_svms(
    shards: Sequence[Shard], skeleton: Skeleton, decoding: KeypointDecoding, c: float
) -> np.ndarray | None:
    """A detection is a positive for a keypoint if APK counts that keypoint as a true positive."""
    tables = [
        _label_keypoints(sample, extraction, skeleton, decoding)
        for sample, extraction in read_shards(shards)
        if has_poses(sample)
    ]
    if not tables:
        return None
    common, specific, is_positive, is_used = map(np.concatenate, zip(*tables, strict=True))
    weights = []
    for index, rows in enumerate(is_used.T):
        features = np.column_stack([common[rows], specific[rows, index]])
        weights.append(fit_linear_svm(features, is_positive[rows, index], c))
    return np.stack(weights)


def fit_action_svms(
    shards: Sequence[Shard], actions: Sequence[str], source: str, c: float
) -> np.ndarray | None:
    """One SVM per action, against the rest, on the labelled boxes."""
    tables = [
        (sample, compute_action_features(extraction.labelled, source).numpy())
        for sample, extraction in read_shards(shards)
        if has_actions(sample)
    ]
    if not tables or not tables[0][1].shape[1]:
        return None
    # All true boxes show people, so most of a feature vector is common to them. The rest would be
    # too short to reach the margin under this regulariser.
    features = np.concatenate([table for _, table in tables])
    mean = features.mean(axis=0)
    spread = np.sqrt(features.var(axis=0).sum()) + _MIN_SPREAD
    scaled = [(sample, (table - mean) / spread) for sample, table in tables]
    fitted = np.stack([_fit_action_svm(scaled, action, c) for action in actions])
    weights = fitted[:, :-1] / spread
    return np.column_stack([weights, fitted[:, -1] - weights @ mean])


def fit_context_svms(
    shards: Sequence[Shard],
    actions: Sequence[str],
    scorer: RegionScorer,
    score_objects: ObjectScorer,
    c: float,
) -> np.ndarray | None:
    """`shards` must be held out: on its training images the network is right without context."""
    tables = []
    for sample, extraction in read_shards(shards):
        if has_actions(sample):
            scores = scorer.classify_actions(extraction.labelled, None)
            features = compute_context_features(scores, score_objects(sample, extraction))
            tables.append((sample, features.numpy()))
    if not tables:
        return None
    return np.stack(
        [
            _fit_action_svm([(sample, table[:, index]) for sample, table in tables], action, c)
            for index, action in enumerate(actions)
        ]
    )


def _label_keypoints(
    sample: Sample, extraction: Extraction, skeleton: Skeleton, decoding: KeypointDecoding
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The detections' `compute_keypoint_features`, then their `label_keypoint_hits`."""
    batch = extraction.batch_detected()
    regions = remove_padding(suppress_regions(batch, batch.scores[..., 0])[0], 0)
    keypoints, peaks = (tensor.numpy() for tensor in regions.get_keypoints(decoding))
    confidences = regions.scores[:, :1].numpy() * peaks
    masks = label_keypoint_hits(sample, skeleton, regions.boxes.numpy(), keypoints, confidences)
    common, specific = compute_keypoint_features(regions, decoding)
    return common.numpy(), specific.numpy(), *masks


def _fit_action_svm(
    tables: Sequence[tuple[Sample, np.ndarray]], action: str, c: float
) -> np.ndarray:
    rows = [
        (features, action in person.actions)
        for sample, table in tables
        for person, features in zip(sample.people, table, strict=True)
        if person.actions is not None
    ]
    features, labels = map(np.array, zip(*rows, strict=True))
    return fit_linear_svm(features, labels, c)
