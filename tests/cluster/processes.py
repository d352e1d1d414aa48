"""Processes that a test starts, monitors and kills."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from itertools import count

import psutil
from safetensors.torch import load_file

from limbwise.experiments.store import SERVER_ENVIRONMENT, SERVER_OPTION

LIMBWISE = [sys.executable, "-m", "limbwise"]
NO_TELEMETRY_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled://",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "AWS_EC2_METADATA_DISABLED": "true",
}


def wait_until(condition, timeout=300, poll_interval=0.05):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"The condition was not met within {timeout} seconds"
        time.sleep(poll_interval)
    return result


def wait_until_exited(targets, timeout=10):
    def is_alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + timeout
    while survivors := list(filter(is_alive, targets)):
        assert time.monotonic() < deadline, [process.cmdline() for process in survivors]
        time.sleep(0.05)


def is_listening(port, host="127.0.0.1"):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


def read_weights(directory):
    return {
        name: value.tolist()
        for name, value in load_file(f"{directory}/weights.safetensors").items()
    }


class Process:
    def __init__(self, command, log_path, **options):
        self.stdout_path = log_path.with_suffix(".out")
        self.stderr_path = log_path.with_suffix(".err")
        with self.stdout_path.open("w") as stdout, self.stderr_path.open("w") as stderr:
            self.popen = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
                # A shell starts background jobs with Ctrl-C ignored, and children inherit that.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
                **options,
            )

    @property
    def output(self):
        return self.stderr_path.read_text(errors="replace") + self.stdout_path.read_text(
            errors="replace"
        )

    def list_descendants(self, title=""):
        descendants = []
        with suppress(psutil.NoSuchProcess):
            for process in psutil.Process(self.popen.pid).children(recursive=True):
                with suppress(psutil.Error):
                    if title in " ".join(process.cmdline()):
                        descendants.append(process)
        return descendants

    def wait_until(self, condition, **options):
        def check_condition():
            assert self.popen.poll() is None, self.output
            return condition()

        return wait_until(check_condition, **options)

    def wait_for_exit(self, expected_status=0):
        assert self.popen.wait(600) == expected_status, self.output
        return self

    def read_result(self):
        return json.loads(self.wait_for_exit().stdout_path.read_text())

    def kill(self):
        for process in self.list_descendants():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.popen.kill()
        self.popen.wait()


class ProcessManager:
    def __init__(self, directory):
        self.directory = directory
        self._started = []
        self._numbers = count()

    def start(self, *command, cwd=None, **environment):
        log_path = self.directory / f"process-{next(self._numbers)}"
        environment = (
            os.environ
            | NO_TELEMETRY_ENVIRONMENT
            | {key: str(value) for key, value in environment.items()}
        )
        self._started.append(Process(command, log_path, cwd=cwd or self.directory, env=environment))
        return self._started[-1]

    def start_mlflow_server(self, port):
        store = f"--backend-store-uri=sqlite:///{self.directory}/server.db"
        artifacts = f"--artifacts-destination={self.directory}/server-artifacts"
        command = [sys.executable, "-m", "mlflow", "server", f"--port={port}", "--workers=1"]
        server = self.start(*command, SERVER_OPTION, store, artifacts, **SERVER_ENVIRONMENT)
        server.wait_until(lambda: is_listening(port))
        return server

    def close(self):
        for process in self._started:
            process.kill()
