"""Labelled images: samples, their instances and their fingerprint.

Coordinates are 0-based float pixels of the original image, x then y. A box is x1, y1, x2, y2, and
its width is x2 - x1.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from limbwise.structures.boxes import enlarge_boxes
from limbwise.structures.skeleton import PERSON, Skeleton

LabelConvention = Literal["observer", "person"]
NEIGHBOUR_FRAMES = 5
"""Two frames of a clip are neighbours if their indices differ by at most this."""
_CONSTRAINT_ENLARGEMENT = 1.25
# Stored scorecards hold fingerprints, so this list never changes.
_FINGERPRINT_FIELDS = ("box", "category", "keypoints", "actions", "difficult", "crowd", "area")


class Visibility(IntEnum):
    """The values are COCO's."""

    UNLABELLED = 0
    OCCLUDED = 1
    VISIBLE = 2


@dataclass(frozen=True, eq=False)
class Instance:
    """One labelled person or object."""

    box: np.ndarray
    category: str = PERSON
    keypoints: np.ndarray | None = None
    """(keypoints, 2), with NaN for those that are not labelled."""
    actions: frozenset[str] | None = None
    """None if actions are unlabelled; empty for a person who does none of the listed actions."""
    difficult: bool = False
    """If set, scoring counts neither a detection nor a miss of this instance."""
    crowd: bool = False
    area: float | None = None
    """COCO's segment area in square pixels, which scales OKS."""
    outside_frame: np.ndarray | None = None
    """(keypoints, 2): the labels that lie outside the image, and NaN for the other keypoints."""
    occluded: np.ndarray | None = None
    """(keypoints,) of bool, in the order of `keypoints`. None if no keypoint is occluded."""
    track_id: int | str | None = None
    """The same for every instance of one individual within a group."""
    has_derived_box: bool = False
    """Whether the labels have no box, so that it was computed from the keypoints."""
    confidence: np.ndarray | None = None
    """(keypoints,), for a model-labelled pose that is to be corrected."""

    @property
    def visibility(self) -> np.ndarray | None:
        """(keypoints,) of `Visibility` values. Exactly the NaN keypoints are unlabelled."""
        if self.keypoints is None:
            return None
        is_occluded = False if self.occluded is None else self.occluded
        values = np.where(is_occluded, Visibility.OCCLUDED, Visibility.VISIBLE)
        return np.where(np.isfinite(self.keypoints).all(axis=1), values, Visibility.UNLABELLED)

    @property
    def size(self) -> float:
        """The box's longer side."""
        return max(float((self.box[2:] - self.box[:2]).max()), 1)


class ImageInfo(NamedTuple):
    """What validation records about a source."""

    size: tuple[int, int]
    """Width and height."""
    digest: str
    bit_depth: int
    clip_id: str = ""
    """The content digest of the video, for a video frame."""


class ImageSource(Protocol):
    """A file, a video frame or an array. `limbwise.media.sources` implements them.

    A source is hashable, and `str(source)` names it in messages.
    """

    @property
    def path(self) -> Path:
        """The file that holds the image, or the name of an array."""

    @property
    def frame_index(self) -> int | None:
        """The 0-based index of a video frame, and otherwise None."""

    @property
    def files(self) -> tuple[Path, ...]:
        """The files that a worker needs in order to read the image."""

    def read(self, bit_depth: int) -> np.ndarray:
        """(height, width, 3) RGB of uint8."""

    def read_reduced(self, scale: float, bit_depth: int) -> tuple[np.ndarray, np.ndarray]:
        """The image for display at `scale`, and the transform from its pixels to the full size."""

    def read_size(self) -> tuple[int, int]:
        """Width and height."""

    def compute_digest(self) -> str:
        """A hash of the content, which does not depend on `path`."""

    def inspect(self) -> ImageInfo:
        """Decode the whole image. Raises `LimbwiseError` if it is missing or corrupt."""

    def to_record(self) -> dict[str, Any]:
        """JSON values from which `parse_source` rebuilds the source."""


def get_source_name(source: ImageSource) -> str:
    """The file's name and, for a frame within it, its index."""
    return source.path.name + ("" if source.frame_index is None else f" frame {source.frame_index}")


class RegionConstraint(NamedTuple):
    """Selects one of an image's instances by its location."""

    keypoint: str | None
    """The keypoint that must lie in `box`. None means every keypoint."""
    box: np.ndarray


