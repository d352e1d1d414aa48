"""The script that the raylet runs for each worker. It asks the fork server for the real process.

Each of the two exits when the other does. This file imports nothing that takes time.
"""

import json
import os
import socket
import sys

SOCKET_VARIABLE = "LIMBWISE_FORK_SERVER"
FALLBACK_VARIABLE = "LIMBWISE_RAY_WORKER_SCRIPT"
_CONTEXT_OPTION = "--serialized-runtime-env-context="


def run_worker(arguments: list[str]) -> None:
    """`arguments` are those of Ray's setup_worker.py, which runs if no process can be forked."""
    options = [argument for argument in arguments if argument.startswith(_CONTEXT_OPTION)]
    context = json.loads(options[0].removeprefix(_CONTEXT_OPTION)) if options else {}
    with socket.socket(socket.AF_UNIX) as connection:
        if not (
            context.get("command_prefix") or connection.connect_ex(os.environ[SOCKET_VARIABLE])
        ):
            request = {
                "arguments": [a for a in arguments if a not in (*options, "--language=PYTHON")],
                "environment": os.environ | context.get("env_vars", {}),
            }
            try:
                socket.send_fds(connection, [b"."], [sys.stdout.fileno(), sys.stderr.fileno()])
                connection.sendall(json.dumps(request).encode() + b"\n")
                connection.recv(1)
                return
            except ConnectionError:  # The server exited before it accepted the connection.
                pass
    os.execv(sys.executable, [sys.executable, os.environ[FALLBACK_VARIABLE], *arguments])


if __name__ == "__main__":
    run_worker(sys.argv[1:])
