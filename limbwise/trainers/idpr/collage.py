"""Augmentations of a rendered crop, which reduce overfitting on small data sets."""

from collections.abc import Sequence

import cv2
import numpy as np
from pydantic import Field

from limbwise.config import Config
from limbwise.media.warping import BORDER_GREY
from limbwise.models.tree.grid import STRIDE, cells_to_pixels, pixels_to_cells
from limbwise.structures.sample import Sample
from limbwise.structures.transforms import create_similarity, get_image_centre, transform_points
from limbwise.trainers.idpr.crops import CropSampler

# Ranges and sizes are fractions of the crop's side.
_BODY_WIDTH_RANGE = (0.125, 0.21)
_LIMB_WIDTH_RANGE = (0.06, 0.1)
_LIMB_PATCH_SIDE = 1 / 3
_MAX_LIMBS = 4
_WARP_PROBABILITY = 0.8
_KNOTS = 4
_INVERSION_STEPS = 5


class Collage(Config):
    backdrop: float = Field(0, ge=0, le=1)
    """The probability that the pixels far from the pose are replaced by a background image's."""
    limbs: float = Field(0, ge=0, le=1)
    """The probability that limbs of other instances are pasted onto the crop."""
    bend: float = Field(0, ge=0, le=0.05)
    """The standard deviation of a smooth random warp, as a fraction of the crop's side."""

    def apply(
        self,
        rng: np.random.Generator,
        image: np.ndarray,
        cells: np.ndarray,
        sampler: CropSampler,
        positives: Sequence[Sample],
        negatives: Sequence[Sample],
    ) -> tuple[np.ndarray, np.ndarray]:
        """The new crop, and the parts' cells in it. Disabled options draw no random number."""
        # With a part unlabelled, the body's outline is not known.
        if self.backdrop and rng.random() < self.backdrop and np.isfinite(cells).all():
            body = _create_body_mask(rng, cells, sampler.tree.parents, len(image))
            image = cv2.blendLinear(
                image, sampler.sample_background(rng, negatives), body, 1 - body
            )
        if self.limbs and rng.random() < self.limbs:
            for _ in range(rng.integers(_MAX_LIMBS) + 1):
                _paste_limb(rng, image, sampler, positives[int(rng.integers(len(positives)))])
        if self.bend and rng.random() < _WARP_PROBABILITY:
            image, points = apply_elastic_warp(rng, image, cells_to_pixels(cells), self.bend)
            cells = pixels_to_cells(points)
        return image, cells


def apply_elastic_warp(
    rng: np.random.Generator, image: np.ndarray, points: np.ndarray, strength: float
) -> tuple[np.ndarray, np.ndarray]:
    """Warp a square image smoothly, and move the points with it."""
    side = len(image)
    knots = rng.normal(0, strength * side, (_KNOTS, _KNOTS, 2)).astype(np.float32)
    sources = cv2.resize(knots, (side, side), interpolation=cv2.INTER_CUBIC)
    moved = points
    for _ in range(_INVERSION_STEPS):  # `sources` is a backward map, so invert it.
        x, y = np.rint(np.nan_to_num(moved)).clip(0, side - 1).astype(int).T
        moved = points - sources[y, x]
    flags = cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP
    return cv2.remap(image, sources, None, flags, borderValue=BORDER_GREY), moved


def _create_body_mask(
    rng: np.random.Generator, cells: np.ndarray, parents: np.ndarray, side: int
) -> np.ndarray:
    mask = np.zeros((side // STRIDE, side // STRIDE), np.float32)
    ends = np.rint(cells).astype(int).tolist()
    for part, parent in enumerate(parents[1:], start=1):
        width = max(1, int(rng.uniform(*_BODY_WIDTH_RANGE) * len(mask)))
        cv2.line(mask, ends[part], ends[parent], (1,), width)
    return cv2.resize(cv2.blur(mask, (3, 3)), (side, side))


def _paste_limb(
    rng: np.random.Generator, image: np.ndarray, sampler: CropSampler, sample: Sample
) -> None:
    bones = sampler.skeleton.bones
    long_bones = [bone for bone in bones if bone.inner_parts] or bones
    if not long_bones:
        return
    ends = sample.pose[sampler.skeleton.get_indices(*long_bones[rng.integers(len(long_bones))][:2])]
    if not np.isfinite(ends).all():
        return
    side = int(_LIMB_PATCH_SIDE * len(image))
    degrees = rng.uniform(-180, 180) if rng.random() < 0.5 else rng.normal(0, 20)
    scale = sampler.scale.compute_factor(sample) * 2 ** rng.uniform(-0.3, 0.3)
    matrix = create_similarity(ends.mean(axis=0), get_image_centre(side, side), scale, degrees)
    limb = sampler.render_plain(sample, matrix, side)
    mask = np.zeros((side, side), np.float32)
    start, end = np.rint(transform_points(matrix, ends)).astype(int).tolist()
    cv2.line(mask, start, end, (1,), max(1, int(rng.uniform(*_LIMB_WIDTH_RANGE) * len(image))))
    alpha = cv2.blur(mask, (3, 3))
    max_offset = len(image) - side
    left, top = rng.normal(max_offset / 2, len(image) / 5, 2).clip(0, max_offset).astype(int)
    region = image[top : top + side, left : left + side]
    region[:] = cv2.blendLinear(limb, region, alpha, 1 - alpha)
