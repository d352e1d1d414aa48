"""The cluster's nodes, and where on them a process runs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import ray
import yaml
from ray._private import ray_constants
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from limbwise.cluster.resources import Node
from limbwise.cluster.startup import read_count

_BOOTSTRAP_CONFIG = Path("~/ray_bootstrap_config.yaml")  # `ray up` writes it on the head.


class Placement(NamedTuple):
    address: str
    gpus: tuple[str, ...]

    def __str__(self) -> str:
        return self.address + "".join(f" GPU {gpu}" for gpu in self.gpus)


def get_current_placement() -> Placement:
    return Placement(ray.util.get_node_ip_address(), tuple(map(str, ray.get_gpu_ids())))


def create_node_affinity(node_id: str | None = None) -> NodeAffinitySchedulingStrategy:
    """Default: the caller's node, so that a task or actor cannot be lost before the caller is."""
    return NodeAffinitySchedulingStrategy(node_id or ray.get_runtime_context().get_node_id(), False)


def list_live_nodes() -> list[dict]:
    return [node for node in ray.nodes() if node["Alive"]]


def list_possible_nodes() -> list[Node]:
    """The nodes that an autoscaler may start, or else the live nodes."""
    if is_autoscaling():
        return _list_configured_nodes()
    return [_parse_resources(node["Resources"]) for node in list_live_nodes()]


def is_autoscaling() -> bool:
    """A list of SSH hosts declares no resources."""
    return any(node.cpus for node in _list_configured_nodes())


def count_expected_nodes() -> int:
    """The number of nodes, with the head, that a cluster of fixed size will have."""
    if (count := read_count("LIMBWISE_NODES")) is not None:
        return count
    config = _read_bootstrap_config()
    if "worker_ips" in config.get("provider", {}):
        return 1 + int(config["available_node_types"][config["head_node_type"]]["min_workers"])
    return read_count("SLURM_JOB_NUM_NODES") or 1


def _read_bootstrap_config() -> dict[str, Any]:
    """Ray's autoscaler does not publish its config, so this reads the head's copy of the file."""
    path = _BOOTSTRAP_CONFIG.expanduser()
    # An embedded cluster is limited to loopback, even on another cluster's head.
    if not ray_constants.ENABLE_RAY_CLUSTER or not path.is_file():
        return {}
    return yaml.safe_load(path.read_bytes()) or {}


def _list_configured_nodes() -> list[Node]:
    """The head, and the largest workers that the cluster file allows."""
    config = _read_bootstrap_config()
    if "available_node_types" not in config:
        return []
    node_types = config["available_node_types"]
    head = _parse_resources(node_types[config["head_node_type"]]["resources"])
    workers = [
        _parse_resources(node_type["resources"])
        for node_type in node_types.values()
        for _ in range(node_type["max_workers"])
    ]
    workers.sort(key=lambda node: (node.gpus, node.cpus), reverse=True)
    return [head, *workers[: config["max_workers"]]]


def _parse_resources(resources: Mapping[str, float]) -> Node:
    return Node(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)))
