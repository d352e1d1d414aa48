"""Limits on label files, result files and recipes, which bound the memory that reading takes."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from limbwise.errors import LimbwiseError

_MEBIBYTE = 1 << 20
MAX_FILE_BYTES = {
    "JSON": 1024 * _MEBIBYTE,  # COCO's person_keypoints_train2017.json has 238 MB.
    "MATLAB": 1024 * _MEBIBYTE,
    "text": 128 * _MEBIBYTE,
    "XML": 4 * _MEBIBYTE,
    "CVAT XML": 128 * _MEBIBYTE,
    "SLEAP label": 1024 * _MEBIBYTE,  # Without the embedded frames, which are read one at a time.
    "YAML": _MEBIBYTE,
}
MAX_DEPTH = 100
MAX_KEYPOINTS = 1000


def read_bytes(path: Path, file_type: str) -> bytes:
    """Read a file, unless it exceeds `MAX_FILE_BYTES[file_type]`."""
    try:
        check_size(path.stat().st_size, file_type, path)
        return path.read_bytes()
    except OSError as error:
        raise LimbwiseError(f"{path} cannot be read: {error.strerror}.") from error


def check_size(size: int, file_type: str, path: Path) -> None:
    limit = MAX_FILE_BYTES[file_type]
    if size > limit:
        raise LimbwiseError(
            f"{path} has {size:,} bytes, and the limit for {file_type} files is "
            f"{limit // _MEBIBYTE} MiB. Check that it is the right file, or split it."
        )


def create_depth_error(origin: object) -> LimbwiseError:
    return LimbwiseError(
        f"{origin} is nested more than {MAX_DEPTH} levels deep, which is the limit. "
        "Remove the nested value."
    )


def check_depth(
    root: Any, list_children: Callable[[list[Any]], Iterable[Any]], origin: object
) -> None:
    """`list_children` maps all nodes of one level of a tree to those of the next."""
    level = [root]
    for _ in range(MAX_DEPTH):
        level = list(list_children(level))
        if not level:
            return
    raise create_depth_error(origin)


def check_keypoint_count(count: int, origin: object) -> None:
    if count > MAX_KEYPOINTS:
        raise LimbwiseError(
            f"{origin} gives {count:,} keypoints per instance, and the limit is "
            f"{MAX_KEYPOINTS:,}. Correct the count, or export fewer keypoints."
        )
