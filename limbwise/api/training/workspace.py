"""A checked cluster, storage and tracking store, in which runs are started or resumed."""

import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from limbwise.cluster.executor import RayExecutor
from limbwise.cluster.locks import lock_in_cluster
from limbwise.cluster.preflight import check_nodes, remove_mirrors_on_exit
from limbwise.cluster.runtime import open_ray_runtime
from limbwise.experiments.reachability import check_server
from limbwise.recipes.schema import Recipe
from limbwise.runtime.cache import Stage, StageCache, lock_directory
from limbwise.runtime.device import limit_threads_to_usable_cpus, restrict_to_cpu
from limbwise.runtime.executor import Executor
from limbwise.runtime.files import compute_digest
from limbwise.runtime.progress import report_activity
from limbwise.runtime.storage import StoredPath, check_writable
from limbwise.trainers.pipeline import PipelineInputs
from limbwise.trainers.registry import TRAINERS
from limbwise.trainers.run import Run

if TYPE_CHECKING:  # MLflow is imported while Ray starts.
    from limbwise.experiments.runs import TrackedRun
    from limbwise.experiments.store import TrackingStore

_MLFLOW_MODULES = ("limbwise.experiments.runs", "mlflow.store.tracking.sqlalchemy_store")
_RUN_STAGE = Stage("run", version=1)


@dataclass(frozen=True)
class Workspace:
    home: Path
    store: "TrackingStore"
    cache: StageCache[Any]
    executor: RayExecutor

    @contextmanager
    def open_run(
        self, recipe: Recipe, inputs: PipelineInputs, executor: Executor, parent: str | None = None
    ) -> Iterator[tuple[Run, "TrackedRun"]]:
        """Start a run, or resume the unfinished MLflow run of the same recipe and data."""
        from limbwise.experiments.runs import open_tracked_run

        settings = recipe.model_dump(exclude={"resources"})
        key = compute_digest(settings, inputs.fingerprint, parent)
        with (
            self.cache.lock(self.cache.get_directory(_RUN_STAGE, [key])),
            open_tracked_run(self.store, recipe.name, key, parent) as tracked_run,
            restrict_to_cpu() if isinstance(executor, RayExecutor) else nullcontext(),
        ):
            output_directory = self.home / "outputs" / tracked_run.id
            shutil.rmtree(output_directory, ignore_errors=True)  # Left by an unfinished attempt.
            tracked_run.log_recipe(recipe.model_dump(mode="json"))
            tracked_run.set_tags({"storage": str(self.cache.root)})
            yield (
                Run(
                    executor,
                    self.cache,
                    tracked_run,
                    output_directory,
                    recipe.resources.checkpoint_seconds,
                ),
                tracked_run,
            )
            if isinstance(executor, RayExecutor):
                placements_by_kind = {"workers": executor.workers, "actors": executor.actors}
                tracked_run.set_tags(
                    {
                        f"ran_on.{kind}": ", ".join(map(str, sorted(placements)))
                        for kind, placements in placements_by_kind.items()
                        if placements
                    }
                )


@contextmanager
def open_workspace(
    recipe: Recipe, inputs: PipelineInputs, home: Path, storage: StoredPath
) -> Iterator[Workspace]:
    check_tracking = partial(check_server, os.environ.get("MLFLOW_TRACKING_URI", ""))
    check_tracking()
    check_writable(storage)
    limit_threads_to_usable_cpus()
    with ExitStack() as stack:
        with ThreadPoolExecutor(1) as importer:
            imports = importer.map(import_module, _MLFLOW_MODULES)
            embedded = stack.enter_context(open_ray_runtime(recipe.resources.cpus))
            list(imports)
        stack.enter_context(remove_mirrors_on_exit(storage))
        batch_size = TRAINERS[recipe.method].get_min_batch_size(recipe)
        executor = RayExecutor(recipe.resources, batch_size, embedded, storage, inputs.prepare)
        executor.wait_for_nodes(is_sweep=recipe.search is not None)
        if not embedded:
            with report_activity("Starting: checking the cluster's nodes"):
                check_nodes(inputs.files, inputs.prepare, storage, check_tracking)
        with report_activity("Starting MLflow"):
            from limbwise.experiments.store import TrackingStore

            store = TrackingStore(home)
            store.get_experiment_id()
        cache = StageCache(
            storage, lock_directory if isinstance(storage, Path) else lock_in_cluster
        )
        yield Workspace(home, store, cache, executor)
