"""Building a skeleton from the keypoint names, links and `flip_idx` of a label file."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from limbwise.data.formats.coco.skeleton import COCO_SKELETON
from limbwise.data.parsing.limits import check_keypoint_count
from limbwise.data.read_context import ReadContext
from limbwise.errors import LimbwiseError
from limbwise.structures.flip_pairs import find_unpaired_names, infer_flip_pairs
from limbwise.structures.skeleton import PERSON, Skeleton, create_skeleton, parse_flip_indices


@dataclass(frozen=True)
class SkeletonLabels:
    origin: Path
    subject: str
    """Empty if the file names no category."""
    category_ids: Sequence[int | str]
    keypoint_count: int
    names: Sequence[str]
    """Empty if the file names no keypoints."""
    links: Sequence[tuple[int, int]]
    default_link_base: int
    """The number of the first keypoint in `links`, unless the links themselves show it."""
    flip_idx: Sequence[int] | None


def generate_keypoint_names(count: int) -> list[str]:
    return [f"keypoint_{index}" for index in range(count)]


def build_skeleton(
    labels: SkeletonLabels, context: ReadContext, *, default_to_coco_links: bool = False
) -> Skeleton:
    """With `default_to_coco_links`, COCO's 17 keypoints get COCO's links if `labels` has none."""
    origin = labels.origin
    count = labels.keypoint_count
    check_keypoint_count(count, origin)
    is_coco = _matches_coco(labels)
    names = list(labels.names)
    if not names:
        names = list(COCO_SKELETON.keypoints) if is_coco else generate_keypoint_names(count)
        meaning = "read as COCO's" if is_coco else f"numbered from {names[0]}"
        context.add_note(f"{origin} does not name its {count} keypoints. They are {meaning}.")
    if repeated := [name for name, use_count in Counter(names).items() if use_count > 1]:
        raise LimbwiseError(
            f"{origin}: keypoints need distinct names. Rename the repeats: {', '.join(repeated)}."
        )
    links = _resolve_links(labels, names, context)
    if is_coco and not links and (default_to_coco_links or not labels.names):
        links = list(COCO_SKELETON.drawn_links)
    return create_skeleton(
        names,
        links,
        _resolve_flip_pairs(labels, names, context),
        subject=labels.subject or (PERSON if is_coco else "object"),
        category_id=labels.category_ids[0],
        category_ids=labels.category_ids,
    )


def _matches_coco(labels: SkeletonLabels) -> bool:
    return (
        labels.keypoint_count == len(COCO_SKELETON.keypoints)
        and labels.subject in ("", PERSON)
        and tuple(labels.names) in ((), COCO_SKELETON.keypoints)
        and labels.flip_idx in (None, COCO_SKELETON.mirror.tolist())
    )


def _resolve_links(
    labels: SkeletonLabels, names: Sequence[str], context: ReadContext
) -> list[tuple[str, str]]:
    numbers = {number for link in labels.links for number in link}
    base = 0 if 0 in numbers else 1 if len(names) in numbers else labels.default_link_base
    if numbers and base == 0 and 0 not in numbers:
        context.add_note(f"{labels.origin}: the links in skeleton are assumed to count from 0.")
    name_by_number = dict(enumerate(names, start=base))
    links = []
    with context.collect_notes(labels.origin) as notes:
        for start, end in labels.links:
            if start != end and start in name_by_number and end in name_by_number:
                links.append((name_by_number[start], name_by_number[end]))
            else:
                notes[
                    "skeleton links that are left out because they do not join two of the "
                    f"keypoints {base} to {base + len(names) - 1}"
                ].append(f"{start}-{end}")
    return links


def _resolve_flip_pairs(
    labels: SkeletonLabels, names: Sequence[str], context: ReadContext
) -> list[tuple[str, str]]:
    if labels.flip_idx is not None:
        pairs = parse_flip_indices(labels.flip_idx, names, labels.origin)
        if pairs and (unpaired := find_unpaired_names(names, pairs)):
            context.add_note(
                f"{labels.origin}: flip_idx gives no partner to {', '.join(unpaired)}, so "
                "mirroring does not swap them. Correct flip_idx if it should."
            )
        return pairs
    pairs = infer_flip_pairs(names)
    if unpaired := find_unpaired_names(names, pairs):
        # Mirroring would move such a keypoint to the other side under its old name.
        context.add_note(
            f"{labels.origin}: {', '.join(unpaired)} {'has' if len(unpaired) == 1 else 'have'} "
            "no partner on the other side, so no keypoints are paired for mirroring. "
            "Correct the names, or set flip_idx."
        )
        return []
    return pairs
