"""The confidence fit, on simulated keypoints whose probability of being correct is known."""

import numpy as np
from scipy.special import expit, logit

from limbwise.evaluation.scoring import LabelledSplit
from limbwise.models.rcnn.second_stage.rescoring import apply_measurement
from limbwise.trainers.rcnn.second_stage.calibration import fit_confidence
from tests.unit.evaluation.metrics.factories import (
    SKELETON,
    create_pose_instance,
    create_prediction,
    create_sample,
)

INSTANCE = create_pose_instance(0, wrist=(5, 20))


def simulate_image(rng, score, compute_probability):
    """One detection, its measurement, and each keypoint's probability of being correct."""
    peaks, presence = rng.uniform(0.05, 0.95, 3), rng.normal(2, 2, 3)
    probabilities = compute_probability(peaks, presence)
    points = INSTANCE.keypoints + 40 * (rng.random(3) > probabilities)[:, None]
    return create_prediction(0, score), np.column_stack([points, peaks, presence]), probabilities


def fit(images):
    split = LabelledSplit("validation", [create_sample(INSTANCE)] * len(images), SKELETON)
    return fit_confidence(split, [([person], rows[None]) for person, rows, _ in images])


def test_confidence_recovers_the_probability_on_unseen_keypoints():
    rng = np.random.default_rng(0)
    images = [
        simulate_image(rng, 0.9, lambda peaks, presence: expit(2 * logit(peaks) + presence - 2))
        for _ in range(500)
    ]
    calibration = fit(images[:400])
    errors = [
        apply_measurement(person, rows, calibration).keypoint_scores - probabilities
        for person, rows, probabilities in images[400:]
    ]
    assert np.abs(errors).mean() < 0.03


def test_errors_on_unlikely_detections_alone_fit_nothing():
    rng = np.random.default_rng(0)
    correct = [simulate_image(rng, 0.9, lambda *_: 1) for _ in range(30)]
    incorrect = [simulate_image(rng, 0.1, lambda *_: 0) for _ in range(30)]
    assert fit(correct + incorrect).weights is None
