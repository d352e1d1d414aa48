"""A process that kills the cluster's processes when the command ends, however it ends.

After a SIGKILL, Ray's agents would otherwise run for two more minutes.
"""

import os
import select
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

_POLL_SECONDS = 1


@dataclass(frozen=True)
class Supervisor:
    directory: Path
    """A private temporary directory, which is deleted with the processes."""
    _process: subprocess.Popen

    def watch_process(self, process_id: int) -> None:
        """Its descendants are watched too."""
        assert self._process.stdin
        self._process.stdin.write(b"%d\n" % process_id)


@contextmanager
def open_supervisor() -> Iterator[Supervisor]:
    directory = Path(tempfile.mkdtemp(prefix="limbwise-"))
    process = subprocess.Popen(
        [sys.executable, "-P", __file__, directory, str(os.getpid())],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        process_group=0,  # It outlives a signal to the command's process group.
    )
    try:
        yield Supervisor(directory, process)
    finally:
        process.communicate(b"\n")


def _supervise(directory: str, parent_id: int) -> None:
    """Read process ids from stdin. An empty line, or the parent's exit, kills them all."""
    processes: set[psutil.Process] = set()
    with os.fdopen(sys.stdin.fileno(), "rb", buffering=0) as commands:
        while True:
            if select.select([commands], [], [], _POLL_SECONDS)[0]:
                if not (line := commands.readline().strip()):
                    break
                with suppress(psutil.NoSuchProcess):
                    processes.add(psutil.Process(int(line)))
            elif os.getppid() != parent_id:  # A fork of the parent keeps the pipe open.
                break
            else:
                processes = _add_descendants(processes)
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.suspend()  # It can then start no other.
    for process in _add_descendants(processes):
        with suppress(psutil.NoSuchProcess):
            process.kill()  # Psutil checks that the id has not been reused.
    shutil.rmtree(directory, ignore_errors=True)


def _add_descendants(processes: set[psutil.Process]) -> set[psutil.Process]:
    """Processes that have exited are dropped. An orphan can no longer be found by its parent."""
    running = {process.pid: process for process in processes if process.is_running()}
    for process in psutil.process_iter(["ppid"]):  # By id, so parents usually come first.
        if process.info["ppid"] in running:
            running.setdefault(process.pid, process)
    return set(running.values())


if __name__ == "__main__":
    _supervise(sys.argv[1], int(sys.argv[2]))
