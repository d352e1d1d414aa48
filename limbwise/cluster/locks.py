"""A cluster-wide lock, for object stores, which have no file locks."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

import ray

from limbwise.cluster.nodes import create_node_affinity
from limbwise.runtime.files import compute_digest
from limbwise.runtime.progress import console

_RETRY_SECONDS = 1
_ATTEMPTS_BEFORE_NOTICE = 10


class _LockActor:
    pass


@contextmanager
def lock_in_cluster(directory: object) -> Iterator[None]:
    """Lock with a named actor: names are unique, and Ray frees one when its owner dies."""
    actor_class: Any = ray.remote(_LockActor).options(
        name=compute_digest(str(directory)),
        namespace="limbwise",
        num_cpus=0,
        scheduling_strategy=create_node_affinity(),
    )
    for attempt in count():
        try:
            actor = actor_class.remote()
            break
        except ValueError:
            if attempt == _ATTEMPTS_BEFORE_NOTICE:
                console.print(f"Waiting for another run that is working on {directory}")
            time.sleep(_RETRY_SECONDS)
    try:
        yield
    finally:
        ray.kill(actor)
