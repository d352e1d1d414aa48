"""MATLAB files, and keypoints in them as LSP and its published predictions store them."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import scipy.io

from limbwise.data.parsing.limits import read_bytes
from limbwise.errors import LimbwiseError


def read_variables(path: Path) -> dict[str, np.ndarray]:
    content = read_bytes(path, "MATLAB")
    try:
        variables = scipy.io.loadmat(io.BytesIO(content))
    except Exception as error:  # SciPy has no single exception type for a corrupt file.
        raise LimbwiseError(
            f"{path} cannot be read as a MATLAB file of version 7 or older: {error}"
        ) from error
    return {name: value for name, value in variables.items() if not name.startswith("__")}


def read_variable_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    """Empty for a missing or corrupt file, whose error `read_variables` reports."""
    try:
        variables = scipy.io.whosmat(io.BytesIO(read_bytes(path, "MATLAB")))
        return {name: shape for name, shape, _ in variables}
    except Exception:
        return {}


def read_keypoints(path: Path, counts: Sequence[int]) -> np.ndarray:
    """(images, keypoints, 2), in 0-based pixels. `counts` are the allowed keypoint counts."""
    return np.ascontiguousarray(read_keypoint_values(path, counts)[..., :2])


def read_keypoint_values(path: Path, counts: Sequence[int]) -> np.ndarray:
    """The file's one keypoint array as (images, keypoints, 2 or 3): 0-based x, y and any flag."""
    arrays = {name: np.atleast_3d(value) for name, value in read_variables(path).items()}
    candidates = [
        array
        for array in arrays.values()
        if array.dtype.kind in "fiu"
        and array.shape[:-1] in [(values, count) for values in (2, 3) for count in counts]
    ]
    if len(candidates) != 1:
        contents = ", ".join(f"{name} {array.shape}" for name, array in arrays.items()) or "nothing"
        raise LimbwiseError(
            f"{path} must hold one array of (2 or 3) x {counts[0]} x images; it holds {contents}."
        )
    keypoints = np.ascontiguousarray(candidates[0].T, dtype=np.float64)
    keypoints[..., :2] -= 1
    return keypoints


def write_keypoints(path: Path, keypoints: np.ndarray) -> None:
    """Write (images, keypoints, 2) in the layout of LSP's `joints.mat`, all visible."""
    occlusion_flags = np.zeros((*keypoints.shape[:2], 1))
    scipy.io.savemat(path, {"joints": np.concatenate([keypoints + 1, occlusion_flags], axis=-1).T})
