"""Stage results in the run's storage, each under a hash of everything it depends on."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout
from pydantic_core import to_json

from limbwise.runtime.files import compute_digest, remove_abandoned_files
from limbwise.runtime.manifest import (
    CHECKPOINT_FILE,
    LOCK_FILE,
    MANIFEST_FILE,
    UPSTREAM_FILE,
    find_damaged_files,
    find_malformed_shards,
    hash_manifest,
    list_files,
    read_manifest,
    write_manifest,
)
from limbwise.runtime.progress import console
from limbwise.runtime.storage import StoredPath, write_file

_LOCK_NOTICE_DELAY_SECONDS = 10
_STAGE_DIRECTORY_NAME = re.compile(r"[\w-]+-[0-9a-f]{16}\b")


class Stage(NamedTuple):
    """A cached computation. Its module declares it beside the code that it versions."""

    name: str
    version: int
    """Increment it when the stage computes another result from the same inputs."""


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Lock `directory` across processes. The operating system unlocks it if the process dies."""
    directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory / LOCK_FILE)
    try:
        lock.acquire(timeout=_LOCK_NOTICE_DELAY_SECONDS)
    except Timeout:
        console.print(f"Waiting for another run that is working on {directory}")
        lock.acquire()
    try:
        remove_abandoned_files(directory)
        yield
    finally:
        lock.release()


@dataclass(frozen=True)
class StageCache[Root: StoredPath]:
    root: Root
    lock: Callable[[Any], AbstractContextManager[object]] = lock_directory

    def get_directory(self, stage: Stage, inputs: Sequence[Any]) -> Root:
        """The directory's name identifies the result in a later stage's `inputs`."""
        return self.root / f"{stage.name}-{compute_digest(stage, *inputs)}"  # type: ignore[return-value]

    def run(self, stage: Stage, inputs: Sequence[Any], compute: Callable[[Root], None]) -> Root:
        """Return the stage's directory, which `compute` fills unless an earlier call finished it.

        An interrupted call's files are still there for `compute` to resume from. So are the
        intact files of a finished stage that is computed again because others are damaged.
        """
        directory = self.get_directory(stage, inputs)
        upstream_hash = self._hash_upstream_stages(inputs)
        if not _is_reusable(directory, upstream_hash):
            with self.lock(directory):
                if not _is_reusable(directory, upstream_hash):
                    _remove_invalid_files(directory, upstream_hash)
                    compute(directory)
                    write_manifest(directory)
        return directory

    def _hash_upstream_stages(self, inputs: Sequence[Any]) -> bytes:
        """A hash of the files of the stages whose directories `inputs` names.

        A stage that is computed again keeps its name, but its files may differ, as in training.
        """
        names = _STAGE_DIRECTORY_NAME.findall(to_json(inputs).decode())
        manifests = (read_manifest(self.root / name) for name in names)
        return compute_digest([hash_manifest(manifest or {}) for manifest in manifests]).encode()


def _has_upstream(directory: StoredPath, upstream_hash: bytes) -> bool:
    path = directory / UPSTREAM_FILE
    return path.exists() and path.read_bytes() == upstream_hash


def _is_reusable(directory: StoredPath, upstream_hash: bytes) -> bool:
    manifest = read_manifest(directory)
    try:
        return (
            manifest is not None
            and _has_upstream(directory, upstream_hash)
            and not find_damaged_files(directory, manifest)
        )
    except FileNotFoundError:  # The holder of the lock is removing invalid files.
        return False


def _remove_invalid_files(directory: StoredPath, upstream_hash: bytes) -> None:
    """Leave only files that the stage can resume from. The caller holds the directory's lock."""
    manifest = read_manifest(directory)
    if not _has_upstream(directory, upstream_hash):
        invalid_names = [*list_files(directory), CHECKPOINT_FILE]
    elif manifest is not None:
        invalid_names = find_damaged_files(directory, manifest)
    elif (directory / MANIFEST_FILE).exists():
        invalid_names = list(list_files(directory))
    else:
        invalid_names = find_malformed_shards(directory)
    if set(invalid_names) - {CHECKPOINT_FILE}:
        console.print(f"Recomputing {directory.name}: its cached files are damaged or outdated")
    for name in (*invalid_names, MANIFEST_FILE):
        (directory / name).unlink(missing_ok=True)
    write_file(directory / UPSTREAM_FILE, upstream_hash)
