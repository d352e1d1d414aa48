"""Several models' scores on the same images, side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from limbwise.config import flatten_keys
from limbwise.errors import LimbwiseError
from limbwise.evaluation.bootstrap import Score, compare_metric, list_common_classes
from limbwise.evaluation.metrics.registry import METRICS
from limbwise.evaluation.scorecard import Scorecard


@dataclass(frozen=True)
class Comparison:
    """Every list has one entry per model. Differences are from the first."""

    models: list[str]
    images: int
    scores: dict[str, list[Score]]
    by_class: dict[str, dict[str, list[Score]]]
    recipe_differences: dict[str, list[Any]]
    latency_ms: list[float]
    training_overlap: list[int | None]
    """How many of the images the model was trained on, or None if it does not record that."""


def require_same_data(names: Sequence[str], scorecards: Sequence[Scorecard]) -> None:
    for name, scorecard in zip(names, scorecards, strict=True):
        if scorecard.labels != scorecards[0].labels:
            cause = f"{scorecards[0].labels}-centric and {scorecard.labels}-centric labels"
        elif scorecard.fingerprint != scorecards[0].fingerprint:
            cause = "different images or labels"
        else:
            continue
        raise LimbwiseError(
            f"{names[0]} and {name} were scored on {cause}, so their scores cannot be ranked. "
            "Score them on one data set with --on DATASET."
        )


def compare_scores(
    scorecards: Sequence[Scorecard],
) -> tuple[dict[str, list[Score]], dict[str, dict[str, list[Score]]]]:
    """The overall and per-class scores of the registered metrics that all `scorecards` have."""
    totals = {}
    by_class = {}
    for name in METRICS:
        outcomes = [
            scorecard.metrics[name] for scorecard in scorecards if name in scorecard.metrics
        ]
        if len(outcomes) < len(scorecards) or not list_common_classes(outcomes):
            continue
        totals[name], class_scores = compare_metric(outcomes)
        if len(class_scores) > 1:
            by_class[name] = class_scores
    if not totals:
        raise LimbwiseError("These models have no score in common: they do different tasks.")
    return totals, by_class


def find_recipe_differences(recipes: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    flattened = [flatten_keys(recipe) for recipe in recipes]
    rows = {key: [recipe.get(key) for recipe in flattened] for keys in flattened for key in keys}
    return {key: row for key, row in rows.items() if any(value != row[0] for value in row)}


def format_score(score: Score) -> str:
    """An asterisk marks a difference whose interval excludes 0."""
    if score.interval is None:
        return f"{score.value:.2f}"
    low, high = score.interval
    marker = "*" if low > 0 or high < 0 else ""
    return f"{score.value:.2f}  {score.difference:+.2f}{marker} [{low:+.2f}, {high:+.2f}]"
