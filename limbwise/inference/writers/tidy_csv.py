"""One CSV file with a row per keypoint."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from limbwise.data.parsing.tables import escape_cell
from limbwise.inference.sources import Frame
from limbwise.inference.writers.base import ResultInfo, WriteFunction, Writer
from limbwise.models.people import People
from limbwise.runtime.outputs import stage_output

_COLUMNS = (
    *("file", "frame", "time", "instance", "track_id", "score", "status"),
    *("keypoint", "x", "y", "confidence"),
)


class TidyCsvWriter(Writer):
    def list_output_paths(self) -> list[Path]:
        return [self.output_directory / "predictions.csv"]

    @staticmethod
    def encode(frame: Frame, people: People) -> list[list[Any]]:
        time = None if frame.time is None else round(frame.time, 6)
        origin = [escape_cell(str(frame.path)), frame.frame_index, time]
        rows = [
            [
                *origin,
                *(number, person.track_id, round(person.score, 5), person.status),
                *(escape_cell(name), round(x, 3), round(y, 3), round(confidence, 5)),
            ]
            for number, person in enumerate(people)
            for name, (x, y), confidence in zip(
                person.skeleton.keypoints if person.skeleton else (),
                person.keypoints.tolist(),
                person.keypoint_scores.tolist(),
                strict=True,
            )
        ]
        return rows or [origin + [None] * (len(_COLUMNS) - len(origin))]

    @contextmanager
    def open(self, info: ResultInfo) -> Iterator[WriteFunction]:
        info.require_skeleton("csv")
        with (
            stage_output(self.list_output_paths()[0]) as temporary_path,
            temporary_path.open("w", encoding="utf-8", newline="") as file,
        ):
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(_COLUMNS)
            yield lambda _, rows: writer.writerows(rows)
