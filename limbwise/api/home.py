"""Resolving the locations of runs, models and caches."""

import os
from pathlib import Path

from limbwise.errors import LimbwiseError

AnyPath = str | os.PathLike[str]


def resolve_home(home: AnyPath | None) -> Path:
    location = str(home or os.environ.get("LIMBWISE_HOME") or "runs")
    if "://" in location or location.startswith("s3:/"):
        raise LimbwiseError("The home must be a directory. A URI belongs in --storage.")
    return resolve_output_path(location).resolve()


def resolve_storage(storage: AnyPath | None, home: Path) -> str:
    location = str(storage or os.environ.get("LIMBWISE_STORAGE") or home / "cache")
    return location if "://" in location else str(resolve_output_path(location))


def resolve_output_path(path: AnyPath) -> Path:
    """In a Ray job, whose working directory is temporary, a relative `path` is relative to `~`."""
    in_job = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
    return (Path.home() if in_job else Path()) / Path(path).expanduser()
