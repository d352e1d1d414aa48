"""Where a COCO export keeps each split's annotations and images."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from limbwise.data.parsing.paths import (
    SPLIT_WORD,
    contains_strings,
    create_path_resolver,
    list_label_files,
    list_path_suffixes,
)
from limbwise.data.read_context import RecordNotes

_PREFIX = "person_keypoints_"
_OTHER_TASK_PREFIXES = ("instances_", "captions_", "stuff_", "panoptic_", "image_info_")
_PROBE_NAME_COUNT = 20


class CocoLayout(NamedTuple):
    files: dict[str, Path]
    """By split."""
    notes: RecordNotes
    """The JSON files that are not splits, though they might be taken for one."""


def get_annotation_path(directory: Path, split: str) -> Path:
    return directory / "annotations" / f"{_PREFIX}{split}.json"


def find_coco_layout(path: Path) -> CocoLayout:
    """`path` is one file, or a directory with the files in it or one level down."""
    candidates = list_label_files(path, ".json")
    keypoint_files = [f for f in candidates if "keypoints" in f.name.lower() and _is_coco(f)]
    files = []
    notes: RecordNotes = defaultdict(list)
    other_tasks = "files that are not splits because they label other tasks than keypoints"
    for file in candidates:
        if file in keypoint_files:
            files.append(file)
        elif keypoint_files and file.name.lower().startswith(_OTHER_TASK_PREFIXES):
            notes[other_tasks].append(file.name)
        elif not _is_coco(file):
            if SPLIT_WORD.search(file.stem) or _has_keys(file, "images"):
                notes["JSON files that are not splits because they lack images or categories"] += [
                    str(file.relative_to(path))
                ]
        elif keypoint_files and not _has_keys(file, "keypoints"):
            notes[other_tasks].append(file.name)
        else:
            files.append(file)
    file_by_split = {
        file.parent.name
        if SPLIT_WORD.match(file.parent.name) and file.parent != path
        else file.stem.removeprefix(_PREFIX): file
        for file in files
    }
    if len(file_by_split) < len(files):
        file_by_split = {str(file.relative_to(path).with_suffix("")): file for file in files}
    return CocoLayout(file_by_split, notes)


def list_coco_splits(path: Path) -> list[str]:
    return list(find_coco_layout(path).files)


def _is_coco(file: Path) -> bool:
    # The name is enough, so that a corrupt file is reported as corrupt.
    return file.name.startswith(_PREFIX) or _has_keys(file, "images", "categories")


def _has_keys(file: Path, *keys: str) -> bool:
    return contains_strings(file, *(f'"{key}"' for key in keys))


def create_image_locator(
    root: Path, file: Path, split: str, names: Sequence[str]
) -> Callable[[str], Path]:
    """A function from `file_name` to path, for the directory with most of the first `names`."""
    word = SPLIT_WORD.search(split)
    splits = dict.fromkeys([split, *([split[word.start() :], word[0].lower()] if word else [])])
    directories = [
        directory
        for name in splits
        for directory in (root / name, root / "images" / name, root / name / "images")
    ]
    directories += [file.parent, file.parent / "images", root / "images", root / "data", root]
    probe_names = names[:_PROBE_NAME_COUNT]
    resolve_path = create_path_resolver()

    def get_path(directory: Path, skipped_count: int, name: str) -> Path:
        suffixes = list_path_suffixes(name)
        return directory / suffixes[min(skipped_count, len(suffixes) - 1)]

    depth = max((len(list_path_suffixes(name)) for name in probe_names), default=1)
    candidates = [
        partial(get_path, directory, skipped_count)
        for skipped_count in range(depth)
        for directory in directories
        if directory.is_dir()
    ]
    return max(
        candidates,
        key=lambda candidate: sum(resolve_path(candidate(name)).is_file() for name in probe_names),
    )
