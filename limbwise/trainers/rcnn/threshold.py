"""Choosing the minimum score of a reported instance."""

import numpy as np
from scipy.special import ndtr

from limbwise.evaluation.metrics.instances import Curves
from limbwise.models.rcnn.model import DEFAULT_THRESHOLD
from limbwise.structures.skeleton import PERSON

_CANDIDATE_COUNT = 201
_SCORE_NOISE = 0.1


def choose_person_threshold(curves: Curves) -> float:
    """From `compute_person_curves` on validation images."""
    curve = curves.get(PERSON)
    if curve is None or not curve.ap:
        return DEFAULT_THRESHOLD
    # The 0 represents background, which an easy split may not contain.
    false_scores = np.append(curve.scores[~curve.hits], 0)
    truth_count = int(curve.counts.sum())
    return choose_threshold(curve.scores[curve.hits], false_scores, truth_count, _SCORE_NOISE)


def choose_threshold(
    true_scores: np.ndarray, false_scores: np.ndarray, truth_count: int, noise: float
) -> float:
    """The threshold with the best expected F1 when scores vary by a standard deviation of `noise`.

    If true and false scores are well separated, that is the middle of the gap. Without noise it
    would be just below the lowest true score, and new images often score lower.
    """
    scores = np.concatenate([true_scores, false_scores])
    candidates = np.linspace(scores.min(), scores.max(), _CANDIDATE_COUNT)
    errors = []
    for threshold in candidates:
        dropped_count = ndtr((threshold - true_scores) / noise).sum()
        error_count = dropped_count + ndtr((false_scores - threshold) / noise).sum()
        error_count += truth_count - len(true_scores)
        errors.append(
            error_count / (error_count + 2 * (len(true_scores) - dropped_count))
        )  # 1 - F1.
    return float(candidates[np.argmin(errors)])
