"""LabelMe: one JSON file of shapes per image."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat

from limbwise.data.formats.base import Format
from limbwise.data.formats.projects.poses import LabelledImage, LabelledPose, create_labelled_file
from limbwise.data.formats.projects.shapes import (
    UNUSED_SHAPES_NOTE,
    Point,
    Rectangle,
    ShapeImage,
    assemble_split,
)
from limbwise.data.parsing.json_files import read_json
from limbwise.data.parsing.paths import (
    SPLIT_WORD,
    contains_strings,
    create_file_locator,
    list_label_files,
)
from limbwise.data.read_context import ReadContext
from limbwise.errors import LimbwiseError
from limbwise.structures.boxes import compute_bounding_box
from limbwise.structures.sample import Split


class _Shape(BaseModel, coerce_numbers_to_str=True):
    label: str
    points: list[tuple[FiniteFloat, FiniteFloat]] = Field(min_length=1)
    shape_type: str | None = None
    group_id: str | None = None


class _File(BaseModel):
    shapes: list[_Shape]
    image_path: str = Field(alias="imagePath")
    width: int | None = Field(None, alias="imageWidth")
    height: int | None = Field(None, alias="imageHeight")


def list_splits(path: Path) -> list[str]:
    files = _find_files(path)
    is_labelme = any(contains_strings(f, '"shapes"', '"imagePath"') for f in chain(*files.values()))
    return list(files) if is_labelme else []


def read_labelme(path: Path, split: str, context: ReadContext) -> Split:
    images = {
        name: _read_files(files, context if name == split else ReadContext(), path)
        for name, files in _find_files(path).items()
    }
    return assemble_split(images[split], path, context, sibling_images=[*chain(*images.values())])


def _find_files(path: Path) -> dict[str, list[Path]]:
    """A subdirectory with the name of a role is a split. All other files are for training."""
    files: dict[str, list[Path]] = {}
    for file in list_label_files(path, ".json"):
        is_split = file.parent.parent == path and SPLIT_WORD.match(file.parent.name)
        files.setdefault(file.parent.name if is_split else "train", []).append(file)
    return files


def _read_files(files: list[Path], context: ReadContext, origin: Path) -> list[ShapeImage]:
    images = []
    with context.collect_notes(origin) as notes:
        for file in files:
            with context.collect_errors():
                content = read_json(file, _File, "a LabelMe file")
                image = ShapeImage(str(file), partial(_create_image, file, content))
                for shape in content.shapes:
                    label, group = shape.label.strip(), shape.group_id
                    if shape.shape_type == "point":
                        image.points.append(Point(label, shape.points[0], group))
                    elif shape.shape_type == "rectangle":
                        box = compute_bounding_box(np.array(shape.points))
                        image.rectangles.append(Rectangle(label, box, group))
                    else:
                        notes[UNUSED_SHAPES_NOTE].append(file.name)
                images.append(image)
    return images


def _create_image(file: Path, content: _File, poses: Sequence[LabelledPose]) -> LabelledImage:
    path = create_file_locator([file.parent, file.parent.parent])(content.image_path)
    if path is None:
        raise LimbwiseError(
            f"{file} labels {content.image_path}, which is missing. Put it in {file.parent}."
        )
    size = (content.width, content.height) if content.width and content.height else None
    return create_labelled_file(f"{file.parent.name}/{file.stem}", path, poses, size)


FORMAT = Format("labelme", "a .json with shapes per image (LabelMe)", list_splits, read_labelme)
