"""COCO's 17-keypoint person skeleton."""

from itertools import pairwise

from limbwise.structures.skeleton import create_skeleton

_SIDES = ("left", "right")
_JOINTS = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
_CHAINS = (("eye", "ear", "shoulder", "elbow", "wrist"), ("shoulder", "hip", "knee", "ankle"))

COCO_SKELETON = create_skeleton(
    ["nose", *(f"{side}_{joint}" for joint in _JOINTS for side in _SIDES)],
    [
        *(("nose", f"{side}_eye") for side in _SIDES),
        *((f"left_{joint}", f"right_{joint}") for joint in ("shoulder", "hip")),
        *(
            (f"{side}_{start}", f"{side}_{end}")
            for side in _SIDES
            for chain in _CHAINS
            for start, end in pairwise(chain)
        ),
    ],
)
