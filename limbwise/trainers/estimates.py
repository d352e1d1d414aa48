"""The statistics from which both methods estimate their settings."""

import math
from collections.abc import Sequence

import numpy as np

from limbwise.runtime.progress import console
from limbwise.structures.sample import Sample
from limbwise.structures.skeleton import Skeleton

_MIN_SUBJECT_PIXELS = 24
_MIN_STEPS = 400
_MAX_STEPS = 5000
_MAX_ARENA_SUBJECT_FRACTION = 1 / 3
_MAX_HEADING_CONCENTRATION = 0.7  # The length of the mean of unit vectors.


def measure_subject_sizes(samples: Sequence[Sample]) -> tuple[np.ndarray, np.ndarray]:
    """Each instance's longer side, in pixels and as a fraction of its image's."""
    people = [(person, sample) for sample in samples for person in sample.people]
    people = [pair for pair in people if not pair[0].difficult] or people
    pixels = np.array([person.size for person, _ in people])
    return pixels, pixels / [max(sample.size or (1,)) for _, sample in people]


def round_up_to_32(pixels: float, minimum: int, maximum: int) -> int:
    return min(max(32 * math.ceil(pixels / 32), minimum), maximum)


def estimate_image_pixels(subject_pixels: float, fractions: np.ndarray) -> int:
    """The image side at which a typical subject is `subject_pixels` long.

    It exceeds 1,024 only as far as is needed to detect the subject at all.
    """
    fraction = float(np.median(fractions))
    limit = round_up_to_32(_MIN_SUBJECT_PIXELS / fraction, 1024, 4096)
    return round_up_to_32(subject_pixels / fraction, 96, limit)


def estimate_step_count(example_count: int, epochs: int, batch_size: int) -> int:
    return min(max(round(example_count * epochs // batch_size, -2), _MIN_STEPS), _MAX_STEPS)


def can_mirror(skeleton: Skeleton | None) -> bool:
    """Mirroring without swapping left and right would teach the network to confuse them."""
    if skeleton is None or skeleton.flip_pairs or len(skeleton.keypoints) == 1:
        return True
    console.print("No keypoints pair up as left and right, so by default images are not mirrored.")
    return False


def has_any_heading(samples: Sequence[Sample]) -> bool:
    """Whether labels without boxes seem to show animals from above, so that any rotation is valid.

    A short clip may show few headings, so a subject that is small in its frame counts too.
    """
    people = [person for sample in samples for person in sample.people]
    if not all(person.has_derived_box for person in people):
        return False
    if np.median(measure_subject_sizes(samples)[1]) < _MAX_ARENA_SUBJECT_FRACTION:
        return True
    poses = np.stack([person.keypoints for person in people if person.keypoints is not None])
    # The heading is the direction from the most often labelled keypoint to the mean of all.
    reference = np.isfinite(poses[..., 0]).sum(axis=0).argmax()
    poses = poses[np.isfinite(poses[:, reference, 0])]
    x, y = (np.nanmean(poses, axis=1) - poses[:, reference]).T
    return bool(abs(np.exp(1j * np.arctan2(y, x)).mean()) < _MAX_HEADING_CONCENTRATION)
