"""Assigning the records of a COCO results file to the images of a split."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, FiniteFloat

from limbwise.data.formats.coco.schema import BoxXywh, Identifier, TrackId
from limbwise.data.results.path_matching import (
    find_image_candidates,
    select_closest_paths,
    split_path,
)
from limbwise.errors import LimbwiseError
from limbwise.structures.boxes import compute_iou, convert_xywh_to_box
from limbwise.structures.sample import Sample, stack_boxes

_MAX_LISTED_VALUES = 5
_MIN_IOU = 0.5
_INTEGER = re.compile(r"[0-9]{1,40}(_[0-9]{1,40})*")


class CocoResult(BaseModel):
    image_id: int | str
    file_name: str | None = None
    frame: Any = None
    category_id: Identifier | None = None
    track_id: TrackId = None
    score: FiniteFloat = 0
    bbox: BoxXywh | None = None
    keypoints: list[float | None] = []
    actions: dict[str, FiniteFloat] = {}


def match_results(
    results: Sequence[CocoResult], samples: Sequence[Sample], path: Path, notes: list[str]
) -> list[list[CocoResult]]:
    """Each sample's results, by `file_name` if they have one and otherwise by `image_id`.

    Results that match no sample are counted in `notes`. An ambiguous match is an error.
    """
    by_name = defaultdict(list)
    by_id = defaultdict(list)
    for result in results:
        if result.file_name:
            by_name[result.file_name].append(result)
        else:
            by_id[str(result.image_id)].append(result)
    named = _match_file_names(by_name, samples, path)
    identified = _match_image_ids(by_id, samples, path)
    matched = [first + second for first, second in zip(named, identified, strict=True)]

    used = {id(result) for sample_results in matched for result in sample_results}
    unused = [result for result in results if id(result) not in used]
    references = format_values(result.file_name or result.image_id for result in unused)
    if not used:
        labelled = format_values(f"{sample.image_id} ({sample.path.name})" for sample in samples)
        raise LimbwiseError(
            f"{path} has no prediction for these images: {labelled}. Its results are for "
            f"{references or 'no image'}. Check their image_id or file_name, and the split."
        )
    if unused:
        notes.append(
            f"{len(unused)} of {len(results)} results in {path} match no image of this split "
            f"and are not used: {references}."
        )
    return matched


def format_values(values: Iterable[object]) -> str:
    """The first few distinct values, and the number of the others."""
    distinct = list(dict.fromkeys(map(str, values)))
    remaining = len(distinct) - _MAX_LISTED_VALUES
    listed = ", ".join(distinct[:_MAX_LISTED_VALUES])
    return f"{listed} and {remaining} more" if remaining > 0 else listed


def parse_file_number(path: Path) -> int | None:
    """The number that ends the file's name, as in LSP and COCO."""
    match = re.search(r"\d+$", path.stem)
    return int(match[0]) if match else None


def _match_image_ids(
    by_id: dict[str, list[CocoResult]], samples: Sequence[Sample], path: Path
) -> list[list[CocoResult]]:
    exact = defaultdict(list)
    normalized = defaultdict(list)
    for index, sample in enumerate(samples):
        exact[str(sample.image_id)].append(index)
        normalized[_normalize_id(sample.image_id)].append(index)
    matched: list[list[CocoResult]] = [[] for _ in samples]
    for image_id, results in by_id.items():
        indices = exact.get(image_id) or normalized.get(_normalize_id(image_id), [])
        if len(images := {samples[index].path for index in indices}) > 1:
            raise LimbwiseError(
                f"{path}: image_id {image_id} matches several images: "
                f"{format_values(sorted(images))}. Give each result its image's path as file_name."
            )
        for index in indices:
            matched[index] += results
    _reject_file_number_ids(by_id, samples, matched, path)
    return matched


def _normalize_id(image_id: int | str) -> str:
    """Converters write the ids `000012` and `2008_000012` as integers."""
    text = str(image_id)
    return str(int(text)) if _INTEGER.fullmatch(text) else text


