"""What a sweep searches, and how."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, Tag, field_validator, model_validator

from limbwise.config import Config, flatten_keys
from limbwise.evaluation.metrics.registry import METRICS

_MAX_TRIALS = 10_000


class Range(Config):
    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high, and above 0 with log")
        return self


Values = Annotated[
    Annotated[list[Any], Field(min_length=1), Tag("list")] | Annotated[Range, Tag("range")],
    Discriminator(lambda values: "range" if isinstance(values, dict | Range) else "list"),
]


class SearchConfig(Config):
    space: dict[str, Values] = Field(min_length=1)
    """By recipe key: a list of values, or a range."""
    algorithm: Literal["grid", "random", "optuna"] = "grid"
    trials: int = Field(8, ge=1)
    """Unless it is a grid, which tries every combination."""
    objective: dict[str, Annotated[float, Field(ge=0)]] | None = None
    """The weight of each validation score in the mean that ranks the trials."""
    early_rungs: int = Field(0, ge=0, le=6)
    """How often a trial is scored, and may be stopped, before its network is fully trained."""
    reduction: int = Field(2, ge=2, le=8)
    """The factor by which each rung is longer, and has fewer trials, than the previous one."""

    @field_validator("space", mode="before")
    @classmethod
    def _flatten_space(cls, space: Any) -> Any:
        """`svm.c`, and `c` under `svm`, are one key. Null removes a key from the search."""
        if not isinstance(space, Mapping):
            return space
        flattened = flatten_keys(
            space, is_leaf=lambda section: bool(section.keys() & Range.model_fields)
        )
        return {key: values for key, values in flattened.items() if values is not None}

    @property
    def trial_count(self) -> int:
        if self.algorithm != "grid":
            return self.trials
        return math.prod(len(values) for values in self.space.values() if isinstance(values, list))

    @model_validator(mode="after")
    def _check_trials_and_objective(self) -> Self:
        ranges = [key for key, values in self.space.items() if isinstance(values, Range)]
        if ranges and self.algorithm == "grid":
            raise ValueError(f"a grid needs a list of values for {ranges[0]}, not a range")
        if self.trial_count > _MAX_TRIALS:
            raise ValueError(f"{self.trial_count} trials are more than the {_MAX_TRIALS} allowed")
        if self.objective is not None:
            if unknown := self.objective.keys() - METRICS.keys():
                raise ValueError(
                    f"objective names {min(unknown)}; the scores are {', '.join(METRICS)}"
                )
            if not any(self.objective.values()):
                raise ValueError("objective needs a weight above 0")
        return self
