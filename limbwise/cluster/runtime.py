"""Joining a Ray cluster, or starting a private one inside this machine."""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any
from urllib.parse import urlsplit

import ray
from ray.exceptions import GetTimeoutError, RayError

from limbwise.cluster.embedded.private_cluster import start_private_cluster
from limbwise.cluster.environment import QUIET_OPTIONS, WORKER_ENVIRONMENT, get_cluster_address
from limbwise.cluster.startup import create_timeout_error, get_start_timeout, read_count
from limbwise.errors import LimbwiseError
from limbwise.runtime.progress import report_activity

_CONNECT_TIMEOUT_SECONDS = 20


@contextmanager
def open_ray_runtime(cpus: int | None) -> Iterator[bool]:
    """Yield whether the cluster is embedded. If the caller started Ray, it is left running."""
    if ray.is_initialized():
        yield False
        return
    address = get_cluster_address()
    _require_cluster_for_allocation()
    # Ray prints events such as a node's failure on stdout, which is reserved for --json.
    with (
        redirect_stdout(sys.stderr),
        _connect_to_cluster(address) if address else start_private_cluster(cpus),
    ):
        _check_worker_starts(get_start_timeout(embedded=not address))
        yield not address


def _require_cluster_for_allocation() -> None:
    """An embedded cluster would leave the other nodes idle."""
    for variable in ("LIMBWISE_NODES", "SLURM_JOB_NUM_NODES"):
        if (count := read_count(variable) or 0) > 1 and not os.environ.get("RAY_ADDRESS"):
            raise LimbwiseError(
                f"{variable} is {count}, but RAY_ADDRESS is not set, so only this node would work. "
                "Start Ray on every node, as deploy/slurm.sh does, or set RAY_ADDRESS=local to use "
                "this node alone."
            )


def _check_worker_starts(timeout: int) -> None:
    """Ray retries without limit when its worker processes fail to start."""
    task: Any = ray.remote(num_cpus=0)(lambda: None)
    try:
        with report_activity("Starting Ray's worker processes"):
            ray.get(task.remote(), timeout=timeout)
    except GetTimeoutError:
        raise create_timeout_error("Ray's worker processes", timeout) from None
    except RayError as error:
        raise LimbwiseError(f"Ray cannot start a worker process: {error}") from error


@contextmanager
def _connect_to_cluster(address: str) -> Iterator[None]:
    try:
        with report_activity("Starting: connecting to the Ray cluster"):
            url = urlsplit(address if "://" in address else f"//{address}")
            if url.port:  # Ray would retry an unreachable address for many minutes.
                socket.create_connection((url.hostname, url.port), _CONNECT_TIMEOUT_SECONDS).close()
            ray.init(address, runtime_env={"env_vars": WORKER_ENVIRONMENT}, **QUIET_OPTIONS)
    except Exception as error:  # Ray reports its start-up timeout as a plain Exception.
        raise LimbwiseError(
            f"RAY_ADDRESS: no cluster responds ({error}). Unset it to run on this machine."
        ) from error
    try:
        yield
    finally:
        ray.shutdown()
