"""Starting the supervisor and the fork server. This module imports neither Ray nor torch."""

import atexit
import ctypes
import gc
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path

from limbwise.cluster.embedded import fork_server
from limbwise.cluster.embedded.supervisor import Supervisor, open_supervisor
from limbwise.cluster.environment import (
    EMBEDDED_ENVIRONMENT,
    get_cluster_address,
    get_subprocess_environment,
    set_environment,
)

_BACKLOG = 1024
_MALLOPT_PARAMETERS = {"MALLOC_TRIM_THRESHOLD_": -1, "MALLOC_MMAP_THRESHOLD_": -3}
_SUPERVISOR: ContextVar[Supervisor | None] = ContextVar("supervisor", default=None)


def prepare_embedded_cluster(owns_process: bool = False) -> AbstractContextManager[object]:
    """`open_fork_server`, if `open_ray_runtime` will start an embedded cluster."""
    if get_cluster_address() or ("ray" in sys.modules and sys.modules["ray"].is_initialized()):
        return nullcontext()
    return open_fork_server(owns_process)


def get_socket_path(supervisor: Supervisor) -> Path:
    return supervisor.directory / "workers"


@contextmanager
def open_fork_server(owns_process: bool = False) -> Iterator[Supervisor]:
    """A nested call yields the same supervisor.

    The server is a new process, whose imports overlap with the caller's. With `owns_process`, this
    process does the imports and forks it, unless that is no longer safe.
    """
    if supervisor := _SUPERVISOR.get():
        yield supervisor
        return
    can_fork = owns_process and "torch" not in sys.modules and threading.active_count() == 1
    with ExitStack() as stack:
        supervisor = stack.enter_context(open_supervisor())
        stack.callback(_SUPERVISOR.reset, _SUPERVISOR.set(supervisor))
        with socket.socket(socket.AF_UNIX) as listener:
            # Without a server, Ray starts its workers as usual.
            if sys.platform == "linux" and _listen(listener, get_socket_path(supervisor)):
                process_id, wait = (_fork_server if can_fork else _spawn_server)(listener)
                supervisor.watch_process(process_id)
                stack.callback(wait)
                stack.callback(os.kill, process_id, signal.SIGKILL)
        yield supervisor


def _listen(listener: socket.socket, path: Path) -> bool:
    try:
        listener.bind(str(path))
    except OSError:  # A socket's path has a length limit.
        return False
    listener.listen(_BACKLOG)
    return True


def _spawn_server(listener: socket.socket) -> tuple[int, Callable[[], object]]:
    """Returns its process id, and a function that waits for its exit."""
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", fork_server.__name__, str(listener.fileno())],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=[listener.fileno()],
        env=get_subprocess_environment() | EMBEDDED_ENVIRONMENT,
        process_group=0,  # Ctrl-C goes to the command alone.
    )
    return process.pid, process.wait


def _fork_server(listener: socket.socket) -> tuple[int, Callable[[], object]]:
    """As `_spawn_server`, but everything is imported once and not twice."""
    with set_environment(EMBEDDED_ENVIRONMENT):
        fork_server.preload_modules()
        if process_id := os.fork():
            atexit.register(gc.unfreeze)  # Triton would report its frozen objects as leaks.
            return process_id, lambda: os.waitpid(process_id, 0)
        try:
            os.setpgid(0, 0)
            null_device = os.open(os.devnull, os.O_RDWR)
            for descriptor in range(3):
                os.dup2(null_device, descriptor)
            for variable, parameter in _MALLOPT_PARAMETERS.items():  # glibc reads them at start.
                ctypes.CDLL(None).mallopt(parameter, int(os.environ[variable]))
            fork_server.serve_workers(listener)
        finally:
            os._exit(1)
