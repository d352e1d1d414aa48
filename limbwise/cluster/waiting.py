"""Waiting, with a timeout, for the nodes that a run needs."""

import time
from collections.abc import Callable

import ray
from ray.util.placement_group import placement_group, remove_placement_group

from limbwise.cluster.nodes import list_live_nodes, list_possible_nodes
from limbwise.cluster.resources import Allocation
from limbwise.cluster.startup import TIMEOUT_VARIABLE
from limbwise.errors import LimbwiseError
from limbwise.runtime.progress import console

_POLL_SECONDS = 1
_SECONDS_PER_MESSAGE = 30


def wait_for_node_count(expected_count: int, timeout: int) -> None:
    def describe_missing() -> str | None:
        addresses = sorted(node["NodeManagerAddress"] for node in list_live_nodes())
        if len(addresses) >= expected_count:
            return None
        return f"{expected_count} nodes, of which {len(addresses)} joined: {', '.join(addresses)}"

    fix = "Start Ray on the others, or set LIMBWISE_NODES to the number that suffices"
    _wait_until_available(describe_missing, timeout, fix)


def wait_for_cpus(timeout: int) -> None:
    def describe_missing() -> str | None:
        return None if any(node.cpus for node in list_possible_nodes()) else "a node that has CPUs"

    _wait_until_available(describe_missing, timeout, "Start the cluster's worker nodes")


def request_workers(allocation: Allocation, timeout: int) -> None:
    """Make the autoscaler start the training workers' nodes, and wait for them.

    A placement group ends with this process. Ray's `request_resources` would outlive a kill, and
    keep the nodes running.
    """
    group = placement_group([allocation.worker_resources] * allocation.workers)
    is_ready = group.ready()
    unit = "a GPU" if allocation.use_gpus else f"{allocation.worker_cpus} CPUs"

    def describe_missing() -> str | None:
        if ray.wait([is_ready], timeout=_POLL_SECONDS)[0]:
            return None
        return f"the autoscaler to provide {allocation.workers} workers with {unit} each"

    fix = "Check `ray status` and the cloud account's quotas, or lower resources.workers"
    try:
        _wait_until_available(describe_missing, timeout, fix)
    finally:
        remove_placement_group(group)


def _wait_until_available(
    describe_missing: Callable[[], str | None], timeout: int, fix: str
) -> None:
    deadline = time.monotonic() + timeout
    next_message_at = 0.0
    while missing := describe_missing():
        if (now := time.monotonic()) >= deadline:
            raise LimbwiseError(
                f"Timed out after {timeout} seconds waiting for {missing}. {fix}. "
                f"{TIMEOUT_VARIABLE} sets the timeout."
            )
        if now >= next_message_at:
            console.print(f"Waiting for {missing}" + (f". {fix}." if next_message_at else ""))
            next_message_at = now + _SECONDS_PER_MESSAGE
        time.sleep(_POLL_SECONDS)
