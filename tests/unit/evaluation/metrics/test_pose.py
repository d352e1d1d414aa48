"""PCP, PCK and PDJ against manually computed values."""

import numpy as np

from limbwise.data.formats.lsp import SKELETON
from tests.unit.evaluation.poses import evaluate_poses

# Every limb is 20 long, the torso 40, and the torso's diagonal 50.
UPRIGHT = np.array(
    [
        *([0, 80], [0, 60], [0, 40], [30, 40], [30, 60], [30, 80]),
        *([-40, 0], [-20, 0], [0, 0], [30, 0], [50, 0], [70, 0]),
        *([15, 0], [15, -20]),
    ],
    float,
)[None]


def evaluate_offset(keypoint_name, x_offset):
    pose = UPRIGHT.copy()
    pose[0, SKELETON.keypoints.index(keypoint_name), 0] += x_offset
    return evaluate_poses(UPRIGHT, pose)


def test_thresholds_are_inclusive():
    assert evaluate_offset("left_wrist", 10).totals.items() >= {("pcp", 100), ("pck", 100)}
    evaluation = evaluate_offset("left_wrist", 10.01)
    assert evaluation.totals.items() >= {("pcp", 90), ("pck", round(100 * 13 / 14, 2))}
    assert evaluation.summarise()["pcp_by_limb"]["forearm"] == 50
    assert evaluation.pdj.by_keypoint["left_wrist"].tolist() == [0] * 21 + [100] * 30


def test_one_incorrect_end_fails_each_of_its_segments():
    assert evaluate_offset("right_knee", 11).totals["pcp"] == 80
    # The torso's end is the hips' midpoint, which moves half as far.
    assert evaluate_offset("left_hip", 40).totals["pcp"] == 90
    assert evaluate_offset("left_hip", 41).totals["pcp"] == 80
