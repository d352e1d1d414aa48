"""COCO results JSON, one instance per line."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from limbwise.inference.sources import Frame
from limbwise.inference.writers.base import ResultInfo, WriteFunction, Writer
from limbwise.models.people import People
from limbwise.runtime.outputs import stage_output


class CocoWriter(Writer):
    def list_output_paths(self) -> list[Path]:
        return [self.output_directory / "predictions.json"]

    @staticmethod
    def encode(frame: Frame, people: People) -> list[str]:
        origin: dict[str, Any] = {"image_id": frame.image_id, "file_name": str(frame.path)}
        if frame.frame_index is not None:
            origin |= {"frame": frame.frame_index, "time": round(frame.time or 0, 6)}
        return [json.dumps(origin | person.to_coco()) for person in people]

    @contextmanager
    def open(self, info: ResultInfo) -> Iterator[WriteFunction]:
        separator = "\n"

        def write_lines(frame: Frame, lines: list[str]) -> None:
            nonlocal separator
            for line in lines:
                file.write(separator + line)
                separator = ",\n"

        with (
            stage_output(self.list_output_paths()[0]) as temporary_path,
            temporary_path.open("w", encoding="utf-8") as file,
        ):
            file.write("[")
            yield write_lines
            file.write("\n]\n")
