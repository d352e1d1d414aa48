"""COCO's keypoint AP, with pycocotools' matching."""

import io
import re
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval, Params

from limbwise.data.formats.coco.skeleton import COCO_SKELETON
from limbwise.evaluation.metrics.average_precision import NO_MATCHES, Matches, rank_matches
from limbwise.evaluation.metrics.base import LabelledSplit, Metric, Predictions
from limbwise.evaluation.metrics.instances import has_instance_poses, has_poses
from limbwise.evaluation.metrics.outcomes import MetricMatches
from limbwise.structures.boxes import compute_areas, convert_box_to_xywh
from limbwise.structures.person import Person
from limbwise.structures.sample import Instance
from limbwise.structures.skeleton import DEFAULT_OKS_SIGMA

_MISSING_COORDINATE = 1e12
"""Replaces NaN in a prediction, which pycocotools would accept as a match at every threshold."""


def _compute_oks_ap(split: LabelledSplit, predictions: Predictions) -> MetricMatches | None:
    """One class per OKS threshold. COCO's limit of 20 results per image does not apply."""
    if split.skeleton is None or not predictions.has_keypoints:
        return None
    keypoint_names = split.skeleton.keypoints
    image_ids = [index for index, sample in enumerate(split.samples) if has_poses(sample)]
    annotations = [
        {"image_id": index, **_convert_instance(person, len(keypoint_names))}
        for index in image_ids
        for person in split.samples[index].people
    ]
    results = [
        {"image_id": index, **_convert_prediction(person)}
        for index in image_ids
        for person in predictions.people[index]
        if np.isfinite(person.keypoints).all(axis=1).any()
    ]
    with redirect_stdout(io.StringIO()):
        evaluation = COCOeval(
            _build_index(image_ids, annotations), _build_index(image_ids, results), "keypoints"
        )
        evaluation.params.kpt_oks_sigmas = get_sigmas(keypoint_names)
        evaluation.params.maxDets = [max(map(len, predictions.people))]
        evaluation.params.areaRng = [[-np.inf, np.inf]]
        evaluation.evaluate()
    matches = _collect_matches(evaluation, len(split.samples))
    classes = {name: rank_matches(images) for name, images in matches.items()}
    return MetricMatches(rule="coco", classes=classes)


def get_sigmas(names: Sequence[str]) -> np.ndarray:
    """COCO's sigma for its keypoints in any spelling, and one near their mean for all others."""
    keys = [re.sub(r"[\W_]", "", name.casefold()) for name in names]
    sigmas = {}
    for name, sigma in zip(
        COCO_SKELETON.keypoints, Params("keypoints").kpt_oks_sigmas, strict=True
    ):
        side, _, joint = name.rpartition("_")
        for template in (f"{{}}{joint}", f"{joint}{{}}"):
            sigmas[template.format(side)] = sigma
            # An initial is a side only in a pair: a vehicle's `rear` is not a right ear.
            if template.format("l") in keys and template.format("r") in keys:
                sigmas[template.format(side[:1])] = sigma
    return np.array([sigmas.get(key, DEFAULT_OKS_SIGMA) for key in keys])


def _build_index(image_ids: Sequence[int], annotations: Sequence[dict[str, Any]]) -> COCO:
    index = COCO()
    index.dataset = {
        "images": [{"id": image_id} for image_id in image_ids],
        "categories": [{"id": 1}],
        "annotations": [
            {"id": annotation_id, "category_id": 1, **entry}
            for annotation_id, entry in enumerate(annotations, start=1)
        ],
    }
    index.createIndex()
    return index


def _collect_matches(evaluation: COCOeval, image_count: int) -> dict[str, list[Matches]]:
    """By threshold, one entry per image."""
    thresholds = evaluation.params.iouThrs
    matches = {f"OKS {threshold:.2f}": [NO_MATCHES] * image_count for threshold in thresholds}
    for image in filter(None, evaluation.evalImgs):
        scores = np.array(image["dtScores"])
        target_count = int((image["gtIgnore"] == 0).sum())
        rows = zip(matches.values(), image["dtMatches"], image["dtIgnore"] == 0, strict=True)
        for images, target_ids, is_counted in rows:
            hits = target_ids[is_counted] > 0
            images[image["image_id"]] = Matches(scores[is_counted], hits, target_count)
    return matches


def _convert_prediction(person: Person) -> dict[str, Any]:
    keypoints = np.where(np.isfinite(person.keypoints), person.keypoints, _MISSING_COORDINATE)
    triples = np.insert(keypoints.astype(float), 2, 1, axis=1)
    return {"score": person.score, "area": 0, "keypoints": triples.ravel().tolist()}


def _convert_instance(person: Instance, keypoint_count: int) -> dict[str, Any]:
    unlabelled = np.full((keypoint_count, 2), np.nan)
    keypoints = unlabelled if person.keypoints is None else person.keypoints
    labelled = np.isfinite(keypoints).all(axis=1)
    labelled_count = int(labelled.sum())
    if not labelled_count and person.outside_frame is not None:
        # pycocotools ignores a result that matches an annotation whose num_keypoints is 0.
        keypoints = person.outside_frame
        labelled = np.isfinite(keypoints).all(axis=1)
    return {
        "bbox": convert_box_to_xywh(person.box),
        "area": float(compute_areas(person.box)) if person.area is None else person.area,
        "iscrowd": int(person.crowd),
        "num_keypoints": labelled_count,
        "keypoints": np.column_stack([np.nan_to_num(keypoints), 2 * labelled]).ravel().tolist(),
    }


OKS_AP = Metric(
    title="OKS AP", is_labelled=has_instance_poses, compute=_compute_oks_ap, class_label=None
)
