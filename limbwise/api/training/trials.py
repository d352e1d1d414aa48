"""A sweep's trials: each is a child run, and a record in the storage to resume from."""

import shutil
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from limbwise.api.training.pipeline_factory import PipelineFactory
from limbwise.api.training.workspace import Workspace
from limbwise.cluster.search import SearchConfig
from limbwise.cluster.tuning import Point
from limbwise.errors import LimbwiseError, redact_credentials
from limbwise.evaluation.metrics.registry import METRICS
from limbwise.evaluation.objective import Objective
from limbwise.evaluation.reports.sweep_report import Trial
from limbwise.recipes.schema import Recipe
from limbwise.recipes.variation import create_trial_recipe, get_trial_values
from limbwise.runtime.cache import Stage
from limbwise.runtime.executor import Executor
from limbwise.runtime.files import compute_digest
from limbwise.runtime.storage import StoredPath, list_names, write_file

_TRIALS_STAGE = Stage("trials", version=1)
_RECORD_ADAPTER = TypeAdapter(tuple[Point, Trial])


@dataclass(frozen=True)
class TrialRunner:
    base: Recipe
    search: SearchConfig
    objective: Objective
    pipelines: PipelineFactory
    workspace: Workspace
    parent_run_id: str

    @property
    def _directory(self) -> StoredPath:
        return self.workspace.cache.get_directory(_TRIALS_STAGE, [self.parent_run_id])

    def list_records(self) -> list[tuple[Point, Trial]]:
        names = (name for name in list_names(self._directory) if name.startswith("trial-"))
        records = filter(None, (_read_record(self._directory / name) for name in names))
        return sorted(records, key=lambda record: record[1].number)

    def open_trial(self, point: Point) -> Trial:
        """The point's trial. The first call numbers it."""
        with self.workspace.cache.lock(self._directory):
            if not self._get_record_path(point).exists():
                number = 1 + sum(name.startswith("trial-") for name in list_names(self._directory))
            elif record := _read_record(self._get_record_path(point)):
                return record[1]
            else:
                used_numbers = {trial.number for _, trial in self.list_records()}
                number = next(candidate for candidate in count(1) if candidate not in used_numbers)
            self.save_trial(point, Trial(get_trial_values(self.base, self.search, point), number))
        return _RECORD_ADAPTER.validate_json(self._get_record_path(point).read_bytes())[1]

    def save_trial(self, point: Point, trial: Trial) -> None:
        write_file(self._get_record_path(point), to_json([point, trial]))

    def advance_trial(self, point: Point, rung: int, executor: Executor) -> float | None:
        """The objective at this rung, from the record if an earlier attempt reached it."""
        trial = self.open_trial(point)
        if rung < len(trial.rungs):
            return trial.rungs[rung]
        try:
            self._run_rung(point, trial, rung, executor)
        except Exception as error:  # No failure of one trial may stop the others.
            trial.status = "failed"
            trial.error = redact_credentials(
                str(error) if isinstance(error, LimbwiseError) else repr(error)
            )
        self.save_trial(point, trial)
        return None if trial.status == "failed" else trial.objective

    def _run_rung(self, point: Point, trial: Trial, rung: int, executor: Executor) -> None:
        search = self.search
        recipe = create_trial_recipe(self.base, search, point)
        pipeline = self.pipelines.build(recipe)
        is_last_rung = rung == search.early_rungs
        budgets = tuple(
            search.reduction ** (index - search.early_rungs) for index in range(rung + 1)
        )
        named = recipe.model_copy(update={"name": f"{recipe.name}-{trial.number}"})
        with self.workspace.open_run(named, pipeline.inputs, executor, self.parent_run_id) as (
            run,
            tracked,
        ):
            trial.run_id = tracked.id
            run = replace(run, budgets=budgets)
            self.save_trial(point, trial)
            scores: dict[str, Any]
            if is_last_rung:
                scores = pipeline.run(run, test=False)["validation"]
                tracked.log_model(run.model_directory)
            else:
                scores = pipeline.preview(run)
            trial.scores = {name: scores[name] for name in METRICS if name in scores}
            value = self.objective.compute_value(scores)
            trial.status = "finished" if is_last_rung else "stopped"
            trial.error = None
            tracked.log_report(run.report_directory)
            tracked.log_metrics({"objective": value}, round(budgets[-1] * recipe.training.steps))
            tracked.set_tags({"trial.status": trial.status})
            shutil.rmtree(run.directory)  # MLflow has a copy.
        trial.rungs.append(value)

    def _get_record_path(self, point: Point) -> StoredPath:
        return self._directory / f"trial-{compute_digest(sorted(point.items()))}.json"


def _read_record(file: StoredPath) -> tuple[Point, Trial] | None:
    """None if the file is corrupt. That trial then runs again."""
    try:
        return _RECORD_ADAPTER.validate_json(file.read_bytes())
    except ValidationError:
        return None
