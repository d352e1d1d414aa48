"""The table and the plots of a sweep."""

import math
from collections.abc import Sequence
from dataclasses import field
from itertools import combinations
from pathlib import Path
from typing import Any, Literal

import numpy as np
from matplotlib.figure import Figure
from pydantic import computed_field
from pydantic.dataclasses import dataclass

from limbwise.evaluation.metrics.registry import METRICS
from limbwise.evaluation.objective import Objective
from limbwise.evaluation.reports.plots import escape_mathtext, save_figure
from limbwise.evaluation.reports.split_report import format_markdown_table
from limbwise.runtime.files import write_json
from limbwise.runtime.storage import write_file


@dataclass
class Trial:
    values: dict[str, Any]
    """The searched keys' values."""
    number: int
    status: Literal["finished", "stopped", "failed"] = "stopped"
    run_id: str | None = None
    scores: dict[str, float] = field(default_factory=dict)
    """On validation, at the last completed rung."""
    rungs: list[float] = field(default_factory=list)
    """The objective at each completed rung."""
    error: str | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def objective(self) -> float | None:
        """At the last completed rung."""
        return self.rungs[-1] if self.rungs else None


def find_pareto_front(scores: np.ndarray) -> np.ndarray:
    """A mask of the rows of `scores` that no other row dominates. Larger is better."""
    dominated = (scores[:, None] <= scores).all(axis=2) & (scores[:, None] < scores).any(axis=2)
    return ~np.any(dominated, axis=1)


def write_sweep_report(directory: Path, trials: Sequence[Trial], objective: Objective) -> None:
    weights = objective.weights
    write_json(directory / "trials.json", trials)
    header = ["trial", *trials[0].values, "status", "objective", *weights]
    rows = [
        [
            trial.number,
            *map(format_value, trial.values.values()),
            trial.status,
            trial.objective,
            *map(trial.scores.get, weights),
        ]
        for trial in trials
    ]
    write_file(directory / "trials.md", format_markdown_table(header, rows).encode())
    finished = [trial for trial in trials if trial.status == "finished"]
    _plot_objective(directory / "objective.png", finished)
    # A missing score is plotted as 0, which is the worst value only if the metric is maximised.
    names = [
        name
        for name in weights
        if METRICS[name].direction == "max" or all(name in trial.scores for trial in finished)
    ]
    if len(names) > 1:
        _plot_pareto_front(directory / "pareto.png", finished, names)


def _plot_objective(path: Path, trials: Sequence[Trial]) -> None:
    keys = list(trials[0].values)
    figure = Figure(figsize=(1 + 4 * len(keys), 4), layout="constrained")
    for index, key in enumerate(keys):
        axes = figure.add_subplot(1, len(keys), index + 1, xlabel=escape_mathtext(key))
        values = [trial.values[key] for trial in trials]
        if not all(type(value) in (int, float) for value in values):
            values = [escape_mathtext(format_value(value)) for value in values]
            axes.tick_params("x", labelrotation=30)
        elif min(values) > 0 and max(values) > 10 * min(values):
            axes.set_xscale("log")
        axes.scatter(values, [trial.objective or 0 for trial in trials])
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("Objective on validation")
    save_figure(figure, path)


def _plot_pareto_front(path: Path, trials: Sequence[Trial], names: Sequence[str]) -> None:
    scores = np.array([[trial.scores.get(name, 0) for name in names] for trial in trials])
    metrics = [METRICS[name] for name in names]
    signed_scores = scores * [metric.sign for metric in metrics]
    front = find_pareto_front(signed_scores)
    pairs = list(combinations(range(len(names)), 2))
    columns = min(len(pairs), 3)
    rows = math.ceil(len(pairs) / columns)
    figure = Figure(figsize=(1 + 3.6 * columns, 0.5 + 3.4 * rows), layout="constrained")
    for index, (x, y) in enumerate(pairs):
        axes = figure.add_subplot(
            rows, columns, index + 1, xlabel=metrics[x].label, ylabel=metrics[y].label
        )
        points = scores[:, [x, y]]
        is_optimal = find_pareto_front(signed_scores[:, [x, y]])
        order = signed_scores[is_optimal, x].argsort()
        axes.step(*points[is_optimal][order].T, where="pre", alpha=0.4)
        axes.scatter(*points[front].T, label="On the Pareto front of all the scores")
        axes.scatter(
            *points[~front].T, color="grey", marker="x", label="Dominated by another trial"
        )
        for trial, point in zip(trials, points.tolist(), strict=True):
            axes.annotate(str(trial.number), point, (4, 4), textcoords="offset points")
        axes.margins(0.1)
        axes.grid(alpha=0.3)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    save_figure(figure, path)


def format_value(value: Any) -> str:
    """A searched value on one line. A recipe section is formatted as its values in order."""
    if isinstance(value, dict):
        return ", ".join(map(format_value, value.values()))
    return f"{value:g}" if isinstance(value, float) else str(value)
