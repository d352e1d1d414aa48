"""Checking that a machine or cluster can train."""

import os
from contextlib import ExitStack
from functools import partial

from limbwise.api.home import AnyPath, resolve_home, resolve_storage
from limbwise.cluster.doctor.probes import Check, probe_nodes, run_check
from limbwise.cluster.nodes import count_expected_nodes, list_live_nodes
from limbwise.cluster.preflight import NodeCheck, create_code_check, open_storage_check
from limbwise.cluster.runtime import open_ray_runtime
from limbwise.cluster.startup import get_start_timeout
from limbwise.cluster.waiting import wait_for_node_count
from limbwise.errors import LimbwiseError, redact_credentials
from limbwise.experiments.reachability import check_server
from limbwise.runtime.storage import open_storage

_MAX_WAIT_SECONDS = 180


def doctor(*, home: AnyPath | None = None, storage: AnyPath | None = None) -> list[Check]:
    """Check every node of the cluster that `train` would use. A failed check names its fix."""
    storage_root = open_storage(resolve_storage(storage, resolve_home(home)))
    tracking_uri = os.environ.get("MLFLOW_TRACKING_URI", "")
    checks: dict[str, NodeCheck] = {
        "code": create_code_check(),
        "tracking": partial(_check_tracking, tracking_uri),
    }
    results = []
    with ExitStack() as stack:
        embedded = stack.enter_context(open_ray_runtime(None))
        timeout = min(get_start_timeout(embedded), _MAX_WAIT_SECONDS)
        if not embedded:
            results.append(run_check("cluster", "nodes", partial(_check_node_count, timeout)))
        try:
            checks["storage"] = stack.enter_context(open_storage_check(storage_root))
        except (LimbwiseError, OSError) as error:
            detail = f"{error} Set --storage or LIMBWISE_STORAGE to a writable location."
            results.append(Check("cluster", "storage", False, detail))
        return results + probe_nodes(checks, embedded, timeout)


def _check_node_count(timeout: int) -> str:
    wait_for_node_count(count_expected_nodes(), timeout)
    return f"{len(list_live_nodes())} are running"


def _check_tracking(uri: str) -> str:
    check_server(uri)
    if uri.startswith(("http://", "https://")):
        return f"{redact_credentials(uri)} responds"
    return "no server is used"
