"""The label formats that can be written, by name."""

from collections.abc import Callable
from pathlib import Path

from limbwise.data.writers.base import LabelSet
from limbwise.data.writers.coco import write_coco
from limbwise.data.writers.deeplabcut import write_deeplabcut
from limbwise.data.writers.sleap import write_sleap
from limbwise.data.writers.yolo import write_yolo
from limbwise.errors import LimbwiseError

LABEL_WRITERS: dict[str, Callable[[LabelSet, Path], None]] = {
    "coco": write_coco,
    "yolo": write_yolo,
    "deeplabcut": write_deeplabcut,
    "sleap": write_sleap,
}
_ALIASES = {"dlc": "deeplabcut", "slp": "sleap"}  # As in `predict --format`.


def resolve_label_format(name: str) -> str:
    resolved = _ALIASES.get(name.lower(), name.lower())
    if resolved not in LABEL_WRITERS:
        raise LimbwiseError(f"--format must be {' or '.join(LABEL_WRITERS)}, not '{name}'.")
    return resolved
