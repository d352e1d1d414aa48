"""One MLflow run: its recipe, curves, report and model."""

import re
import tempfile
import threading
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlflow.pyfunc
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID

from limbwise.config import flatten_keys
from limbwise.errors import redact_credentials
from limbwise.experiments.store import TrackingStore
from limbwise.runtime.files import compute_source_digest

_FLUSH_INTERVAL_SECONDS = 5
_KEY_TAG = "run.key"
_MAX_KEY_LENGTH = 240
_SIGNATURE = ModelSignature(
    inputs=Schema([ColSpec("binary", "image")]),
    outputs=Schema([ColSpec("string", "people")]),
    # MLflow drops parameters that the signature does not declare. None selects the model's default.
    params=ParamSchema(
        [ParamSpec("min_score", "double", None), ParamSpec("max_people", "long", None)]
    ),
)


class TrackedRun:
    def __init__(self, client: MlflowClient, run: Run) -> None:
        self.id = run.info.run_id
        self._client = client
        self._params = run.data.params
        self._pending: list[Metric] = []
        self._logged_points = {
            (name, point.step)
            for name in run.data.metrics
            if not name.startswith(("validation/", "test/", "seconds/"))
            for point in client.get_metric_history(self.id, name)
        }

    def log_metrics(self, values: Mapping[str, float], step: int = 0) -> None:
        """Queue `values` without blocking. Points logged before the run resumed are skipped."""
        timestamp = int(1000 * time.time())
        sanitized = {_sanitize_key(name): float(value) for name, value in values.items()}
        self._pending += [
            Metric(name, value, timestamp, step)
            for name, value in sanitized.items()
            if (name, step) not in self._logged_points
        ]

    def flush(self) -> None:
        """Send the queued metrics. If the request fails, they stay queued."""
        if batch := self._pending[:]:
            self._client.log_batch(self.id, metrics=batch)
            del self._pending[: len(batch)]

    def set_tags(self, values: Mapping[str, str]) -> None:
        self._client.log_batch(
            self.id, tags=[RunTag(key, redact_credentials(value)) for key, value in values.items()]
        )

    def log_recipe(self, resolved: dict[str, Any]) -> None:
        """Parameters are immutable, so a resumed run's new `resources` are only in recipe.yaml."""
        sanitized = {
            _sanitize_key(key): redact_credentials(str(value))
            for key, value in flatten_keys(resolved).items()
        }
        params = [Param(key, value) for key, value in sanitized.items() if key not in self._params]
        self._client.log_batch(self.id, params=params)
        self._client.log_dict(self.id, resolved, "recipe.yaml")

    def log_report(self, directory: Path) -> None:
        self._client.log_artifacts(self.id, str(directory), "report")

    def log_model(self, directory: Path) -> None:
        """Store the model as a pyfunc."""
        with tempfile.TemporaryDirectory() as temporary_directory, warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*input example")
            mlflow.pyfunc.save_model(
                temporary_directory,
                python_model=str(Path(__file__).with_name("served_model.py")),
                artifacts={"model": directory.as_uri()},
                signature=_SIGNATURE,
                # Limbwise itself is omitted: on a package index, that name may be another project.
                pip_requirements=[
                    f"{package}=={version(package)}" for package in ("torch", "timm")
                ],
            )
            self._client.log_artifacts(self.id, temporary_directory, "model")

    def register(self, name: str) -> str:
        """Register the stored model, once, and return its reference."""
        try:
            self._client.create_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        source = f"{self._client.get_run(self.id).info.artifact_uri}/model"
        versions = self._client.search_model_versions(f"run_id = '{self.id}'")
        entry = (
            versions[0] if versions else self._client.create_model_version(name, source, self.id)
        )
        return f"models:/{entry.name}/{entry.version}"


@contextmanager
def open_tracked_run(
    store: TrackingStore, name: str, key: str, parent: str | None = None
) -> Iterator[TrackedRun]:
    """Resume the last run with this `key` if it is unfinished or has a `parent`, or start a run.

    It ends as FINISHED, FAILED, or KILLED after an interrupt.
    """
    experiment_id = store.get_experiment_id()
    with store.open_client() as client:
        previous_runs = client.search_runs(
            [experiment_id], f"tags.`{_KEY_TAG}` = '{key}'", max_results=1
        )
        if previous_runs and (parent or previous_runs[0].info.status != "FINISHED"):
            entry = previous_runs[0]
            client.update_run(entry.info.run_id, "RUNNING")
        else:
            tags = {_KEY_TAG: key} | ({MLFLOW_PARENT_RUN_ID: parent} if parent else {})
            entry = client.create_run(experiment_id, run_name=name, tags=tags)
        run = TrackedRun(client, entry)
        status = "FAILED"
        try:
            run.set_tags(
                {"code.version": version("limbwise"), "code.hash": compute_source_digest()}
            )
            with _flush_in_background(run):
                yield run
            status = "FINISHED"
        except (KeyboardInterrupt, SystemExit):
            status = "KILLED"
            raise
        finally:
            client.set_terminated(run.id, status)


def _sanitize_key(name: str) -> str:
    """Replace the characters that MLflow rejects. Keys contain user-defined names."""
    components = re.sub(r"[^\w./ -]", "_", name)[:_MAX_KEY_LENGTH].split("/")
    return "/".join(component if component.strip(".") else "_" for component in components)


def end_child_runs(store: TrackingStore, parent: str, status: str) -> None:
    """Set `status` on the child runs of `parent` whose processes exited without ending them."""
    query = f"tags.`{MLFLOW_PARENT_RUN_ID}` = '{parent}' and attributes.status = 'RUNNING'"
    with store.open_client() as client:
        for run in client.search_runs([store.get_experiment_id()], query):
            client.set_terminated(run.info.run_id, status)


@contextmanager
def _flush_in_background(run: TrackedRun) -> Iterator[None]:
    """Send metrics from a thread, so that an unavailable server does not block training."""
    closed = threading.Event()

    def flush_periodically() -> None:
        while not closed.wait(_FLUSH_INTERVAL_SECONDS):
            with suppress(MlflowException):
                run.flush()

    thread = threading.Thread(target=flush_periodically, daemon=True)
    thread.start()
    try:
        yield
    finally:
        closed.set()
        thread.join()
        run.flush()
