"""Each prediction interface, as a context that yields a function which returns an image count.

A context starts its processes lazily, so that the first call includes the cold start.
"""

import base64
import json
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import requests

import limbwise
from benchmarks.timing import get_isolated_environment, time_command

_SERVER_TIMEOUT_SECONDS = 180
PredictFunction = Callable[[], int]


class Workload(NamedTuple):
    reference: str
    model_directory: Path
    """The directory of the model that `reference` names."""
    home: Path
    image_paths: list[Path]

    @property
    def arguments(self) -> list[str]:
        arguments = [
            "predict",
            self.model_directory,
            *self.image_paths,
            "--no-overlays",
            "--out",
            self.home / "out",
        ]
        return list(map(str, arguments))


@contextmanager
def open_command(workload: Workload) -> Iterator[PredictFunction]:
    yield lambda: time_command(*workload.arguments)[1]["images"]


@contextmanager
def open_python(workload: Workload) -> Iterator[PredictFunction]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        yield lambda: executor.submit(
            _predict_batch, workload.model_directory, workload.image_paths
        ).result()


@contextmanager
def open_model_server(workload: Workload) -> Iterator[PredictFunction]:
    from limbwise.experiments.store import TrackingStore

    records = [
        {"image": base64.b64encode(path.read_bytes()).decode()} for path in workload.image_paths
    ]

    @cache
    def get_url() -> str:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        command = [sys.executable, "-m", "mlflow", "models", "serve", "-m", workload.reference]
        server = subprocess.Popen(
            [*command, "--env-manager=local", f"--port={port}"],
            env=get_isolated_environment()
            | {
                "MLFLOW_TRACKING_URI": TrackingStore(workload.home).uri,
                "MLFLOW_DISABLE_TELEMETRY": "true",
            },
            cwd=workload.home,
            stdout=sys.stderr,
            start_new_session=True,
        )
        stack.callback(server.wait)
        stack.callback(os.killpg, server.pid, signal.SIGTERM)
        deadline = time.monotonic() + _SERVER_TIMEOUT_SECONDS
        while server.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", port)):
                    break
            time.sleep(0.1)
        return f"http://127.0.0.1:{port}/invocations"

    def request_predictions() -> int:
        response = session.post(get_url(), json={"dataframe_records": records})
        response.raise_for_status()
        return len(json.loads(response.content)["predictions"])

    with ExitStack() as stack, requests.Session() as session:
        session.trust_env = False  # A proxy must not receive the request.
        yield request_predictions


@contextmanager
def open_ray_job(workload: Workload) -> Iterator[PredictFunction]:
    """On a private cluster inside this machine."""
    from limbwise.cluster.embedded.private_cluster import start_private_cluster

    @cache
    def get_url() -> str:
        return f"http://{stack.enter_context(start_private_cluster(None, dashboard=True))}"

    with mock.patch.dict(os.environ, get_isolated_environment(), clear=True), ExitStack() as stack:
        yield lambda: time_command("submit", get_url(), "--", *workload.arguments)[1]["images"]


INTERFACES = {
    "command": open_command,
    "python": open_python,
    "served": open_model_server,
    "ray_job": open_ray_job,
}
_load_model = cache(lambda model_directory: limbwise.load(model_directory))


def _predict_batch(model_directory: Path, image_paths: list[Path]) -> int:
    return len(_load_model(model_directory).predict_batch(image_paths))
