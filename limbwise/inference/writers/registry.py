"""The output formats of `predict`, by name."""

from limbwise.errors import LimbwiseError
from limbwise.inference.writers.base import Writer
from limbwise.inference.writers.coco import CocoWriter
from limbwise.inference.writers.deeplabcut import DeepLabCutWriter
from limbwise.inference.writers.sleap import SleapWriter
from limbwise.inference.writers.tidy_csv import TidyCsvWriter

WRITERS: dict[str, type[Writer]] = {
    "coco": CocoWriter,
    "csv": TidyCsvWriter,
    "dlc": DeepLabCutWriter,
    "slp": SleapWriter,
}


def get_writer_class(name: str) -> type[Writer]:
    if name.lower() not in WRITERS:
        raise LimbwiseError(f"--format must be {' or '.join(WRITERS)}, not '{name}'.")
    return WRITERS[name.lower()]
