"""Converting a graph to ONNX, and checking the result under ONNX Runtime."""

import json
import logging
import warnings
from collections.abc import Sequence
from itertools import batched
from typing import Any

import numpy as np
import torch

from limbwise.errors import LimbwiseError
from limbwise.export.graphs import ExportGraph

INPUT_NAME = "images"
_TRACED_BATCH_SIZE = 2  # torch takes a size of 1 for a constant.
_CHECKED_BATCH_SIZE = 3
# Where two peaks or two detections nearly tie, rounding decides, so a few errors may be large.
_CHECKED_QUANTILE = 0.9


def convert_graph(graph: ExportGraph, metadata: dict[str, Any]) -> bytes:
    """The values of `metadata` are stored as JSON."""
    width, height = graph.size
    batch_size = _TRACED_BATCH_SIZE if graph.has_dynamic_batch else 1
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        try:
            program = torch.onnx.export(
                graph.eval(),
                (torch.zeros(batch_size, height, width, 3, dtype=torch.uint8),),
                input_names=[INPUT_NAME],
                output_names=graph.output_names,
                dynamic_shapes=[{0: "batch"}] if graph.has_dynamic_batch else None,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise LimbwiseError(
                f"torch cannot export this model ({cause}). Try another backbone."
            ) from error
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # They hold stack traces, with this machine's paths.
    for key, value in metadata.items():
        model.metadata_props.add(key=key, value=json.dumps(value))
    return bytes(model.SerializeToString())


@torch.no_grad()
def check_export(content: bytes, graph: ExportGraph, images: Sequence[np.ndarray]) -> float:
    """The largest difference from torch. Raises unless most are within the graph's tolerance."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    errors = []
    for batch in batched(images, _CHECKED_BATCH_SIZE if graph.has_dynamic_batch else 1):
        values = session.run(None, {INPUT_NAME: np.stack(batch)})
        outputs = dict(zip(graph.output_names, values, strict=True))
        errors.append(graph.measure_errors(batch, outputs).ravel())
    all_errors = np.concatenate(errors)
    if not (error := np.quantile(all_errors, _CHECKED_QUANTILE)) <= graph.tolerance:
        raise LimbwiseError(
            f"The export was not written: its outputs differ from torch's by {error:.3g}, and the "
            f"limit is {graph.tolerance}. Check it on real images, with --check-on."
        )
    return float(all_errors.max())
