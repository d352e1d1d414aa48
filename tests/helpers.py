"""Small recipes, random models and a way to run the command."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import nullcontext, suppress
from unittest import mock
from urllib.request import ProxyHandler, build_opener

import numpy as np

from limbwise.api.training.pipeline_factory import PipelineFactory
from limbwise.data.dataset import DatasetReader
from limbwise.data.read_context import ReadContext
from limbwise.models.tree.grid import ScoreMaps
from limbwise.models.tree.model import TreeModel
from limbwise.models.tree.relations import Relations
from limbwise.models.tree.weights import TreeWeights
from limbwise.runtime.cache import StageCache
from limbwise.runtime.executor import LocalExecutor
from limbwise.trainers.run import MemoryLog, Run

# 25 test images, which divide by neither 2 nor 3.
TINY = [
    *("data.scenes=50", "types=3", "network.backbone=test_convnext", "network.channels=16"),
    *("training.steps=20", "training.batch_size=4", "training.precision=fp32"),
    *("svm.views=10", "svm.max_rounds=3", "svm.latent_passes=1"),
]
TINY_PATCH = [
    *(change for change in TINY if not change.startswith("network.")),
    "network={kind: patch, channels: 16, hidden: 32}",
]
LEARNING = [
    *("data.scenes=300", "training.steps=400", "training.batch_size=16", "network.channels=32"),
    *("svm.views=40", "svm.max_rounds=20", "svm.latent_passes=2"),
    *("training.precision=fp32", "inference.precision=fp32"),
]
TINY_RCNN = [
    *(
        "data.scenes=40",
        "network.backbone=test_convnext",
        "network.channels=16",
        "network.hidden=32",
    ),
    *("training.steps=20", "training.batch_size=4", "training.precision=fp32"),
]


TINY_SECOND_STAGE = [
    "second_stage={enabled: true, training: {steps: 10, batch_size: 3, precision: fp32}}",
    "second_stage.network={backbone: test_vit, pretrained: false, channels: 8, crop_pixels: 64}",
]


def run_pipeline(directory, overrides, recipe="demo-idpr", executor=None, cache=None, plots=False):
    """Run every stage without MLflow, and return the scores and the run.

    Rendering the plots takes half of a small run, so without `plots` their files are empty.
    """
    cache = StageCache(cache or directory / "cache")
    pipelines = PipelineFactory(cache.root)
    run = Run(executor or LocalExecutor(), cache, MemoryLog(), directory)
    with nullcontext() if plots else mock.patch("matplotlib.figure.Figure.savefig"):
        return pipelines.build(pipelines.resolve(recipe, overrides)).run(run), run


def create_training_loop(directory, recipe, overrides):
    """The training loop that a recipe would run."""
    executor = mock.Mock(**{"run_data_parallel.side_effect": InterruptedError})
    with suppress(InterruptedError):
        run_pipeline(directory, overrides, recipe, executor)
    return executor.run_data_parallel.call_args.args[0]


def read_split(directory, split, context=None):
    """Raises all of the split's problems at once."""
    context = context or ReadContext()
    result = DatasetReader(directory).read(split, context)
    context.raise_problems()
    return result


def run_limbwise(*arguments, **options):
    command = [sys.executable, "-m", "limbwise", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=400, **options)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def request_from_server(command, request, **options):
    """Start a server, ask until it answers, and end it."""
    server, answer = subprocess.Popen(command, start_new_session=True, **options), b""
    try:
        deadline = time.monotonic() + 120
        while not answer and server.poll() is None and time.monotonic() < deadline:
            time.sleep(0.5)
            with suppress(OSError):
                answer = build_opener(ProxyHandler({})).open(request, timeout=30).read()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGTERM)
        server.wait()
    return answer


def create_random_tree(rng, parts, most_types, stiffness=1.0, reach=2.0):
    parents = np.array([-1, *(rng.integers(part) for part in range(1, parts))])
    edges = 2 * (parts - 1)
    counts = rng.integers(1, most_types + 1, edges)
    relations = Relations(parents, counts, rng.normal(0, reach, (edges, most_types, 2)))
    weights = TreeWeights(relations)
    weights.vector[:] = rng.uniform(0.1, 1, len(weights.vector))
    weights.springs[..., 1::2] -= 0.5
    weights.springs[:] *= stiffness
    return TreeModel(relations, weights.vector)


def create_random_maps(rng, relations, height, width, spread=2.0):
    def draw(*shape):
        return spread * rng.standard_normal((*shape, height, width), np.float32)

    return ScoreMaps(draw(len(relations.parents)), draw(*relations.used.shape))


def copy_environment_without(*names):
    return {name: value for name, value in os.environ.items() if name not in names}
