"""Writing into users' directories without replacing their files.

Each output file ends with a trailer that readers of its format ignore. The trailer holds a
checksum of the file's name and content, so a file that was since edited or renamed counts as the
user's. The trailer is written with the file, so a killed process leaves no inconsistent state.
A format that allows no trailer, such as CSV, has its checksum in a hidden file beside it.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from limbwise.errors import LimbwiseError
from limbwise.runtime.files import remove_abandoned_files, write_atomically
from limbwise.runtime.storage import write_file

_CHECKSUM_BYTES = 8
_CHUNK_BYTES = 1 << 20
_TRAILER_SUFFIXES = frozenset(
    {".json", ".html", ".htm", ".mp4", ".avif", ".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif"}
)


def write_output(path: Path, content: bytes) -> None:
    """Write one HTML, JSON or image file atomically, unless `path` is a user's file."""
    require_replaceable(path)
    remove_abandoned_files(path.parent)
    with stage_output(path) as temporary_path:
        temporary_path.write_bytes(content)


@contextmanager
def stage_output(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write. It then replaces `path`, unless that is a user's file."""
    with write_atomically(path) as temporary_path:
        yield temporary_path
        trailer = _compute_trailer(path, temporary_path, temporary_path.stat().st_size)
        require_replaceable(path)
        if (sidecar := _get_sidecar_path(path)) is None:
            with temporary_path.open("ab") as file:
                file.write(trailer)
        else:  # It lists the old file too, which stays if the process is killed before the rename.
            old = _compute_trailer(path, path, path.stat().st_size) if path.exists() else b""
            write_file(sidecar, old + trailer)


def require_new_directory(path: Path) -> None:
    """Raise unless `path` is absent or an empty directory, which `write_atomically` may replace."""
    if not os.path.lexists(path):
        require_replaceable(path)
    elif path.is_symlink() or not path.is_dir() or any(path.iterdir()) or path.samefile("."):
        raise LimbwiseError(
            f"{path} already exists and was not changed. Name a new --out directory."
        )


def require_replaceable(path: Path) -> None:
    """Raise unless `path` is absent, an empty file, or an unmodified output of Limbwise."""
    if not os.path.lexists(path):
        ancestor = next(filter(os.path.lexists, path.absolute().parents))
        if not ancestor.is_dir():
            raise LimbwiseError(
                f"{path} cannot be written, because {ancestor} is not a directory. "
                "Choose another --out."
            )
    elif not (_is_regular_file(path) and path.stat().st_size == 0) and not is_output(path):
        raise LimbwiseError(
            f"{path} exists and was not replaced: it is not Limbwise's output, was edited, or is "
            "from an earlier Limbwise. Choose another --out, or move or delete it."
        )


def is_output(path: Path) -> bool:
    """Whether Limbwise wrote the file under this name, and its content is unmodified."""
    if not _is_regular_file(path):
        return False
    if sidecar := _get_sidecar_path(path):
        known = sidecar.read_bytes() if sidecar.is_file() else None
        return known is not None and _compute_trailer(path, path, path.stat().st_size) in known
    content_size = path.stat().st_size - len(_format_trailer(path, bytes(_CHECKSUM_BYTES)))
    if content_size < 0:
        return False
    with path.open("rb") as file:
        file.seek(content_size)
        return file.read() == _compute_trailer(path, path, content_size)


def _get_sidecar_path(path: Path) -> Path | None:
    """None if the format allows a trailer."""
    has_trailer = path.suffix.lower() in _TRAILER_SUFFIXES
    return None if has_trailer else path.with_name(f".{path.name}.limbwise")


def _is_regular_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _compute_trailer(path: Path, content_path: Path, content_size: int) -> bytes:
    """The trailer of `path`, whose content is the first `content_size` bytes of `content_path`."""
    # File systems that ignore case treat A.jpg and a.jpg as one file.
    checksum = hashlib.sha256(os.fsencode(path.name.casefold()))
    with content_path.open("rb") as file:
        for offset in range(0, content_size, _CHUNK_BYTES):
            checksum.update(file.read(min(_CHUNK_BYTES, content_size - offset)))
    return _format_trailer(path, checksum.digest()[:_CHECKSUM_BYTES])


def _format_trailer(path: Path, checksum: bytes) -> bytes:
    suffix = path.suffix.lower()
    if suffix == ".json":  # JSON has no comments, so each bit is a space or a tab.
        bits = "".join(f"{byte:08b}" for byte in checksum)
        return f"{bits.translate(str.maketrans('01', ' \t'))}\n".encode()
    comment = f"<!-- Limbwise {checksum.hex()} -->\n".encode()
    if suffix in (".mp4", ".avif"):  # These are sequences of boxes, and readers skip a `free` box.
        return (8 + len(comment)).to_bytes(4) + b"free" + comment
    return comment  # Other image formats ignore the bytes after the image.
