"""Label Studio's JSON export: a list of tasks, with positions in percent of the image's size."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
from pydantic import AliasChoices, BaseModel, Field, FiniteFloat, PositiveInt
from scipy.cluster.hierarchy import DisjointSet

from limbwise.data.formats.base import Format
from limbwise.data.formats.projects.poses import LabelledImage, LabelledPose, create_labelled_file
from limbwise.data.formats.projects.shapes import (
    UNUSED_SHAPES_NOTE,
    Point,
    Rectangle,
    ShapeImage,
    assemble_split,
)
from limbwise.data.parsing.json_files import read_json, validate_shape
from limbwise.data.parsing.paths import (
    contains_strings,
    create_file_locator,
    list_label_files,
    name_splits,
)
from limbwise.data.read_context import ReadContext, RecordNotes
from limbwise.errors import LimbwiseError
from limbwise.media.images import is_image
from limbwise.structures.boxes import convert_xywh_to_box
from limbwise.structures.sample import Split

_UPLOAD_PREFIX = re.compile(r"(?<=/)[0-9a-f]{8}-(?=[^/]*$)")
_REGION_TYPES = ("keypointlabels", "rectanglelabels")


class _Value(BaseModel, coerce_numbers_to_str=True):
    x: FiniteFloat
    y: FiniteFloat
    width: FiniteFloat = Field(0, ge=0)
    height: FiniteFloat = Field(0, ge=0)
    rotation: FiniteFloat = 0
    labels: list[str] = Field(min_length=1, validation_alias=AliasChoices(*_REGION_TYPES))


class _Region(BaseModel, coerce_numbers_to_str=True):
    id: str | None = None
    parent_id: str | None = Field(None, alias="parentID")
    original_width: PositiveInt
    original_height: PositiveInt
    value: _Value


class _Annotation(BaseModel):
    result: list[dict[str, Any]] = []
    was_cancelled: bool = False


class _Task(BaseModel):
    data: dict[str, Any]
    annotations: list[_Annotation] = Field(
        [], validation_alias=AliasChoices("annotations", "completions")
    )
    predictions: list[Any] = []


def list_splits(path: Path) -> list[str]:
    return list(_find_files(path))


def read_label_studio(path: Path, split: str, context: ReadContext) -> Split:
    files = _find_files(path)
    images = {
        name: _read_file(file, context if name == split else ReadContext())
        for name, file in files.items()
    }
    siblings = list(chain(*images.values()))
    return assemble_split(images[split], files[split], context, sibling_images=siblings)


def _find_files(path: Path) -> dict[str, Path]:
    files = list_label_files(path, ".json")
    return name_splits(path, [file for file in files if contains_strings(file, '"keypointlabels"')])


def _read_file(file: Path, context: ReadContext) -> list[ShapeImage]:
    locate_file = create_file_locator([file.parent, file.parent / "images", file.parent.parent])
    images = []
    with context.collect_notes(file) as notes:
        for number, entry in enumerate(read_json(file, list[Any], "a Label Studio JSON export")):
            with context.collect_errors():
                location = f"{file}: task {number}"
                task = validate_shape(entry, _Task, location)
                notes["predictions, which are not labels"] += [f"task {number}"] * len(
                    task.predictions
                )
                images.append(_parse_task(task, location, locate_file, notes))
    return images


def _parse_task(
    task: _Task, location: str, locate_file: Callable[[str], Path | None], notes: RecordNotes
) -> ShapeImage:
    annotations = [each for each in task.annotations if each.result and not each.was_cancelled]
    if len(annotations) > 1:
        notes["tasks with several annotations, of which the last is read"].append(location)
    results = annotations[-1].result if annotations else []
    regions = [
        (result["type"], validate_shape(result, _Region, location))
        for result in results
        if result.get("type") in _REGION_TYPES
    ]
    links = [(r.id, r.parent_id) for _, r in regions if r.parent_id]
    links += [(str(r.get("from_id")), str(r.get("to_id"))) for r in results if "from_id" in r]
    notes[UNUSED_SHAPES_NOTE] += [location] * sum(
        result.get("type") not in (*_REGION_TYPES, "relation") for result in results
    )
    groups = DisjointSet(chain(*links))
    for link in links:
        groups.merge(*link)
    group_by_id = {region_id: groups[region_id] for region_id in groups}

    size = next(((r.original_width, r.original_height) for _, r in regions), None)
    image = ShapeImage(location, partial(_create_image, task, location, locate_file, size))
    for region_type, region in regions:
        value = region.value
        scale = np.array([region.original_width, region.original_height]) / 100
        x, y, width, height = np.tile(scale, 2) * (value.x, value.y, value.width, value.height)
        label = value.labels[0].strip()
        group = group_by_id.get(region.id)
        if region_type == "keypointlabels":
            image.points.append(Point(label, (x, y), group))
        elif value.rotation:
            raise LimbwiseError(f"{location} has a rotated rectangle. Draw it upright.")
        else:
            box = convert_xywh_to_box(x, y, width, height)
            image.rectangles.append(Rectangle(label, box, group))
    return image


def _create_image(
    task: _Task,
    location: str,
    locate_file: Callable[[str], Path | None],
    size: tuple[int, int] | None,
    poses: Sequence[LabelledPose],
) -> LabelledImage:
    """A task names its image by a URL, which is looked up among local files and never fetched."""
    urls = (value for value in task.data.values() if isinstance(value, str))
    names = [unquote(url.rpartition("?d=")[2].partition("?")[0]) for url in urls]
    name = next((name for name in names if is_image(Path(name))), "an unnamed image")
    if (path := locate_file(name) or locate_file(_UPLOAD_PREFIX.sub("", name))) is None:
        raise LimbwiseError(
            f"{location} labels {name}, which is missing. Put it beside the export, or in images/."
        )
    return create_labelled_file(name, path, poses, size)


FORMAT = Format(
    "label-studio", "a .json with keypointlabels (Label Studio)", list_splits, read_label_studio
)
