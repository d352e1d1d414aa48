"""GPU utilisation during training, as nvidia-smi reports it."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from limbwise.api.training.pipeline_factory import PipelineFactory
from limbwise.runtime.cache import StageCache
from limbwise.runtime.executor import LocalExecutor, Replica, ReportCallback
from limbwise.trainers.run import MemoryLog, Run

RECIPES = ("idpr-lsp-large", "rcnn-coco-large")
_WARMUP_STEPS = 100
_STEPS = 400
_QUERY = ("--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--loop-ms=100")


class _MeasuringExecutor(LocalExecutor):
    """Runs the first steps of each network, and samples the GPU after the warm-up."""

    def __init__(self) -> None:
        self.results: list[dict[str, float]] = []

    def run_data_parallel(self, loop: Callable[[Replica], None], report: ReportCallback) -> None:
        gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
        times = {0: time.perf_counter()}
        samplers = []

        def record_step(step: int, metrics: dict[str, float]) -> None:
            times[step] = time.perf_counter()
            if step == _WARMUP_STEPS:
                command = ["nvidia-smi", f"--id={gpu}", *_QUERY]
                samplers.append(subprocess.Popen(command, stdout=subprocess.PIPE))
            elif step == _STEPS:
                samplers[0].terminate()

        try:
            super().run_data_parallel(replace(loop, stop_step=_STEPS), record_step)
        finally:
            for sampler in samplers:
                sampler.terminate()
        samples = map(int, samplers[0].communicate()[0].split())
        step_seconds = (times[_STEPS] - times[_WARMUP_STEPS]) / (_STEPS - _WARMUP_STEPS)
        self.results.append(
            {
                "busy_percent": round(statistics.mean(samples), 1),
                "step_seconds": round(step_seconds, 5),
                "startup_seconds": round(
                    times[_WARMUP_STEPS] - times[0] - _WARMUP_STEPS * step_seconds, 1
                ),
            }
        )


def run(recipes: Sequence[str], overrides: Sequence[str]) -> dict[str, object]:
    """One result per network, on the images under LIMBWISE_DATA or else on generated ones."""
    root = os.environ.get("LIMBWISE_DATA")
    data = f"data.root={root}" if root else "data.scenes=200"
    results = {}
    for name in recipes:
        with tempfile.TemporaryDirectory() as temporary_directory:
            directory = Path(temporary_directory)
            pipelines = PipelineFactory(directory)
            untrained = ["network.pretrained=false"]
            if name.startswith("rcnn"):
                untrained.append("second_stage.network.pretrained=false")
            recipe = pipelines.resolve(name, [data, *untrained, *overrides])
            executor = _MeasuringExecutor()
            training = Run(executor, StageCache(directory), MemoryLog(), directory)
            pipelines.build(recipe).train_network(training)
        results[name] = executor.results
    lowest = min(result["busy_percent"] for networks in results.values() for result in networks)
    return {"busy_percent": lowest, **results, "images": "real" if root else "generated"}
