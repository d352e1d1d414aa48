"""An example writer: one row per instance."""

import csv
from contextlib import contextmanager

from limbwise.inference.writers.base import Writer
from limbwise.runtime.outputs import stage_output


class CsvWriter(Writer):
    def list_output_paths(self):
        return [self.output_directory / "predictions.csv"]

    @contextmanager
    def open(self, info):
        with stage_output(self.list_output_paths()[0]) as path, path.open("w", newline="") as file:
            writer = csv.writer(file)
            yield lambda frame, people: writer.writerows(
                [frame.image_id, *person.keypoints.ravel().tolist()] for person in people
            )
