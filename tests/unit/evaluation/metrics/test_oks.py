"""OKS AP against manually computed values and against pycocotools."""

import json
from dataclasses import replace

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from limbwise.data.formats.coco.skeleton import COCO_SKELETON
from limbwise.data.results.reader import read_people
from limbwise.evaluation.metrics.base import LabelledSplit, Predictions
from limbwise.evaluation.metrics.oks import OKS_AP, get_sigmas
from limbwise.evaluation.metrics.outcomes import summarise_outcomes
from tests.helpers import read_split
from tests.unit.evaluation.metrics.factories import (
    SKELETON,
    create_pose_instance,
    create_prediction,
    create_sample,
)


def compute_oks_ap(samples, people, skeleton=SKELETON):
    outcomes = OKS_AP.compute(LabelledSplit("test", samples, skeleton), Predictions(people))
    return summarise_outcomes(outcomes)[0]


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_non_finite_keypoint_is_a_miss(value):
    instances = [create_pose_instance(0, [5, 5]), create_pose_instance(50, [55, 5])]
    person = create_prediction(0, 0.9, wrist=(value, 5))
    # An OKS of 2/3 passes 4 of the 10 thresholds.
    assert compute_oks_ap([create_sample(instances[0])], [[person]]) == pytest.approx(40)
    split = LabelledSplit("test", [create_sample(*instances)], SKELETON)
    person = replace(person, keypoints=np.full((3, 2), value))
    outcomes = OKS_AP.compute(split, Predictions([[person]]))
    assert summarise_outcomes(outcomes)[0] == 0
    assert outcomes.classes["OKS 0.50"].counts.tolist() == [2]


def test_oks_ap_scores_every_instance_of_an_image():
    offsets = range(0, 3000, 100)
    samples = [create_sample(*(create_pose_instance(x, [x, 5]) for x in offsets))]
    people = [create_prediction(x, 0.5, wrist=(x, 5)) for x in offsets]
    assert compute_oks_ap(samples, [people]) == pytest.approx(100)


def test_cocos_sigmas_apply_to_any_spelling():
    names = ["Nose", "left-eye", "RightShoulder", "hip left", "L_Ankle", "R_Ankle", "rear", "tail"]
    expected = [0.026, 0.025, 0.079, 0.107, 0.089, 0.089, 0.07, 0.07]
    assert get_sigmas(names).tolist() == pytest.approx(expected)


def compute_oks_ap_and_reference(labels_file, results_file):
    targets = COCO(labels_file)
    targets.dataset.setdefault("info", {})
    reference = COCOeval(targets, targets.loadRes(str(results_file)), "keypoints")
    reference.evaluate()
    reference.accumulate()
    reference.summarize()
    samples, skeleton = read_split(labels_file, None)
    people = read_people(results_file, samples, skeleton)
    return compute_oks_ap(samples, people, skeleton), 100 * reference.stats[0]


def test_oks_ap_equals_pycocotools_with_crowds_and_unlabelled_people(tmp_path):
    rng = np.random.default_rng(0)
    annotations = []
    results = []
    for number in range(1, 61):
        corner = rng.uniform(0, 200, 2)
        points = corner + rng.uniform(0, 100, (17, 2))
        flags = 2 * (rng.random(17) < 0.7) * (number % 5 > 0)
        common = {"image_id": number % 9, "category_id": 1}
        labels = {
            "id": number,
            "bbox": [*corner, 100, 100],
            "area": 6000,
            "iscrowd": int(number % 10 == 0),
        }
        keypoints = np.column_stack([points * (flags[:, None] > 0), flags]).ravel().tolist()
        annotations.append(
            common | labels | {"keypoints": keypoints, "num_keypoints": int((flags > 0).sum())}
        )
        for _ in range(rng.integers(3)):
            predicted = np.insert(rng.normal(points, rng.uniform(1, 9)), 2, 1, axis=1)
            results.append(
                common | {"keypoints": predicted.ravel().tolist(), "score": rng.random()}
            )
    images = [{"id": index, "file_name": f"{index}.jpg"} for index in range(10)]
    categories = [{"id": 1, "name": "person", "keypoints": COCO_SKELETON.keypoints}]
    (tmp_path / "targets.json").write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )
    (tmp_path / "results.json").write_text(json.dumps(results))
    actual, reference = compute_oks_ap_and_reference(
        tmp_path / "targets.json", tmp_path / "results.json"
    )
    assert 5 < actual == pytest.approx(reference)


def test_oks_ap_equals_pycocotools_on_published_results(real_data):
    directory = real_data / "formats/coco_results"
    actual, reference = compute_oks_ap_and_reference(
        directory / "example_coco_val.json", directory / "example_coco_preds.json"
    )
    assert 5 < actual == pytest.approx(reference)
