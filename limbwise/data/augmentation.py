"""Augmentation: random flips, rotation, scaling, colour jitter and occlusion."""

import cv2
import numpy as np
from pydantic import Field

from limbwise.config import Config
from limbwise.structures.transforms import create_similarity


class Augmentation(Config):
    flip: bool = True
    scale: float = Field(0.25, ge=0)
    """The largest change of size, in octaves either way."""
    shift: float = Field(0.07, ge=0)
    """The largest translation, as a fraction of the crop's side."""
    colour: float = Field(0.3, ge=0, lt=1)
    """The largest relative change of brightness, contrast and saturation."""
    occlusion: float = Field(0.5, ge=0, le=1)
    """The fraction of crops in which patches of the image are pasted elsewhere on it."""
    rotation: float = Field(20, ge=0)
    """Standard deviation, in degrees."""
    any_angle: float = Field(0.12, ge=0, le=1)
    """The fraction of crops rotated by a uniformly random angle instead."""
    angle_step: float = Field(0, ge=0)
    """If not 0, angles are rounded to multiples of this."""

    def sample_transform(
        self, rng: np.random.Generator, centre: np.ndarray, scale: float, crop_pixels: int
    ) -> np.ndarray:
        """A random transform that brings `centre` near the middle of a square crop."""
        degrees = self._sample_angle(rng)
        return create_similarity(
            source=centre,
            target=(crop_pixels - 1) / 2 + crop_pixels * rng.uniform(-self.shift, self.shift, 2),
            scale=scale * 2 ** rng.uniform(-self.scale, self.scale),
            degrees=degrees,
            mirror=self.flip and rng.random() < 0.5,
        )

    def distort_pixels(self, rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
        """Apply occlusion and colour jitter, which move no keypoints."""
        if rng.random() < self.occlusion:
            image = _paste_patches(rng, image)
        return _jitter_colour(rng, image, self.colour) if self.colour else image

    def _sample_angle(self, rng: np.random.Generator) -> float:
        if not (self.rotation or self.any_angle):
            return 0
        degrees = rng.normal(0, self.rotation)
        if rng.random() < self.any_angle:
            degrees = rng.uniform(-180, 180)
        if self.angle_step:
            degrees = round(degrees / self.angle_step) * self.angle_step
        return degrees


def _jitter_colour(rng: np.random.Generator, image: np.ndarray, strength: float) -> np.ndarray:
    brightness, contrast, saturation = rng.uniform(1 - strength, 1 + strength, 3)
    tint = rng.uniform(1 - strength / 3, 1 + strength / 3, (3, 1))
    mixing = saturation * np.eye(3) + (1 - saturation) / 3
    matrix = np.column_stack([contrast * mixing, np.full(3, 128 * (1 - contrast))])
    return cv2.transform(image, brightness * tint * matrix)


def _paste_patches(rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
    """Patches of the same image occlude limbs, and add distractors away from the body."""
    occluded = image.copy()
    size = np.array(image.shape[:2])
    for _ in range(rng.integers(1, 4)):
        height, width = patch = np.minimum(size.max() * rng.uniform(0.08, 0.25, 2), size).astype(
            int
        )
        (top, left), (new_top, new_left) = rng.integers(0, size - patch + 1, (2, 2))
        occluded[new_top : new_top + height, new_left : new_left + width] = image[
            top : top + height, left : left + width
        ]
    return occluded
