"""DeepLabCut projects: `config.yaml`, and a table of labels beside each video's frames."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from limbwise.data.formats.base import Format
from limbwise.data.formats.projects.deeplabcut_table import Column, LabelTable, read_label_table
from limbwise.data.formats.projects.poses import (
    LabelledPose,
    build_split,
    create_labelled_file,
    create_project_skeleton,
)
from limbwise.data.parsing.json_files import CaseInsensitiveModel, validate_shape
from limbwise.data.parsing.paths import create_file_locator, create_path_resolver
from limbwise.data.parsing.yaml_files import read_yaml
from limbwise.data.read_context import ReadContext
from limbwise.errors import LimbwiseError
from limbwise.structures.sample import Split

LABEL_DIRECTORY = "labeled-data"
CONFIG_FILE = "config.yaml"
UNIQUE_INDIVIDUAL = "single"
"""The individual that holds a multi-animal project's unique body parts."""

# An unused list is empty, or a word such as `MULTI!`.
_LIST_OR_EMPTY = BeforeValidator(lambda value: value if isinstance(value, list) else [])


class _ProjectConfig(CaseInsensitiveModel):
    scorer: Any = None
    bodyparts: Annotated[list[str], _LIST_OR_EMPTY] = Field([])
    multianimalbodyparts: Annotated[list[str], _LIST_OR_EMPTY] = Field([])
    uniquebodyparts: Annotated[list[str], _LIST_OR_EMPTY] = Field([])
    skeleton: Annotated[list[tuple[str, str]], _LIST_OR_EMPTY] = Field([])


def list_splits(path: Path) -> list[str]:
    return list(_find_splits(path))


def read_deeplabcut(path: Path, split: str, context: ReadContext) -> Split:
    path = _find_splits(path)[split]
    root = _find_project_root(path)
    config = _read_config(root)
    tables = {}
    for file in _list_tables(path, root, config, context):
        with context.collect_errors():
            tables[file] = read_label_table(file, context)
    reads_unique = (context.category or "").strip().lower() == UNIQUE_INDIVIDUAL
    names = _order_body_parts(config, list(tables.values()), reads_unique)
    if not names:
        context.raise_problems()
    skeleton = create_project_skeleton(path, names, config.skeleton, context)

    images = {}
    with context.collect_notes(path) as notes:
        for file, table in tables.items():
            locate_file = create_file_locator([file.parent])
            locate_in_project = create_file_locator([root])
            for name, positions in table.rows:
                poses, other_count = _create_poses(table.columns, positions, names, reads_unique)
                notes[
                    "labels that are not read because a model has one skeleton (the category "
                    f"{UNIQUE_INDIVIDUAL} selects the unique body parts)"
                ] += [name] * other_count
                if not poses:
                    notes["rows without labels, which are left out"].append(name)
                elif (image := locate_in_project(name) or locate_file(name)) is None:
                    context.problems.append(f"{file} labels {name}, which is missing.")
                elif image in images:
                    context.problems.append(
                        f"{file} labels {image} again. Keep one row for each image."
                    )
                else:
                    images[image] = create_labelled_file(
                        f"{image.parent.name}/{image.name}", image, poses
                    )
    return build_split(list(images.values()), skeleton, path, context)


def _find_splits(path: Path) -> dict[str, Path]:
    """A project, or a part of it, is one split. A directory may hold several."""
    if path.is_file():
        is_table = path.suffix.lower() == ".csv" or path.match("CollectedData*.h5")
        return {"train": path} if is_table else {}
    if _find_label_directory(path) or _find_project_root(path) != path or _glob_tables(path):
        return {"train": path}
    return {child.name: child for child in sorted(path.iterdir()) if _find_label_directory(child)}


def _find_label_directory(root: Path) -> Path | None:
    directory = root / LABEL_DIRECTORY
    with suppress(PermissionError):
        if root.is_dir() and (directory := create_path_resolver()(directory)).is_dir():
            return directory
    return None


