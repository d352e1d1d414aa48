"""Files of predictions: COCO results JSON, and MATLAB arrays as published for LSP."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import numpy as np

from limbwise.data.formats import flic
from limbwise.data.parsing.json_files import read_json
from limbwise.data.parsing.matlab import read_keypoints
from limbwise.data.results.matching import (
    CocoResult,
    format_values,
    match_results,
    parse_file_number,
)
from limbwise.errors import LimbwiseError
from limbwise.structures.boxes import compute_bounding_box, convert_xywh_to_box
from limbwise.structures.person import Person
from limbwise.structures.sample import RegionConstraint, Sample
from limbwise.structures.skeleton import Skeleton

_COCO_PERSON = 1
_LOWEST_SCORE = float(np.finfo(np.float32).min)


def assign_image_ids(paths: Sequence[Path]) -> list[int]:
    """The number that ends each file's name, as in LSP and COCO; failing that, 1, 2, 3..."""
    numbers = [number for number in map(parse_file_number, paths) if number is not None]
    return numbers if len(set(numbers)) == len(paths) else list(range(1, len(paths) + 1))


def read_results(
    path: Path,
    samples: Sequence[Sample],
    category_ids: Collection[int | str],
    notes: list[str],
    default_category_id: int | None = None,
) -> list[list[CocoResult]]:
    """Each sample's results of `category_ids`, best first. `notes` counts all other results.

    A file whose only category is `default_category_id` is read as being of `category_ids`.
    """
    results = read_json(path, list[CocoResult], "COCO results")
    present = {result.category_id for result in results}
    accepted = {None, *category_ids}
    expected = format_values(category_ids)
    if present and not present & accepted:
        if present != {default_category_id}:
            raise LimbwiseError(
                f"{path} has only results with category_id "
                f"{format_values(result.category_id for result in results)}, but the expected "
                f"category_id is {expected}. Change it in the results."
            )
        accepted = present
        notes.append(
            f"The results in {path} have the default category_id {default_category_id}, and are "
            f"read as category_id {expected}."
        )
    if others := [result.category_id for result in results if result.category_id not in accepted]:
        notes.append(
            f"{len(others)} of {len(results)} results in {path} are not used, because their "
            f"category_id is {format_values(others)} and not {expected}."
        )
    return [
        sorted(
            (result for result in sample_results if result.category_id in accepted),
            key=lambda result: -result.score,
        )
        for sample_results in match_results(results, samples, path, notes)
    ]


def read_people(
    path: Path,
    samples: Sequence[Sample],
    skeleton: Skeleton | None,
    *,
    notes: list[str] | None = None,
) -> list[list[Person]]:
    """The people of a COCO results file, for each sample.

    One sentence for each kind of unused result is appended to `notes`.
    """
    category_ids = (skeleton.category_ids or [skeleton.category_id]) if skeleton else [_COCO_PERSON]
    matched = read_results(
        path, samples, category_ids, [] if notes is None else notes, _COCO_PERSON
    )
    return [[_create_person(result, skeleton, path) for result in results] for results in matched]


def read_poses(
    path: Path,
    samples: Sequence[Sample],
    skeleton: Skeleton,
    all_samples: Iterable[Sample],
    *,
    notes: list[str] | None = None,
) -> np.ndarray:
    """One pose for each of LSP's or FLIC's samples, (samples, keypoints, 2), or NaN.

    One sentence for each kind of unused result is appended to `notes`.
    """
    count = len(skeleton.keypoints)
    notes = [] if notes is None else notes
    if path.suffix.lower() != ".mat":
        return _read_best_poses(path, samples, skeleton, notes)

    poses = read_keypoints(
        path, [count, *(flic.FILE_KEYPOINT_COUNTS if skeleton == flic.SKELETON else ())]
    )
    if poses.shape[1] != count:
        poses = flic.convert_flic_layout(poses)
    if len(poses) == len(samples):
        return poses
    if len(poses) == (total := sum(1 for _ in all_samples)):
        notes.append(
            f"{total - len(samples)} of {total} poses in {path} match no image of this split "
            "and are not used."
        )
        return poses[[int(sample.image_id) - 1 for sample in samples]]
    raise LimbwiseError(
        f"{path} holds {len(poses)} poses. It needs one per image, in order: "
        f"{len(samples)} for this split, or {total} for the whole data set."
    )


def _read_best_poses(
    path: Path, samples: Sequence[Sample], skeleton: Skeleton, notes: list[str]
) -> np.ndarray:
    """Each sample's highest-scoring pose, preferring those that satisfy its constraint."""
    poses = np.full((len(samples), len(skeleton.keypoints), 2), np.nan)
    matched = read_results(path, samples, [skeleton.category_id], notes, _COCO_PERSON)
    unused = {id(result): result for results in matched for result in results}
    for pose, sample, results in zip(poses, samples, matched, strict=True):
        people = [(result, _create_person(result, skeleton, path)) for result in results]
        candidates = [(result, person) for result, person in people if person.skeleton]
        constrained = [
            pair for pair in candidates if _satisfies_constraint(pair[1], sample.constraint)
        ]
        if candidates:
            result, person = (constrained or candidates)[0]
            pose[:] = person.keypoints
            unused.pop(id(result), None)
    if unused:
        images = format_values(result.file_name or result.image_id for result in unused.values())
        notes.append(
            f"{len(unused)} results in {path} are not used, because only the highest-scoring pose "
            f"counts for each labelled pose: {images}."
        )
    return poses


def _satisfies_constraint(person: Person, constraint: RegionConstraint | None) -> bool:
    if constraint is None:
        return True
    points = person.keypoints if constraint.keypoint is None else person[constraint.keypoint]
    return not ((points < constraint.box[:2]) | (points > constraint.box[2:])).any()


def _create_person(result: CocoResult, skeleton: Skeleton | None, path: Path) -> Person:
    location = f"{path}: a person on image {result.image_id}"
    value_count = len(result.keypoints)
    expected = 3 * len(skeleton.keypoints) if skeleton else value_count - value_count % 3
    if value_count not in (0, expected):
        raise LimbwiseError(
            f"{location} has {value_count} numbers as keypoints, and needs {expected}."
        )
    if not value_count and result.bbox is None:
        raise LimbwiseError(f"{location} has neither bbox nor keypoints.")
    triples = np.array(result.keypoints, float).reshape(-1, 3)
    # COCO writes an absent keypoint as 0, 0, 0.
    present = np.isfinite(triples[:, :2]).all(axis=1) & triples.any(axis=1)
    keypoints = np.where(present[:, None], triples[:, :2], np.nan)
    box = (
        compute_bounding_box(keypoints)
        if result.bbox is None
        else convert_xywh_to_box(*result.bbox)
    )
    scores = triples[:, 2]
    if np.isin(scores[present], (0, 1, 2)).all():  # Visibility flags, as COCO's examples have.
        scores = np.where((scores > 0) | ~(scores > 0).any(), result.score, _LOWEST_SCORE)
    scores = np.nan_to_num(scores, nan=_LOWEST_SCORE, posinf=-_LOWEST_SCORE, neginf=_LOWEST_SCORE)
    return Person(
        result.score,
        box,
        skeleton if value_count else None,
        keypoints,
        scores,
        result.actions,
        result.track_id,
    )
