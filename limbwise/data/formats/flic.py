"""Frames Labeled In Cinema (Sapp and Taskar, 2013): upper bodies, each with a torso box."""

from pathlib import Path

import numpy as np

from limbwise.data.formats.base import Format
from limbwise.data.formats.keypoint_labels import is_placeholder
from limbwise.data.formats.lsp import (
    SIDES,
    create_limb_segments,
    create_upper_bones,
    to_observer_centric,
)
from limbwise.data.parsing.matlab import read_variables
from limbwise.data.read_context import ReadContext
from limbwise.errors import LimbwiseError
from limbwise.media.sources import ImageFile
from limbwise.structures.boxes import compute_bounding_box, enlarge_boxes
from limbwise.structures.sample import Instance, RegionConstraint, Sample, Split
from limbwise.structures.skeleton import Bone, Skeleton

_JOINTS = ("shoulder", "elbow", "wrist", "hip")
_TORSO_ENLARGEMENT = 2
# By keypoint count of the file: the indices of `SKELETON.keypoints[2:]`, and that of the nose.
_LAYOUTS = {29: ([3, 4, 5, 9, 0, 1, 2, 6], 16), 11: ([3, 4, 5, 7, 0, 1, 2, 6], 10)}

SKELETON = Skeleton(
    keypoints=("nose", "neck", *(f"{side}_{joint}" for side in SIDES for joint in _JOINTS)),
    flip_pairs=tuple((f"left_{joint}", f"right_{joint}") for joint in _JOINTS),
    bones=(Bone("nose", "neck"), *(bone for side in SIDES for bone in create_upper_bones(side))),
    sticks=create_limb_segments("upper_arm", "forearm"),
    torso_diagonal=("right_hip", "left_shoulder"),
)
FILE_KEYPOINT_COUNTS = tuple(_LAYOUTS)


def convert_flic_layout(points: np.ndarray) -> np.ndarray:
    """(poses, 29 or 11, 2) to the keypoints of `SKELETON`. The neck is the shoulders' midpoint."""
    sides, nose = _LAYOUTS[points.shape[1]]
    neck = points[:, [sides[0], sides[4]]].mean(axis=1, keepdims=True)
    return np.concatenate([points[:, [nose]], neck, points[:, sides]], axis=1)


def list_flic_splits(directory: Path) -> list[str]:
    return ["train", "test"] if (directory / "examples.mat").is_file() else []


def read_flic(directory: Path, split: str, context: ReadContext) -> Split:
    """A frame with two labelled people gives two samples."""
    file = directory / "examples.mat"
    try:
        examples = read_variables(file)["examples"].ravel()
        is_member = {
            name: np.array([flag.item() for flag in examples[f"is{name}"]], bool)
            for name in ("train", "test")
        }
        numbers = np.flatnonzero(is_member[split])
        members = examples[numbers]
        points = np.stack([*members["coords"]]).transpose(0, 2, 1).astype(float)
        points[is_placeholder(points)] = np.nan
        poses = convert_flic_layout(points - 1)
        torsos = enlarge_boxes(
            np.concatenate(members["torsobox"]).astype(float) - 1, _TORSO_ENLARGEMENT
        )
        names = [name.item() for name in members["filepath"]]
    except (KeyError, ValueError, IndexError) as error:
        raise LimbwiseError(f"{file} does not hold FLIC's {split} examples ({error}).") from error
    with context.collect_notes(file) as notes:
        notes["examples that are left out because neither istrain nor istest is set"] += [
            str(index + 1) for index in np.flatnonzero(~is_member["train"] & ~is_member["test"])
        ]
    if context.labels == "observer":
        poses = to_observer_centric(poses, SKELETON)
    samples = [
        Sample(
            int(number) + 1,
            ImageFile(directory / "images" / name),
            (Instance(compute_bounding_box(pose), keypoints=pose),),
            constraint=RegionConstraint("neck", torso),
        )
        for number, name, pose, torso in zip(numbers, names, poses, torsos, strict=True)
    ]
    return Split(samples, SKELETON)


FORMAT = Format("flic", "examples.mat (FLIC)", list_flic_splits, read_flic, one_pose=True)
