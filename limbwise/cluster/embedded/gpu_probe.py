"""Finding the GPUs that torch can use, without creating a CUDA context in this process."""

import os
import subprocess
import sys

import torch

from limbwise.cluster.environment import get_subprocess_environment
from limbwise.cluster.startup import create_timeout_error
from limbwise.runtime.device import can_use_triton, is_gpu_usable
from limbwise.runtime.progress import console, report_activity


def find_usable_gpus(timeout: int) -> list[str]:
    """The GPU ids in the format of `CUDA_VISIBLE_DEVICES`. `timeout` is in seconds."""
    gpu_count = torch.cuda.device_count()  # Queries NVML, which creates no context.
    if not gpu_count:
        return []
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpu_ids = (
        visible_devices.split(",")
        if visible_devices
        else [str(index) for index in range(gpu_count)]
    )
    try:
        with report_activity("Starting: testing the GPUs"):
            probe = subprocess.run(
                [sys.executable, "-m", __name__],
                env=get_subprocess_environment(),
                stdout=subprocess.PIPE,  # Its stderr names the cause of a failure.
                text=True,
                timeout=timeout,
            )
    except subprocess.TimeoutExpired:
        raise create_timeout_error("CUDA", timeout) from None
    usable_ids = [gpu_ids[int(index)] for index in probe.stdout.split()]
    if len(usable_ids) < gpu_count:
        console.print(
            f"PyTorch cannot use {gpu_count - len(usable_ids)} of {gpu_count} GPUs, so the run "
            "does not count them. Check the NVIDIA driver's version and the GPU's architecture."
        )
    return usable_ids


if __name__ == "__main__":
    count = torch.cuda.device_count()
    indices = [index for index in range(count) if is_gpu_usable(torch.device("cuda", index))]
    print(*indices, flush=True)
    if indices:
        torch.cuda.set_device(indices[0])
        can_use_triton()