def _find_project_root(path: Path) -> Path:
    directory = path.parent if path.is_file() else path
    for candidate in (directory, directory.parent):
        if candidate.name.lower() == LABEL_DIRECTORY:
            return candidate.parent
    return directory


def _read_config(root: Path) -> _ProjectConfig:
    file = create_path_resolver()(root / CONFIG_FILE)
    if not file.is_file():
        candidates = list(root.glob("[!.]*config*.yaml", case_sensitive=False))
        if len(candidates) != 1:
            return _ProjectConfig()
        file = candidates[0]
    return validate_shape(read_yaml(file) or {}, _ProjectConfig, str(file))


def _glob_tables(directory: Path) -> list[Path]:
    files = directory.glob("CollectedData*", case_sensitive=False)
    return sorted(file for file in files if file.suffix.lower() in (".csv", ".h5"))


def _list_tables(
    path: Path, root: Path, config: _ProjectConfig, context: ReadContext
) -> list[Path]:
    """The CSV files to read. Their HDF5 twins are not read, because pandas would unpickle them."""
    if path.suffix.lower() == ".csv" and path.is_file():
        return [path]
    directory = path.parent if path.is_file() else path
    groups = [[path] if path.suffix.lower() == ".h5" else _glob_tables(directory)]
    if (labels := _find_label_directory(root)) and directory in (root, labels):
        groups = list(map(_glob_tables, sorted(labels.iterdir())))
    resolve_path = create_path_resolver()
    tables = []
    with context.collect_notes(path) as notes:
        for group in filter(None, groups):
            files = list(dict.fromkeys(resolve_path(file.with_suffix(".csv")) for file in group))
            own = [f for f in files if f.stem.lower() == f"collecteddata_{config.scorer}".lower()]
            if own:
                notes["tables of other scorers, which are not read"] += [
                    f"{file.parent.name}/{file.name}" for file in files if file not in own
                ]
            file, *others = own or files
            if others:
                context.problems.append(
                    f"{file.parent} has the tables of several scorers. Set scorer in "
                    f"{CONFIG_FILE}, or give one CSV file as the data set."
                )
            elif not file.is_file():
                context.problems.append(
                    f"{file} is missing, and its .h5 file is not read because it can run code. "
                    "Save these labels again in DeepLabCut, which writes both."
                )
            else:
                tables.append(file)
    if not any(groups):
        raise LimbwiseError(f"{path} has no CollectedData file. Label some frames first.")
    return tables


def _is_selected(individual: str | None, reads_unique: bool) -> bool:
    return ((individual or "").lower() == UNIQUE_INDIVIDUAL) == reads_unique


def _order_body_parts(
    config: _ProjectConfig, tables: Sequence[LabelTable], reads_unique: bool
) -> list[str]:
    """Those that have columns, in the order of the settings and then of the tables."""
    labelled = dict.fromkeys(
        part
        for table in tables
        for individual, part in table.columns
        if _is_selected(individual, reads_unique)
    )
    configured = [*config.bodyparts, *config.multianimalbodyparts, *config.uniquebodyparts]
    return [name for name in dict.fromkeys([*configured, *labelled]) if name in labelled]


def _create_poses(
    columns: Sequence[Column], positions: np.ndarray, names: Sequence[str], reads_unique: bool
) -> tuple[list[LabelledPose], int]:
    """One row's poses, and its number of labels that belong to the other skeleton."""
    poses: dict[str | None, np.ndarray] = {}
    other_count = 0
    for (individual, part), position in zip(columns, positions, strict=True):
        if np.isnan(position[0]):
            continue
        if not _is_selected(individual, reads_unique):
            other_count += 1
            continue
        keypoints = poses.setdefault(individual, np.full((len(names), 2), np.nan))
        keypoints[names.index(part)] = position
    return [LabelledPose(points, track_id=name) for name, points in poses.items()], other_count


FORMAT = Format(
    "deeplabcut", "labeled-data/ or a CollectedData .csv (DeepLabCut)", list_splits, read_deeplabcut
)
