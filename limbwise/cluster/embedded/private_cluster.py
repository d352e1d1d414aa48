"""Starting a cluster on loopback that contacts nothing outside this machine."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import ray
from ray._private import ray_constants, services
from ray._private.node import Node

from limbwise.cluster.embedded import worker_stub
from limbwise.cluster.embedded.gpu_probe import find_usable_gpus
from limbwise.cluster.embedded.preparation import get_socket_path, open_fork_server
from limbwise.cluster.embedded.supervisor import Supervisor
from limbwise.cluster.environment import EMBEDDED_ENVIRONMENT, QUIET_OPTIONS, set_environment
from limbwise.cluster.launching import intercept_launches
from limbwise.cluster.startup import get_start_timeout
from limbwise.errors import LimbwiseError
from limbwise.runtime.device import count_usable_cpus
from limbwise.runtime.progress import report_activity

_WORKER_SCRIPT_INDEX = 9  # Of `setup_worker_path` among the arguments of `start_raylet`.


@contextmanager
def start_private_cluster(cpus: int | None, dashboard: bool = False) -> Iterator[str | None]:
    """Yields the dashboard's host and port."""
    with open_fork_server() as supervisor:
        # Ray's detection ignores CPU affinity, and counts GPUs that torch cannot use.
        gpu_ids = find_usable_gpus(get_start_timeout(embedded=True))
        gpu_environment = {"CUDA_VISIBLE_DEVICES": ",".join(gpu_ids)} if gpu_ids else {}
        with (
            set_environment(EMBEDDED_ENVIRONMENT | gpu_environment),
            mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # Was read on import.
        ):
            try:
                with (
                    intercept_launches(supervisor.directory, supervisor.watch_process),
                    _use_fork_server(supervisor),
                    # Nothing scales this cluster, and no worker's log is shown.
                    mock.patch.multiple(
                        Node, start_monitor=mock.DEFAULT, start_log_monitor=mock.DEFAULT
                    ),
                ):
                    context = _start_ray(cpus or count_usable_cpus(), len(gpu_ids), dashboard)
                yield context.dashboard_url
            finally:
                ray.shutdown()


@contextmanager
def _use_fork_server(supervisor: Supervisor) -> Iterator[None]:
    start_raylet = services.start_raylet

    def start_with_stub(*args: Any, **kwargs: Any) -> Any:
        arguments = list(args)
        arguments[_WORKER_SCRIPT_INDEX] = worker_stub.__file__
        variables = {
            worker_stub.SOCKET_VARIABLE: str(get_socket_path(supervisor)),
            worker_stub.FALLBACK_VARIABLE: args[_WORKER_SCRIPT_INDEX],
        }
        with set_environment(variables):
            return start_raylet(*arguments, **kwargs)

    with mock.patch.object(services, "start_raylet", start_with_stub):
        yield


def _start_ray(cpu_count: int, gpu_count: int, dashboard: bool) -> Any:
    try:
        with report_activity(f"Starting Ray with {cpu_count} CPUs and {gpu_count} GPUs"):
            return ray.init(
                "local",
                num_cpus=cpu_count,
                num_gpus=gpu_count,
                include_dashboard=dashboard,
                **QUIET_OPTIONS,
            )
    except Exception as error:  # Ray reports its start-up timeout as a plain Exception.
        raise LimbwiseError(
            f"Ray did not start ({error}). Check that the machine has free CPU time, memory and "
            "space in RAY_TMPDIR (default /tmp), then run the same command again."
        ) from error
