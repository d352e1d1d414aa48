"""Turning a labelling tool's poses into samples, with the boxes that the tool does not store."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from limbwise.data.formats.categories import is_too_small
from limbwise.data.formats.skeleton_labels import SkeletonLabels, build_skeleton
from limbwise.data.read_context import ReadContext
from limbwise.errors import LimbwiseError
from limbwise.media.sources import ImageFile
from limbwise.structures.boxes import compute_bounding_box, derive_box
from limbwise.structures.sample import ImageSource, Instance, Sample, Split
from limbwise.structures.skeleton import PERSON, Skeleton

DEFAULT_SUBJECT = "animal"
_FRAME_NAME = re.compile(r"(?i)(?:img|frame)_?([0-9]{1,12})")
_MIN_POINT_BOX_PIXELS = 32
_POINT_BOXES_PER_IMAGE_SIDE = 32


class LabelledPose(NamedTuple):
    keypoints: np.ndarray
    """(keypoints, 2), with NaN for those that are not labelled."""
    box: np.ndarray | None = None
    track_id: int | str | None = None
    occluded: np.ndarray | None = None

    @property
    def is_empty(self) -> bool:
        return self.box is None and not np.isfinite(self.keypoints).all(axis=1).any()


class LabelledImage(NamedTuple):
    name: str
    """Identifies the image within its split."""
    source: ImageSource
    poses: Sequence[LabelledPose]
    size: tuple[int, int] | None = None
    clip: str = ""
    frame_index: int | None = None


def create_labelled_file(
    name: str, path: Path, poses: Sequence[LabelledPose], size: tuple[int, int] | None = None
) -> LabelledImage:
    """A file such as `img0042.png` or `frame_42.jpg` is that frame of its directory's clip."""
    image = LabelledImage(name, ImageFile(path), poses, size)
    match = _FRAME_NAME.fullmatch(path.stem)
    return image._replace(clip=path.parent.name, frame_index=int(match[1])) if match else image


def create_project_skeleton(
    origin: Path,
    names: Sequence[str],
    links: Sequence[tuple[str, str]],
    context: ReadContext,
    subject: str = DEFAULT_SUBJECT,
    flip_pairs: Sequence[tuple[str, str]] = (),
) -> Skeleton:
    """Without `flip_pairs`, left and right are paired by name."""
    if not names:
        raise LimbwiseError(f"{origin} has no keypoints. Label some, and export it again.")
    indices = {name: index for index, name in enumerate(names)}
    with context.collect_notes(origin) as notes:
        notes["skeleton links that are left out because they name another keypoint"] += [
            "-".join(link) for link in links if not indices.keys() >= set(link)
        ]
    partners = dict(flip_pairs) | {right: left for left, right in flip_pairs}
    labels = SkeletonLabels(
        origin=origin,
        subject=subject.strip().lower(),
        category_ids=[1],
        keypoint_count=len(names),
        names=names,
        links=[(indices[a] + 1, indices[b] + 1) for a, b in links if indices.keys() >= {a, b}],
        default_link_base=1,
        flip_idx=[indices[partners.get(name, name)] for name in names] if partners else None,
    )
    return build_skeleton(labels, context)


def build_split(
    images: Sequence[LabelledImage], skeleton: Skeleton, origin: Path, context: ReadContext
) -> Split:
    """Empty poses are dropped. An image without poses is background."""
    poses = [pose for image in images for pose in image.poses if not pose.is_empty]
    boxes = np.reshape([compute_bounding_box(pose.keypoints) for pose in poses], (-1, 4))
    extents = (boxes[:, 2:] - boxes[:, :2]).max(axis=1)
    typical_extent = float(np.median(extents[extents >= 1])) if (extents >= 1).any() else None
    samples = []
    for image in images:
        with context.collect_errors():
            size = image.size or image.source.read_size()
            default_side = typical_extent or max(
                _MIN_POINT_BOX_PIXELS, max(size) / _POINT_BOXES_PER_IMAGE_SIDE
            )
            instances = tuple(
                _create_instance(pose, default_side, size, skeleton)
                for pose in image.poses
                if not pose.is_empty
            )
            sample = Sample(image.name, image.source, instances, frozenset({PERSON}), True, size)
            samples.append(replace(sample, group_id=image.clip, frame_index=image.frame_index))
    if typical_extent is None and any(pose.box is None for pose in poses):
        context.add_note(
            f"{origin}: one keypoint gives no size, so each box has 1/"
            f"{_POINT_BOXES_PER_IMAGE_SIDE} of its image's longer side, and at least "
            f"{_MIN_POINT_BOX_PIXELS} pixels."
        )
    return Split(samples, skeleton)


def _create_instance(
    pose: LabelledPose, default_side: float, size: tuple[int, int], skeleton: Skeleton
) -> Instance:
    is_labelled = np.isfinite(pose.keypoints).all(axis=1, keepdims=True)
    keypoints = np.where(is_labelled, pose.keypoints, np.nan)
    box = pose.box
    if box is None:
        box = derive_box(keypoints, default_side).clip(0, np.tile(size, 2))
    return Instance(
        box,
        keypoints=keypoints,
        difficult=is_too_small(box, skeleton),
        occluded=pose.occluded if pose.occluded is not None and pose.occluded.any() else None,
        track_id=pose.track_id,
        has_derived_box=pose.box is None,
    )
