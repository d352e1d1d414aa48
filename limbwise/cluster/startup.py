"""How long a run waits for Ray's workers, and the error that ends the wait."""

import os

from limbwise.errors import LimbwiseError

TIMEOUT_VARIABLE = "LIMBWISE_START_TIMEOUT"
_EMBEDDED_TIMEOUT_SECONDS = 300
_CLUSTER_TIMEOUT_SECONDS = 3600  # An autoscaler may have to start and set up nodes.


def get_start_timeout(embedded: bool) -> int:
    """The timeout in seconds, from LIMBWISE_START_TIMEOUT or the default for the cluster type."""
    default = _EMBEDDED_TIMEOUT_SECONDS if embedded else _CLUSTER_TIMEOUT_SECONDS
    timeout = read_count(TIMEOUT_VARIABLE)
    return default if timeout is None else timeout


def read_count(variable: str) -> int | None:
    """An environment variable's value, or None if it is unset or empty."""
    if not (text := os.environ.get(variable, "").strip()):
        return None
    if not text.isdecimal():
        raise LimbwiseError(f"{variable} must be a non-negative integer, not {text!r}.")
    return int(text)


def create_timeout_error(subject: str, timeout: int) -> LimbwiseError:
    return LimbwiseError(
        f"{subject} did not start within {timeout} seconds. The machine or cluster is overloaded, "
        f"out of memory or short of nodes. Free some resources or increase {TIMEOUT_VARIABLE} "
        "(seconds), then run the same command to resume."
    )
