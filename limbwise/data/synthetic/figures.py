"""Drawing articulated figures among clutter."""

from collections.abc import Mapping
from typing import NamedTuple

import cv2
import numpy as np

from limbwise.data.formats.lsp import SKELETON
from limbwise.structures.transforms import create_similarity, transform_points

_OVERSAMPLING = 2
_STROKE_UNIT_PIXELS = 66
_SKIN_TONES = np.array([[250, 215, 185], [90, 55, 35]])

Range = tuple[float, float]


class Stance(NamedTuple):
    """Ranges of angles in degrees, outwards from hanging straight down."""

    right_arm: Range = (-15, 150)
    left_arm: Range = (-15, 150)
    elbow: Range = (-90, 90)
    leg: Range = (-10, 55)
    knee: Range = (-60, 15)


ACTIONS: Mapping[str, Stance] = {
    "standing": Stance((5, 35), (5, 35), (-20, 20), (0, 12), (-8, 5)),
    "waving": Stance((80, 130), (5, 35), (0, 60), (0, 12), (-8, 5)),
    "jumping": Stance((110, 155), (110, 155), (-15, 15), (25, 50), (-10, 10)),
    "squatting": Stance((40, 90), (40, 90), (-60, 0), (55, 80), (-100, -70)),
}


def sample_pose(
    rng: np.random.Generator, stance: Stance, centre: np.ndarray, pixels: float
) -> np.ndarray:
    """LSP's keypoints for a figure that faces the viewer, and is `pixels` tall when upright."""

    def create_vector(degrees: float, length: float) -> np.ndarray:
        return length * np.array([np.sin(np.radians(degrees)), np.cos(np.radians(degrees))])

    joints = {"neck": np.zeros(2), "head_top": create_vector(rng.normal(180, 12), 0.18)}
    breadth = rng.uniform(0.6, 1)
    for side, outwards, arms in (("right", -1, stance.right_arm), ("left", 1, stance.left_arm)):
        limbs = {
            ("shoulder", "elbow", "wrist"): ((0.11 * breadth, 0.04), arms, stance.elbow, 0.18),
            ("hip", "knee", "ankle"): ((0.07 * breadth, 0.34), stance.leg, stance.knee, 0.24),
        }
        for names, (root_offset, swing, bend, length) in limbs.items():
            upper = rng.uniform(*swing)
            steps = [
                np.array(root_offset),
                create_vector(upper, length),
                create_vector(upper + rng.uniform(*bend), length),
            ]
            for name, point in zip(names, np.cumsum(steps, axis=0), strict=True):
                joints[f"{side}_{name}"] = point * (outwards, 1)
    pose = np.array([joints[name] for name in SKELETON.keypoints])
    middle = (pose.min(axis=0) + pose.max(axis=0)) / 2
    return transform_points(create_similarity(middle, centre, pixels, rng.normal(0, 12)), pose)


class Canvas:
    def __init__(self, rng: np.random.Generator, width: int, height: int) -> None:
        self._rng = rng
        self._size = (width, height)
        corners = rng.integers(110, 220, (3, 3, 3), dtype=np.uint8)
        self._pixels = cv2.resize(corners, (width * _OVERSAMPLING, height * _OVERSAMPLING))
        for _ in range(rng.integers(3, 8)):  # Limb-like strokes, as distractors.
            ends = rng.uniform(0, self._size) + rng.normal(0, 8, (2, 2))
            self._draw_stroke(ends, rng.uniform(2, 6), rng.uniform(40, 240, 3))

    def draw_figure(self, pose: np.ndarray, pixels: float) -> None:
        rng = self._rng
        unit = pixels / _STROKE_UNIT_PIXELS

        def draw_limb(width: float, colour: np.ndarray, *names: str) -> None:
            self._draw_stroke(pose[SKELETON.get_indices(*names)], width * unit, colour)

        shirt = rng.permutation([rng.uniform(150, 255), 30, rng.uniform(0, 200)])
        trousers = rng.uniform(10, 110, 3)
        tone = rng.random()
        skin = tone * _SKIN_TONES[0] + (1 - tone) * _SKIN_TONES[1]
        for side in ("right", "left"):
            draw_limb(4, 1.5 * trousers, f"{side}_knee", f"{side}_ankle")
            draw_limb(5.5, trousers, f"{side}_hip", f"{side}_knee")
        draw_limb(4, shirt, "right_shoulder", "left_shoulder", "left_hip", "right_hip")
        neck, top = pose[SKELETON.get_indices("neck", "head_top")]
        self._draw_stroke(neck + np.outer([0.45, 0.65], top - neck), 9 * unit, skin)
        for side in ("right", "left"):
            draw_limb(4, 0.75 * shirt, f"{side}_shoulder", f"{side}_elbow")
            draw_limb(3, skin, f"{side}_elbow", f"{side}_wrist")

    def render_image(self) -> np.ndarray:
        resized = cv2.resize(self._pixels, self._size, interpolation=cv2.INTER_AREA)
        return self._rng.normal(resized, 3).clip(0, 255).astype(np.uint8)

    def _draw_stroke(self, points: np.ndarray, width: float, colour: np.ndarray) -> None:
        corners = np.rint((points + 0.5) * _OVERSAMPLING - 0.5).astype(np.int32)
        closed = len(points) > 2
        thickness = round(width * _OVERSAMPLING)
        cv2.polylines(self._pixels, [corners], closed, colour.tolist(), thickness, cv2.LINE_AA)
        if closed:
            cv2.fillPoly(self._pixels, [corners], colour.tolist())
