"""Timing functions and commands, and describing the hardware."""

import json
import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch


def measure_best_seconds(*functions: Callable[[], object], rounds: int = 3) -> list[float]:
    """The minimum time of each function over `rounds` calls. The caller warms them up.

    The calls are interleaved, so that a change in the machine's load affects all functions.
    """
    times: list[list[float]] = [[] for _ in functions]
    for _ in range(rounds):
        for function, durations in zip(functions, times, strict=True):
            start = time.perf_counter()
            function()
            durations.append(time.perf_counter() - start)
    return [min(durations) for durations in times]


def get_isolated_environment() -> dict[str, str]:
    """Without the user's cluster and stores, and with this Python first on the PATH."""
    excluded_names = ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "LIMBWISE_STORAGE")
    environment = {name: value for name, value in os.environ.items() if name not in excluded_names}
    return environment | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def time_command(*arguments: object) -> tuple[float, dict[str, Any]]:
    """The seconds that a `limbwise` command takes, and its result. It uses no external service."""
    command = [sys.executable, "-m", "limbwise", *map(str, arguments)]
    start = time.perf_counter()
    output = subprocess.check_output([*command, "--json"], env=get_isolated_environment())
    return time.perf_counter() - start, json.loads(output)


def get_hardware() -> dict[str, object]:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return {
        "cpu": names[0] if names else platform.processor(),
        "simd": torch.backends.cpu.get_cpu_capability(),
        "cores": os.cpu_count(),
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
    }
