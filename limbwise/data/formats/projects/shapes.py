"""Assembling instances from the separate points and rectangles of a general labelling tool."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from limbwise.data.formats.categories import choose_subjects, join_subject_names
from limbwise.data.formats.projects.poses import (
    DEFAULT_SUBJECT,
    LabelledImage,
    LabelledPose,
    build_split,
    create_project_skeleton,
)
from limbwise.data.read_context import ReadContext, RecordNotes
from limbwise.errors import LimbwiseError
from limbwise.structures.sample import Split

UNUSED_SHAPES_NOTE = "shapes that are not read because they are not points or rectangles"
UNLABELLED_IMAGES_NOTE = "images without labels, which are left out"


class Point(NamedTuple):
    name: str
    position: tuple[float, float]
    group: Hashable = None
    """Shared by the shapes of one instance, if the tool groups them."""
    occluded: bool = False


class Rectangle(NamedTuple):
    category: str
    box: np.ndarray | None
    """None if the instance has a category but no box."""
    group: Hashable = None
    track_id: int | str | None = None


@dataclass
class ShapeImage:
    location: str
    """Names the image's record in messages."""
    create_image: Callable[[Sequence[LabelledPose]], LabelledImage]
    points: list[Point] = field(default_factory=list)
    rectangles: list[Rectangle] = field(default_factory=list)


class _Group(NamedTuple):
    rectangle: Rectangle | None
    points: list[Point]

    @property
    def category(self) -> str:
        return self.rectangle.category if self.rectangle else ""


def assemble_split(
    images: Sequence[ShapeImage],
    origin: Path,
    context: ReadContext,
    declared_names: Sequence[str] = (),
    links: Sequence[tuple[str, str]] = (),
    sibling_images: Sequence[ShapeImage] = (),
) -> Split:
    """Keypoints follow `declared_names`, and then their first use.

    `sibling_images` are those of every split, so that all splits get the same skeleton.
    """
    names_by_category: dict[str, dict[str, None]] = defaultdict(dict)
    for image in sibling_images or images:
        with ReadContext().collect_errors():
            for group in _group_shapes(image):
                names_by_category[group.category] |= dict.fromkeys(p.name for p in group.points)
    subjects = _choose_subjects(names_by_category, origin, context)
    used = {name: None for subject in ("", *subjects) for name in names_by_category[subject]}
    names = [name for name in dict.fromkeys([*declared_names, *used]) if name in used]

    labelled_images = []
    with context.collect_notes(origin) as notes:
        for image in images:
            with context.collect_errors():
                groups = _group_shapes(image)
                poses = [_create_pose(g, names) for g in groups if g.category in ("", *subjects)]
                _note_unused(image, len(groups) - len(poses), bool(poses), notes)
                if poses:
                    labelled_images.append(image.create_image(poses))
    if not names:
        context.raise_problems()
    subject = join_subject_names(subjects) or DEFAULT_SUBJECT
    known_links = [link for link in links if used.keys() >= set(link)]
    skeleton = create_project_skeleton(origin, names, known_links, context, subject)
    return build_split(labelled_images, skeleton, origin, context)


def _note_unused(image: ShapeImage, other_count: int, is_used: bool, notes: RecordNotes) -> None:
    notes["instances that are not read because their category is not the subject"] += [
        image.location
    ] * other_count
    if not is_used:
        notes[UNLABELLED_IMAGES_NOTE].append(image.location)


def _choose_subjects(
    names_by_category: dict[str, dict[str, None]], origin: Path, context: ReadContext
) -> list[str]:
    """Categories count as having the same keypoints if one's include all of the other's."""
    categories = {name: set(names) for name, names in names_by_category.items() if name}
    if not any(categories.values()):
        return []
    widest = max(categories.values(), key=len)
    pairs = [
        (name, sorted(widest if names and names <= widest else names))
        for name, names in categories.items()
    ]
    return choose_subjects(pairs, context, origin)


def _group_shapes(image: ShapeImage) -> list[_Group]:
    """An ungrouped point belongs to the only ungrouped rectangle that contains it."""
    groups: dict[Hashable, _Group] = {}
    free_groups = []
    for rectangle in image.rectangles:
        if rectangle.group is None:
            free_groups.append(_Group(rectangle, []))
        elif groups.setdefault(rectangle.group, _Group(rectangle, [])).rectangle is not rectangle:
            raise LimbwiseError(f"{image.location}: one group has several rectangles.")
    for point in image.points:
        if point.group is not None:
            groups.setdefault(point.group, _Group(None, [])).points.append(point)
    free_groups += [group for group in groups.values() if not group.points]
    result = [group for group in groups.values() if group.points] + free_groups

    free_points = [point for point in image.points if point.group is None]
    if free_points and not free_groups:
        if (
            len({point.name for point in free_points})
            == len({point.name for point in image.points})
            == 1
        ):  # With one keypoint, each point is an instance.
            return result + [_Group(None, [point]) for point in free_points]
        if result:
            raise _create_grouping_error(image, f"{free_points[0].name} is in no group")
        result.append(_Group(None, free_points))
    else:
        for point in free_points:
            owners = [group for group in free_groups if _contains_point(group, point)]
            if len(owners) != 1 and len(free_groups) > 1:
                cause = f"{point.name} is in no group, and lies in {len(owners)} rectangles"
                raise _create_grouping_error(image, cause)
            (owners or free_groups)[0].points.append(point)
    for group in result:
        for name, count in Counter(point.name for point in group.points).items():
            if count > 1:
                raise _create_grouping_error(image, f"one instance has {count} points {name}")
    return result


def _contains_point(group: _Group, point: Point) -> bool:
    box = group.rectangle.box if group.rectangle else None
    return box is not None and bool(
        ((box[:2] <= point.position) & (point.position <= box[2:])).all()
    )


def _create_grouping_error(image: ShapeImage, cause: str) -> LimbwiseError:
    return LimbwiseError(
        f"{image.location}: {cause}. Put the shapes of each instance in a group of their own."
    )


def _create_pose(group: _Group, names: Sequence[str]) -> LabelledPose:
    keypoints = np.full((len(names), 2), np.nan)
    occluded = np.zeros(len(names), bool)
    for point in group.points:
        index = names.index(point.name)
        keypoints[index], occluded[index] = point.position, point.occluded
    rectangle = group.rectangle or Rectangle("", None)
    return LabelledPose(keypoints, rectangle.box, rectangle.track_id, occluded)
