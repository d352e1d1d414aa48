"""The label formats. To add one, write a module with a `Format` and list it in `FORMATS`."""

from pathlib import Path

from limbwise.data.formats import flic, lsp, lsp_extended, stanford40, voc
from limbwise.data.formats.base import Format
from limbwise.data.formats.coco import reader as coco
from limbwise.data.formats.projects import cvat, deeplabcut, label_studio, labelme, sleap
from limbwise.data.formats.yolo import reader as yolo
from limbwise.errors import LimbwiseError

FORMATS: dict[str, Format] = {
    label_format.name: label_format
    for label_format in (
        lsp_extended.FORMAT,  # Before LSP, whose file has the same name.
        lsp.FORMAT,
        flic.FORMAT,
        voc.FORMAT,
        stanford40.FORMAT,
        yolo.FORMAT,  # Before COCO, because some YOLO exports also hold COCO files.
        coco.FORMAT,
        deeplabcut.FORMAT,
        sleap.FORMAT,
        cvat.FORMAT,
        label_studio.FORMAT,
        labelme.FORMAT,
    )
}
"""By name, in detection order."""


def detect_format(path: Path) -> tuple[Format, Path, list[str]]:
    """The first format that has splits at `path`, the data set's path, and the split names."""
    for label_format in FORMATS.values():
        path = label_format.resolve_path(path)
    for label_format in FORMATS.values():
        if splits := label_format.list_splits(path):
            return label_format, path, splits
    expected = dict.fromkeys(label_format.expected_files for label_format in FORMATS.values())
    raise LimbwiseError(f"{path} is not a data set. Expected one of: {'; '.join(expected)}.")
