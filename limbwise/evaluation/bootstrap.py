"""Paired bootstrap intervals for the differences between models' scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from limbwise.evaluation.metrics.outcomes import MetricOutcomes, get_image_count

_RESAMPLE_COUNT = 1000


@dataclass(frozen=True)
class Score:
    value: float
    difference: float | None = None
    """From the first model's score."""
    interval: tuple[float, float] | None = None
    """The central 95% of that difference over resamples of the images."""


def list_common_classes(models: Sequence[MetricOutcomes]) -> list[str]:
    return [name for name in models[0].classes if all(name in model.classes for model in models)]


def compare_metric(models: Sequence[MetricOutcomes]) -> tuple[list[Score], dict[str, list[Score]]]:
    """Each model's overall score and per-class scores, on the classes that all models have."""
    class_names = list_common_classes(models)
    image_count = get_image_count(models[0])
    # All models use the same resamples, so variance that is common to them cancels.
    probabilities = np.full(image_count, 1 / image_count)
    resamples = np.random.default_rng(0).multinomial(image_count, probabilities, _RESAMPLE_COUNT)
    image_weights = np.vstack([np.ones(image_count), resamples])
    scores = np.stack([model.compute_scores(class_names, image_weights) for model in models], 1)
    totals, *class_scores = map(_compute_differences, scores)
    return totals, dict(zip(class_names, class_scores, strict=True))


def _compute_differences(scores: np.ndarray) -> list[Score]:
    """`scores` is (models, 1 + resamples), and column 0 is for the original images."""
    results = [Score(round(scores[0, 0].item(), 2))]
    for row in scores[1:]:
        differences = row - scores[0]
        low, high = np.nanpercentile(differences[1:], [2.5, 97.5]).round(2).tolist()
        results.append(Score(round(row[0].item(), 2), round(differences[0].item(), 2), (low, high)))
    return results
