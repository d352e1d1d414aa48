"""Running a command as a Ray job, which continues if the connection to it is lost."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

from ray.job_submission import JobStatus, JobSubmissionClient

from limbwise.cluster.environment import NO_USAGE_STATS_ENVIRONMENT
from limbwise.errors import LimbwiseError

_COMMAND = ("python", "-m", "limbwise")
_HEAD_DASHBOARD_URL = "http://127.0.0.1:8265"
_POLL_SECONDS = 2
_REQUEST_TIMEOUT_SECONDS = 60
_RECONNECT_TIMEOUT_SECONDS = 600

OutputCallback = Callable[[str], None]


@dataclass(frozen=True)
class Job:
    id: str
    arguments: Sequence[str]
    """Of the `limbwise` command. Without any, the job with this id is followed."""
    files: Mapping[str, bytes]
    """Contents by file name. They become the job's working directory."""


class _Client(JobSubmissionClient):
    def _do_request(self, *args: Any, **kwargs: Any) -> Any:
        """Ray sets no timeout, so a silently dropped connection would block forever."""
        kwargs.setdefault("timeout", _REQUEST_TIMEOUT_SECONDS)
        return super()._do_request(*args, **kwargs)


class _Reconnection:
    """Limits how long the connection to a job may stay lost."""

    def __init__(self, job_id: str, on_output: OutputCallback) -> None:
        self._job_id = job_id
        self._on_output = on_output
        self._deadline: float | None = None

    def reset(self) -> None:
        self._deadline = None

    def wait_to_retry(self) -> None:
        if self._deadline is None:
            self._deadline = time.monotonic() + _RECONNECT_TIMEOUT_SECONDS
            self._on_output("The connection was lost. The job continues; reconnecting.\n")
        if time.monotonic() >= self._deadline:
            raise LimbwiseError(
                f"The cluster has not responded for {_RECONNECT_TIMEOUT_SECONDS} seconds. The job "
                "may still be running. To follow it, run: "
                f"limbwise submit CLUSTER --job-id {self._job_id}"
            )
        time.sleep(_POLL_SECONDS)


def submit_to_address(address: str, job: Job, on_output: OutputCallback) -> bool:
    """Run `job`, pass its output to `on_output`, and return whether it succeeded."""
    with _stage_files(job.files) as local_directory, mock.patch.dict(os.environ):
        for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):  # Ray prefers them to `address`.
            os.environ.pop(name, None)
        try:
            client = _Client(address)
            if job.arguments:
                client.submit_job(
                    entrypoint=shlex.join([*_COMMAND, *job.arguments]),
                    runtime_env={"working_dir": local_directory} if job.files else None,
                    submission_id=job.id,
                )
            else:
                client.get_job_status(job.id)
        except (OSError, RuntimeError, ValueError) as error:
            raise LimbwiseError(
                f"The cluster at {address} did not confirm job {job.id}: {error}"
            ) from error
    on_output(f"Following job {job.id}. Ctrl-C stops it; a lost connection does not.\n")
    try:
        status = _follow_job(client, job.id, on_output)
    except KeyboardInterrupt:
        client.stop_job(job.id)
        on_output(f"\nJob {job.id} ended: {JobStatus.STOPPED}\n")
        raise
    on_output(f"Job {job.id} ended: {status}\n")
    return status == JobStatus.SUCCEEDED


def _follow_job(client: _Client, job_id: str, on_output: OutputCallback) -> JobStatus:
    reconnection = _Reconnection(job_id, on_output)
    printed_length = 0
    while True:
        try:
            status = client.get_job_status(job_id)
            log = client.get_job_logs(job_id)
        except (OSError, RuntimeError):  # The latter is for an HTTP status, such as a proxy's.
            reconnection.wait_to_retry()
            continue
        reconnection.reset()
        on_output(log[printed_length:])
        printed_length = len(log)
        if status.is_terminal():
            return status
        time.sleep(_POLL_SECONDS)


def submit_over_ssh(cluster_file: Path, job: Job, on_output: OutputCallback) -> bool:
    """The dashboard's port is closed to the outside, so `submit_to_address` runs on the head."""
    job_directory = f"limbwise-job-{uuid.uuid4().hex[:12]}"
    with _stage_files(job.files) as local_directory:
        upload = ["rsync-up", str(cluster_file), f"{local_directory}/", f"~/{job_directory}/"]
        if job.files and not _run_launcher(upload, on_output):
            raise LimbwiseError("The recipe files could not be uploaded. The cause is above.")
    follow_command = shlex.join([*_COMMAND, "submit", _HEAD_DASHBOARD_URL, f"--job-id={job.id}"])
    command = f"{follow_command} -- {shlex.join(job.arguments)}"
    if job.files:
        command = f"trap 'rm -r ~/{job_directory}' EXIT && cd ~/{job_directory} && {command}"
    reconnection = _Reconnection(job.id, on_output)
    status = None

    # SSH's exit status does not tell a failed job from a lost connection, but these lines do.
    def read_line(line: str) -> None:
        nonlocal status
        if f"Following job {job.id}." in line:
            status = JobStatus.RUNNING
            reconnection.reset()
        elif match := re.search(f"Job {re.escape(job.id)} ended: ([A-Z]+)", line):
            status = JobStatus(match[1])
        on_output(line)

    try:
        _run_launcher(["exec", str(cluster_file), command], read_line)
        while status == JobStatus.RUNNING:
            reconnection.wait_to_retry()
            _run_launcher(["exec", str(cluster_file), follow_command], read_line)
    except KeyboardInterrupt:
        stop_command = shlex.join(
            ["ray", "job", "stop", f"--address={_HEAD_DASHBOARD_URL}", job.id]
        )
        _run_launcher(["exec", str(cluster_file), stop_command], on_output)
        raise
    if status is None:
        raise LimbwiseError(f"The cluster did not confirm job {job.id}. The cause is above.")
    return status == JobStatus.SUCCEEDED


@contextmanager
def _stage_files(files: Mapping[str, bytes]) -> Iterator[str]:
    """Yield a temporary directory that contains `files`."""
    with tempfile.TemporaryDirectory() as directory:
        for name, content in files.items():
            Path(directory, name).write_bytes(content)
        yield directory


def _run_launcher(arguments: Sequence[str], on_output: OutputCallback) -> bool:
    command = [sys.executable, "-m", "ray.scripts.scripts", *arguments]
    environment = os.environ | NO_USAGE_STATS_ENVIRONMENT
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, encoding="utf-8", errors="replace", env=environment
    ) as process:
        for line in process.stdout or ():
            on_output(line)
    return process.returncode == 0
