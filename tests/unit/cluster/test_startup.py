"""Start-up messages, timeouts and resource detection, without starting Ray."""

import os
import shutil
import socket
import subprocess
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import pytest
import ray
import torch
from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError
from ray.train.v2.api.exceptions import ControllerError

import limbwise
from limbwise.cluster import data_parallel, runtime, waiting
from limbwise.cluster.embedded import gpu_probe
from limbwise.cluster.resources import Allocation
from limbwise.runtime.executor import ThreadPool
from limbwise.trainers.network.data_loading import plan_loaders


@pytest.fixture
def ray_init(monkeypatch):
    """A mock of `ray.init`, which fails as on an overloaded machine."""
    init = mock.Mock(side_effect=Exception("The current node timed out during startup."))
    monkeypatch.setattr(ray, "init", init)
    monkeypatch.setattr(ray, "shutdown", mock.Mock())
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    return init


@pytest.fixture
def one_cpu_affinity():
    if not hasattr(os, "sched_setaffinity"):
        pytest.skip("needs CPU affinity")
    affinity = os.sched_getaffinity(0)
    thread_count = torch.get_num_threads()
    os.sched_setaffinity(0, {min(affinity)})
    yield
    os.sched_setaffinity(0, affinity)
    torch.set_num_threads(thread_count)


def assert_startup_fails(expected_message):
    with (
        pytest.raises(limbwise.LimbwiseError, match=expected_message),
        runtime.open_ray_runtime(None),
    ):
        pass


def test_a_ray_timeout_becomes_a_message(ray_init):
    assert_startup_fails(r"Ray did not start \(The current node timed out")


def test_an_unreachable_cluster_is_refused_without_retries(ray_init, monkeypatch):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{closed_socket.getsockname()[1]}")
        assert_startup_fails("RAY_ADDRESS: no cluster responds")
    ray_init.assert_not_called()


@pytest.mark.parametrize("variable", ["SLURM_JOB_NUM_NODES", "LIMBWISE_NODES"])
def test_several_nodes_are_not_replaced_by_one_unless_asked(variable, ray_init, monkeypatch):
    monkeypatch.setenv(variable, "4")
    assert_startup_fails(f"{variable} is 4, but RAY_ADDRESS is not set")
    ray_init.assert_not_called()
    monkeypatch.setenv("RAY_ADDRESS", "local")
    assert_startup_fails("Ray did not start")


def test_the_wait_for_nodes_names_those_that_joined_and_ends(monkeypatch, capsys):
    head, worker = (
        {"Alive": True, "NodeManagerAddress": f"192.0.2.{index}", "Resources": {"CPU": index}}
        for index in (0, 1)
    )
    monkeypatch.setattr(waiting, "_POLL_SECONDS", 0)
    monkeypatch.setattr(ray, "nodes", mock.Mock(side_effect=[[head], [head], [head, worker]]))
    waiting.wait_for_node_count(2, timeout=60)
    assert capsys.readouterr().err == "Waiting for 2 nodes, of which 1 joined: 192.0.2.0\n"

    monkeypatch.setattr(ray, "nodes", lambda: [head, worker | {"Alive": False}])
    with pytest.raises(limbwise.LimbwiseError, match="0 seconds waiting for 2 nodes"):
        waiting.wait_for_node_count(2, timeout=0)
    with pytest.raises(limbwise.LimbwiseError, match="waiting for a node that has CPUs"):
        waiting.wait_for_cpus(timeout=0)


@pytest.mark.parametrize(
    ("free_megabytes", "gpu_count", "expected"),
    [(64_000, 1, (14, 4)), (64_000, 4, (6, 4)), (640, 1, (14, 1)), (64, 1, (2, 1)), (8, 1, (0, 1))],
)
def test_loaders_fit_the_shared_memory(free_megabytes, gpu_count, expected, monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 32)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpu_count)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: mock.Mock(free=free_megabytes << 20))
    assert plan_loaders(example_count=16, step_bytes=8 << 20) == expected


def test_training_workers_that_never_start_end_the_run(monkeypatch, tmp_path):
    timeout_error = ControllerError(WorkerGroupStartupTimeoutError(num_workers=2))
    monkeypatch.setenv("LIMBWISE_START_TIMEOUT", "0")
    monkeypatch.setattr(data_parallel, "_open_message_queue", lambda _: nullcontext())
    monkeypatch.setattr(data_parallel.DataParallel, "_fit", mock.Mock(side_effect=[timeout_error]))
    training = data_parallel.DataParallel(print, True, tmp_path, set())
    with pytest.raises(limbwise.LimbwiseError, match="training workers did not start within 0"):
        training.run(print, None, lambda: Allocation(2, 1, False, 1, 0))


def test_cpu_affinity_limits_ray_threads_and_loaders(one_cpu_affinity, ray_init, monkeypatch):
    assert_startup_fails("Ray did not start")
    assert ray_init.call_args.kwargs["num_cpus"] == 1

    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    torch.set_num_threads(4)
    assert (ThreadPool(None).thread_count, plan_loaders(16, 1000).loader_count) == (1, 1)
    limbwise.load(Path(__file__).parents[2] / "stored/idpr-patch-v1")
    assert torch.get_num_threads() == 1


@pytest.mark.parametrize(("usable_indices", "expected_ids"), [("", []), ("1\n", ["5"])])
def test_ray_gets_only_the_usable_gpus(usable_indices, expected_ids, ray_init, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    probe = subprocess.CompletedProcess([], 0, usable_indices)
    monkeypatch.setattr(subprocess, "run", mock.Mock(return_value=probe))
    assert gpu_probe.find_usable_gpus(timeout=60) == expected_ids
    assert_startup_fails("Ray did not start")
    assert ray_init.call_args.kwargs["num_gpus"] == len(expected_ids)
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "3,5"
