"""Metrics for images with several instances: person AP, APK and both action APs.

Each uses only the images that are labelled for it, and has one curve per class that occurs.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from limbwise.evaluation.metrics.average_precision import (
    NO_MATCHES,
    ClassMatches,
    Matches,
    compute_keypoint_errors,
    match_boxes,
    match_keypoints,
    rank_matches,
)
from limbwise.evaluation.metrics.base import LabelledSplit, Metric, Predictions
from limbwise.evaluation.metrics.outcomes import MetricMatches
from limbwise.structures.boxes import compute_areas, compute_intersections, compute_iou
from limbwise.structures.person import Person
from limbwise.structures.sample import Instance, Sample, split_by_pose, stack_boxes
from limbwise.structures.skeleton import PERSON, Skeleton

TORSO_PER_BOX = 0.5
"""The torso size of a skeleton without a torso, as a fraction of the box's longer side."""

type Curves = dict[str, ClassMatches]
type PeopleByImage = Sequence[Sequence[Person]]
"""The people predicted on each image."""


class PoseTargets(NamedTuple):
    """The instances of an image that APK can score."""

    keypoints: np.ndarray
    """(people with a torso, keypoints, 2)."""
    torsos: np.ndarray
    ignore_mask: np.ndarray
    """For each predicted box, whether it covers an instance that APK cannot score."""


def compute_mean_ap(curves: Curves) -> float:
    return float(np.mean([curve.ap for curve in curves.values()]))


def has_poses(sample: Sample) -> bool:
    """Whether the labels determine if a keypoint that is predicted on this image is correct."""
    return sample.has_keypoint_labels and PERSON in sample.exhaustive_categories


def has_instance_poses(split: LabelledSplit) -> bool:
    """Whether any exhaustively labelled image has a labelled pose."""
    return any(has_poses(sample) and split_by_pose([sample]) for sample in split.samples)


def has_actions(sample: Sample) -> bool:
    return any(person.actions is not None for person in sample.people)


def _stack_keypoints(keypoints: Iterable[np.ndarray | None], skeleton: Skeleton) -> np.ndarray:
    """(instances, keypoints, 2), with NaN for None."""
    unlabelled = np.full((len(skeleton.keypoints), 2), np.nan)
    rows = [unlabelled if pose is None else pose for pose in keypoints]
    return np.reshape(rows, (-1, *unlabelled.shape))


def _measure_torsos(people: Sequence[Instance], skeleton: Skeleton) -> np.ndarray:
    """Each instance's torso height, or NaN if APK cannot score the instance.

    A torso needs a labelled shoulder and a labelled hip; its height spans all that are labelled.
    """
    keypoints = _stack_keypoints((person.keypoints for person in people), skeleton)
    if skeleton.has_upright_torso:
        heights = [keypoints[:, skeleton.find_indices(joint), 1] for joint in ("shoulder", "hip")]
        all_heights = np.hstack(heights)
        torsos = np.fmax.reduce(all_heights, axis=1) - np.fmin.reduce(all_heights, axis=1)
        measurable = np.isfinite(heights[0]).any(axis=1) & np.isfinite(heights[1]).any(axis=1)
    else:
        torsos = TORSO_PER_BOX * np.array([person.size for person in people])
        measurable = np.isfinite(keypoints).any(axis=(1, 2))
    crowd = np.array([person.crowd for person in people], bool)
    return np.where(measurable & (torsos > 0) & ~crowd, torsos, np.nan)


def get_pose_targets(sample: Sample, skeleton: Skeleton, boxes: np.ndarray) -> PoseTargets:
    people = sample.people
    keypoints = _stack_keypoints((person.keypoints for person in people), skeleton)
    torsos = _measure_torsos(people, skeleton)
    scorable = np.isfinite(torsos)
    crowd = np.array([person.crowd for person in people], bool)

    iou = compute_iou(boxes, stack_boxes(people))
    scorable_iou = iou[:, scorable].max(axis=1, initial=0)
    other_iou = iou[:, ~scorable].max(axis=1, initial=0)
    crowd_areas = compute_intersections(boxes, stack_boxes(people)[crowd]).max(axis=1, initial=0)
    in_crowd = crowd_areas > compute_areas(boxes) / 2
    ignore_mask = (other_iou > np.maximum(scorable_iou, 0.5)) | (in_crowd & (scorable_iou <= 0.5))
    return PoseTargets(keypoints[scorable], torsos[scorable], ignore_mask)


