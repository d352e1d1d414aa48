"""How many workers a run uses, and the resources of each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import Field

from limbwise.config import Config
from limbwise.errors import LimbwiseError

_DEFAULT_CPU_WORKERS = 2
_ACTORS_PER_DEVICE = 8
_MAX_CONCURRENT_TRIALS = 16
_SMALL_TRIALS_PER_GPU = 2
_CPUS_PER_SHARING_TRIAL = 4


class Resources(Config):
    """These keys change the speed of a run, and not its results."""

    workers: int | None = Field(None, ge=1)
    """Training workers. By default one per GPU, or two without GPUs."""
    actors: int | None = Field(None, ge=1)
    """Scoring and mining actors. By default one per CPU, up to 8 per GPU, or 8 without GPUs."""
    cpus: int | None = Field(None, ge=1)
    """The CPUs that an embedded Ray may use. By default all that the process may use."""
    trials: int | None = Field(None, ge=1)
    """How many of a sweep's trials run at once. By default as many as fit, up to 16.
    With more trials than GPUs, they share the GPUs."""
    checkpoint_seconds: float = Field(60, ge=0)


class Node(NamedTuple):
    cpus: int
    gpus: int


@dataclass(frozen=True)
class Allocation:
    workers: int
    worker_cpus: int
    use_gpus: bool
    actors: int
    actor_gpus: float
    worker_gpus: float = 1
    """With `use_gpus`. It is a fraction where trials share a GPU."""

    @property
    def worker_resources(self) -> dict[str, float]:
        gpus = {"GPU": self.worker_gpus} if self.use_gpus else {}
        return {"CPU": self.worker_cpus, **gpus}


def allocate_resources(
    requested: Resources, nodes: Sequence[Node], batch_size: int, trial_count: int = 1
) -> Allocation:
    """Allocate an equal part of `nodes` to one of `trial_count` concurrent runs.

    Raises if `requested` can never be satisfied, because Ray would wait indefinitely.
    """
    # Where there are GPUs, every worker and actor needs a fraction of one.
    nodes = [node for node in nodes if node.gpus] or nodes
    cpus = sum(node.cpus for node in nodes)
    gpus = sum(node.gpus for node in nodes)
    if not cpus:
        raise LimbwiseError("The Ray cluster offers no CPUs. Start its worker nodes first.")
    # NCCL cannot run two workers of one training on one GPU.
    trials_per_gpu = math.ceil(trial_count / gpus) if gpus and requested.workers == 1 else 1
    slots = _count_worker_slots(nodes, trials_per_gpu) // trial_count
    workers = requested.workers or max(1, min(slots, batch_size, gpus or _DEFAULT_CPU_WORKERS))
    actors = requested.actors or max(
        1, min(cpus, _ACTORS_PER_DEVICE * max(gpus, trial_count)) // trial_count
    )
    for key, count, limit in (("workers", workers, slots), ("actors", actors, cpus // trial_count)):
        if count > limit:
            scope = f" in each of {trial_count} trials" if trial_count > 1 else ""
            raise LimbwiseError(
                f"resources.{key} is {count}, but there are {cpus} CPUs and {gpus} GPUs, "
                f"which is enough for {limit}{scope}. Lower it."
            )
    if workers > batch_size:
        raise LimbwiseError(
            f"resources.workers is {workers}, but the smallest training.batch_size is "
            f"{batch_size}, so some workers would have no example. Lower the first or raise the "
            "second."
        )
    if not gpus:
        worker_cpus = max(
            count
            for count in range(1, cpus + 1)
            if sum(node.cpus // count for node in nodes) >= workers * trial_count
        )
        return Allocation(workers, worker_cpus, False, actors, 0)
    actors_per_gpu = next(
        count
        for count in range(1, actors * trial_count + 1)
        if sum(min(node.cpus, count * node.gpus) for node in nodes) >= actors * trial_count
    )
    # Ray counts GPUs in steps of 0.0001.
    fractions = (10_000 // count / 10_000 for count in (actors_per_gpu, trials_per_gpu))
    return Allocation(workers, 1, True, actors, *fractions)


def count_concurrent_trials(
    requested: Resources, nodes: Sequence[Node], total_trials: int, is_small: bool = False
) -> int:
    """Trials that are small share a GPU, if there are enough CPUs to feed them."""
    workers = requested.workers or 1
    trials_per_gpu = _SMALL_TRIALS_PER_GPU if is_small and workers == 1 else 1
    if any(node.cpus < _CPUS_PER_SHARING_TRIAL * trials_per_gpu * node.gpus for node in nodes):
        trials_per_gpu = 1
    capacity = max(1, _count_worker_slots(nodes, trials_per_gpu) // workers)
    return min(requested.trials or min(capacity, _MAX_CONCURRENT_TRIALS), total_trials)


def _count_worker_slots(nodes: Sequence[Node], workers_per_gpu: int) -> int:
    """The number of training workers that `nodes` can run concurrently."""
    gpu_slots = sum(min(node.cpus, workers_per_gpu * node.gpus) for node in nodes)
    return gpu_slots or sum(node.cpus for node in nodes)
