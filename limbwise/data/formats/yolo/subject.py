"""Choosing the subject of a YOLO-pose data set, and building its skeleton."""

from collections.abc import Mapping
from pathlib import Path

from limbwise.data.formats.categories import (
    choose_subjects,
    join_subject_names,
)
from limbwise.data.formats.skeleton_labels import (
    SkeletonLabels,
    build_skeleton,
    generate_keypoint_names,
)
from limbwise.data.formats.yolo.layout import YoloLayout
from limbwise.data.read_context import ReadContext
from limbwise.errors import LimbwiseError
from limbwise.structures.skeleton import Skeleton


def choose_skeleton(
    layout: YoloLayout, count: int, context: ReadContext
) -> tuple[list[str], Skeleton]:
    """The names of the subject's classes, and its skeleton."""
    settings, origin = layout.settings, layout.origin
    classes = settings.classes
    names_by_class = _resolve_keypoint_names(settings.kpt_names, classes or {0: ""}, origin)
    subjects = []
    if classes:
        numbered = generate_keypoint_names(count)
        categories = [(name, names_by_class[n] or numbered) for n, name in classes.items()]
        subjects = choose_subjects(categories, context, origin)
    elif context.category:
        context.add_note(
            f"{origin} names no classes, so the category {context.category} selects none."
        )
    numbers = sorted(number for number, name in classes.items() if name in subjects) or [0]
    names = names_by_class[numbers[0]]
    if names and len(names) != count:
        raise LimbwiseError(f"{origin}: kpt_names must give {count} different names.")
    labels = SkeletonLabels(
        origin=origin,
        subject=join_subject_names(subjects),
        category_ids=[number + 1 for number in numbers],
        keypoint_count=count,
        names=names,
        links=settings.skeleton,
        default_link_base=0,
        flip_idx=settings.flip_idx,
    )
    return subjects, build_skeleton(labels, context, default_to_coco_links=True)


def _resolve_keypoint_names(
    kpt_names: Mapping[str, list[str]] | list[str], classes: Mapping[int, str], origin: Path
) -> dict[int, list[str]]:
    """By class number. A single list of names holds for every class."""
    if isinstance(kpt_names, list):
        return dict.fromkeys(classes, kpt_names)
    if len(set(map(tuple, kpt_names.values()))) <= 1:
        return dict.fromkeys(classes, next(iter(kpt_names.values()), []))
    numbers = {name.lower(): number for number, name in classes.items()}
    numbers |= {str(number): number for number in classes}
    if unknown := [key for key in kpt_names if key.lower() not in numbers]:
        raise LimbwiseError(
            f"{origin}: kpt_names has the class {unknown[0]}, which names lacks. Add it there."
        )
    names_by_number = {numbers[key.lower()]: names for key, names in kpt_names.items()}
    return {number: names_by_number.get(number, []) for number in classes}


def merge_unnamed_classes(
    skeleton: Skeleton, classes: set[int], origin: Path, context: ReadContext
) -> Skeleton:
    """Without `names`, every class that the rows use is the subject."""
    numbers = sorted(classes) or [0]
    category_ids = tuple(number + 1 for number in numbers)
    if len(numbers) == 1:
        return skeleton.model_copy(update={"category_id": category_ids[0]})
    context.add_note(
        f"{origin} names no classes, so the classes {', '.join(map(str, numbers))} are learned "
        "as one category. Set names in data.yaml to choose among them."
    )
    return skeleton.model_copy(
        update={"category_id": category_ids[0], "category_ids": category_ids}
    )
