"""On a real, embedded Ray: the number of workers changes no result."""

import os
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import ray
import torch
from safetensors.torch import load_file

import limbwise
from limbwise.api import diagnosis
from limbwise.cluster.executor import RayExecutor
from limbwise.cluster.resources import Allocation, Resources
from limbwise.cluster.runtime import open_ray_runtime
from limbwise.cluster.search import SearchConfig
from limbwise.cluster.tuning import run_search
from limbwise.cluster.waiting import request_workers
from limbwise.errors import LimbwiseError
from limbwise.runtime.executor import LocalExecutor
from limbwise.trainers.network.checkpoints import WEIGHTS_FILE
from tests import arena
from tests.helpers import (
    TINY,
    TINY_RCNN,
    TINY_SECOND_STAGE,
    create_training_loop,
    find_free_port,
    run_pipeline,
)

MODEL_DIRECTORY = Path(__file__).parents[2] / "stored/idpr-dense-v2"


@pytest.fixture(scope="module")
def executor(tmp_path_factory):
    with open_ray_runtime(cpus=3) as embedded:
        yield RayExecutor(Resources(), 4, embedded, tmp_path_factory.mktemp("ray"))


def with_resources(executor, **counts):
    return replace(executor, resources=Resources(**counts))


@pytest.mark.slow
def test_two_workers_match_one_and_three_actors_match_one(executor, tmp_path):
    # A backbone with batch norm, and a batch that two workers split unequally. SGD, because
    # Adam would amplify rounding errors in near-zero gradients to full steps.
    overrides = [
        *TINY,
        "network.backbone=test_resnet",
        "training.batch_size=5",
        "training.optimizer=sgd",
    ]
    _, local_run = run_pipeline(tmp_path / "alone", overrides)
    scores, parallel_run = run_pipeline(
        tmp_path / "three", overrides, executor=with_resources(executor, workers=2, actors=3)
    )

    actual, expected = (
        load_file(next(run.cache.root.glob("network-*/*.safetensors")))
        for run in (parallel_run, local_run)
    )
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-4)
    assert parallel_run.log.history["network/loss"] == pytest.approx(
        local_run.log.history["network/loss"], rel=1e-5
    )
    assert local_run.log.history["network/loss"][0] != local_run.log.history["network/loss"][-1]

    for manifest_path in [
        *parallel_run.cache.root.glob("*-maps-*/done"),
        *parallel_run.cache.root.glob("svm-*/done"),
    ]:
        manifest_path.unlink()
    repeated_scores, single_actor_run = run_pipeline(
        tmp_path / "one",
        overrides,
        executor=with_resources(executor, actors=1),
        cache=parallel_run.cache.root,
    )
    assert repeated_scores == scores
    for name in ("model/weights.safetensors", "report/test/overlays.png"):
        assert (single_actor_run.directory / name).read_bytes() == (
            parallel_run.directory / name
        ).read_bytes()


def test_the_rcnn_trains_on_two_workers_when_a_batch_has_no_target_for_a_head(
    executor, mixed_data, tmp_path
):
    # One image per worker, from a source with poses or one with actions.
    overrides = [
        *TINY_RCNN,
        *mixed_data,
        "training.batch_size=2",
        "training.optimizer=sgd",
        "training.steps=10",
    ]
    reports = []
    for name, each in (("one", LocalExecutor()), ("two", with_resources(executor, workers=2))):
        loop = create_training_loop(tmp_path / name, "demo-rcnn", overrides)
        each.run_data_parallel(loop, lambda _, metrics: reports.append(metrics))
    expected, actual = reports
    for name in ("detection", "box", "pose", "heatmap", "action", "proposal"):
        assert 0 < actual[f"loss_{name}"] == pytest.approx(expected[f"loss_{name}"], rel=1e-3)


@pytest.mark.slow
def test_a_second_stage_with_frozen_blocks_trains_on_two_workers_as_on_one(executor, tmp_path):
    overrides = [*TINY_RCNN, *TINY_SECOND_STAGE, "training.steps=2", "network.keypoint_head=idpr"]
    overrides += ["second_stage.training={optimizer: sgd, frozen_blocks: 2}", "svm.tree_views=4"]
    _, local_run = run_pipeline(tmp_path / "one", overrides, "demo-rcnn")
    _, parallel_run = run_pipeline(
        tmp_path / "two", overrides, "demo-rcnn", with_resources(executor, workers=2, actors=1)
    )
    actual, expected = (
        {
            name: tensor
            for name, tensor in load_file(run.model_directory / "weights.safetensors").items()
            if name.startswith("second_stage.")
        }
        for run in (parallel_run, local_run)
    )
    assert actual
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-4)


@pytest.mark.slow
def test_two_compiled_workers_give_the_weights_of_one_uncompiled_worker(executor, tmp_path):
    overrides = [*TINY, "training.optimizer=sgd"]
    weights = []
    for is_compiled, each in (
        (False, LocalExecutor()),
        (True, with_resources(executor, workers=2)),
    ):
        directory = tmp_path / str(is_compiled)
        loop = create_training_loop(
            directory, "demo-idpr", [*overrides, f"training.compile={is_compiled}"]
        )
        each.run_data_parallel(partial(train_and_check_compilation, loop), lambda *_: None)
        weights.append(load_file(loop.checkpoints.directory / WEIGHTS_FILE))
    torch.testing.assert_close(*weights, atol=1e-5, rtol=1e-4)


