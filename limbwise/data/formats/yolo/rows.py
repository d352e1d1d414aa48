"""Parsing the rows of YOLO-pose label files: a class, a box and keypoints."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from limbwise.data.formats.categories import (
    OTHER_KEYPOINTS_NOTE,
    get_category_label,
    is_too_small,
)
from limbwise.data.formats.keypoint_labels import decode_keypoints, decode_occlusion
from limbwise.data.formats.yolo.layout import YoloLayout
from limbwise.data.formats.yolo.subject import choose_skeleton
from limbwise.data.parsing.limits import check_keypoint_count
from limbwise.data.read_context import ReadContext, RecordNotes, read_lines
from limbwise.errors import LimbwiseError
from limbwise.structures.sample import Instance
from limbwise.structures.skeleton import PERSON

_BOX_COLUMNS = 5
_MAX_BOX_FRACTION = 1.5
_MAX_MEDIAN_COORDINATE = 2
_PROBE_FILE_COUNT = 200
_BOX_TOLERANCE = 0.01


class RowParser:
    """Turns label rows into instances, by the settings of a data set."""

    def __init__(self, layout: YoloLayout, context: ReadContext) -> None:
        self._origin = layout.origin
        self._classes = layout.settings.classes
        self._keypoint_count, self._value_count = (
            layout.settings.kpt_shape or _infer_keypoint_shape(layout, context)
        )
        if self._keypoint_count < 1 or self._value_count not in (2, 3):
            raise LimbwiseError(f"{self._origin}: kpt_shape must be [keypoints, 2 or 3].")
        check_keypoint_count(self._keypoint_count, f"{self._origin}: kpt_shape")
        subjects, self.skeleton = choose_skeleton(layout, self._keypoint_count, context)
        self.labels = {
            number: get_category_label(name, subjects) for number, name in self._classes.items()
        }
        self.seen_classes: set[int] = set()

    def parse_row(
        self, line: str, size: tuple[int, int], file: Path, number: int, notes: RecordNotes
    ) -> Instance:
        location = f"{file}: line {number}"
        record = f"{file.name} line {number}"
        row = _parse_numbers(line, location)
        self._check_row(row, location)
        self.seen_classes.add(int(row[0]))
        label = self.labels.get(int(row[0]), PERSON)
        centre = row[1:3] * size
        half_size = row[3:5] * size / 2
        box = np.concatenate([centre - half_size, centre + half_size])
        points = row[_BOX_COLUMNS:].reshape(-1, self._value_count)
        keypoints = None
        occluded = None
        if label == PERSON and len(points):
            fractions = decode_keypoints(points, notes, record)
            extents = np.abs(fractions[np.isfinite(fractions[:, 0])]).max(axis=1)
            if len(extents) and np.median(extents) > _MAX_MEDIAN_COORDINATE:
                raise LimbwiseError(
                    f"{location}: its keypoints reach {extents.max():g}, but must be fractions of "
                    "the image, from 0 to 1. Divide pixels by the image's width and height."
                )
            keypoints = fractions * size
            occluded = decode_occlusion(points)
        elif points.any():
            notes[OTHER_KEYPOINTS_NOTE].append(record)
        return Instance(
            box, label, keypoints, difficult=is_too_small(box, self.skeleton), occluded=occluded
        )

    def _check_row(self, row: np.ndarray, location: str) -> None:
        expected = _BOX_COLUMNS + self._keypoint_count * self._value_count
        if len(row) not in (_BOX_COLUMNS, expected):
            raise LimbwiseError(
                f"{location} has {len(row)} numbers. A class, a box and "
                f"{self._keypoint_count} keypoints of {self._value_count} values make {expected}."
            )
        if not (np.abs(row[1:_BOX_COLUMNS]) <= _MAX_BOX_FRACTION).all() or row[3:5].min() < 0:
            raise LimbwiseError(
                f"{location}: its box must be in fractions of the image, from 0 to 1."
            )
        if self._classes and row[0] not in self._classes:
            raise LimbwiseError(
                f"{location} has class {row[0]:g}, which {self._origin} does not name."
            )
        if row[0] < 0 or not row[0].is_integer():
            raise LimbwiseError(f"{location} has class {row[0]:g}. A class is an integer from 0.")


def _parse_numbers(line: str, location: str) -> np.ndarray:
    # A comma separates only where points mark the decimals.
    words = line.replace(";", " ").replace(",", " " if "." in line else ",").split()
    try:
        return np.array(words, float)
    except ValueError as error:
        raise LimbwiseError(f"{location} must hold numbers such as 0.25: {error}.") from error


def _infer_keypoint_shape(layout: YoloLayout, context: ReadContext) -> tuple[int, int]:
    """Three values a keypoint if every third number is a visibility flag, or if two cannot be."""
    files = [file for file in layout.list_label_files() if file.is_file() and file.stat().st_size]
    rows_by_length: dict[int, list[np.ndarray]] = defaultdict(list)
    probe_context = ReadContext()
    for file in files[:_PROBE_FILE_COUNT]:
        with probe_context.collect_errors():
            for number, line in enumerate(read_lines(file), start=1):
                row = _parse_numbers(line, f"{file}: line {number}")
                if len(row) > _BOX_COLUMNS:
                    rows_by_length[len(row) - _BOX_COLUMNS].append(row)
    length = max(rows_by_length, key=lambda length: len(rows_by_length[length]), default=0)
    rows = np.array(rows_by_length[length]).reshape(-1, _BOX_COLUMNS + length)
    has_flags = np.isin(rows[:, _BOX_COLUMNS + 2 :: 3], (0, 1, 2)).all()
    values = 3 if length % 3 == 0 and (has_flags or length % 2) else 2
    if not length or length % values:
        probe_context.raise_problems()
        raise LimbwiseError(
            f"The labels in {layout.root} have {length} numbers after each box, which makes no "
            "keypoints of 2 or 3 values. Export them as YOLO-pose."
        )
    shape = f"[{length // values}, {values}]"
    if values == 2 and _are_points_outside_boxes(rows):
        raise LimbwiseError(
            f"{layout.origin} has no kpt_shape, and read as {shape}, most keypoints lie outside "
            "their boxes. If the rows are rotated boxes or polygons, export them as YOLO-pose. "
            "Otherwise set kpt_shape in data.yaml."
        )
    context.add_note(
        f"{layout.origin} has no kpt_shape. It is guessed from the rows to be {shape}."
    )
    return length // values, values


def _are_points_outside_boxes(rows: np.ndarray) -> bool:
    """Whether most labelled points are, with `rows` read as a box and pairs of x, y."""
    points = rows[:, _BOX_COLUMNS:].reshape(len(rows), -1, 2)
    distances = np.abs(points - rows[:, None, 1:3])
    is_outside = (distances > rows[:, None, 3:5] / 2 + _BOX_TOLERANCE).any(axis=2)
    is_labelled = (points > 0).any(axis=2)
    return bool(2 * (is_outside & is_labelled).sum() > is_labelled.sum())
