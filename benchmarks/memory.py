"""The duration of a call, and the peak memory of this process's children during it."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import psutil

_SAMPLE_INTERVAL_SECONDS = 0.5


def measure_call(call: Callable[[], Any]) -> tuple[dict[str, float], Any]:
    finished = threading.Event()

    def sample_peak() -> int:
        peak = 0
        while not finished.wait(_SAMPLE_INTERVAL_SECONDS):
            peak = max(peak, _measure_child_memory())
        return max(peak, _measure_child_memory())

    with ThreadPoolExecutor(1) as executor:
        peak = executor.submit(sample_peak)
        start = time.perf_counter()
        try:
            result = call()
            seconds = time.perf_counter() - start
        finally:
            finished.set()
    return {"seconds": round(seconds, 2), "peak_megabytes": peak.result() >> 20}, result


def _measure_child_memory() -> int:
    """The proportional set size in bytes, so shared memory such as torch's code counts once."""
    total = 0
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += child.memory_full_info().pss
    return total
