"""DeepLabCut's table of labels: header rows, and then one row per image."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from limbwise.data.parsing.limits import check_keypoint_count
from limbwise.data.parsing.tables import parse_coordinate, read_rows, unescape_cell
from limbwise.data.read_context import ReadContext
from limbwise.errors import LimbwiseError

_HEADER_NAMES = ("scorer", "individuals", "bodyparts", "coords")

type Column = tuple[str | None, str]
"""An individual, which is None in a single-animal project, and a body part."""


class LabelTable(NamedTuple):
    columns: list[Column]
    rows: list[tuple[str, np.ndarray]]
    """Each image's recorded path, and its (columns, 2) positions."""


def read_label_table(path: Path, context: ReadContext) -> LabelTable:
    rows = read_rows(path)
    header: dict[str, list[str]] = {}
    for number, row in list(rows.items())[: len(_HEADER_NAMES)]:
        if row[0].lower() in _HEADER_NAMES:
            header[row[0].lower()] = rows.pop(number)
    index_width, cell_indices = _parse_header(header, path)
    width = max(max(pair) for pair in cell_indices.values()) + 1

    table = LabelTable(list(cell_indices), [])
    for number, row in rows.items():
        location = f"{path}: line {number}"
        with context.collect_errors():
            if any(row[width:]) or not row[0]:
                raise LimbwiseError(
                    f"{location} must hold an image's path and at most {width - index_width} "
                    "coordinates, as the header does."
                )
            cells = row + [""] * (width - len(row))
            positions = [
                [parse_coordinate(cells[i], f"{location}, column {i + 1}") for i in pair]
                for pair in cell_indices.values()
            ]
            if (np.isnan(positions).sum(axis=1) == 1).any():
                raise LimbwiseError(f"{location} has a keypoint with only one of x and y.")
            name = "/".join(map(unescape_cell, filter(None, cells[:index_width])))
            table.rows.append((name, np.array(positions)))
    return table


def _parse_header(header: dict[str, list[str]], path: Path) -> tuple[int, dict[Column, list[int]]]:
    """The number of cells that an image's path takes, and the cell indices of each x and y."""
    if not {"bodyparts", "coords"} <= header.keys():
        raise LimbwiseError(
            f"{path} is not a DeepLabCut table: it needs rows that start with bodyparts and coords."
        )
    axes = {index: cell.lower() for index, cell in enumerate(header["coords"]) if index and cell}
    if "likelihood" in axes.values():
        raise LimbwiseError(
            f"{path} has likelihoods, so it holds a model's predictions and not labels. "
            "Give the project, or its CollectedData file."
        )
    parts = dict(enumerate(header["bodyparts"]))
    individuals = dict(enumerate(header.get("individuals", ())))
    cells: dict[Column, list[tuple[str, int]]] = {}
    for index, axis in axes.items():
        individual = unescape_cell(individuals.get(index, "")) if individuals else None
        column = individual, unescape_cell(parts.get(index, ""))
        cells.setdefault(column, []).append((axis, index))
    for (individual, part), pair in cells.items():
        if sorted(axis for axis, _ in pair) != ["x", "y"] or "" in (individual, part):
            raise LimbwiseError(
                f"{path}: column {pair[0][1] + 1} needs a name in each header row, and each body "
                "part needs one column x and one column y."
            )
    if not cells:
        raise LimbwiseError(f"{path} has no columns x and y.")
    check_keypoint_count(len({part for _, part in cells}), path)
    return min(axes), {column: [i for _, i in sorted(pair)] for column, pair in cells.items()}
