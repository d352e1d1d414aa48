"""Choosing the subject of a COCO file, and building its skeleton."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from limbwise.data.formats.categories import (
    choose_subjects,
    join_subject_names,
)
from limbwise.data.formats.coco.schema import CocoAnnotation, CocoCategory
from limbwise.data.formats.skeleton_labels import (
    SkeletonLabels,
    build_skeleton,
    generate_keypoint_names,
)
from limbwise.data.parsing.limits import check_keypoint_count
from limbwise.data.read_context import ReadContext
from limbwise.errors import LimbwiseError
from limbwise.structures.skeleton import Skeleton


def choose_skeleton(
    categories: Mapping[int | str, CocoCategory],
    annotations: Sequence[CocoAnnotation],
    file: Path,
    context: ReadContext,
) -> tuple[list[str], Skeleton | None]:
    """The names of the subject's categories, and its skeleton if it has keypoints."""
    value_counts: dict[int | str, Counter[int]] = defaultdict(Counter)
    for annotation in annotations:
        if annotation.has_keypoints:
            value_counts[annotation.category_id][len(annotation.keypoints or ())] += 1

    names_by_id = {category.id: category.keypoint_names for category in categories.values()}
    if context.category or not any(names_by_id.values()):
        for category_id, counts in value_counts.items():
            if not names_by_id[category_id]:
                count = max(counts.most_common(1)[0][0] // 3, 1)
                check_keypoint_count(count, file)
                names_by_id[category_id] = generate_keypoint_names(count)
    subjects = choose_subjects(
        [(category.name, names_by_id[category.id]) for category in categories.values()],
        context,
        file,
    )

    # Roboflow lists an unused parent category without keypoints, which may have its child's name.
    used_ids = {annotation.category_id for annotation in annotations}
    members = [
        category
        for category in categories.values()
        if category.name in subjects and (names_by_id[category.id] or category.id in used_ids)
    ]
    members.sort(key=lambda category: not names_by_id[category.id])
    if not members or not names_by_id[members[0].id]:
        return subjects, None
    primary = members[0]
    count = len(names_by_id[primary.id])
    lengths = {length for category in members for length in value_counts[category.id]}
    if len(lengths) == 1 and lengths != {3 * count}:
        raise LimbwiseError(
            f"{file}: every annotation of {primary.name} has {lengths.pop()} keypoint values, but "
            f"{count} keypoints need {3 * count}: x, y and visibility for each. Make the "
            "category's keypoints and the annotations agree."
        )
    labels = SkeletonLabels(
        origin=file,
        subject=join_subject_names(subjects),
        category_ids=[category.id for category in members],
        keypoint_count=count,
        names=primary.keypoint_names,
        links=primary.skeleton,
        default_link_base=1,
        flip_idx=primary.flip_idx,
    )
    if any(
        (category.skeleton, category.flip_idx) != (primary.skeleton, primary.flip_idx)
        for category in members
    ):
        context.add_note(
            f"{file}: the merged categories differ in skeleton or flip_idx. "
            f"Those of {primary.name} are used."
        )
    return subjects, build_skeleton(labels, context)