def _reject_file_number_ids(
    by_id: dict[str, list[CocoResult]],
    samples: Sequence[Sample],
    matched: list[list[CocoResult]],
    path: Path,
) -> None:
    """Some tools write the file name's number as `image_id`, which may be another image's id."""
    numbers = [str(parse_file_number(sample.path)) for sample in samples]
    label_ids = [_normalize_id(sample.image_id) for sample in samples]
    if not any(matched) or numbers == label_ids:
        return
    known_ids = set(label_ids)
    unmatched = [image_id for image_id in by_id if _normalize_id(image_id) not in known_ids]
    match_count_by_id = _count_located_images(samples, matched)
    match_count_by_number = _count_located_images(
        samples, [by_id.get(number, []) for number in numbers]
    )
    only_numbers = bool(unmatched) and by_id.keys() <= set(numbers)
    if match_count_by_number > max(2 * match_count_by_id, len(samples) / 2) or (
        only_numbers and match_count_by_number >= match_count_by_id
    ):
        pairs = zip(samples, numbers, label_ids, strict=True)
        example = next(sample for sample, number, label_id in pairs if number != label_id)
        detail = f" No image has the image_id {format_values(unmatched)}." if unmatched else ""
        raise LimbwiseError(
            f"{path} takes image_id from the number in each file name, but the labels give "
            f"{example.path.name} the id {example.image_id}.{detail} Use the labels' ids, or give "
            "each result a file_name."
        )


def _count_located_images(samples: Sequence[Sample], matched: list[list[CocoResult]]) -> int:
    """The number of samples in which some result's box overlaps a labelled box."""
    count = 0
    for sample, results in zip(samples, matched, strict=True):
        boxes = [convert_xywh_to_box(*result.bbox) for result in results if result.bbox]
        iou = compute_iou(np.reshape(boxes, (-1, 4)), stack_boxes(sample.instances))
        count += bool((iou > _MIN_IOU).any())
    return count


def _match_file_names(
    by_name: dict[str, list[CocoResult]], samples: Sequence[Sample], path: Path
) -> list[list[CocoResult]]:
    indices = defaultdict(list)
    for index, sample in enumerate(samples):
        indices[sample.path].append(index)
    matches = find_image_candidates(by_name, indices) if by_name else {}

    matched: list[list[CocoResult]] = [[] for _ in samples]
    names_by_image = defaultdict(list)
    for name, match in matches.items():
        results = by_name[name]
        images = match.images
        if results[0].frame is not None:  # The video `a.mp4` is not the image `a.jpg`.
            images = [image for image in images if image.suffix == Path(name).suffix]
        if any(
            samples[i].source.frame_index is not None for image in images for i in indices[image]
        ):
            names_by_image[_select_image(name, images, path)].append(name)
            continue
        # Where one file_name has several image_ids, it names several images or labelled poses.
        by_id = defaultdict(list)
        for result in results:
            by_id[_normalize_id(result.image_id)].append(result)
        identified = {
            index: by_id[image_id]
            for image in (images if len(by_id) > 1 else ())
            for index in indices[image]
            if (image_id := _normalize_id(samples[index].image_id)) in by_id
        }
        for index, sample_results in identified.items():
            matched[index] += sample_results
        if identified or not images:
            continue
        names_by_image[_select_image(name, images, path)].append(name)

    for image, names in names_by_image.items():
        names = select_closest_paths(str(image.absolute()), names)
        if len({split_path(name) for name in names}) > 1:
            raise LimbwiseError(
                f"{path}: {format_values(names)} all match the image {image}. "
                "Write each file_name as the image's path within the data set."
            )
        results = [result for name in names for result in by_name[name]]
        by_frame = defaultdict(list)
        for result in results:
            by_frame[str(result.frame)].append(result)
        for index in indices[image]:
            frame_index = samples[index].source.frame_index
            matched[index] += results if frame_index is None else by_frame[str(frame_index)]
    return matched


def _select_image(name: str, candidates: list[Path], path: Path) -> Path:
    if len(images := select_closest_paths(name, candidates)) > 1:
        raise LimbwiseError(
            f"{path}: file_name {name} matches several images: {format_values(images)}. "
            "Include the directory in file_name, or remove file_name to match by image_id."
        )
    return images[0]
