"""The files of VOC-style data sets: lists of names, and objects in XML."""

import math
from collections import Counter
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from limbwise.data.parsing.json_files import validate_shape
from limbwise.data.parsing.limits import check_depth, read_bytes
from limbwise.data.read_context import ReadContext, read_lines
from limbwise.errors import LimbwiseError


def read_names(path: Path, context: ReadContext) -> list[str]:
    """One name a line. Blank lines are skipped, and repeats are noted and read once."""
    counts = Counter(filter(None, read_lines(path)))
    with context.collect_notes(path) as notes:
        notes["names that are listed again, and read once"] += [
            name for name, count in counts.items() if count > 1
        ]
    return list(counts)


def note_unlisted_files(directory: Path, listed_stems: Iterable[str], context: ReadContext) -> None:
    """Note the XML files in `directory` that no split lists."""
    listed = {stem.casefold() for stem in listed_stems}
    files = sorted(directory.glob("[!.]*.xml", case_sensitive=False))
    with context.collect_notes(directory) as notes:
        notes["label files that belong to no split"] += [
            file.name for file in files if file.stem.casefold() not in listed
        ]


def read_xml(path: Path, file_type: str = "XML") -> Element:
    """Tags lose their namespace. They and attribute names become lower case, except actions."""
    try:
        root = ElementTree.fromstring(read_bytes(path, file_type))
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise LimbwiseError(
            f"{path} is not valid XML: {error}. Check its syntax, and that it is saved as UTF-8."
        ) from error
    check_depth(root, chain.from_iterable, path)
    for parent in root.iter():
        parent.attrib = {name.lower(): value for name, value in parent.items()}
        for child in parent:
            tag = child.tag.rpartition("}")[2]
            child.tag = tag if parent.tag == "actions" else tag.lower()
    return root


def read_size(root: Element) -> tuple[int, int] | None:
    """The image's width and height, if the file states them."""
    width, height = (read_text(root, f"size/{side}") for side in ("width", "height"))
    is_stated = width.isdecimal() and height.isdecimal() and int(width) and int(height)
    return (int(width), int(height)) if is_stated else None


def read_text(element: Element, tag: str) -> str:
    return element.findtext(tag, "").strip().lower()


def parse_flag(text: str | None, name: str, path: Path) -> bool:
    """A missing, empty or `Unspecified` flag is not set."""
    value = (text or "").strip().lower()
    return value not in ("", "unspecified") and validate_shape(
        value, bool, f"{path}: {name} is {text!r}"
    )


def parse_number(text: str | None, name: str, path: Path) -> float:
    try:
        value = float(text or "")
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise LimbwiseError(f"{path}: {name} must be a number such as 12.5, not {text!r}.")
    return value


def read_box(element: Element, path: Path) -> np.ndarray:
    """VOC's corners are 1-based and both inside the box, so its sizes count one more pixel."""
    corners = [
        parse_number(element.findtext(f"bndbox/{name}"), name, path)
        for name in ("xmin", "ymin", "xmax", "ymax")
    ]
    box = np.subtract(corners, (1, 1, 0, 0))
    if (box[2:] < box[:2]).any():
        raise LimbwiseError(
            f"{path}: the bndbox {corners} has a negative size. xmin and ymin must not exceed "
            "xmax and ymax."
        )
    return box
