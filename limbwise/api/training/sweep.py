"""Searching over a recipe's keys, and registering the best model."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from limbwise.api.home import AnyPath
from limbwise.api.training.train import TrainingResult, resolve_locations, train_and_register
from limbwise.errors import LimbwiseError
from limbwise.evaluation.objective import Objective, create_default_objective
from limbwise.evaluation.reports.sweep_report import Trial, format_value, write_sweep_report
from limbwise.recipes.variation import are_trials_small, create_trial_recipe, validate_search_space
from limbwise.runtime.progress import console, report_activity
from limbwise.trainers.run import MemoryLog

if TYPE_CHECKING:
    from limbwise.api.training.trials import TrialRunner


@dataclass(frozen=True)
class BestTrial(TrainingResult):
    """Only this trial is scored on the test split. Its `run_id` is that of the sweep."""

    number: int
    values: dict[str, object]
    objective: float


@dataclass(frozen=True)
class SweepResult:
    run_id: str
    trials: list[Trial]
    best: BestTrial


def sweep(
    recipe: AnyPath,
    overrides: Sequence[str] = (),
    *,
    home: AnyPath | None = None,
    storage: AnyPath | None = None,
) -> SweepResult:
    """Run the recipe's `search` on Ray Tune. Only validation scores choose among the trials."""
    start_time = time.monotonic()
    home, storage_root, pipelines = resolve_locations(home, storage)
    config = pipelines.resolve(recipe, overrides)
    if (search := config.search) is None:
        raise LimbwiseError(
            f"{recipe} has nothing to search. Add a `search` section, or an override such as "
            "'search.space.training.lr=[0.001, 0.004]'."
        )
    first_recipe, integer_keys = validate_search_space(config, search)
    with report_activity("Starting: reading the data"):
        pipeline = pipelines.build(first_recipe)
    objective = (
        create_default_objective(pipeline.score_names)
        if search.objective is None
        else Objective(search.objective)
    )
    if unscored := [name for name in objective.metric_names if name not in pipeline.score_names]:
        raise LimbwiseError(
            f"search.objective: this method and data give no {unscored[0]}. "
            f"They give {', '.join(pipeline.score_names)}."
        )
    has_common_network = not any(map(pipeline.changes_network, search.space))
    if has_common_network:  # All trials would have the same score at an early rung.
        search = search.model_copy(update={"early_rungs": 0})

    from limbwise.api.training.trials import TrialRunner
    from limbwise.api.training.workspace import open_workspace
    from limbwise.cluster.tuning import run_search
    from limbwise.experiments.runs import end_child_runs

    with (
        open_workspace(config, pipeline.inputs, home, storage_root) as workspace,
        workspace.open_run(config, pipeline.inputs, workspace.executor) as (run, tracked),
    ):
        if has_common_network:
            # On the whole cluster, rather than in one trial while the others wait.
            pipeline.train_network(replace(run, log=MemoryLog()))
        trials = TrialRunner(config, search, objective, pipelines, workspace, tracked.id)
        status = "KILLED"
        try:
            earlier_points = [point for point, _ in trials.list_records()]
            print_trial = partial(_print_trial, trials)
            run_search(
                search,
                objective.direction,
                integer_keys,
                config.seed,
                trials,
                earlier_points,
                workspace.executor,
                print_trial,
                are_trials_small(first_recipe, search),
            )
            status = "FAILED"
        finally:
            end_child_runs(workspace.store, tracked.id, status)

        records = trials.list_records()
        finished = [record for record in records if record[1].status == "finished"]
        if not finished:
            errors = (trial.error for _, trial in records if trial.error)
            raise LimbwiseError(f"No trial finished. The first failure: {next(errors, 'unknown')}")
        point, best = max(finished, key=lambda record: objective.sign * record[1].rungs[-1])
        console.print(f"Scoring trial {best.number}, the best, on the test split")
        all_trials = [trial for _, trial in records]
        write_sweep_report(run.report_directory, all_trials, objective)
        best_pipeline = pipelines.build(create_trial_recipe(config, search, point))
        result = train_and_register(best_pipeline, config.name, run, tracked)
        tracked.set_tags({"best.run_id": str(best.run_id), "best.values": str(best.values)})
        tracked.log_metrics(
            {"objective": best.rungs[-1], "seconds/total": time.monotonic() - start_time}
        )
    best_trial = BestTrial(
        **vars(result), number=best.number, values=best.values, objective=best.rungs[-1]
    )
    return SweepResult(tracked.id, all_trials, best_trial)


def _print_trial(
    trials: "TrialRunner", point: dict[str, object], crash_message: str | None
) -> None:
    trial = trials.open_trial(point)
    if crash_message:
        trial.status = "failed"
        trial.error = crash_message
        trials.save_trial(point, trial)
    values = ", ".join(f"{key}={format_value(value)}" for key, value in trial.values.items())
    rung = f"rung {len(trial.rungs)} of {trials.search.early_rungs + 1}"
    outcome = f"failed: {trial.error}" if trial.error else f"{trial.objective} at {rung}"
    console.print(f"Trial {trial.number} ({values}): {outcome}")
