"""The extended Leeds Sports Pose training set (Johnson and Everingham, 2011)."""

from pathlib import Path

import numpy as np

from limbwise.data.formats.base import Format
from limbwise.data.formats.keypoint_labels import is_placeholder
from limbwise.data.formats.lsp import SKELETON, create_samples
from limbwise.data.parsing.matlab import read_variable_shapes, read_variables
from limbwise.data.read_context import ReadContext
from limbwise.structures.sample import Split


def list_lsp_extended_splits(directory: Path) -> list[str]:
    shape = read_variable_shapes(directory / "joints.mat").get("joints", ())
    return ["train"] if shape[:2] == (len(SKELETON.keypoints), 3) else []


def read_lsp_extended(directory: Path, _split: str, context: ReadContext) -> Split:
    """Unlike in LSP, a flag of 1 means visible, and other joints have no valid position."""
    joints = np.atleast_3d(read_variables(directory / "joints.mat")["joints"]).transpose(2, 0, 1)
    is_labelled = (joints[..., 2] > 0) & ~is_placeholder(joints[..., :2])
    keypoints = np.where(is_labelled[..., None], joints[..., :2] - 1.0, np.nan)
    return Split(create_samples(directory, keypoints, context, digits=5), SKELETON)


FORMAT = Format(
    "lsp-extended", "joints.mat (LSP)", list_lsp_extended_splits, read_lsp_extended, one_pose=True
)
