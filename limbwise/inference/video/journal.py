"""The record of a call's finished chunks, from which the same call resumes after a kill."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from limbwise.errors import LimbwiseError

JOURNAL_NAME = ".limbwise-progress"
_CHECKSUM_LENGTH = 8


class Journal:
    """One line per record, after its checksum. Records are read until the first invalid one."""

    def __init__(self, file: BinaryIO, key: str) -> None:
        self._file = file
        self._is_reading = True
        if self.read_record() != key.encode():  # The file is new, or belongs to another call.
            self._truncate(0)
            self.append_record(key.encode())

    def read_record(self) -> bytes | None:
        """The next record of an earlier call. After the first None, records may be appended."""
        if not self._is_reading:
            return None
        position = self._file.tell()
        line = self._file.readline()
        if line == _format_line(record := line[_CHECKSUM_LENGTH:-1]):
            return record
        self._truncate(position)
        return None

    def append_record(self, record: bytes) -> None:
        self._file.write(_format_line(record))
        self._file.flush()

    def _truncate(self, size: int) -> None:
        self._file.seek(size)
        self._file.truncate()
        self._is_reading = False


@contextmanager
def open_journal(output_directory: Path, key: str) -> Iterator[Journal]:
    """`key` must determine every record. The file is deleted once the call succeeds."""
    output_directory.mkdir(parents=True, exist_ok=True)
    path = output_directory / JOURNAL_NAME
    lock_path = path.with_name(f"{JOURNAL_NAME}-lock")
    lock = FileLock(lock_path, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise LimbwiseError(
            f"Another call is predicting videos into {output_directory}. Choose another --out."
        ) from None
    try:
        path.touch()
        try:
            with path.open("r+b") as file:
                yield Journal(file, key)
        except BaseException:
            if path.stat().st_size <= len(_format_line(key.encode())):  # It has nothing to resume.
                path.unlink()
            raise
        path.unlink()
    finally:
        with suppress(PermissionError):  # Windows refuses, and there FileLock deletes the file.
            lock_path.unlink(missing_ok=True)
        lock.release()


def _format_line(record: bytes) -> bytes:
    return b"%08x%s\n" % (zlib.crc32(record), record)
