"""Training a recipe on Ray, tracked in MLflow."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from limbwise.api.home import AnyPath, resolve_home, resolve_storage
from limbwise.cluster.embedded.preparation import prepare_embedded_cluster
from limbwise.recipes.files import find_large_recipe
from limbwise.runtime.progress import console, report_activity
from limbwise.runtime.storage import StoredPath, open_storage

if TYPE_CHECKING:  # They import torch, which the workers' fork server does at the same time.
    from limbwise.api.training.pipeline_factory import PipelineFactory
    from limbwise.experiments.runs import TrackedRun
    from limbwise.trainers.pipeline import Pipeline
    from limbwise.trainers.run import Run


@dataclass(frozen=True)
class TrainingResult:
    run_id: str
    model: str
    """The registered model's reference, `models:/NAME/VERSION`."""
    model_folder: Path
    report: Path
    """The directory of scores, plots and overlays."""
    metrics: dict[str, Any]
    """Scores on the split named by `scored_on`, and the same for validation under `validation`."""


def train(
    recipe: AnyPath,
    overrides: Sequence[str] = (),
    *,
    home: AnyPath | None = None,
    storage: AnyPath | None = None,
) -> TrainingResult:
    """Train, evaluate and register a built-in recipe or a YAML file, with `key=value` overrides."""
    with prepare_embedded_cluster():
        return _train(recipe, overrides, home, storage)


def _train(
    recipe: AnyPath, overrides: Sequence[str], home: AnyPath | None, storage: AnyPath | None
) -> TrainingResult:
    started_at = time.monotonic()
    with report_activity("Starting: reading the recipe and the data"):
        home, storage_root, factory = resolve_locations(home, storage)
        config = factory.resolve(recipe, overrides).model_copy(update={"search": None})
        pipeline = factory.build(config)
    data_seconds = time.monotonic() - started_at

    # Imported only now, so that an error in the recipe or the data is reported without delay.
    from limbwise.api.training.workspace import open_workspace

    with (
        open_workspace(config, pipeline.inputs, home, storage_root) as workspace,
        workspace.open_run(config, pipeline.inputs, workspace.executor) as (run, tracked_run),
    ):
        if (large := find_large_recipe(str(recipe))) and workspace.executor.allocate().use_gpus:
            console.print(f"{recipe} is sized for a CPU. On this GPU, {large} is the larger model.")
        result = train_and_register(pipeline, config.name, run, tracked_run)
        tracked_run.log_metrics(
            {"seconds/data": data_seconds, "seconds/total": time.monotonic() - started_at}
        )
    return result


def resolve_locations(
    home: AnyPath | None, storage: AnyPath | None
) -> tuple[Path, StoredPath, "PipelineFactory"]:
    """Return the home, the storage, and a factory that caches generated scenes on local disk."""
    from limbwise.api.training.pipeline_factory import PipelineFactory

    home = resolve_home(home)
    storage_root = open_storage(resolve_storage(storage, home))
    scene_directory = storage_root if isinstance(storage_root, Path) else home / "cache"
    return home, storage_root, PipelineFactory(scene_directory, home)


def train_and_register(
    pipeline: "Pipeline", name: str, run: "Run", tracked_run: "TrackedRun"
) -> TrainingResult:
    metrics = pipeline.run(run)
    tracked_run.log_report(run.report_directory)
    tracked_run.log_model(run.model_directory)
    reference = tracked_run.register(name)
    return TrainingResult(
        tracked_run.id, reference, run.model_directory, run.report_directory, metrics
    )
