"""The choice of a model's default threshold."""

import numpy as np
import pytest

from limbwise.trainers.rcnn.threshold import choose_threshold


@pytest.mark.parametrize("outliers", [[], [0.85]])
def test_an_easy_split_gives_a_threshold_far_below_its_true_scores(outliers):
    true_scores = np.linspace(0.88, 0.97, 17)
    false_scores = np.array([0, 0.02, 0.05, *outliers])
    assert 0.3 < choose_threshold(true_scores, false_scores, 17, noise=0.1) < 0.65


def test_a_hard_split_gives_about_the_best_f1():
    rng = np.random.default_rng(0)
    true_scores = rng.beta(4, 2, 500)
    false_scores = rng.beta(1.5, 5, 2000)

    def compute_f1(threshold):
        hit_count, false_count = ((each >= threshold).sum() for each in (true_scores, false_scores))
        return 2 * hit_count / (hit_count + false_count + 600)

    threshold = choose_threshold(true_scores, false_scores, 600, noise=0.1)
    assert compute_f1(threshold) > max(map(compute_f1, true_scores)) - 0.02
