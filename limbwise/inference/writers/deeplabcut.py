"""DeepLabCut's result tables, as CSV and HDF5: one pair per video, and one for all images."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, groupby
from pathlib import Path
from typing import Any

import numpy as np

from limbwise.data.writers.deeplabcut_table import RESULT_AXES, write_table
from limbwise.inference.writers.base import ResultInfo, assign_output_stems
from limbwise.inference.writers.spooling import FrameRecord, SpooledInput, SpoolingWriter
from limbwise.media.video import is_video
from limbwise.runtime.outputs import stage_output
from limbwise.structures.skeleton import Skeleton

_SCORER = "DLC_limbwise"  # SimBA takes a video's name from the part of a file name before DLC_.
_ROWS_PER_BLOCK = 1000


class DeepLabCutWriter(SpoolingWriter):
    format_name = "dlc"

    def __init__(self, output_directory: Path, input_paths: Sequence[Path]) -> None:
        super().__init__(output_directory, input_paths)
        videos = list(filter(is_video, input_paths))
        self._image_table = Path("images.csv")
        tables = [self._image_table] * (len(videos) < len(input_paths)) + videos
        self._paths = {
            table: [output_directory / f"{stem}{_SCORER}{suffix}" for suffix in (".csv", ".h5")]
            for table, stem in assign_output_stems(tables).items()
        }

    def list_output_paths(self) -> list[Path]:
        return [path for paths in self._paths.values() for path in paths]

    def write_records(
        self,
        records: Iterator[FrameRecord],
        inputs: dict[Path, SpooledInput],
        skeleton: Skeleton,
        info: ResultInfo,
    ) -> None:
        for table, group in groupby(records, lambda record: self._get_table(record.path)):
            members = [each for path, each in inputs.items() if self._get_table(path) == table]
            count = info.max_instances or max(
                max(1, each.track_count, each.instance_count) for each in members
            )
            rows = _iterate_rows(group, count, len(skeleton.keypoints))
            csv_path, hdf5_path = self._paths[table]
            with stage_output(csv_path) as csv_file, stage_output(hdf5_path) as hdf5_file:
                write_table(
                    csv_file,
                    hdf5_file,
                    _SCORER + "_filtered" * info.is_filtered,
                    [f"individual{number + 1}" for number in range(count)] if count > 1 else None,
                    skeleton.keypoints,
                    RESULT_AXES,
                    # Strings of differing lengths cannot be appended to an HDF5 table.
                    [list(rows)] if table is self._image_table else batched(rows, _ROWS_PER_BLOCK),
                )

    def _get_table(self, path: Path) -> Path:
        return path if is_video(path) else self._image_table


def _iterate_rows(
    records: Iterable[FrameRecord], individual_count: int, keypoint_count: int
) -> Iterator[tuple[Any, np.ndarray]]:
    """A video gets a row for every frame from 0, since readers take a row's number as its frame."""
    empty = np.full((individual_count, keypoint_count, len(RESULT_AXES)), np.nan)
    next_index = 0
    for record in records:
        values = empty.copy()
        for rank, (track_id, points) in enumerate(
            zip(record.track_ids, record.points, strict=True)
        ):
            values[rank if track_id is None else track_id - 1] = points
        if record.frame_index is None:
            yield str(record.path), values
        else:
            yield from ((index, empty) for index in range(next_index, record.frame_index))
            yield record.frame_index, values
            next_index = record.frame_index + 1
