"""Writing one of DeepLabCut's tables, as CSV and as its HDF5 twin."""

import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from limbwise.data.parsing.tables import escape_cell
from limbwise.errors import LimbwiseError

LABEL_AXES = ("x", "y")
RESULT_AXES = ("x", "y", "likelihood")
_HDF5_KEY = "df_with_missing"


def write_table(
    csv_path: Path,
    hdf5_path: Path,
    scorer: str,
    individuals: Sequence[str] | None,
    body_parts: Sequence[str],
    axes: Sequence[str],
    blocks: Iterable[Sequence[tuple[Any, np.ndarray]]],
) -> None:
    """A row is its index and its (individuals, body parts, axes) values. Blocks bound memory."""
    import pandas as pd
    import tables

    levels = {
        "scorer": [scorer],
        "individuals": individuals,
        "bodyparts": body_parts,
        "coords": axes,
    }
    present = {name: values for name, values in levels.items() if values is not None}
    columns = pd.MultiIndex.from_product(present.values(), names=list(present))
    escaped_columns = columns.map(_escape_label)
    with (
        csv_path.open("w", encoding="utf-8", newline="") as file,
        # The format stores the column names as pickles, and DeepLabCut reads no other.
        warnings.catch_warnings(action="ignore"),
        pd.HDFStore(hdf5_path, "w") as store,
    ):
        for number, rows in enumerate(blocks):
            labels, values = zip(*rows, strict=True)
            table = pd.DataFrame(np.reshape(values, (len(rows), -1)), pd.Index(labels), columns)
            # A table that grows cannot have multi-level labels on both axes.
            is_appendable = table.index.nlevels == 1
            try:
                store.put(
                    _HDF5_KEY,
                    table,
                    format="table" if is_appendable else "fixed",
                    append=is_appendable,
                    index=False,
                    track_times=False,
                )
            except tables.HDF5ExtError as error:
                raise LimbwiseError(
                    f"DeepLabCut's HDF5 table cannot be written with {len(columns)} columns. Check "
                    "the free disk space, limit the identities with --max-instances, or choose "
                    "another --format."
                ) from error
            table = table.set_axis(escaped_columns, axis=1).set_axis(table.index.map(_escape_label))
            table.to_csv(file, header=not number, lineterminator="\n")


def _escape_label(label: Any) -> Any:
    if isinstance(label, tuple):
        return tuple(map(_escape_label, label))
    return escape_cell(label) if isinstance(label, str) else label
