"""Checking, before any work, that every node has what a run needs."""

import shutil
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError

from limbwise.cluster.nodes import create_node_affinity, list_live_nodes
from limbwise.cluster.startup import get_start_timeout
from limbwise.errors import LimbwiseError
from limbwise.runtime.files import compute_source_digest
from limbwise.runtime.storage import RemotePath, StoredPath, disable_retries, write_file

_CLEANUP_TIMEOUT_SECONDS = 10


type NodeCheck = Callable[[], str]
"""Runs on a node. It describes what it found, or raises an error that names the fix."""


def create_code_check() -> NodeCheck:
    source_digest = compute_source_digest()

    def check_code() -> str:
        if compute_source_digest() != source_digest:
            raise LimbwiseError(
                "it has another version of Limbwise. Install the same one on every node."
            )
        return "the same version as the command's"

    return check_code


@contextmanager
def open_storage_check(storage: StoredPath) -> Iterator[NodeCheck]:
    probe = disable_retries(storage) / f"probe-{uuid.uuid4().hex}"

    def check_storage() -> str:
        if not probe.exists():
            raise LimbwiseError(
                f"it cannot access the storage {storage}. Set --storage or LIMBWISE_STORAGE to "
                "a directory that every node mounts, or to an s3:// URI."
            )
        write_file(probe, b"")
        return f"{storage} is shared and writable"

    write_file(probe, b"")
    try:
        yield check_storage
    finally:
        probe.unlink(missing_ok=True)


def check_nodes(
    files: Sequence[Path],
    prepare: Callable[[], object] | None,
    storage: StoredPath,
    check_tracking: Callable[[], None],
) -> None:
    """Raise one error that lists every node's problems with the code, `files`, `storage` or MLflow.

    Each node calls `prepare` before it checks `files`.
    """
    sizes = {path: path.stat().st_size for path in files}
    check_code = create_code_check()

    def check_data() -> None:
        if prepare:
            prepare()
        mismatched = [
            path
            for path, size in sizes.items()
            if not path.is_file() or path.stat().st_size != size
        ]
        if mismatched:
            raise LimbwiseError(
                f"{len(mismatched)} of the data's files are missing or different, such as "
                f"{mismatched[0]}. Mount or copy the data to the same path on every node."
            )

    def collect_problems() -> list[str]:
        problems = []
        for check in (check_code, check_data, check_storage, check_tracking):
            try:
                check()
            except (LimbwiseError, OSError) as error:
                problems.append(str(error))
        return problems

    with open_storage_check(storage) as check_storage:
        lines = [
            f"Node {address}: {problem}"
            for address, reference in _submit_to_every_node(collect_problems)
            for problem in _get_problems(reference)
        ]
    if lines:
        raise LimbwiseError("\n".join(lines))


@contextmanager
def remove_mirrors_on_exit(storage: StoredPath) -> Iterator[None]:
    """On exit, delete the files that the nodes downloaded from an object store."""
    try:
        yield
    finally:
        if isinstance(storage, RemotePath):
            mirror = storage.mirror
            references = [
                reference
                for _, reference in _submit_to_every_node(lambda: shutil.rmtree(mirror, True))
            ]
            ray.wait(references, num_returns=len(references), timeout=_CLEANUP_TIMEOUT_SECONDS)


def _submit_to_every_node(task: Callable[[], Any]) -> list[tuple[str, Any]]:
    """Return the address of each live node, and the object reference of its result."""
    remote: Any = ray.remote(lambda: task())
    return [
        (
            node["NodeManagerAddress"],
            remote.options(
                num_cpus=0, scheduling_strategy=create_node_affinity(node["NodeID"])
            ).remote(),
        )
        for node in list_live_nodes()
    ]


def _get_problems(reference: Any) -> list[str]:
    timeout = get_start_timeout(embedded=False)
    try:
        return list(ray.get(reference, timeout=timeout))
    except GetTimeoutError:
        return [f"it did not respond within {timeout} seconds. Restart Ray there."]
    except RayError as error:
        return [
            f"it cannot run Limbwise ({str(error).strip().splitlines()[-1]}). Install it there."
        ]
