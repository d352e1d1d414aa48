"""The environment variables of Ray's processes. This module imports neither Ray nor torch."""

import os
import secrets
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

WORKER_ENVIRONMENT = {
    # glibc would return each large tensor to the system and fault it in again at the next step,
    # which costs a third of the speed on a CPU.
    "MALLOC_MMAP_THRESHOLD_": str(1 << 30),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
    # At Ray's default of 15, a worker gets a few percent of a core beside any other process.
    "RAY_worker_niceness": "0",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.25",
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "180",
}
NO_USAGE_STATS_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled://",
}
EMBEDDED_ENVIRONMENT = {
    **WORKER_ENVIRONMENT,
    **NO_USAGE_STATS_ENVIRONMENT,
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name: bind to loopback only.
    "RAY_AUTH_MODE": "token",
    # One per process, because Ray caches the first token that it reads.
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    # No dashboard would show these, and on a laptop they take CPU time from training.
    "RAY_enable_metrics_collection": "false",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}
QUIET_OPTIONS: dict[str, Any] = {"log_to_driver": False, "logging_level": "error"}
"""For `ray.init`."""


def get_cluster_address() -> str | None:
    """RAY_ADDRESS, or None for an embedded cluster."""
    address = os.environ.get("RAY_ADDRESS")
    return None if address in (None, "", "local") else address


def get_subprocess_environment() -> dict[str, str]:
    """For a Python process that must import the same packages as this one."""
    return os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}


@contextmanager
def set_environment(values: Mapping[str, str]) -> Iterator[None]:
    """Unlike `mock.patch.dict`, it never clears the variables that another thread reads."""
    previous = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in previous.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