def label_keypoint_hits(
    sample: Sample, skeleton: Skeleton, boxes: np.ndarray, keypoints: np.ndarray, scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Two masks (detections, keypoints): APK's true positives, and all that it does not ignore."""
    targets, torsos, ignore_mask = get_pose_targets(sample, skeleton, boxes)
    ignore_none = np.zeros_like(ignore_mask)
    hits = np.column_stack(
        [
            match_keypoints(keypoints[:, k], scores[:, k], targets[:, k], torsos, ignore_none).hits
            for k in range(len(skeleton.keypoints))
        ]
    )
    return hits, hits | ~ignore_mask[:, None]


def compute_person_curves(samples: Sequence[Sample], predictions: PeopleByImage) -> Curves:
    matches = [
        match_boxes(
            _stack_predicted_boxes(people),
            np.array([person.score for person in people]),
            stack_boxes(sample.people),
            [person.difficult for person in sample.people],
        )
        if PERSON in sample.exhaustive_categories
        else NO_MATCHES
        for sample, people in zip(samples, predictions, strict=True)
    ]
    return _rank_classes({PERSON: matches})


def compute_keypoint_curves(
    samples: Sequence[Sample], predictions: PeopleByImage, skeleton: Skeleton
) -> Curves:
    """A non-finite keypoint is no prediction, so its label is a miss.

    A prediction of a label that lies outside the image is neither required nor a false positive.
    """
    matches: dict[str, list[Matches]] = {name: [] for name in skeleton.keypoints}
    for sample, detections in zip(samples, predictions, strict=True):
        if not has_poses(sample):
            for images in matches.values():
                images.append(NO_MATCHES)
            continue
        people = [person for person in detections if len(person.keypoints)]
        targets, torsos, ignore_mask = get_pose_targets(
            sample, skeleton, _stack_predicted_boxes(people)
        )
        points = np.reshape([person.keypoints for person in people], (-1, len(matches), 2))
        scores = np.reshape([person.keypoint_scores for person in people], (-1, len(matches)))
        outside = _stack_keypoints((person.outside_frame for person in sample.people), skeleton)
        errors = compute_keypoint_errors(points, outside, _measure_torsos(sample.people, skeleton))
        ignore_mask = ignore_mask[:, None] | (errors <= 1).any(axis=-1)
        predicted = np.isfinite(points).all(axis=-1)
        for index, images in enumerate(matches.values()):
            rows = predicted[:, index], index
            images.append(
                match_keypoints(
                    points[rows], scores[rows], targets[:, index], torsos, ignore_mask[rows]
                )
            )
    return _rank_classes(matches)


def compute_action_detection_curves(
    samples: Sequence[Sample], predictions: PeopleByImage, actions: Sequence[str]
) -> Curves:
    """A box on an instance with another action, or on an unlabelled one, is a false positive."""
    actions = _list_scored_actions(samples, actions)
    matches: dict[str, list[Matches]] = {action: [] for action in actions}
    for sample, detections in zip(samples, predictions, strict=True):
        for action in actions:
            if not has_actions(sample):
                matches[action].append(NO_MATCHES)
                continue
            people = [person for person in detections if action in person.actions]
            targets = [person for person in sample.people if action in (person.actions or ())]
            scores = np.array([person.actions[action] for person in people])
            difficult = [person.difficult for person in targets]
            matches[action].append(
                match_boxes(_stack_predicted_boxes(people), scores, stack_boxes(targets), difficult)
            )
    return _rank_classes(matches)


def compute_action_curves(
    samples: Sequence[Sample], scores: Sequence[np.ndarray], actions: Sequence[str]
) -> Curves:
    """Classification on true boxes. Each of `scores` is (the sample's people, actions)."""
    matches: dict[str, list[Matches]] = {
        action: [] for action in _list_scored_actions(samples, actions)
    }
    for sample, action_scores in zip(samples, scores, strict=True):
        is_labelled = [person.actions is not None for person in sample.people]
        for index, (action, images) in enumerate(matches.items()):
            hits = np.array([action in (p.actions or ()) for p in sample.people], bool)[is_labelled]
            if index < len(actions):
                images.append(Matches(action_scores[is_labelled, index], hits, int(hits.sum())))
            else:
                images.append(NO_MATCHES._replace(target_count=int(hits.sum())))
    return _rank_classes(matches)


def _list_scored_actions(samples: Sequence[Sample], predicted: Sequence[str]) -> list[str]:
    """The predicted actions and, if there are any, the other labelled ones, whose AP is 0."""
    labelled = {
        action for sample in samples for person in sample.people for action in person.actions or ()
    }
    return [*predicted, *sorted(labelled - set(predicted))] if predicted else []


def compute_proposal_recall(samples: Sequence[Sample], proposals: Iterable[np.ndarray]) -> float:
    """The percentage of non-difficult instances that have a proposal with an IoU above 0.5."""
    best_ious = [
        compute_iou(stack_boxes([p for p in sample.people if not p.difficult]), boxes).max(
            axis=1, initial=0
        )
        for sample, boxes in zip(samples, proposals, strict=True)
    ]
    covered = np.concatenate(best_ious) > 0.5
    return 100 * covered.sum().item() / max(len(covered), 1)


def _stack_predicted_boxes(people: Sequence[Person]) -> np.ndarray:
    return np.reshape([person.box for person in people], (-1, 4))


def _rank_classes(matches: Mapping[str, Sequence[Matches]]) -> Curves:
    """Omits the classes that have no target."""
    return {
        name: rank_matches(images)
        for name, images in matches.items()
        if any(image.target_count for image in images)
    }


def _has_person_boxes(split: LabelledSplit) -> bool:
    return any(
        PERSON in sample.exhaustive_categories and not person.difficult
        for sample in split.samples
        for person in sample.people
    )


def _has_action_labels(split: LabelledSplit) -> bool:
    return not split.is_single_pose and any(map(has_actions, split.samples))


def _compute_person_ap(split: LabelledSplit, predictions: Predictions) -> MetricMatches:
    curves = compute_person_curves(split.samples, predictions.people)
    return MetricMatches(rule="voc", classes=curves)


def _compute_apk(split: LabelledSplit, predictions: Predictions) -> MetricMatches | None:
    if split.skeleton is None or not predictions.has_keypoints:
        return None
    curves = compute_keypoint_curves(split.samples, predictions.people, split.skeleton)
    return MetricMatches(rule="voc", classes=curves)


def _compute_action_map(split: LabelledSplit, predictions: Predictions) -> MetricMatches | None:
    if predictions.true_box_actions is None:
        return None
    curves = compute_action_curves(split.samples, predictions.true_box_actions, predictions.actions)
    return MetricMatches(rule="voc", classes=curves)


def _compute_action_detection_map(split: LabelledSplit, predictions: Predictions) -> MetricMatches:
    curves = compute_action_detection_curves(split.samples, predictions.people, predictions.actions)
    return MetricMatches(rule="voc", classes=curves)


PERSON_AP = Metric(
    title="Detection AP",
    is_labelled=_has_person_boxes,
    compute=_compute_person_ap,
    class_label=None,
    objective_role="task",
)
APK = Metric(
    title="APK", is_labelled=has_instance_poses, compute=_compute_apk, objective_role="task"
)
ACTION_MAP = Metric(
    title="Action mAP",
    is_labelled=_has_action_labels,
    compute=_compute_action_map,
    objective_role="task",
)
ACTION_DETECTION_MAP = Metric(
    title="Action detection mAP",
    is_labelled=_has_action_labels,
    compute=_compute_action_detection_map,
    objective_role="task",
)
# Predictions do not include proposals, so the R-CNN's trainer calls `compute_proposal_recall`.
PROPOSAL_RECALL = Metric(
    title="Proposal recall",
    is_labelled=lambda split: False,
    compute=lambda split, predictions: None,
)
