"""Exporting a model to a file that runs without Limbwise."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from limbwise.api.home import AnyPath, resolve_output_path
from limbwise.api.references import load
from limbwise.errors import LimbwiseError
from limbwise.export.graphs import GRAPHS
from limbwise.export.onnx_file import check_export, convert_graph
from limbwise.inference.sources import find_input_files
from limbwise.media.video import Video, is_video, read_frame
from limbwise.models.base import Model
from limbwise.runtime.outputs import require_replaceable, write_output
from limbwise.runtime.progress import report_activity

_CHECKED_IMAGE_COUNT = 7
_NOISE_CELLS = 24
_SIDE_RANGE = range(16, 8193)


@dataclass(frozen=True)
class ExportResult:
    path: Path
    size: tuple[int, int]
    """The width and height of the images that it takes."""
    outputs: list[str]
    max_error: float
    """Against torch: in pixels for the R-CNN, and in log-probability for IDPR."""
    notes: list[str]


def export_model(
    model: AnyPath,
    out: AnyPath = "model.onnx",
    *,
    format: str = "onnx",
    size: tuple[int, int] | None = None,
    max_instances: int | None = None,
    check_on: AnyPath | None = None,
    home: AnyPath | None = None,
) -> ExportResult:
    """`size` defaults to that of `check_on`'s images, and else to that of the training images."""
    if format.lower() != "onnx":
        raise LimbwiseError(f"--format must be onnx, not '{format}'.")
    if max_instances is not None and max_instances < 1:
        raise LimbwiseError(f"max_instances must be at least 1, not {max_instances}.")
    path = resolve_output_path(out)
    require_replaceable(path)
    loaded_model = load(model, home=home)
    description = loaded_model.description
    images = [] if check_on is None else _read_images(loaded_model, Path(check_on).expanduser())
    size = size or (images[0].shape[1::-1] if images else description.image_size)
    if size is None:
        raise LimbwiseError(
            f"{model} does not record the size of its images. Give --size WIDTHxHEIGHT."
        )
    if not all(side in _SIDE_RANGE for side in size):
        raise LimbwiseError(
            f"--size needs sides from {_SIDE_RANGE[0]} to {_SIDE_RANGE[-1]} pixels."
        )

    graph = GRAPHS[description.method](loaded_model, size, max_instances)
    skeleton = loaded_model.skeleton
    metadata = {"method": description.method, **graph.metadata}
    if skeleton:
        metadata |= skeleton.model_dump(include={"keypoints", "flip_pairs", "subject"})
        metadata["links"] = skeleton.drawn_links
    noise_shape = (_CHECKED_IMAGE_COUNT, _NOISE_CELLS, _NOISE_CELLS, 3)
    images = images or list(np.random.default_rng(0).integers(0, 256, noise_shape, np.uint8))
    with report_activity("Exporting and checking"):
        content = convert_graph(graph, metadata)
        max_error = check_export(content, graph, [cv2.resize(each, graph.size) for each in images])
    write_output(path, content)
    return ExportResult(path, graph.size, list(graph.output_names), max_error, list(graph.notes))


def _read_images(model: Model, path: Path) -> list[np.ndarray]:
    """The first images at `path` or, if it starts with a video, evenly spaced frames of that."""
    first, *others = find_input_files([path], ())
    if not is_video(first):
        files = [first, *(file for file in others if not is_video(file))]
        return list(map(model.decode_image, files[:_CHECKED_IMAGE_COUNT]))
    indices = np.linspace(0, Video(first).count_frames() - 1, _CHECKED_IMAGE_COUNT).astype(int)
    return [read_frame(first, index) for index in indices.tolist()]
