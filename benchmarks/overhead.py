"""`limbwise train` against the same training loop under bare torchrun, on two workers."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import torch.distributed as dist

from benchmarks.timing import time_command
from limbwise.api.training.pipeline_factory import PipelineFactory
from limbwise.recipes.loading import load_recipe
from limbwise.runtime.cache import StageCache
from limbwise.runtime.device import set_thread_count
from limbwise.runtime.executor import LocalExecutor, Replica, ReportCallback
from limbwise.trainers.network.checkpoints import read_history
from limbwise.trainers.run import MemoryLog, Run

_WORKERS = 2
_ROUNDS = 2
_WARM_UP_STEPS = 50
_OVERRIDES = [
    *("data.scenes=100", "training.steps=300", "svm.views=8", "svm.latent_passes=1"),
    *(f"resources.workers={_WORKERS}", f"resources.cpus={_WORKERS}"),
]


def run() -> dict[str, object]:
    """The two alternate. Start-up is the time from the command to its first ten steps."""
    rounds = [
        (_measure_training(_train_with_torchrun), _measure_training(_train_with_ray))
        for _ in range(_ROUNDS)
    ]
    baseline, ours = (
        [statistics.mean(values) for values in zip(*measurements, strict=True)]
        for measurements in zip(*rounds, strict=True)
    )
    return {
        "ratio": round(baseline[0] / ours[0], 3),
        "baseline_seconds": round(baseline[0], 4),
        "seconds": round(ours[0], 4),
        "per": "training step",
        "baseline_startup_seconds": round(baseline[1], 1),
        "startup_seconds": round(ours[1], 1),
        "workers": _WORKERS,
    }


def _measure_training(train: Callable[[Path], float]) -> tuple[float, float]:
    """The seconds per step after warm-up, and the seconds until the first report."""
    with TemporaryDirectory() as home:
        start = time.time()
        first_report = train(Path(home))
        history = read_history(next(Path(home).glob("cache/network-*")))
    speeds = [
        metrics["examples_per_second"] for step, metrics in history.items() if step > _WARM_UP_STEPS
    ]
    batch_size = load_recipe("demo-idpr", _OVERRIDES).training.batch_size
    return batch_size / statistics.harmonic_mean(speeds), first_report - start


def _train_with_ray(home: Path) -> float:
    from limbwise.experiments.store import TrackingStore

    _, result = time_command("train", "demo-idpr", *_OVERRIDES, "--home", home)
    store = TrackingStore(home)
    store.uri = f"sqlite:///{home}/mlflow.db"
    with store.open_client() as client:
        curve = client.get_metric_history(result["run_id"], "network/loss")
    return min(point.timestamp for point in curve) / 1000


def _train_with_torchrun(home: Path) -> float:
    from limbwise.cluster.environment import WORKER_ENVIRONMENT

    launch = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={_WORKERS}"]
    # The same allocator settings, so that only Ray and MLflow differ.
    environment = (
        os.environ | WORKER_ENVIRONMENT | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    )
    command = [*launch, "--master-addr=127.0.0.1", "-m", __name__, str(home)]
    return float(json.loads(subprocess.check_output(command, env=environment)))


class _TorchrunExecutor(LocalExecutor):
    def run_data_parallel(self, loop: Callable[[Replica], None], report: ReportCallback) -> None:
        rank = dist.get_rank()
        times: list[float] = []
        device = torch.device("cuda", rank) if torch.cuda.is_available() else torch.device("cpu")
        loop(Replica(rank, _WORKERS, device, lambda *_: times.append(time.time())))
        dist.barrier()
        if rank == 0:
            print(times[0])


def _run_worker(home: Path) -> None:
    set_thread_count(1)
    dist.init_process_group("nccl" if torch.cuda.is_available() else "gloo")
    pipeline = PipelineFactory(home / "cache").build(load_recipe("demo-idpr", _OVERRIDES))
    # Both ranks enter each stage, where a lock would admit only one.
    cache: StageCache[Any] = StageCache(home / "cache", lambda _: nullcontext())
    pipeline.train_network(Run(_TorchrunExecutor(), cache, MemoryLog(), home))
    dist.destroy_process_group()


if __name__ == "__main__":
    _run_worker(Path(sys.argv[1]))
