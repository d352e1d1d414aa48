"""CVAT's XML, for images and for video, with skeletons or with grouped points and boxes."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from limbwise.data.formats.base import Format
from limbwise.data.formats.projects.poses import LabelledImage, LabelledPose, create_labelled_file
from limbwise.data.formats.projects.shapes import (
    UNUSED_SHAPES_NOTE,
    Point,
    Rectangle,
    ShapeImage,
    assemble_split,
)
from limbwise.data.parsing.paths import (
    contains_strings,
    create_file_locator,
    list_label_files,
    name_splits,
)
from limbwise.data.parsing.xml_files import parse_flag, parse_number, read_xml
from limbwise.data.read_context import ReadContext, RecordNotes
from limbwise.errors import LimbwiseError
from limbwise.media.sources import VideoFrame
from limbwise.structures.sample import Split

_SVG_ELEMENT = re.compile(r"<(?:line|circle)\b[^<>]*>")
_SVG_ATTRIBUTE = re.compile(r'\bdata-([a-z-]{1,20})="([^"]*)"')


def list_splits(path: Path) -> list[str]:
    return list(_find_files(path))


def read_cvat(path: Path, split: str, context: ReadContext) -> Split:
    files = _find_files(path)
    readers = {
        name: _FileReader(file, context if name == split else ReadContext())
        for name, file in files.items()
    }
    root = readers[split].root
    names = [name.text.strip() for name in root.iterfind("meta//label/name") if name.text]
    links = [link for svg in root.iterfind("meta//label/svg") for link in _parse_links(svg)]
    siblings = list(chain.from_iterable(reader.images for reader in readers.values()))
    return assemble_split(readers[split].images, files[split], context, names, links, siblings)


def _find_files(path: Path) -> dict[str, Path]:
    files = list_label_files(path, ".xml")
    return name_splits(path, [file for file in files if contains_strings(file, "<annotations>")])


def _parse_links(svg: Element) -> Iterator[tuple[str, str]]:
    elements = [dict(_SVG_ATTRIBUTE.findall(tag)) for tag in _SVG_ELEMENT.findall(svg.text or "")]
    names = {each.get("node-id"): each["label-name"] for each in elements if "label-name" in each}
    for element in elements:
        start, end = (names.get(element.get(key, "")) for key in ("node-from", "node-to"))
        if start and end:
            yield start, end


class _FileReader:
    def __init__(self, file: Path, context: ReadContext) -> None:
        self._file = file
        self._locate_file = create_file_locator([file.parent / "images", file.parent])
        self.root = read_xml(file, "CVAT XML")
        self.images: list[ShapeImage] = []
        with context.collect_notes(file) as notes:
            for element in self.root.iterfind("image"):
                with context.collect_errors():
                    location = f"{file}: image {element.get('name')}"
                    image = ShapeImage(location, partial(self._create_image, element))
                    for shape in element:
                        self._add_shape(image, shape, shape, notes)
                    self.images.append(image)
            with context.collect_errors():
                self._read_tracks(notes)

    def _read_tracks(self, notes: RecordNotes) -> None:
        tracks = self.root.findall("track")
        if len({track.get("task_id") for track in tracks}) > 1:
            raise LimbwiseError(f"{self._file} has tracks of several tasks. Export each task.")
        frames: dict[int, ShapeImage] = {}
        for track in tracks:
            for shape in track:
                index = int(parse_number(shape.get("frame"), "frame", self._file))
                if index not in frames:
                    location = f"{self._file}: frame {index}"
                    frames[index] = ShapeImage(location, partial(self._create_frame, index))
                self._add_shape(frames[index], shape, track, notes)
        self.images += [frames[index] for index in sorted(frames)]

    def _add_shape(
        self, image: ShapeImage, shape: Element, owner: Element, notes: RecordNotes
    ) -> None:
        """`owner` holds the label and the group: it is the shape's track, or else the shape."""
        if self._has_flag(shape, "outside"):
            return
        label = owner.get("label", "").strip()
        group: object = owner.get("group_id") if owner.get("group_id") != "0" else None
        track_id = owner.get("id") if owner is not shape else None
        if shape.tag == "box":
            keys = ("xtl", "ytl", "xbr", "ybr")
            box = np.array([parse_number(shape.get(key), key, self._file) for key in keys])
            _add_rectangle(image, Rectangle(label, box, group, track_id))
        elif shape.tag == "skeleton":
            group = group or id(shape)
            _add_rectangle(image, Rectangle(label, None, group, track_id))
            for child in shape.iterfind("points"):
                if not self._has_flag(child, "outside"):
                    image.points += self._parse_points(child, child.get("label", ""), group)
        elif shape.tag == "points":
            points = self._parse_points(shape, label, group)
            if len(points) > 1:  # One shape holds a whole pose, in keypoint order.
                group = group or id(shape)
                _add_rectangle(image, Rectangle(label, None, group, track_id))
                points = [
                    p._replace(name=f"keypoint_{i}", group=group) for i, p in enumerate(points)
                ]
            image.points += points
        else:
            notes[UNUSED_SHAPES_NOTE].append(image.location)

    def _parse_points(self, shape: Element, name: str, group: object) -> list[Point]:
        occluded = self._has_flag(shape, "occluded")
        points = []
        for pair in shape.get("points", "").split(";"):
            x, y = (parse_number(text, "points", self._file) for text in pair.partition(",")[::2])
            points.append(Point(name.strip(), (x, y), group, occluded))
        return points

    def _has_flag(self, shape: Element, name: str) -> bool:
        return parse_flag(shape.get(name), name, self._file)

    def _create_image(self, element: Element, poses: Sequence[LabelledPose]) -> LabelledImage:
        name = element.get("name", "")
        path = self._locate_image(name, element.get("subset", ""))
        if path is None:
            raise LimbwiseError(
                f"{self._file} labels {name}, which is missing. Export with 'Save images'."
            )
        width, height = (element.get(side, "") for side in ("width", "height"))
        size = (int(width), int(height)) if width.isdecimal() and height.isdecimal() else None
        return create_labelled_file(name, path, poses, size)

    def _create_frame(self, index: int, poses: Sequence[LabelledPose]) -> LabelledImage:
        name = f"frame_{index:06d}"
        if path := self._locate_image(name, ""):
            return create_labelled_file(name, path, poses)
        source = self.root.findtext("meta//source", "").strip()
        if (video := self._locate_file(source)) is None:
            raise LimbwiseError(
                f"{self._file} labels the video {source}, which is missing. Put it in "
                f"{self._file.parent}, or export with 'Save images'."
            )
        return LabelledImage(name, VideoFrame(video, index), poses, None, video.stem, index)

    def _locate_image(self, name: str, subset: str) -> Path | None:
        """A video task's frames are listed without a suffix."""
        paths = (self._locate_file(f"{subset}/{name}{suffix}") for suffix in ("", ".png", ".jpg"))
        return next(filter(None, paths), None)


def _add_rectangle(image: ShapeImage, rectangle: Rectangle) -> None:
    """A skeleton and a box in one group are one instance, with the skeleton's label."""
    for index, other in enumerate(image.rectangles):
        is_pair = (other.box is None) != (rectangle.box is None)
        if is_pair and other.group is not None and other.group == rectangle.group:
            skeleton, boxed = (other, rectangle) if other.box is None else (rectangle, other)
            image.rectangles[index] = skeleton._replace(box=boxed.box)
            return
    image.rectangles.append(rectangle)


FORMAT = Format("cvat", "an .xml with <annotations> (CVAT)", list_splits, read_cvat)
