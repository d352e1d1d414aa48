"""Atomic writes, temporary paths and content digests."""

import errno
import hashlib
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic_core import to_json

from limbwise.errors import LimbwiseError

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_TEMPORARY_PREFIX = ".partial-"
_TEMPORARY_NAME = re.compile(
    rf"(?P<stem>{re.escape(_TEMPORARY_PREFIX)}[0-9a-f]{{12}})((?P<lock>-lock)|\.[^.]*)?"
)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, and rename it to `path` on success."""
    try:
        with reserve_temporary_path(path.parent, path.suffix) as temporary_path:
            yield temporary_path
            temporary_path.replace(path)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        cause = "file size limit is reached" if error.errno == errno.EFBIG else "disk is full"
        raise LimbwiseError(
            f"The {cause}, so {path} was not written. Any previous version is intact. "
            "Free disk space and run the same command again."
        ) from error


@contextmanager
def reserve_temporary_path(directory: Path, suffix: str = "") -> Iterator[Path]:
    """Yield an unused path in `directory`, and delete the file or directory there on exit.

    A lock file marks the path as in use. The operating system unlocks it if the process dies.
    """
    directory.mkdir(parents=True, exist_ok=True)
    stem = f"{_TEMPORARY_PREFIX}{uuid.uuid4().hex[:12]}"
    path = directory / f"{stem}{suffix}"
    with _lock_temporary_path(directory, stem, blocking=True):
        try:
            yield path
        finally:
            _remove_path(path)


def remove_abandoned_files(directory: Path) -> None:
    """Delete the temporary files and directories of killed writers, and none of a live writer."""
    for path in directory.glob(f"{_TEMPORARY_PREFIX}*"):
        if match := _TEMPORARY_NAME.fullmatch(path.name):
            with (
                suppress(Timeout, PermissionError),  # A live writer's, or another account's.
                _lock_temporary_path(directory, match["stem"], blocking=False),
            ):
                if not match["lock"]:
                    _remove_path(path)


@contextmanager
def _lock_temporary_path(directory: Path, stem: str, blocking: bool) -> Iterator[None]:
    lock_path = directory / f"{stem}-lock"
    with FileLock(lock_path, blocking=blocking):
        try:
            yield
        finally:
            # Deleted while locked, so that a waiting process locks a new file. Windows refuses
            # this, and there FileLock deletes the file on release.
            with suppress(PermissionError):
                lock_path.unlink(missing_ok=True)


def _remove_path(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def write_bytes_atomically(path: Path, content: bytes) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def write_json(path: Path, value: Any) -> None:
    write_bytes_atomically(path, to_json(value, indent=1, inf_nan_mode="null"))


def compute_digest(*values: Any) -> str:
    """A short, stable hash of configs and other JSON-like values."""
    return hashlib.sha256(to_json(values)).hexdigest()[:16]


def compute_source_digest() -> str:
    """A hash of the whole package's source, which distinguishes edited checkouts."""
    paths = sorted(_PACKAGE_DIRECTORY.rglob("*.py"))
    return compute_digest([path.read_text("utf-8") for path in paths])