def train_and_check_compilation(loop, replica):
    graph_count = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    loop(replica)
    has_compiled = torch._dynamo.utils.counters["stats"]["unique_graphs"] > graph_count
    assert has_compiled == loop.config.compile


def test_workers_are_forked_with_their_imports_and_their_own_random_state(executor):
    def describe_worker(*_):
        is_preloaded = "limbwise.trainers.registry" in sys.modules
        return is_preloaded, (np.random.random(), ray.PlacementGroupID.from_random().hex())

    results = []
    for _ in range(2):
        with with_resources(executor, actors=1).open_pool(int) as pool:
            results += pool.map(describe_worker, [0])
    preloaded, (first, second) = zip(*results, strict=True)
    assert preloaded == (sys.platform == "linux",) * 2
    assert not set(first) & set(second)


def test_doctor_passes_on_a_working_machine_and_names_a_missing_server(
    executor, tmp_path, monkeypatch
):
    monkeypatch.setattr(diagnosis, "open_ray_runtime", lambda _: nullcontext(True))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{find_free_port()}")
    checks = {check.name: check for check in limbwise.doctor(home=tmp_path)}
    assert [name for name, check in checks.items() if not check.passed] == ["tracking"]
    assert "Start it" in checks["tracking"].detail
    assert checks.keys() >= {"devices", "shared memory", "storage", "all-reduce"}


def test_workers_that_no_autoscaler_provides_end_the_wait_and_are_no_longer_requested(executor):
    request_workers(Allocation(1, 1, False, 1, 0), timeout=60)
    with pytest.raises(LimbwiseError, match=r"autoscaler to provide 99 workers with a GPU.*quotas"):
        request_workers(Allocation(99, 1, True, 1, 0), timeout=0)
    assert {group["state"] for group in ray.util.placement_group_table().values()} == {"REMOVED"}


def test_a_trial_that_never_starts_ends_the_sweep(executor, monkeypatch):
    monkeypatch.setenv("LIMBWISE_START_TIMEOUT", "1")
    monkeypatch.setattr(RayExecutor, "allocate", lambda _: Allocation(1, 1, True, 1, 1, 1000))
    search = SearchConfig(space={"seed": [1]})
    with pytest.raises(LimbwiseError, match="next trial did not start within 1 seconds"):
        run_search(search, "max", [], 0, None, [], executor, print, is_small=False)


def test_workers_have_the_drivers_priority(executor):
    with with_resources(executor, actors=1).open_pool(int) as pool:
        assert list(pool.map(lambda *_: os.nice(0), [0])) == [os.nice(0)]


def test_actors_that_never_start_end_the_stage(executor, monkeypatch):
    monkeypatch.setenv("LIMBWISE_START_TIMEOUT", "1")
    monkeypatch.setattr(RayExecutor, "allocate", lambda _: Allocation(1, 1, True, 1, 1000))
    with (
        executor.open_pool(int) as pool,
        pytest.raises(LimbwiseError, match="actors did not start"),
    ):
        list(pool.map(max, [0]))


def test_actors_and_threads_give_equal_predictions(executor, scenes, tmp_path):
    inputs = [scenes / "lsp/images", arena.write_video(tmp_path / "a.mp4", arena.create_tracks(30))]
    expected, actual = (
        limbwise.predict(
            MODEL_DIRECTORY, inputs, tmp_path / str(actors), min_score=-torch.inf, actors=actors
        )
        for actors in (None, 2)
    )
    assert actual.people == 50
    assert actual.predictions.read_text() == expected.predictions.read_text()
    assert len(list(tmp_path.glob("2/overlays/*.jpg"))) == 20


@pytest.mark.slow
def test_a_non_finite_loss_is_reported_once_and_not_retried(executor, tmp_path):
    diverging_overrides = [
        *TINY,
        "training.lr=1e20",
        "training.steps=100000",
        "training.schedule=thirds",
    ]
    with pytest.raises(LimbwiseError, match=r"^The loss stopped being finite by step 10\."):
        run_pipeline(tmp_path, diverging_overrides, executor=with_resources(executor, workers=2))


def test_a_pool_preserves_order_retries_after_a_crash_and_propagates_errors(executor, tmp_path):
    def add_state(state, item):
        if item == 5 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        if item < 0:
            raise LimbwiseError("a plain message")
        return state + item, os.getpid()

    with with_resources(executor, actors=2).open_pool(lambda: 100) as pool:
        values, process_ids = zip(*pool.map(add_state, range(11)), strict=True)
        with pytest.raises(LimbwiseError, match=r"^a plain message$"):
            list(pool.map(add_state, [-1]))
    assert values == tuple(range(100, 111))
    assert (tmp_path / "died").exists()
    assert len(set(process_ids)) >= 2


def test_the_fork_servers_imports_do_not_touch_cuda():
    """After any of these calls, no forked worker could use its GPU."""
    script = """
import torch
from unittest import mock
from limbwise.cluster.embedded.fork_server import preload_modules
calls = mock.Mock(return_value=0)
torch._C._cuda_getDeviceCount = torch._C._cuda_init = calls
preload_modules()
print(calls.call_count)
torch.cuda.is_available()
print(calls.call_count)
"""
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"0", b"1"]