@dataclass(frozen=True, eq=False)
class Sample:
    image_id: int | str
    source: ImageSource
    instances: tuple[Instance, ...] = ()
    exhaustive_categories: frozenset[str] = frozenset()
    """The categories of which every instance is labelled. Others have no background."""
    has_keypoint_labels: bool = False
    """Whether the image was labelled with keypoints, even if no instance has any."""
    size: tuple[int, int] | None = None
    """The width and height that the labels are for."""
    digest: str = ""
    """The source's content digest. Validation sets it."""
    constraint: RegionConstraint | None = None
    bit_depth: int = 8
    """The significant bits of a 16-bit image."""
    group_id: str = ""
    """The source image or clip. Validation sets it if it is empty."""
    frame_index: int | None = None
    """The 0-based position in a clip. Validation sets it for a video frame."""

    def read_image(self) -> np.ndarray:
        return self.source.read(self.bit_depth)

    def read_size(self) -> tuple[int, int]:
        """Width and height. The source is opened only if `size` is unknown."""
        return self.size or self.source.read_size()

    @property
    def path(self) -> Path:
        """For messages and for matching results by name. Only `source` identifies the image."""
        return self.source.path

    @property
    def people(self) -> list[Instance]:
        return [instance for instance in self.instances if instance.category == PERSON]

    @property
    def pose(self) -> np.ndarray:
        """The first person's keypoints."""
        keypoints = self.people[0].keypoints
        if keypoints is None:
            raise ValueError(f"{self.path} has no labelled pose")
        return keypoints


class Split(NamedTuple):
    samples: list[Sample]
    skeleton: Skeleton | None = None


def split_by_pose(samples: Sequence[Sample]) -> list[Sample]:
    """One sample per labelled pose, with a constraint if its image has several people."""
    return [
        replace(
            sample,
            instances=(person,),
            constraint=RegionConstraint(None, enlarge_boxes(person.box, _CONSTRAINT_ENLARGEMENT)),
        )
        if len(sample.people) > 1
        else sample
        for sample in samples
        for person in sample.people
        if person.keypoints is not None
        and np.isfinite(person.keypoints).any()
        and person.size > 1
        and not person.crowd
    ]


def group_frame_runs(samples: Sequence[Sample]) -> list[list[int]]:
    """Indices into `samples`, by frame index, of each sequence of neighbouring frames of a clip."""
    frames = sorted(
        (sample.group_id, sample.frame_index, index)
        for index, sample in enumerate(samples)
        if sample.frame_index is not None
    )
    runs: list[list[int]] = []
    previous_clip, previous_frame = None, 0
    for clip, frame, index in frames:
        if clip != previous_clip or frame - previous_frame > NEIGHBOUR_FRAMES:
            runs.append([])
        runs[-1].append(index)
        previous_clip, previous_frame = clip, frame
    return runs


def stack_poses(samples: Sequence[Sample]) -> np.ndarray:
    """(samples, keypoints, 2)."""
    return np.stack([sample.pose for sample in samples])


def stack_boxes(instances: Sequence[Instance]) -> np.ndarray:
    """(instances, 4)."""
    return np.array([instance.box for instance in instances], float).reshape(-1, 4)


def split_randomly[Item](
    items: Sequence[Item], count: int, seed: int
) -> tuple[list[Item], list[Item]]:
    """Return the remaining items and `count` random items, both in their original order."""
    selected = set(np.random.default_rng(seed).permutation(len(items))[:count].tolist())
    return (
        [item for index, item in enumerate(items) if index not in selected],
        [item for index, item in enumerate(items) if index in selected],
    )


def compute_content_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def compute_fingerprint(samples: Sequence[Sample]) -> str:
    """A hash of the images' content and labels. It does not depend on file paths."""
    hasher = hashlib.sha256()
    for sample in samples:
        hasher.update((sample.digest or sample.source.compute_digest()).encode())
        labels = [
            [_convert_to_builtin(getattr(instance, name)) for name in _FINGERPRINT_FIELDS]
            for instance in sample.instances
        ]
        hasher.update(
            repr(
                [labels, sorted(sample.exhaustive_categories), sample.has_keypoint_labels]
            ).encode()
        )
    return hasher.hexdigest()[:16]


def _convert_to_builtin(value: object) -> object:
    if isinstance(value, np.ndarray):
        return value.tolist()
    return sorted(value) if isinstance(value, frozenset) else value
