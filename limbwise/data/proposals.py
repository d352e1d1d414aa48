"""Region proposals from selective search or from precomputed files."""

from pathlib import Path
from typing import Literal

import cv2
import numpy as np

from limbwise.data.parsing.matlab import read_variables
from limbwise.errors import LimbwiseError

ProposalFormat = Literal["selective_search", "mcg"]
_SEARCH_PIXELS = 500


def run_selective_search(image: np.ndarray) -> np.ndarray:
    """OpenCV's fast mode, on a copy of at most 500 pixels, in a deterministic order."""
    scale = min(1, _SEARCH_PIXELS / max(image.shape[:2]))
    size = np.maximum(np.rint(np.array(image.shape[1::-1]) * scale), 1).astype(int)
    resized = cv2.resize(
        cv2.cvtColor(image, cv2.COLOR_RGB2BGR), size.tolist(), interpolation=cv2.INTER_AREA
    )
    search = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
    search.setBaseImage(resized)
    search.switchToSelectiveSearchFast()
    # OpenCV shuffles with the process's random state. Largest first suits people.
    boxes = np.unique(np.reshape(search.process(), (-1, 4)), axis=0)
    boxes = boxes[np.argsort(-boxes[:, 2] * boxes[:, 3], kind="stable")]
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]) / scale


def find_proposal_file(directory: Path, image: Path) -> Path:
    for name in (f"{image.stem}.mat", f"{image.stem}_boxes.mat"):
        if (directory / name).is_file():
            return directory / name
    raise LimbwiseError(f"{directory} has neither {image.stem}.mat nor {image.stem}_boxes.mat.")


def read_proposals(path: Path, layout: ProposalFormat) -> np.ndarray:
    """Both hold `boxes`, corners inclusive: 0-based x1 y1 x2 y2, or for MCG 1-based y1 x1 y2 x2."""
    boxes = read_variables(path).get("boxes", np.empty(0))
    if boxes.shape[1:] != (4,) or boxes.dtype.kind not in "fiu" or not np.isfinite(boxes).all():
        raise LimbwiseError(f"{path} must hold `boxes`, four numbers a row.")
    boxes = boxes.astype(float)
    return (boxes[:, [1, 0, 3, 2]] - 1 if layout == "mcg" else boxes) + np.array([0, 0, 1, 1])
