"""A metric's registry entry, and the inputs from which it is computed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from limbwise.evaluation.metrics.outcomes import MetricOutcomes
from limbwise.structures.person import Person
from limbwise.structures.sample import LabelConvention, Sample
from limbwise.structures.skeleton import Skeleton

type Direction = Literal["max", "min"]


@dataclass(frozen=True)
class LabelledSplit:
    name: str
    samples: Sequence[Sample]
    skeleton: Skeleton | None
    labels: LabelConvention = "person"

    @property
    def is_single_pose(self) -> bool:
        """As in LSP and FLIC, whose protocols score the best pose of each sample."""
        return all(
            not sample.exhaustive_categories
            and len(sample.people) == 1
            and sample.people[0].keypoints is not None
            for sample in self.samples
        )

    @property
    def score_names(self) -> list[str]:
        """The registered metrics that the labels allow."""
        from limbwise.evaluation.metrics.registry import METRICS  # It imports this module.

        return [name for name, metric in METRICS.items() if metric.is_labelled(self)]


@dataclass(frozen=True)
class Predictions:
    people: Sequence[Sequence[Person]]
    """For each sample, in descending order of score, including those below `threshold`."""
    has_keypoints: bool = True
    actions: Sequence[str] = ()
    true_box_actions: Sequence[np.ndarray] | None = None
    """For each sample, (labelled people, actions)."""
    threshold: float = -np.inf
    """The minimum score at which `predict` reports an instance by default."""
    tracked: Sequence[Sequence[Person]] | None = None
    """For each sample, what `predict` reports when it reads the labelled frames as a video."""

    @property
    def reported(self) -> list[list[Person]]:
        return [
            [person for person in people if person.score >= self.threshold]
            for people in self.people
        ]


@dataclass(frozen=True, kw_only=True)
class Metric:
    title: str
    unit: str = "%"
    direction: Direction = "max"
    is_labelled: Callable[[LabelledSplit], bool]
    """Whether the split's labels allow the metric. `compute` is called only if they do."""
    compute: Callable[[LabelledSplit, Predictions], MetricOutcomes | None]
    """Returns the per-image outcomes, or None if the predictions do not cover the task."""
    class_label: str | None = "class"
    """Per-class scores are reported under `by_class.NAME` for "class", under `NAME_by_limb` for
    another label such as "limb", and not at all for None."""
    objective_role: Literal["task", "fallback"] | None = None
    """The default objective is the mean of the "task" metrics, or else the first "fallback"."""

    @property
    def label(self) -> str:
        """The title, with the unit unless that is a percentage."""
        return self.title if self.unit == "%" else f"{self.title} ({self.unit})"

    @property
    def sign(self) -> int:
        """The factor that makes a better score larger."""
        return 1 if self.direction == "max" else -1
