"""Matching file names that were written on another machine to the paths of images."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

_SPLIT_DIRECTORY = re.compile(r"(train|val|test)(ing|id|idation)?\d*")

_Parts = tuple[str, ...]


class NameMatch(NamedTuple):
    """The images whose paths have the longest common suffix with one `file_name`."""

    prefix: _Parts
    """The components of the `file_name` before that suffix."""
    suffix_length: int
    images: list[Path]


def find_image_candidates(names: Iterable[str], images: Iterable[Path]) -> dict[str, NameMatch]:
    """The candidates for each name. Its leading directories may be those of another machine."""
    keys = {image: _make_path_key(str(image.absolute())) for image in images}
    by_suffix = defaultdict(list)
    for image, key in keys.items():
        for start in range(len(key)):
            by_suffix[key[start:]].append(image)
    matches = {}
    for name in names:
        key = _make_path_key(name)
        for start in range(len(key)):
            if key[start:] in by_suffix:
                matches[name] = NameMatch(key[:start], len(key) - start, by_suffix[key[start:]])
                break

    # An unambiguous match shows that a directory of the results is a directory of the data set.
    roots = defaultdict(set)
    for prefix, length, candidates in matches.values():
        if len(candidates) == 1:
            roots[prefix].add(keys[candidates[0]][:-length])

    def is_other_image(prefix: _Parts, image_prefix: _Parts) -> bool:
        """Whether the paths differ below such a pair of directories, or name two splits."""
        splits = [
            _SPLIT_DIRECTORY.fullmatch("".join(parts[-1:])) for parts in (prefix, image_prefix)
        ]
        return len({split[1] for split in splits if split}) > 1 or any(
            image_prefix[:image_end] in roots.get(prefix[:end], ())
            for end in range(len(prefix))
            for image_end in range(len(image_prefix) + 1)
        )

    return {
        name: match
        for name, match in matches.items()
        if not is_other_image(match.prefix, keys[match.images[0]][: -match.suffix_length])
    }


def select_closest_paths[Name: (str, Path)](target: str, candidates: list[Name]) -> list[Name]:
    """Those with the longest suffix in common with `target`; exact spelling breaks ties.

    Of `a/0.png` and `a/b/0.png`, the name `0.png` means the first.
    """
    if len(candidates) == 1:
        return candidates
    ranks = [
        [
            len(_find_common_prefix([split(target)[::-1], split(str(candidate))[::-1]]))
            for split in (_make_path_key, split_path)
        ]
        for candidate in candidates
    ]
    best_rank = max(ranks)
    closest = [name for name, rank in zip(candidates, ranks, strict=True) if rank == best_rank]
    prefixes = [_make_path_key(str(name))[: -best_rank[0]] for name in closest]
    root = _find_common_prefix(prefixes)
    return [name for name, parts in zip(closest, prefixes, strict=True) if parts == root] or closest


def _find_common_prefix(paths: Sequence[_Parts]) -> _Parts:
    columns = takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))
    return tuple(parts[0] for parts in columns)


def split_path(name: str) -> _Parts:
    return tuple(part for part in re.split(r"[\\/]", name) if part not in ("", ".", ".."))


def _make_path_key(name: str) -> _Parts:
    """The path's components without its extension, letter case and Unicode form."""
    *directories, file_name = split_path(unicodedata.normalize("NFC", name).casefold()) or ("",)
    return (*directories, Path(file_name).stem)
