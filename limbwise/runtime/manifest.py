"""Recording a cached stage's files, and finding those that were damaged since."""

import hashlib
import io
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from limbwise.runtime.files import compute_digest
from limbwise.runtime.storage import RemotePath, StoredPath, write_file

MANIFEST_FILE = "done"
LOCK_FILE = "lock"
UPSTREAM_FILE = "upstream"
CHECKPOINT_FILE = "checkpoint.pt"
"""The state from which a stage resumes, in a format that the stage defines and verifies.

It may be deleted from a finished stage, so no manifest lists it.
"""

_ALWAYS_VERIFIED_BYTES = 256 * 2**20
_SAFETENSORS_LENGTH_BYTES = 8


class FileRecord(NamedTuple):
    size: int
    change_time: int
    """In nanoseconds."""
    checksum: str | None = None
    """None in an object store, where hashing would download the file."""


Manifest = dict[str, FileRecord]
"""By path within the stage's directory."""
_MANIFEST_ADAPTER = TypeAdapter(Manifest)


def list_files(directory: StoredPath) -> Manifest:
    """The stage's result files, without checksums. In an object store this is one listing."""
    if isinstance(directory, RemotePath):
        files = {
            name: (entry.size, entry.mtime_ns)
            for name, entry in directory.list_entries(recursive=True)
            if entry.is_file
        }
    else:
        files = {
            path.relative_to(directory).as_posix(): (status.st_size, status.st_ctime_ns)
            for path in directory.rglob("[!.]*")
            if _is_result(path.name) and path.is_file() and (status := path.stat())
        }
    return {name: FileRecord(*files[name]) for name in sorted(files) if _is_result(name)}


def write_manifest(directory: StoredPath) -> None:
    files = list_files(directory)
    with ThreadPoolExecutor() as threads:  # Score maps take several gigabytes.
        checksums = threads.map(_compute_checksum, (directory / name for name in files))
        manifest = {
            name: record._replace(checksum=checksum)
            for (name, record), checksum in zip(files.items(), checksums, strict=True)
        }
    write_file(directory / MANIFEST_FILE, _MANIFEST_ADAPTER.dump_json(manifest))


def read_manifest(directory: StoredPath) -> Manifest | None:
    """None if the stage is unfinished or its manifest is damaged."""
    path = directory / MANIFEST_FILE
    try:
        return _MANIFEST_ADAPTER.validate_json(path.read_bytes()) if path.exists() else None
    except (ValidationError, FileNotFoundError):
        return None


def hash_manifest(manifest: Manifest) -> str:
    """A digest that changes when the content of the stage's files changes."""
    return compute_digest(
        {name: record.checksum or record.change_time for name, record in manifest.items()}
    )


def find_damaged_files(directory: StoredPath, manifest: Manifest) -> list[str]:
    """The files that are missing or differ from the manifest.

    In a large stage, only files whose change time differs from the recorded one are hashed.
    """
    files = list_files(directory)
    is_large = sum(record.size for record in manifest.values()) > _ALWAYS_VERIFIED_BYTES

    def is_intact(name: str, expected: FileRecord) -> bool:
        if name not in files or files[name].size != expected.size:
            return False
        is_unchanged = files[name].change_time == expected.change_time
        if expected.checksum is None or (is_large and is_unchanged):
            return is_unchanged
        return _compute_checksum(directory / name) == expected.checksum

    return [name for name, expected in manifest.items() if not is_intact(name, expected)]


def find_malformed_shards(directory: StoredPath) -> list[str]:
    """In an unfinished stage, which has no manifest: the shards whose structure is invalid."""
    return [
        name
        for name, record in list_files(directory).items()
        if (name.endswith(".safetensors") and not _is_valid_safetensors(directory / name, record))
        or (name.endswith(".mat") and not _is_valid_matlab(directory / name))
    ]


def _is_result(name: str) -> bool:
    return name not in (MANIFEST_FILE, LOCK_FILE, UPSTREAM_FILE, CHECKPOINT_FILE)


def _compute_checksum(path: StoredPath) -> str | None:
    if not isinstance(path, Path):
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_valid_safetensors(path: StoredPath, record: FileRecord) -> bool:
    """Whether the header is readable and accounts for the file's size. No tensor is read."""
    prefix = _read_prefix(path, min(_SAFETENSORS_LENGTH_BYTES, record.size))
    header_end = _SAFETENSORS_LENGTH_BYTES + int.from_bytes(prefix, "little")
    if header_end > record.size:
        return False
    try:
        header = json.loads(_read_prefix(path, header_end)[_SAFETENSORS_LENGTH_BYTES:])
        header.pop("__metadata__", None)
        data_size = max((tensor["data_offsets"][1] for tensor in header.values()), default=0)
    except (ValueError, KeyError):
        return False
    return bool(header_end + data_size == record.size)


def _is_valid_matlab(path: StoredPath) -> bool:
    import scipy.io

    content = io.BytesIO(path.read_bytes())
    try:
        return any(not name.startswith("__") for name in scipy.io.loadmat(content))
    except Exception:  # SciPy raises many types for a damaged file.
        return False


def _read_prefix(path: StoredPath, byte_count: int) -> bytes:
    if isinstance(path, Path):
        with path.open("rb") as file:
            return file.read(byte_count)
    return path.read_bytes(byte_count)
