"""Prefetching each step's examples to the device."""

import multiprocessing
import shutil
from collections.abc import Iterator, Sequence
from itertools import batched
from typing import NamedTuple

import cv2
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, default_collate

from limbwise.runtime.device import count_usable_cpus
from limbwise.runtime.executor import Replica

SHARED_MEMORY_DIRECTORY = "/dev/shm"
_MAX_LOADERS = 14
_EXAMPLES_PER_LOAD = 64
_PREFETCHED_LOADS = 2


class LoaderPlan(NamedTuple):
    loader_count: int
    """With 0, the training process loads the examples itself."""
    steps_per_load: int


def plan_loaders(example_count: int, step_bytes: int) -> LoaderPlan:
    """The loaders of one GPU, for steps of that size, within its share of the node's resources.

    A loader that finds the shared memory full is killed, and Docker's default is 64 MB.
    """
    gpu_count = torch.cuda.device_count()
    cpu_limit = max(1, min(_MAX_LOADERS, count_usable_cpus() // gpu_count - 2))
    # Half is left to Ray's object store and to the load that is being copied.
    budget = shutil.disk_usage(SHARED_MEMORY_DIRECTORY).free // (2 * gpu_count)
    step_limit = budget // (_PREFETCHED_LOADS * step_bytes)
    loader_count = min(cpu_limit, step_limit)
    # A transfer between processes costs as much as a small step, so each one holds several steps.
    steps_per_load = min(_EXAMPLES_PER_LOAD // example_count, step_limit // cpu_limit)
    return LoaderPlan(loader_count, max(1, steps_per_load))


def iterate_training_batches(
    examples: Dataset, batch_size: int, steps: Sequence[int], replica: Replica
) -> Iterator[dict[str, Tensor]]:
    """This replica's shard of each step's global batch."""
    on_gpu = replica.device.type == "cuda"
    local_indices = _get_local_indices(batch_size, replica)
    plan = LoaderPlan(0, 1)  # On a CPU, loaders would only take cores.
    if on_gpu:
        example_bytes = sum(value.nbytes for value in examples[0].values())
        plan = plan_loaders(len(local_indices), len(local_indices) * example_bytes)
        # Python 3.14 starts loaders from a fork server. Each would import torch again.
        multiprocessing.set_forkserver_preload([type(examples).__module__])
    load_indices = (
        [step * batch_size + index for step in load_steps for index in local_indices]
        for load_steps in batched(steps, plan.steps_per_load)
    )
    loader = DataLoader(
        examples,
        batch_sampler=load_indices,
        num_workers=plan.loader_count,
        prefetch_factor=_PREFETCHED_LOADS if plan.loader_count else None,
        pin_memory=on_gpu,
        worker_init_fn=_use_one_thread,
    )
    for load in loader:
        tensors = [value.to(replica.device, non_blocking=True) for value in load.values()]
        for values in zip(*(value.split(len(local_indices)) for value in tensors), strict=True):
            yield dict(zip(load, values, strict=True))


def load_example_batch(examples: Dataset, batch_size: int, replica: Replica) -> dict[str, Tensor]:
    """The batch of step 0, loaded without worker processes."""
    batch = default_collate([examples[index] for index in _get_local_indices(batch_size, replica)])
    return {name: value.to(replica.device) for name, value in batch.items()}


def _get_local_indices(batch_size: int, replica: Replica) -> range:
    """The indices, within a global batch, of this replica's examples."""
    return range(replica.rank, batch_size, replica.world_size)


def _use_one_thread(_: int) -> None:
    cv2.setNumThreads(0)
