"""The time of each stage of a recipe, in one process, without Ray or MLflow."""

import time
from collections.abc import Sequence
from pathlib import Path

import torch

from limbwise.api.training.pipeline_factory import PipelineFactory
from limbwise.evaluation.metrics.registry import METRICS
from limbwise.runtime.cache import StageCache
from limbwise.runtime.executor import LocalExecutor
from limbwise.trainers.run import MemoryLog, Run


def run(recipe: str, overrides: Sequence[str], directory: Path) -> dict[str, object]:
    """`directory` receives the model, and caches the stages."""
    start = time.perf_counter()
    cache = StageCache(directory / "cache")
    pipelines = PipelineFactory(cache.root)
    log = MemoryLog()
    pipeline = pipelines.build(pipelines.resolve(recipe, overrides))
    scores = pipeline.run(Run(LocalExecutor(), cache, log, directory))
    return {
        "seconds": round(time.perf_counter() - start, 1),
        "stage_seconds": {
            name.removeprefix("seconds/"): round(sum(values), 1)
            for name, values in log.history.items()
            if name.startswith("seconds/")
        },
        "gpu_megabytes": torch.cuda.max_memory_reserved() >> 20,
        "scores": {name: scores[name] for name in METRICS if name in scores},
    }
