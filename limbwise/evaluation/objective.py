"""The single number by which sweeps and `promote` rank models."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from limbwise.errors import LimbwiseError
from limbwise.evaluation.metrics.base import Direction
from limbwise.evaluation.metrics.registry import METRICS


@dataclass(frozen=True)
class Objective:
    """A weighted mean of scores.

    It is minimised if all of its metrics are. Otherwise it is maximised, and the scores of
    minimised metrics are subtracted.
    """

    weights: Mapping[str, float]
    """By metric."""

    @property
    def metric_names(self) -> list[str]:
        """The metrics with a weight above 0."""
        return [name for name, weight in self.weights.items() if weight]

    @property
    def direction(self) -> Direction:
        directions = {METRICS[name].direction for name in self.metric_names}
        return "min" if directions == {"min"} else "max"

    @property
    def sign(self) -> int:
        """The factor that makes a better objective larger."""
        return 1 if self.direction == "max" else -1

    def compute_value(self, scores: Mapping[str, Any]) -> float:
        """A missing score counts as 0 if it is maximised.

        A minimised metric has no worst value to substitute, so its absence is an error.
        """
        total = 0.0
        for name in self.metric_names:
            metric = METRICS[name]
            if name not in scores and metric.direction == "min":
                raise LimbwiseError(f"The model has no {name} score, which the objective needs.")
            total += self.sign * metric.sign * self.weights[name] * scores.get(name, 0)
        return round(total / sum(self.weights.values()), 2)


def create_default_objective(available_names: Collection[str]) -> Objective:
    """Equal weights for the available "task" metrics, or else the first "fallback" metric."""
    roles = {name: METRICS[name].objective_role for name in METRICS if name in available_names}
    tasks = [name for name, role in roles.items() if role == "task"]
    fallbacks = [name for name, role in roles.items() if role == "fallback"]
    return Objective(dict.fromkeys(tasks or fallbacks[:1], 1))
