"""Run storage: a directory that every node mounts, or an object store."""

import re
import tempfile
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, Self

from limbwise.errors import LimbwiseError, redact_credentials
from limbwise.runtime.files import write_bytes_atomically
from limbwise.runtime.progress import console

_RETRY_SECONDS = 2
# Pyarrow's exceptions have no error code, but their messages name the AWS SDK's.
_TRANSIENT_ERROR = re.compile(
    "NETWORK_CONNECTION|SERVICE_UNAVAILABLE|INTERNAL_FAILURE|SLOW_DOWN|THROTTLING|REQUEST_TIMEOUT"
    r"|HTTP status 5\d\d"
)


@dataclass(frozen=True)
class RemotePath:
    """A file or directory in an object store, with those methods of `Path` that stages use."""

    uri: str = field(repr=False)
    """The URI of the storage's root. It may contain credentials."""
    relative: PurePosixPath
    mirror: Path
    """The local directory in which each node caches the files that it downloads during a run."""
    outage_seconds: float = 300
    """How long a request is retried while the store is unavailable."""

    def __truediv__(self, name: str) -> Self:
        return replace(self, relative=self.relative / name)

    def __str__(self) -> str:
        return str(self.relative.name and f"{self.relative} in ") + redact_credentials(self.uri)

    @property
    def name(self) -> str:
        return self.relative.name

    @property
    def parent(self) -> Self:
        return replace(self, relative=self.relative.parent)

    def access[Result](self, operation: Callable[[Any, str], Result]) -> Result:
        """Call `operation` with the pyarrow filesystem and this path's key. It may be retried."""
        deadline = None
        while True:
            try:
                filesystem, root = _get_filesystem(self.uri)
                return operation(filesystem, str(root / self.relative))
            except OSError as error:
                is_retried = self.outage_seconds and _TRANSIENT_ERROR.search(str(error))
                if not is_retried or (deadline and time.monotonic() >= deadline):
                    raise LimbwiseError(f"The storage failed at {self}: {error}") from None
                if not deadline:
                    deadline = time.monotonic() + self.outage_seconds
                    console.print(
                        f"Waiting up to {self.outage_seconds:.0f} s for the storage: {self}"
                    )
                time.sleep(_RETRY_SECONDS)

    def exists(self) -> bool:
        return bool(self.access(lambda filesystem, key: filesystem.get_file_info(key).is_file))

    def iterdir(self) -> list[Self]:
        return [self / entry.base_name for _, entry in self.list_entries(recursive=False)]

    def list_entries(self, recursive: bool) -> list[tuple[str, Any]]:
        """Each entry's path below this one, and its pyarrow `FileInfo`."""
        from pyarrow.fs import FileSelector

        def list_key(filesystem: Any, key: str) -> list[tuple[str, Any]]:
            selector = FileSelector(key, allow_not_found=True, recursive=recursive)
            entries = filesystem.get_file_info(selector)
            return [(str(PurePosixPath(entry.path).relative_to(key)), entry) for entry in entries]

        return self.access(list_key)

    def read_bytes(self, byte_count: int | None = None) -> bytes:
        def read_key(filesystem: Any, key: str) -> bytes:
            with filesystem.open_input_file(key) as file:
                return bytes(file.read(byte_count))

        return self.access(read_key)

    def write_bytes(self, content: bytes) -> None:
        def write_key(filesystem: Any, key: str) -> None:
            with filesystem.open_output_stream(key, None) as file:
                file.write(content)

        self.access(write_key)

    def unlink(self, missing_ok: bool = False) -> None:
        def delete_key(filesystem: Any, key: str) -> None:
            if not missing_ok or filesystem.get_file_info(key).is_file:
                filesystem.delete_file(key)

        self.access(delete_key)


StoredPath = Path | RemotePath


def open_storage(location: str) -> StoredPath:
    if "://" not in location:
        return Path(location).expanduser().resolve()
    if not location.startswith("s3://"):
        raise LimbwiseError(f"The storage must be a directory or an s3:// URI, not {location}.")
    mirror = Path(tempfile.gettempdir(), f"limbwise-{uuid.uuid4().hex}")
    return RemotePath(location, PurePosixPath(), mirror)


def write_file(path: StoredPath, content: bytes) -> None:
    """Write atomically: readers see the old content or the new, and never a partial file."""
    if isinstance(path, RemotePath):  # An object becomes visible only when it is complete.
        path.write_bytes(content)
    else:
        write_bytes_atomically(path, content)


def disable_retries(storage: StoredPath) -> StoredPath:
    """For checks before a run, in which a wrong address is likelier than an outage."""
    return replace(storage, outage_seconds=0) if isinstance(storage, RemotePath) else storage


def check_writable(storage: StoredPath) -> None:
    """The directory may hold the user's files, so the probe has a unique name."""
    probe = disable_retries(storage) / f"probe-{uuid.uuid4().hex}"
    write_file(probe, b"")
    probe.unlink()


def get_local_file(path: StoredPath) -> Path:
    """A file on this node, to be memory-mapped. Only for content that never changes."""
    if isinstance(path, Path):
        return path
    local_path = path.mirror / path.relative
    if not local_path.exists():
        path.mirror.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_file(local_path, path.read_bytes())
    return local_path


def list_names(directory: StoredPath) -> set[str]:
    """The names of the entries in `directory`. In an object store this is one request."""
    if isinstance(directory, Path) and not directory.exists():
        return set()
    return {entry.name for entry in directory.iterdir()}


@cache
def _get_filesystem(uri: str) -> tuple[Any, PurePosixPath]:
    from pyarrow.fs import FileSystem

    try:
        filesystem, root = FileSystem.from_uri(uri)
    except ValueError:  # Its message could quote parts of a malformed URI's credentials.
        raise LimbwiseError(
            "The storage URI is not valid. Write s3://BUCKET/PREFIX, with any options after a ?, "
            "and percent-encode special characters in credentials."
        ) from None
    return filesystem, PurePosixPath(root)
