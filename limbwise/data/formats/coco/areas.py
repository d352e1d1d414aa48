"""Distinguishing COCO's segment areas from the placeholders that converters write."""

from collections.abc import Mapping

import numpy as np

from limbwise.data.formats.coco.schema import CocoAnnotation

_MIN_BOX_FRACTION = 0.01
_MAX_BOX_FRACTION = 4
_MIN_BOX_AREA = 16
_MIN_REPEAT_COUNT = 5


def _find_implausible_areas(areas: np.ndarray, box_areas: np.ndarray) -> np.ndarray:
    """For each of a file's stated areas, whether it cannot be that of a segment in its box.

    An occluded instance may cover almost none of its box, so a small fraction is implausible only
    if most of the file's annotations have one.
    """
    is_small = areas < _MIN_BOX_FRACTION * box_areas
    is_constant = (
        len(areas) >= _MIN_REPEAT_COUNT
        and (areas == areas[0]).all()
        and box_areas.max() > 2 * box_areas.min()
    )
    return (
        ~(areas > 0)
        | ((areas == 1) & (box_areas > _MIN_BOX_AREA))
        | (areas > _MAX_BOX_FRACTION * np.maximum(box_areas, _MIN_BOX_AREA))
        | (is_small & (2 * is_small.sum() > len(areas)))
        | is_constant
    )


def find_placeholder_areas(annotations: Mapping[str, CocoAnnotation]) -> list[str]:
    """The keys of `annotations` whose `area` is implausible."""
    records = []
    areas = []
    box_areas = []
    for record, annotation in annotations.items():
        if annotation.area is None:
            continue
        if annotation.bbox and any(annotation.bbox):
            box_area = annotation.bbox[2] * annotation.bbox[3]
        else:
            box_area = max(annotation.area, _measure_keypoint_extent(annotation))
        records.append(record)
        areas.append(annotation.area)
        box_areas.append(box_area)
    is_implausible = _find_implausible_areas(np.array(areas), np.array(box_areas))
    return [records[index] for index in np.flatnonzero(is_implausible)]


def _measure_keypoint_extent(annotation: CocoAnnotation) -> float:
    """The area of the box around the labelled keypoints, or 0 without any."""
    values = np.array(annotation.keypoints or (), float)
    triples = values[: len(values) // 3 * 3].reshape(-1, 3)
    positions = triples[(triples[:, 2] > 0) & np.isfinite(triples).all(axis=1), :2]
    return float(np.ptp(positions, axis=0).prod()) if len(positions) else 0
