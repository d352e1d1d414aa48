"""A process that imports everything once, and forks each of Ray's workers from itself.

Importing torch, timm and Ray Train takes most of ten seconds, and every stage starts new workers.
This process never runs a tensor operation, so it has no thread pool and no CUDA context.
"""

import fcntl
import gc
import json
import os
import runpy
import signal
import socket
import socketserver
import sys
from importlib import import_module

_PRELOADED_MODULES = (
    "limbwise.trainers.registry",
    "limbwise.cluster.executor",
    "ray._private.workers.default_worker",
)


class _Server(socketserver.ForkingUnixStreamServer):
    max_children = 100_000


class _WorkerHandler(socketserver.StreamRequestHandler):
    """Runs in the forked process, with the request of `worker_stub`."""

    server: _Server

    def handle(self) -> None:
        self.server.socket.close()
        os.setpgid(0, 0)  # The raylet kills a worker's process group.
        _, (stdout, stderr), *_ = socket.recv_fds(self.connection, 1, 2)
        for source, target in ((stdout, 1), (stderr, 2)):
            os.dup2(source, target)
            os.close(source)
        request = json.loads(self.rfile.readline())
        # The kernel sends SIGKILL once the stub's end of the connection closes.
        fcntl.fcntl(self.connection, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(self.connection, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(self.connection, fcntl.F_SETFL, os.O_ASYNC)
        os.environ.clear()
        os.environ.update(request["environment"])
        import_module("numpy").random.seed()
        sys.argv = request["arguments"]
        runpy.run_path(sys.argv[0], run_name="__main__")


def preload_modules() -> None:
    gc.disable()  # Collections take a tenth of the imports' time, and find almost nothing.
    try:
        for name in _PRELOADED_MODULES:
            import_module(name)
        gc.freeze()  # A worker's collector would otherwise copy every page.
    finally:
        gc.enable()


def serve_workers(listener: socket.socket) -> None:
    import_module("threadpoolctl").threadpool_limits(1)  # Workers set their own thread counts.
    server = _Server("", _WorkerHandler, bind_and_activate=False)
    server.socket.close()
    server.socket = listener
    server.serve_forever()


if __name__ == "__main__":
    preload_modules()
    serve_workers(socket.socket(fileno=int(sys.argv[1])))
