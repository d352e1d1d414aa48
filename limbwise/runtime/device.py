"""Selecting the device, the precision and the thread count."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Literal

import cv2
import joblib
import torch

from limbwise.runtime.progress import console

Precision = Literal["auto", "fp32", "bf16"]
_ALLOWS_GPU = ContextVar("allows_gpu", default=True)


def select_device() -> torch.device:
    gpu = torch.device("cuda")
    use_gpu = _ALLOWS_GPU.get() and torch.cuda.is_available() and is_gpu_usable(gpu)
    return gpu if use_gpu else torch.device("cpu")


@contextmanager
def restrict_to_cpu() -> Iterator[None]:
    """For a process that directs workers: its CUDA context would take their memory."""
    token = _ALLOWS_GPU.set(False)
    try:
        yield
    finally:
        _ALLOWS_GPU.reset(token)


@cache
def is_gpu_usable(gpu: torch.device) -> bool:
    """Whether a kernel runs on `gpu`. Torch also lists GPUs that its build has no kernels for."""
    try:
        torch.ones(1, device=gpu).item()
    except (RuntimeError, AssertionError):  # A build without CUDA raises the latter.
        return False
    return True


@cache
def find_triton_problem() -> str | None:
    """Why Triton cannot compile and run a kernel on the current GPU, with the fix."""
    try:
        from limbwise.runtime.triton_probe import run_probe_kernel

        run_probe_kernel()
    except Exception as error:  # Triton passes on the errors of compilers and of the driver.
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
        return (
            f"Triton cannot compile a GPU kernel ({cause}), so IDPR's trees are solved on the CPU "
            "and training.compile is ignored. Install gcc and Python's headers."
        )
    return None


@cache
def can_use_triton() -> bool:
    """The first call prints the problem."""
    if problem := find_triton_problem():
        console.print(problem)
    return not problem


def count_usable_cpus() -> int:
    """The logical CPUs that this process's affinity mask and its container's quota allow."""
    return int(joblib.cpu_count())


def limit_threads_to_usable_cpus() -> None:
    """Torch sizes its thread pool by the machine's cores, whatever the container's quota is."""
    cpu_count = count_usable_cpus()
    if torch.get_num_threads() > cpu_count:
        torch.set_num_threads(cpu_count)
    if cv2.getNumThreads() > cpu_count:
        cv2.setNumThreads(cpu_count)


def set_thread_count(count: int) -> None:
    torch.set_num_threads(count)
    cv2.setNumThreads(count)


def autocast(
    device: torch.device, precision: Precision, cache: bool = True
) -> AbstractContextManager[object]:
    """Mixed precision. `auto` selects bf16 only with hardware support: emulation is slower."""
    if precision != "auto":
        use_bf16 = precision == "bf16"
    elif device.type == "cuda":
        use_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        use_bf16 = torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=use_bf16, cache_enabled=cache)
