"""Running any command on a cluster."""

import json
import re
import sys
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from limbwise.api.home import AnyPath
from limbwise.errors import LimbwiseError, redact_credentials
from limbwise.recipes.files import read_recipe_file


def submit(
    cluster: AnyPath, arguments: Sequence[str] = (), *, job_id: str | None = None
) -> dict[str, Any] | None:
    """Run `limbwise ARGUMENTS` as a Ray job, and return what it prints with `--json`.

    `cluster` is a launcher file or a dashboard's address. Recipe files are uploaded with the job.
    With `job_id` and no `arguments`, it follows an earlier job.
    """
    if job_id is not None and not re.fullmatch(r"\w[\w-]*", job_id, re.ASCII):
        raise LimbwiseError(f"--job-id takes letters, digits, _ and -, not {job_id!r}.")
    if not (arguments or job_id):
        raise LimbwiseError("Give the command after --, as in: submit cluster.yaml -- demo.")
    if any(redact_credentials(argument) != argument for argument in arguments):
        raise LimbwiseError(
            "Ray would log the credentials in this command. Put the URI in the nodes' environment, "
            "as LIMBWISE_STORAGE, or configure credentials on the nodes."
        )
    is_address = str(cluster).startswith(("http://", "https://"))
    if not is_address and not Path(cluster).expanduser().is_file():
        raise LimbwiseError(f"{cluster} is neither a cluster file nor an http:// address.")
    files: dict[str, bytes] = {}
    job_arguments = list(arguments)
    for index, path in enumerate(map(Path, arguments)):
        if path.suffix.lower() in (".yaml", ".yml") and path.expanduser().is_file():
            files[path.name] = yaml.safe_dump(read_recipe_file(str(path))).encode()
            job_arguments[index] = path.name

    from limbwise.cluster import jobs

    output: list[str] = []

    def record_output(text: str) -> None:
        output.append(text)
        print(text, end="", file=sys.stderr, flush=True)

    job = jobs.Job(job_id or f"limbwise-{uuid.uuid4().hex[:12]}", job_arguments, files)
    if is_address:
        succeeded = jobs.submit_to_address(str(cluster), job, record_output)
    else:
        succeeded = jobs.submit_over_ssh(Path(cluster).expanduser(), job, record_output)
    if not succeeded:
        raise LimbwiseError("The job failed. Its output is above.")
    for line in reversed("".join(output).splitlines()):
        with suppress(ValueError):
            if line.startswith("{"):
                return dict(json.loads(line))
    return None
