"""Running checks and an all-reduce on one actor per GPU, and per node that has none."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import ray
import torch
import torch.distributed as dist
from ray._common.network_utils import build_address, find_free_port
from ray.exceptions import RayError

from limbwise.cluster.doctor.hardware import check_device, check_shared_memory
from limbwise.cluster.nodes import create_node_affinity, get_current_placement, list_live_nodes
from limbwise.cluster.preflight import NodeCheck
from limbwise.cluster.rendezvous import select_network_interface
from limbwise.errors import LimbwiseError
from limbwise.runtime.device import is_gpu_usable

_ALL_REDUCE_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Check:
    node: str
    """The node's address, and the GPU if it has any."""
    name: str
    passed: bool
    detail: str
    """What was found or, after a failure, the cause and the fix."""


def run_check(node: str, name: str, check: NodeCheck) -> Check:
    try:
        return Check(node, name, True, check())
    except (LimbwiseError, OSError) as error:
        return Check(node, name, False, str(error))


class _Probe:
    def run_checks(self, checks: Mapping[str, NodeCheck]) -> list[Check]:
        return [run_check(str(get_current_placement()), *pair) for pair in checks.items()]

    def call(self, function: Callable[[], Any]) -> Any:
        return function()


def probe_nodes(checks: Mapping[str, NodeCheck], embedded: bool, timeout: int) -> list[Check]:
    """`checks` run after those of the hardware. `timeout` is for the actors' start, in seconds."""
    results: list[Check] = []
    with ExitStack() as stack:
        probes = {}
        for node, gpu_count, probe in _start_probes():
            stack.callback(ray.kill, probe)
            hardware = {"devices": check_device}
            hardware["shared memory"] = partial(check_shared_memory, gpu_count)
            probes[probe.run_checks.remote(hardware | dict(checks))] = node, probe
        finished, _ = ray.wait(list(probes), num_returns=len(probes), timeout=timeout)
        responding = []
        for reference, (node, probe) in probes.items():
            if reference not in finished:
                detail = f"no process started within {timeout} seconds. Are its GPUs in use?"
                results.append(Check(node, "start", False, detail))
                continue
            try:
                results += ray.get(reference)
                responding.append(probe)
            except RayError as error:
                cause = str(error).strip().splitlines()[-1]
                detail = f"it cannot run Limbwise ({cause}). Install it there."
                results.append(Check(node, "start", False, detail))
        if responding:
            directory = stack.enter_context(TemporaryDirectory()) if embedded else None
            results += _check_all_reduce(responding, directory)
    return list(dict.fromkeys(results))


def _start_probes() -> Iterator[tuple[str, int, Any]]:
    """Yield each probe after its node's address and GPU count."""
    nodes = sorted(list_live_nodes(), key=lambda node: node["NodeManagerAddress"])
    for node in nodes:
        gpu_count = int(node["Resources"].get("GPU", 0))
        actor_class: Any = ray.remote(_Probe).options(
            num_cpus=0,
            num_gpus=min(gpu_count, 1),
            scheduling_strategy=create_node_affinity(node["NodeID"]),
        )
        for _ in range(gpu_count or (2 if len(nodes) == 1 else 1)):
            yield node["NodeManagerAddress"], gpu_count, actor_class.remote()


def _check_all_reduce(probes: Sequence[Any], directory: str | None) -> list[Check]:
    """With `directory`, the ranks meet in a file there, as they do on an embedded cluster."""
    url = f"file://{directory}/store" if directory else ray.get(probes[0].call.remote(_create_url))
    has_gpus = ray.get([probe.call.remote(_has_usable_gpu) for probe in probes])
    gpu_ranks = [rank for rank, has_gpu in enumerate(has_gpus) if has_gpu]
    references = [
        probe.run_checks.remote({"all-reduce": partial(_reduce, url, rank, len(probes), gpu_ranks)})
        for rank, probe in enumerate(probes)
    ]
    try:
        return [check for (check,) in ray.get(references, timeout=3 * _ALL_REDUCE_TIMEOUT_SECONDS)]
    except RayError as error:
        return [Check("cluster", "all-reduce", False, _describe_network_failure(error))]


def _create_url() -> str:
    return f"tcp://{build_address(ray.util.get_node_ip_address(), find_free_port())}"


def _has_usable_gpu() -> bool:
    return bool(ray.get_gpu_ids()) and is_gpu_usable(torch.device("cuda"))


def _reduce(url: str, rank: int, world_size: int, gpu_ranks: list[int]) -> str:
    """Sum over all ranks with Gloo, and over `gpu_ranks` with NCCL."""
    select_network_interface()
    timeout = timedelta(seconds=_ALL_REDUCE_TIMEOUT_SECONDS)
    descriptions = []
    try:
        dist.init_process_group("gloo", url, timeout, world_size, rank)
        groups: list[tuple[str, Any, str, int]] = [("Gloo", None, "cpu", world_size)]
        if gpu_ranks:
            nccl_group = dist.new_group(gpu_ranks, timeout, "nccl")  # Every rank must call it.
            groups += [("NCCL", nccl_group, "cuda", len(gpu_ranks))] * (rank in gpu_ranks)
        for backend, group, device, size in groups:
            dist.all_reduce(total := torch.ones(1, device=device), group=group)
            if total.item() != size:
                raise RuntimeError(f"{backend} summed {size} ones to {total.item()}")
            descriptions.append(f"{backend} over {size} processes")
        dist.barrier()  # Rank 0 holds the store.
    except RuntimeError as error:
        raise LimbwiseError(_describe_network_failure(error)) from None
    return ", ".join(descriptions)


def _describe_network_failure(error: Exception) -> str:
    return (
        f"{str(error).strip().splitlines()[0]} Allow all TCP ports between the nodes, or set "
        "GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME to the interface that connects them."
    )
