"""The MLflow store of a Limbwise home: SQLite inside it, or the server the environment names."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NoReturn
from urllib.parse import quote

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.store.db.db_types import DATABASE_ENGINES
from mlflow.tracking._tracking_service.utils import _artifact_repos_cache
from sqlalchemy import make_url

from limbwise.errors import LimbwiseError
from limbwise.experiments.artifact_locations import update_artifact_locations

EXPERIMENT_NAME = "limbwise"
# MLflow has no setting that disables its Assistant, which runs shell commands. Only its FastAPI
# application has those routes, and gunicorn serves the Flask application instead.
SERVER_OPTION = "--gunicorn-opts=--threads=8 --timeout=300 --no-control-socket"
SERVER_ENVIRONMENT = {
    "MLFLOW_ENABLE_AI_GATEWAY": "false",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}


class TrackingStore:
    def __init__(self, home: Path) -> None:
        self._home = home
        self.uri = os.environ.get("MLFLOW_TRACKING_URI") or _format_sqlite_uri(home / "mlflow.db")
        self._sqlite_file: Path | None = None
        # It stays None for a tracking server, which chooses the location itself.
        self._artifact_root: Path | None = None
        dialect = self.uri.partition("://")[0].partition("+")[0]
        if dialect == "sqlite" and "://" in self.uri:
            # Absolute, because a sweep's trials run in another working directory.
            self._sqlite_file = Path(make_url(self.uri).database or "").absolute()
            options = "".join(self.uri.partition("?")[1:])
            self.uri = _format_sqlite_uri(self._sqlite_file) + options
            self._artifact_root = self._sqlite_file.parent.resolve() / "artifacts"
        elif dialect in DATABASE_ENGINES:
            self._artifact_root = Path.home() / ".local/share/limbwise/artifacts"

    @contextmanager
    def open_client(self) -> Iterator[MlflowClient]:
        """MLflow's global settings belong to the caller, so nothing here reads or sets them."""
        try:
            client = MlflowClient(self.uri, self.uri)
            if self._artifact_root:
                # It is keyed by run id alone, and a copied home has the same ids as its original.
                _artifact_repos_cache.clear()
                if experiment := client.get_experiment_by_name(EXPERIMENT_NAME):
                    update_artifact_locations(self.uri, experiment, self._artifact_root)
            yield client
        except MlflowException as error:
            raise LimbwiseError(f"MLflow: {error.message}") from error

    def get_experiment_id(self) -> str:
        self._home.mkdir(parents=True, exist_ok=True)
        with FileLock(self._home / "mlflow.lock"), self.open_client() as client:
            experiment = client.get_experiment_by_name(EXPERIMENT_NAME)
            if experiment is None:
                # Left to itself, MLflow puts artifacts under the working directory.
                location = self._artifact_root.as_uri() if self._artifact_root else None
                return client.create_experiment(EXPERIMENT_NAME, location)
            if experiment.lifecycle_stage == "deleted":
                client.restore_experiment(experiment.experiment_id)
            return experiment.experiment_id

    def create_ui_command(self, port: int) -> Callable[[], NoReturn]:
        """A function that replaces this process with MLflow's web server, on loopback."""
        if self.uri.startswith(("http://", "https://")):
            raise LimbwiseError("MLFLOW_TRACKING_URI names a server: open that address for the UI.")
        self.require_runs()
        self.get_experiment_id()  # Updates the artifact locations of a moved home.
        artifact_root = self._artifact_root or self._home / "artifacts"
        command = [sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}"]
        command += ["--workers=1", "--no-serve-artifacts", SERVER_OPTION]
        command += [f"--default-artifact-root={artifact_root.as_uri()}"]
        settings = SERVER_ENVIRONMENT | {
            # In the environment, because a URI may hold a password and arguments are public.
            "MLFLOW_BACKEND_STORE_URI": self.uri,
            "PYTHONWARNINGS": "ignore:We recommend using uvicorn",
        }
        return partial(os.execve, sys.executable, command, os.environ | settings)

    def may_have_runs(self) -> bool:
        """False if the SQLite file is missing. Opening a client would create it."""
        return self._sqlite_file is None or self._sqlite_file.exists()

    def require_runs(self) -> None:
        if not self.may_have_runs():
            raise LimbwiseError(
                f"{self._sqlite_file} does not exist, so this home holds no runs. Train a model "
                "first, or point --home, LIMBWISE_HOME or MLFLOW_TRACKING_URI to existing runs."
            )


def _format_sqlite_uri(path: Path) -> str:
    return f"sqlite:///{quote(str(path))}"
