"""The Leeds Sports Pose data set (Johnson and Everingham, 2010)."""

from pathlib import Path

import numpy as np

from limbwise.data.formats.base import Format
from limbwise.data.formats.keypoint_labels import decode_occlusion, is_placeholder
from limbwise.data.parsing.matlab import read_keypoint_values
from limbwise.data.read_context import ReadContext
from limbwise.media.sources import ImageFile
from limbwise.structures.boxes import compute_bounding_box
from limbwise.structures.sample import Instance, Sample, Split
from limbwise.structures.skeleton import Bone, PcpSegment, Skeleton

_LEG = ("hip", "knee", "ankle")
_ARM = ("shoulder", "elbow", "wrist")
SIDES = ("right", "left")
_LIMBS = {
    "upper_arm": ("shoulder", "elbow"),
    "forearm": ("elbow", "wrist"),
    "thigh": ("hip", "knee"),
    "shin": ("knee", "ankle"),
}


def create_upper_bones(side: str) -> tuple[Bone, ...]:
    return (
        Bone("neck", f"{side}_shoulder"),
        Bone(f"{side}_shoulder", f"{side}_elbow", 1),
        Bone(f"{side}_elbow", f"{side}_wrist", 1),
        Bone(f"{side}_shoulder", f"{side}_hip", 2),
    )


def create_limb_segments(*limbs: str) -> tuple[PcpSegment, ...]:
    return tuple(
        PcpSegment(limb, *((f"{side}_{joint}",) for joint in _LIMBS[limb]))
        for limb in limbs
        for side in SIDES
    )


SKELETON = Skeleton(
    keypoints=(
        *("right_ankle", "right_knee", "right_hip", "left_hip", "left_knee", "left_ankle"),
        *("right_wrist", "right_elbow", "right_shoulder"),
        *("left_shoulder", "left_elbow", "left_wrist"),
        *("neck", "head_top"),
    ),
    flip_pairs=tuple((f"left_{joint}", f"right_{joint}") for joint in _LEG + _ARM),
    bones=(
        Bone("head_top", "neck"),
        *(
            bone
            for side in SIDES
            for bone in (
                *create_upper_bones(side),
                Bone(f"{side}_hip", f"{side}_knee", 1),
                Bone(f"{side}_knee", f"{side}_ankle", 1),
            )
        ),
    ),
    sticks=(
        PcpSegment("torso", ("right_shoulder", "left_shoulder"), ("right_hip", "left_hip")),
        PcpSegment("head", ("head_top",), ("neck",)),
        *create_limb_segments(*_LIMBS),
    ),
    torso_diagonal=("right_hip", "left_shoulder"),
)


def to_observer_centric(keypoints: np.ndarray, skeleton: Skeleton = SKELETON) -> np.ndarray:
    """Relabel (poses, keypoints, 2 or 3) so that "right" is the viewer's left of an upright torso.

    The hips decide the legs, and the shoulders the arms. A third value stays with its position.
    """
    positions = keypoints[..., :2]
    shoulders, hips = (
        compute_bounding_box(positions[:, skeleton.find_indices(joint)])
        .reshape(-1, 2, 2)
        .mean(axis=1)
        for joint in ("shoulder", "hip")
    )
    down = hips - shoulders
    rightwards = np.stack([down[:, 1], -down[:, 0]], axis=1)

    relabelled = keypoints.copy()
    for limb in (_LEG, _ARM):
        joints = [joint for joint in limb if skeleton.find_indices(joint)]
        right, left = (
            skeleton.get_indices(*(f"{side}_{joint}" for joint in joints)) for side in SIDES
        )
        across = positions[:, right[0]] - positions[:, left[0]]
        crossed = np.flatnonzero((across * rightwards).sum(axis=1) > 0)[:, None]
        relabelled[crossed, right + left] = keypoints[crossed, left + right]
    return relabelled


def get_image_path(directory: Path, image_id: int, digits: int = 4) -> Path:
    return directory / "images" / f"im{image_id:0{digits}d}.jpg"


def list_lsp_splits(directory: Path) -> list[str]:
    return ["train", "test"] if (directory / "joints.mat").is_file() else []


def read_lsp(directory: Path, split: str, context: ReadContext) -> Split:
    """The first half of the images is `train` and the second is `test`."""
    file = directory / "joints.mat"
    values = read_keypoint_values(file, [len(SKELETON.keypoints)])
    values[is_placeholder(values[..., :2] + 1)] = np.nan
    samples = create_samples(directory, values, context, digits=4)
    half = len(samples) // 2
    split_samples = samples[:half] if split == "train" else samples[half:]
    context.problems += [
        f"{file}: image {sample.image_id} has a joint that is unlabelled (-1 -1 or not a number), "
        "or all at one point. This format needs a position for every joint."
        for sample in split_samples
        if sample.people[0].difficult or not np.isfinite(sample.pose).all()
    ]
    return Split(split_samples, SKELETON)


def create_samples(
    directory: Path, values: np.ndarray, context: ReadContext, digits: int
) -> list[Sample]:
    """`values` is (images, keypoints, 2 or 3), and `digits` the width of a file name's number."""
    if context.labels == "observer":
        values = to_observer_centric(values)
    poses = np.ascontiguousarray(values[..., :2])
    boxes = np.nan_to_num(compute_bounding_box(poses))
    samples = []
    for index, (pose, box) in enumerate(zip(poses, boxes, strict=True)):
        is_point = bool((box[:2] == box[2:]).all())
        occluded = decode_occlusion(values[index])
        instance = Instance(box, keypoints=pose, difficult=is_point, occluded=occluded)
        source = ImageFile(get_image_path(directory, index + 1, digits))
        samples.append(Sample(index + 1, source, (instance,)))
    return samples


FORMAT = Format("lsp", "joints.mat (LSP)", list_lsp_splits, read_lsp, one_pose=True)
