"""Scores from scorecards equal the metrics themselves, also on resampled images."""

from pathlib import Path

import numpy as np
import pytest

from limbwise.data.formats.lsp import SKELETON
from limbwise.evaluation.comparison import compare_scores
from limbwise.evaluation.scoring import LabelledSplit, Predictions, score_predictions
from limbwise.media.sources import ImageFile
from limbwise.structures.boxes import compute_bounding_box
from limbwise.structures.person import Person
from limbwise.structures.sample import Instance, Sample
from tests.unit.evaluation.poses import evaluate_poses

ACTIONS = ["run", "sit"]


def create_random_split(rng, count=24):
    samples = []
    predictions = []
    for index in range(count):
        poses = rng.uniform(0, 100, (rng.integers(3), 14, 2)) + rng.uniform(0, 300, 2)
        actions = [frozenset({rng.choice(ACTIONS)}) if index % 3 else None for _ in poses]
        people = tuple(
            Instance(compute_bounding_box(pose), keypoints=pose, actions=labels)
            for pose, labels in zip(poses, actions, strict=True)
        )
        samples.append(
            Sample(
                index,
                ImageFile(Path(f"{index}.jpg")),
                people,
                frozenset({"person"}),
                index % 5 > 0,
                digest=str(index),
            )
        )
        predicted_poses = [rng.normal(pose, rng.uniform(1, 14)) for pose in (*poses, *poses)]
        predictions.append(
            [
                Person(
                    rng.random(),
                    compute_bounding_box(pose),
                    SKELETON,
                    pose,
                    rng.random(14).round(1),
                    dict(zip(ACTIONS, rng.random(2), strict=True)),
                )
                for pose in predicted_poses
            ]
        )
    return samples, predictions, [rng.random((len(sample.people), 2)) for sample in samples]


def evaluate_people(samples, people, true_box_actions):
    predictions = Predictions(people, actions=ACTIONS, true_box_actions=true_box_actions)
    return score_predictions(LabelledSplit("test", samples, SKELETON), predictions)


def test_weighting_images_equals_repeating_them():
    rng = np.random.default_rng(0)
    inputs = create_random_split(rng)
    evaluation = evaluate_people(*inputs)
    scores = evaluation.summarise()
    scorecard = evaluation.create_scorecard(None)
    totals, by_class = compare_scores([scorecard, scorecard])
    assert len(totals) == 10
    for name, (first, second) in totals.items():
        assert 0 < first.value == scores[name]
        assert (second.difference, second.interval) == (0, (0, 0))
    assert by_class["apk"]["neck"][0].value == scores["by_class"]["apk"]["neck"]

    indices = rng.integers(24, size=24)
    expected = evaluate_people(*([values[index] for index in indices] for values in inputs)).totals
    image_weights = np.bincount(indices, minlength=24)[None]
    for name, outcomes in scorecard.metrics.items():
        weighted_score = outcomes.compute_scores(list(outcomes.classes), image_weights)[0, 0]
        assert weighted_score == pytest.approx(expected[name], abs=0.011)


def test_the_interval_is_that_of_a_paired_difference():
    rng = np.random.default_rng(1)
    targets = rng.uniform(0, 100, (400, 14, 2))
    noise = rng.normal(0, 1, targets.shape) * rng.uniform(1, 25, (400, 1, 1))
    evaluations = [evaluate_poses(targets, targets + scale * noise) for scale in (1, 0.9)]
    scorecards = [evaluation.create_scorecard(None) for evaluation in evaluations]
    first, second = compare_scores(scorecards)[0]["pcp"]
    assert [first.value, second.value] == [evaluation.totals["pcp"] for evaluation in evaluations]

    # Each image has ten segments, so each hit is 10% of its score.
    first_by_image, second_by_image = (
        10 * sum(limb.sum_by_image(limb.hits) for limb in scorecard.metrics["pcp"].classes.values())
        for scorecard in scorecards
    )
    margin = 1.96 * np.std(second_by_image - first_by_image) / 20
    assert second.interval == pytest.approx(
        (second.difference - margin, second.difference + margin), abs=0.15 * margin
    )
    assert margin < 1.96 * np.std(first_by_image) / 20 / 2  # Much narrower than without pairing.
