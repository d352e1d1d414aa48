"""CSV files as spreadsheets save them, and text that a spreadsheet will not run as a formula."""

import csv
import math
import re
from pathlib import Path

from limbwise.data.read_context import read_lines
from limbwise.errors import LimbwiseError

_DELIMITERS = ",;\t"
_FORMULA = re.compile(r"'*[-=+@\t\r]")


def read_rows(path: Path) -> dict[int, list[str]]:
    """The rows that hold text, by 1-based line number. The first line shows the delimiter."""
    lines = read_lines(path, keep_indentation=True)
    delimiter = max(_DELIMITERS, key=next(filter(str.strip, lines), "").count)
    reader = csv.reader(lines, delimiter=delimiter)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise LimbwiseError(f"{path}: line {reader.line_num} is not CSV: {error}.") from error
    return {number: row for number, row in rows if any(row)}


def parse_coordinate(cell: str, location: str) -> float:
    """NaN for an empty cell. The decimal mark may be a comma."""
    try:
        value = math.nan if cell.lower() in ("", "na", "n/a") else float(cell.replace(",", "."))
    except ValueError:
        value = math.inf
    if math.isinf(value):
        raise LimbwiseError(f"{location} must be empty or a number such as 12.5, not {cell!r}.")
    return value


def escape_cell(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def unescape_cell(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell
