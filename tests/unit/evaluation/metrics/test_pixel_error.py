"""Pixel error, instance recall and error kinds, against worked answers and NumPy."""

from dataclasses import replace

import numpy as np
import pytest

from limbwise.evaluation.bootstrap import compare_metric
from limbwise.evaluation.metrics.error_kinds import rank_worst_images
from limbwise.evaluation.scorecard import Scorecard
from limbwise.evaluation.scoring import LabelledSplit, Predictions, score_predictions
from limbwise.structures.person import Person
from limbwise.structures.sample import Instance
from limbwise.structures.skeleton import create_skeleton
from tests.unit.evaluation.metrics.factories import NAN, create_sample

SKELETON = create_skeleton(["left_ear", "right_ear", "tail"], [])
POSE = np.array([[0.0, 0], [60, 0], [30, 100]])


def create_instance(x, keypoints=POSE):
    return Instance(np.array([x, 0, x + 60, 100.0]), keypoints=keypoints + np.array([x, 0]))


def create_prediction(x, offsets=0, score=0.9):
    instance = create_instance(x)
    return Person(score, instance.box, SKELETON, instance.keypoints + offsets, np.ones(3), {})


def evaluate(*images):
    """Each image is a list of instances and a list of predictions."""
    samples = [replace(create_sample(*labels), digest="0") for labels, _ in images]
    predictions = Predictions([people for _, people in images], threshold=0.5)
    return score_predictions(LabelledSplit("test", samples, SKELETON), predictions)


def test_errors_cover_the_matched_instances_and_recall_counts_the_others():
    unlabelled_tail = np.array([*POSE[:2], NAN])
    scores = evaluate(
        ([create_instance(0)], [create_prediction(0, [[3, 4], [0, 1], [0, 30]])]),
        # A false positive with a higher score does not hide the match.
        (
            [create_instance(0, unlabelled_tail)],
            [create_prediction(900), create_prediction(0, [0, 2], score=0.6)],
        ),
        ([create_instance(0)], [create_prediction(0, score=0.4)]),  # Below the threshold.
        ([create_instance(0)], [create_prediction(300)]),  # Another location.
    ).summarise()
    assert (scores["pixel_error"], scores["pixel_error_median"]) == (8, 2)
    assert scores["pixel_error_by_keypoint"] == {"left_ear": 3.5, "right_ear": 1.5, "tail": 30}
    assert scores["instance_recall"] == 50


def test_without_a_match_there_is_no_error_and_recall_is_0():
    totals = evaluate(([create_instance(0)], [])).totals
    assert totals["instance_recall"] == 0
    assert not {"pixel_error", "pixel_error_median"} & totals.keys()


def test_each_kind_of_error_is_counted_and_the_worst_image_is_first():
    evaluation = evaluate(
        ([create_instance(0)], [create_prediction(0, [[2, 0], [9, 0], [0, -50]])]),
        (
            [create_instance(0), create_instance(200)],
            [create_prediction(0, [[60, 0], [-60, 0], [200, 0]]), create_prediction(200)],
        ),
    )
    counts = {"accurate": 4, "jitter": 1, "left_right_swap": 2, "wrong_instance": 1, "miss": 1}
    expected = {kind: round(100 * count / 9, 2) for kind, count in counts.items()}
    assert evaluation.summarise()["error_kinds"] == expected
    assert rank_worst_images(evaluation.reported_poses).tolist() == [1, 0]


def test_a_stored_median_is_resampled_by_image():
    offsets = np.random.default_rng(0).normal(0, 3, (20, 3, 2))
    evaluation = evaluate(*(([create_instance(0)], [create_prediction(0, o)]) for o in offsets))
    stored = Scorecard.model_validate_json(evaluation.create_scorecard(0).model_dump_json())
    outcomes = stored.metrics["pixel_error_median"]
    weights = np.arange(20) % 3
    errors = np.linalg.norm(offsets, axis=-1).repeat(weights, axis=0)

    actual = outcomes.compute_scores(SKELETON.keypoints, weights[None])[:, 0]

    assert actual == pytest.approx([np.median(errors), *np.median(errors, axis=0)], abs=1e-4)
    assert compare_metric([outcomes, outcomes])[0][1].interval == (0, 0)
