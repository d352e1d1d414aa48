"""Where a YOLO-pose directory keeps its settings, and each split's images and labels."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, Field, model_validator

from limbwise.data.parsing.json_files import CaseInsensitiveModel, validate_shape
from limbwise.data.parsing.paths import create_path_resolver, list_path_suffixes
from limbwise.data.parsing.yaml_files import read_yaml
from limbwise.data.read_context import RecordNotes, read_lines
from limbwise.errors import LimbwiseError
from limbwise.media.images import is_image, list_files

_SETTINGS_SUFFIXES = (".yaml", ".yml")
_SETTINGS_KEYS = {"kpt_shape", "names"}


class YoloSettings(CaseInsensitiveModel):
    train: str | list[str] = Field([])
    val: str | list[str] = Field([], validation_alias=AliasChoices("val", "valid", "validation"))
    test: str | list[str] = Field([])
    names: dict[int, str] | list[str] = Field([])
    kpt_shape: tuple[int, int] | None = None
    kpt_names: dict[str, list[str]] | list[str] = Field([])
    """For all classes, or by a class's number or name."""
    flip_idx: list[int] | None = None
    skeleton: list[tuple[int, int]] = Field([])

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_values(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        return {key: value for key, value in values.items() if value not in (None, "")}

    @property
    def classes(self) -> dict[int, str]:
        return self.names if isinstance(self.names, dict) else dict(enumerate(self.names))


class YoloLayout:
    """`path` is the data set's directory, or a settings file in it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._resolve_path = create_path_resolver()
        self._label_paths: dict[Path, Path] = {}
        self.root = path if path.is_dir() else path.parent
        self.notes: RecordNotes = defaultdict(list)
        """What is unused or assumed. Reading `sources` fills it."""

    def has_labels(self) -> bool:
        """Whether there is a label file in `labels/`, or settings and one beside its image."""
        if any(any(_iterate_text_files(directory)) for directory in self.label_directories):
            return True
        if not self._list_yaml_files():
            return False
        for pattern in ("*", "*/*", "*/*/*"):
            files = list(self.root.glob(pattern))
            stems = {(file.parent, file.stem) for file in files if file.suffix.lower() == ".txt"}
            if any(is_image(file) and (file.parent, file.stem) in stems for file in files):
                return bool(self.settings_files)
        return False

    @cached_property
    def label_directories(self) -> list[Path]:
        return [
            path for pattern in ("labels", "*/labels") for path in self._find_directories(pattern)
        ]

    @cached_property
    def settings_files(self) -> dict[Path, Any]:
        """The content of each candidate, the one in use first."""
        if self._path.is_file():
            return {self._path: read_yaml(self._path)}
        contents = {}
        for file in self._list_yaml_files():
            content = read_yaml(file)
            if file.stem.lower() == "data":
                return {file: content}
            if isinstance(content, dict) and {str(key).lower() for key in content} & _SETTINGS_KEYS:
                contents[file] = content
        return contents

    @property
    def origin(self) -> Path:
        """The settings file in use, or else the directory."""
        return next(iter(self.settings_files), self.root)

    @cached_property
    def settings(self) -> YoloSettings:
        return validate_shape(
            self.settings_files.get(self.origin) or {}, YoloSettings, str(self.origin)
        )

    @cached_property
    def sources(self) -> dict[str, list[Path]]:
        """By split: directories of images, or text files that list them."""
        for file in list(self.settings_files)[1:]:
            self.notes[
                "other settings files, which are read only if their path is given as the data set"
            ].append(file.name)
        directories = {path.name: path for path in self._find_directories("images/[!.]*")}
        directories |= {path.parent.name: path for path in self._find_directories("*/images")}
        sources: dict[str, list[Path]] = {}
        for split in ("train", "val", "test"):
            paths = self._resolve_sources(split, directories)
            if paths in sources.values():
                self.notes["splits that are left out because they repeat another"].append(split)
            elif paths:
                sources[split] = paths
        if not sources:
            sources = {name: [path] for name, path in directories.items()}
        if "test" in sources and not any(map(self.find_label, self.list_images(sources["test"]))):
            self.notes["splits that are left out because they have no label files"].append("test")
            del sources["test"]
        images = self._resolve_path(self.root / "images")
        return sources or {"train": [images if images.is_dir() else self.root]}

    def list_images(self, sources: list[Path], notes: RecordNotes | None = None) -> list[Path]:
        """Each image once. `notes` receives the entries that are left out."""
        notes = defaultdict(list) if notes is None else notes
        images: dict[Path, None] = {}
        for source in sources:
            if source.is_dir():
                paths = list(filter(is_image, list_files(source)))
            else:
                paths = []
                for line in filter(None, read_lines(source)):
                    if is_image(Path(line)):
                        paths.append(
                            self._find_inside(line) or self.root / list_path_suffixes(line)[0]
                        )
                    else:
                        notes[f"lines of {source.name} that name no image"].append(line)
            for path in paths:
                if path in images:
                    notes["images that are listed again, and read once"].append(path.name)
                images[path] = None
        return list(images)

    def map_to_labels(self, path: Path) -> Path:
        """The same path with its last `images` directory inside the root changed to `labels`."""
        if path not in self._label_paths:
            parts = list(path.relative_to(self.root).parts)
            indices = [index for index, part in enumerate(parts) if part.lower() == "images"]
            if indices:
                parts[indices[-1]] = "labels"
            self._label_paths[path] = self._resolve_path(self.root.joinpath(*parts))
        return self._label_paths[path]

    def find_label(self, image: Path) -> Path | None:
        """In `labels/`, or else beside the image."""
        parent = image.parent
        for directory in (self.map_to_labels(parent), parent):
            file = directory / f"{image.stem}.txt"
            if file.is_file() or (file := self._resolve_path(file)).is_file():
                return file
        return None

    def list_label_files(self) -> list[Path]:
        """The label files of all splits, and those in `labels/` that belong to no split."""
        files = {file for path in self.label_directories for file in _iterate_text_files(path)}
        if not files:
            images = (image for paths in self.sources.values() for image in self.list_images(paths))
            files = set(filter(None, map(self.find_label, images)))
        return sorted(files)

    def list_unassigned_label_files(self) -> list[Path]:
        """The label files in no split's directory, whose image is in no split's list."""
        sources = [path for paths in self.sources.values() for path in paths]
        directories = {self.map_to_labels(path) for path in sources if path.is_dir()}
        listed = self.list_images([path for path in sources if not path.is_dir()])
        assigned = set(map(self.find_label, listed))
        prefixes = tuple(f"{directory}{os.sep}" for directory in directories)
        return sorted(
            file
            for directory in self.label_directories
            for file in _iterate_text_files(directory)
            if not str(file).startswith(prefixes) and file not in assigned
        )

    def _resolve_sources(self, split: str, directories: dict[str, Path]) -> list[Path]:
        entries = getattr(self.settings, split)
        paths = []
        for entry in [entries] if isinstance(entries, str) else entries:
            path = self._find_inside(entry)
            if path is None and isinstance(entries, str):  # Such as val/ for valid/.
                similar = [name for name in directories if name.lower().startswith(split)]
                path = directories[similar[0]] if len(similar) == 1 else None
            if path is None:
                self.notes["paths that are not found, and left out"].append(f"{split}: {entry}")
                continue
            relative = path.relative_to(self.root)
            stated = Path(*(part for part in entry.replace("\\", "/").split("/") if part != ".."))
            if relative != stated and path != Path(entry):
                self.notes["paths that are not found as written"].append(
                    f"{split}: {entry} is read as {relative}"
                )
            paths.append(path)
        return paths

    def _find_inside(self, name: str) -> Path | None:
        """Within the root: such paths mostly start from where the data was on another machine."""
        candidates = [
            self.root / tail
            for tail in list_path_suffixes(name) or [Path()]
            if ".." not in tail.parts
        ]
        return next(filter(Path.exists, map(self._resolve_path, candidates)), None)

    def _list_yaml_files(self) -> list[Path]:
        files = (
            file for file in self.root.glob("[!.]*") if file.suffix.lower() in _SETTINGS_SUFFIXES
        )
        return sorted(files, key=lambda file: (file.stem.lower() != "data", file))

    def _find_directories(self, pattern: str) -> list[Path]:
        return sorted(filter(Path.is_dir, self.root.glob(pattern, case_sensitive=False)))


def list_yolo_splits(path: Path) -> list[str]:
    if path.is_file() and path.suffix.lower() not in _SETTINGS_SUFFIXES:
        return []
    layout = YoloLayout(path)
    return list(layout.sources) if layout.has_labels() else []


def resolve_settings_path(file: Path) -> Path:
    """The data set path for a YAML file: its directory, unless that has other settings too."""
    if not file.is_file() or file.suffix.lower() not in _SETTINGS_SUFFIXES:
        return file
    if not YoloLayout(file).has_labels():
        return file.parent
    with suppress(LimbwiseError):  # Another YAML file is invalid, which does not affect this one.
        if list(YoloLayout(file.parent).settings_files) == [file]:
            return file.parent
    return file


def list_text_files(directory: Path) -> list[Path]:
    return sorted(_iterate_text_files(directory), key=lambda file: file.parts)


def _iterate_text_files(directory: Path) -> Iterator[Path]:
    files = directory.rglob("[!.]*.txt", case_sensitive=False)
    return (file for file in files if file.name.lower() != "classes.txt")
