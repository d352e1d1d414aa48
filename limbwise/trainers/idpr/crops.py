"""Training crops: instances scaled to a common size, then augmented."""

from collections.abc import Sequence

import numpy as np

from limbwise.data.augmentation import Augmentation
from limbwise.media.warping import BORDER_GREY, read_for_transform, warp_image
from limbwise.models.tree.grid import pixels_to_cells
from limbwise.models.tree.parts import PartTree
from limbwise.structures.boxes import compute_bounding_box, enlarge_boxes, transform_boxes
from limbwise.structures.sample import Sample, stack_boxes, stack_poses
from limbwise.structures.skeleton import Skeleton
from limbwise.structures.transforms import (
    compose_transforms,
    invert_transform,
    transform_points,
    transform_pose,
)

_MASK_ENLARGEMENT = 1.15


class PersonScale:
    """Scale factors that make the median instance `person_pixels` long."""

    def __init__(self, skeleton: Skeleton, samples: Sequence[Sample], person_pixels: float) -> None:
        self._skeleton = skeleton
        self._person_pixels = person_pixels
        self.median = person_pixels / float(
            np.median([sample.people[0].size for sample in samples])
        )
        # Unlike a box, the sum of a person's bones does not shrink when they crouch. LSP's and
        # FLIC's skeletons, the ones with PCP segments, have bones that are known to be rigid.
        self._bone_lengths = None
        if skeleton.sticks:
            lengths = skeleton.compute_bone_lengths(stack_poses(samples))
            complete = lengths[np.isfinite(lengths).all(axis=1)]
            if len(complete):
                medians = np.median(complete, axis=0)
                self._bone_lengths = medians / medians.sum() * np.median(complete.sum(axis=1))

    def compute_factor(self, sample: Sample) -> float:
        if self._bone_lengths is not None:
            lengths = self._skeleton.compute_bone_lengths(sample.pose)
            if length := np.nansum(lengths):
                return float(self.median * self._bone_lengths[np.isfinite(lengths)].sum() / length)
        return self._person_pixels / sample.people[0].size


class CropSampler:
    def __init__(
        self, skeleton: Skeleton, scale: PersonScale, augmentation: Augmentation, crop_pixels: int
    ) -> None:
        self.tree = PartTree(skeleton)
        self.crop_pixels = crop_pixels
        self.skeleton = skeleton
        self.scale = scale
        self._augmentation = augmentation

    def sample_transform(
        self, rng: np.random.Generator, sample: Sample
    ) -> tuple[np.ndarray, np.ndarray]:
        """A random transform from the image to a crop, and the parts' cells there, or NaN."""
        centre = sample.people[0].box.reshape(2, 2).mean(axis=0)
        matrix = self._augmentation.sample_transform(
            rng, centre, self.scale.compute_factor(sample), self.crop_pixels
        )
        parts = self.tree.locate(transform_pose(matrix, sample.pose, self.skeleton))
        return matrix, pixels_to_cells(parts)

    def render(self, rng: np.random.Generator, sample: Sample, matrix: np.ndarray) -> np.ndarray:
        """The crop that `matrix` selects, with photometric augmentation and occlusion."""
        return self._render_augmented(rng, *read_for_transform(sample, matrix))

    def render_plain(self, sample: Sample, matrix: np.ndarray, side: int) -> np.ndarray:
        """A crop of `side` pixels, without augmentation."""
        return warp_image(*read_for_transform(sample, matrix), side, side)

    def sample_background(
        self, rng: np.random.Generator, negatives: Sequence[Sample]
    ) -> np.ndarray:
        """A random crop of one of `negatives`, with its instances masked."""
        sample = negatives[int(rng.integers(len(negatives)))]
        centre = rng.uniform(0.1, 0.9, 2) * np.array(sample.read_size())
        matrix = self._augmentation.sample_transform(
            rng, centre, self.scale.median, self.crop_pixels
        )
        image, to_original = sample.source.read_reduced(self.scale.median, sample.bit_depth)
        masked = mask_people(image, sample, invert_transform(to_original))
        return self._render_augmented(rng, masked, compose_transforms(matrix, to_original))

    def _render_augmented(
        self, rng: np.random.Generator, image: np.ndarray, matrix: np.ndarray
    ) -> np.ndarray:
        side = self.crop_pixels
        size = np.array(image.shape[1::-1])
        corners = side * np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
        bounds = compute_bounding_box(transform_points(invert_transform(matrix), corners))
        low, high = (bounds.reshape(2, 2) + np.array([[-2], [3]])).clip(0, size).astype(int)
        # Occluders scale with the image, so a large image is first cut to the crop's bounds.
        if (high > low).all() and size.max() > 3 * side / np.hypot(*matrix[0, :2]):
            image = image[low[1] : high[1], low[0] : high[0]]
            matrix = compose_transforms(matrix, np.column_stack([np.eye(2), low]))
        return warp_image(self._augmentation.distort_pixels(rng, image), matrix, side, side)


def mask_people(
    image: np.ndarray, sample: Sample, to_image: np.ndarray | None = None
) -> np.ndarray:
    """`image` with the enlarged box of each labelled instance filled with grey."""
    if not sample.people:
        return image
    masked = image.copy()
    boxes = enlarge_boxes(stack_boxes(sample.people), _MASK_ENLARGEMENT)
    boxes = boxes if to_image is None else transform_boxes(to_image, boxes)
    for x1, y1, x2, y2 in (boxes + np.array([0, 0, 2, 2])).clip(min=0).astype(int):
        masked[y1:y2, x1:x2] = BORDER_GREY
    return masked
