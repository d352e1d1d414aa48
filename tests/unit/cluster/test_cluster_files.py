"""The cluster launcher files, and the nodes that Limbwise infers from them."""

import json
import re
import shlex
from pathlib import Path
from unittest import mock

import pytest
import ray
import yaml
from ray._private import ray_constants
from ray.autoscaler._private.util import prepare_config, validate_config

from limbwise.cluster.executor import RayExecutor
from limbwise.cluster.nodes import count_expected_nodes, list_possible_nodes
from limbwise.cluster.resources import Allocation, Node, Resources, allocate_resources
from limbwise.errors import LimbwiseError
from limbwise.experiments.store import SERVER_ENVIRONMENT, SERVER_OPTION

PROJECT = Path(__file__).parents[3]


def load_cluster_config(name):
    return prepare_config(yaml.safe_load((PROJECT / name).read_text()))


@pytest.mark.parametrize("name", ["cluster.yaml", "cluster-ssh.yaml"])
def test_a_cluster_file_is_valid_and_exposes_no_service(name):
    config = load_cluster_config(name)
    validate_config(config)
    assert config["auth_mode"] == "token"
    assert "0.0.0.0" not in str(config)  # Ray's own defaults would bind the dashboard there.
    for node in config["available_node_types"].values() if name == "cluster.yaml" else ():
        assert node["node_config"]["SecurityGroupIds"]


@pytest.mark.parametrize("name", ["cluster.yaml", "cluster-ssh.yaml"])
def test_a_cluster_file_installs_the_projects_python_and_keeps_normal_priority(name):
    commands = " ".join(yaml.safe_load((PROJECT / name).read_text())["setup_commands"])
    (version,) = re.findall(r"uv venv .*?--python (\d+\.\d+)\.\d+ ", commands)
    assert version == (PROJECT / ".python-version").read_text().strip()
    assert "RAY_worker_niceness=0" in commands


def test_the_clusters_mlflow_server_has_the_same_restrictions_as_the_ui():
    commands = load_cluster_config("cluster.yaml")["head_start_ray_commands"]
    (command,) = [command for command in commands if "mlflow server" in command]
    assert f"{SERVER_OPTION} --bind=127.0.0.1:5000" in shlex.split(command)
    assert all(f"{name}={value}" in command for name, value in SERVER_ENVIRONMENT.items())


@pytest.fixture
def bootstrap_config(tmp_path, monkeypatch):
    """The path of the head's config, in a cluster whose only live node has 4 CPUs."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    head = {"Alive": True, "NodeManagerAddress": "192.0.2.1", "Resources": {"CPU": 4.0}}
    monkeypatch.setattr(ray, "nodes", lambda: [head])
    return tmp_path / "ray_bootstrap_config.yaml"


def test_workers_are_allocated_on_nodes_that_the_autoscaler_may_start(bootstrap_config):
    bootstrap_config.write_text(json.dumps(load_cluster_config("cluster.yaml")))  # As `ray up`.
    nodes = list_possible_nodes()
    assert nodes == [Node(0, 0), *[Node(8, 1)] * 8]
    assert allocate_resources(Resources(), nodes, 16) == Allocation(8, 1, True, 64, 0.125)
    assert allocate_resources(Resources(workers=2), nodes, 16, trial_count=4).actors == 16
    with pytest.raises(LimbwiseError, match="enough for 8"):
        allocate_resources(Resources(workers=9), nodes, 16)


@pytest.mark.parametrize(("is_sweep", "expected_count"), [(False, 8), (True, 1)])
def test_a_run_requests_its_workers_from_the_autoscaler(bootstrap_config, is_sweep, expected_count):
    bootstrap_config.write_text(json.dumps(load_cluster_config("cluster.yaml")))
    with mock.patch("limbwise.cluster.executor.request_workers") as request_workers:
        RayExecutor(Resources(), 16, False, Path()).wait_for_nodes(is_sweep)
    allocation, _ = request_workers.call_args.args
    assert (allocation.workers, allocation.worker_resources["GPU"]) == (expected_count, 1)


def test_the_global_max_workers_limits_the_node_count(bootstrap_config):
    config = load_cluster_config("cluster.yaml") | {"max_workers": 3}
    bootstrap_config.write_text(json.dumps(config))
    assert list_possible_nodes() == [Node(0, 0), *[Node(8, 1)] * 3]


def test_live_nodes_are_used_if_the_config_declares_no_resources(bootstrap_config):
    assert list_possible_nodes() == [Node(4, 0)]
    for config in ({}, load_cluster_config("cluster-ssh.yaml")):
        bootstrap_config.write_text(json.dumps(config))
        assert list_possible_nodes() == [Node(4, 0)]


def test_the_expected_node_count_comes_from_the_user_the_ssh_file_or_slurm(
    bootstrap_config, monkeypatch
):
    assert count_expected_nodes() == 1
    monkeypatch.setenv("SLURM_JOB_NUM_NODES", "5")
    assert count_expected_nodes() == 5
    bootstrap_config.write_text(json.dumps(load_cluster_config("cluster-ssh.yaml")))
    assert count_expected_nodes() == 3
    monkeypatch.setenv("LIMBWISE_NODES", "2")
    assert count_expected_nodes() == 2


def test_an_embedded_cluster_ignores_the_config(bootstrap_config, monkeypatch):
    bootstrap_config.write_text(json.dumps(load_cluster_config("cluster.yaml")))
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", False)
    assert list_possible_nodes() == [Node(4, 0)]
