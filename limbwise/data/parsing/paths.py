"""Finding label files, and the files that they name though they come from another machine."""

import mmap
import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from limbwise.data.parsing.limits import MAX_FILE_BYTES

SPLIT_WORD = re.compile(r"(?i)(?<![a-z])(train|val|test)")


def list_path_suffixes(name: str) -> list[Path]:
    """The suffixes of a POSIX or Windows path, longest first: a/b/c, b/c, c."""
    parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
    return [Path(*parts[start:]) for start in range(len(parts))]


def create_path_resolver() -> Callable[[Path], Path]:
    """A function that matches a missing path in any letter case or Unicode form, if it can."""

    @cache
    def index_directory(directory: Path) -> dict[str, Path]:
        return (
            {_normalize_name(path.name): path for path in directory.iterdir()}
            if directory.is_dir()
            else {}
        )

    def resolve_path(path: Path) -> Path:
        if path.exists():
            return path
        match = Path(path.anchor)
        for part in path.relative_to(match).parts:
            exact = match / part
            match = (
                exact
                if exact.exists()
                else index_directory(match).get(_normalize_name(part), exact)
            )
            if not match.exists():
                return path
        return match

    return resolve_path


def create_file_locator(directories: Sequence[Path]) -> Callable[[str], Path | None]:
    """A function that finds the longest suffix of a recorded path in one of `directories`."""
    resolve_path = create_path_resolver()

    def locate_file(name: str) -> Path | None:
        candidates = (d / suffix for suffix in list_path_suffixes(name) for d in directories)
        with suppress(OSError, ValueError):  # The name is too long, or holds a null character.
            return next((path for path in map(resolve_path, candidates) if path.is_file()), None)
        return None

    return locate_file


def contains_strings(file: Path, *strings: str) -> bool:
    """Search without parsing. A file over the size limit passes, so that reading refuses it."""
    size = file.stat().st_size
    if not 0 < size <= MAX_FILE_BYTES["JSON"]:
        return size > 0
    with file.open("rb") as handle, mmap.mmap(handle.fileno(), 0, access=mmap.ACCESS_READ) as text:
        return any(
            all(text.find(string.encode(encoding)) >= 0 for string in strings)
            for encoding in ("utf-8", "utf-16-le")
        )


def list_label_files(path: Path, suffix: str) -> list[Path]:
    """`path` if it is a file with that suffix, or else such files in it or one level down."""
    files = [path]
    if path.is_dir():
        patterns = (f"*{suffix}", f"*/*{suffix}")
        files = sorted(f for pattern in patterns for f in path.glob(pattern, case_sensitive=False))
    return [
        file
        for file in files
        if file.suffix.lower() == suffix and not file.name.startswith(".") and file.is_file()
    ]


def name_splits(path: Path, files: Sequence[Path]) -> dict[str, Path]:
    """One split per label file in `path`, named after the file if that is unique."""
    if path.is_file():
        return dict.fromkeys(["train"] * len(files), path)
    by_name = {file.stem.removesuffix(".pkg"): file for file in files}
    if len(by_name) == len(files):
        return by_name
    return {file.relative_to(path).as_posix(): file for file in files}


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
