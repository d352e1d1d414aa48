"""Checks of the node on which they run. Each describes what it found, or names the fix."""

import shutil
import sys

import ray
import torch

from limbwise.errors import LimbwiseError
from limbwise.runtime.device import count_usable_cpus, find_triton_problem, is_gpu_usable
from limbwise.trainers.network.data_loading import SHARED_MEMORY_DIRECTORY

_MIN_SHARED_MEGABYTES_PER_GPU = 2048


def check_device() -> str:
    """Of the GPU that Ray assigned to this process, or else that the node has none."""
    gpu_ids = ray.get_gpu_ids()
    # Both counts come from NVML, which also answers with a driver that is too old for CUDA.
    if not (gpu_ids or torch.cuda.device_count()):
        if shutil.which("nvidia-smi"):
            return f"{count_usable_cpus()} CPUs; nvidia-smi is installed, but no GPU is visible"
        return f"{count_usable_cpus()} CPUs and no GPU"
    if not is_gpu_usable(torch.device("cuda")):
        raise LimbwiseError(
            f"PyTorch {torch.__version__} cannot run a kernel on the GPU. Install an NVIDIA driver "
            f"that supports CUDA {torch.version.cuda}, and check that PyTorch supports the GPU's "
            "architecture."
        )
    if problem := find_triton_problem():
        raise LimbwiseError(problem)
    properties = torch.cuda.get_device_properties()
    return f"{properties.name} with {properties.total_memory >> 30} GB runs CUDA and Triton"


def check_shared_memory(gpu_count: int) -> str:
    """Only the data loaders of a GPU need it."""
    if sys.platform != "linux":
        return "not needed on this system"
    free_megabytes = shutil.disk_usage(SHARED_MEMORY_DIRECTORY).free >> 20
    description = f"{SHARED_MEMORY_DIRECTORY} has {free_megabytes} MB free"
    if free_megabytes < (required := gpu_count * _MIN_SHARED_MEGABYTES_PER_GPU):
        raise LimbwiseError(
            f"{description}, so training uses fewer data loaders. Give it {required} MB: "
            "`docker run --shm-size`, or a Kubernetes emptyDir with `medium: Memory`."
        )
    return description
