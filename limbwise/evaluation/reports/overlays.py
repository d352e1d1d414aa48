"""Contact sheets of images with overlays."""

import math
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from limbwise.media.drawing import LABEL_PIXELS, draw_label, draw_people
from limbwise.media.warping import warp_image
from limbwise.structures.boxes import transform_boxes
from limbwise.structures.person import Person
from limbwise.structures.sample import Sample, get_source_name
from limbwise.structures.transforms import create_similarity, get_image_centre, transform_points

_SHEET_PIXELS = 1536
_MARKER_PIXELS = 11
_LABEL_MARGIN = 1.6
_MIN_EXTENT_PIXELS = 64


def draw_tile(
    image: np.ndarray,
    people: Sequence[Person],
    boxes: bool,
    side: int,
    labels: Sequence[np.ndarray] = (),
) -> np.ndarray:
    """`image` scaled to fit a square of `side` pixels, with `people` drawn on it.

    With `labels`, which are poses, the tile shows only their surroundings and a cross at each.
    """
    height, width = image.shape[:2]
    centre, extent = get_image_centre(width, height), float(max(height, width))
    points = np.reshape(labels, (-1, 2))
    points = points[np.isfinite(points).all(axis=1)]
    if len(points):
        spread = max(_LABEL_MARGIN * np.ptp(points, axis=0).max(), _MIN_EXTENT_PIXELS)
        if spread < extent:
            centre, extent = (points.min(axis=0) + points.max(axis=0)) / 2, spread
    matrix = create_similarity(centre, get_image_centre(side, side), side / extent)
    transformed = [
        replace(
            person,
            box=transform_boxes(matrix, person.box)[0],
            keypoints=transform_points(matrix, person.keypoints),
        )
        for person in people
    ]
    tile = warp_image(image, matrix, side, side)
    for point in transform_points(matrix, points).round().astype(int).tolist():
        for colour, thickness in (((0, 0, 0), 3), ((255, 255, 255), 1)):
            cv2.drawMarker(tile, point, colour, cv2.MARKER_CROSS, _MARKER_PIXELS, thickness)
    return draw_people(tile, transformed, boxes)


def draw_contact_sheet(
    tiles: Sequence[tuple[Sample, Sequence[Person]]],
    boxes: bool,
    columns: int,
    marks_labels: bool = False,
) -> np.ndarray:
    """A grid of `tiles`, each a sample and the people to draw, captioned with the file name."""
    side = _SHEET_PIXELS // columns
    rows = math.ceil(len(tiles) / columns)
    sheet = np.zeros((rows, side, columns, side, 3), np.uint8)
    for index, (sample, people) in enumerate(tiles):
        labels = [p.keypoints for p in sample.people if marks_labels and p.keypoints is not None]
        tile = draw_tile(sample.read_image(), people, boxes, side, labels)
        draw_label(tile, get_source_name(sample.source), 0, side - LABEL_PIXELS, 1)
        sheet[index // columns, :, index % columns] = tile
    return sheet.reshape(rows * side, -1, 3)


def sample_indices_evenly(length: int, count: int) -> np.ndarray:
    return np.linspace(0, length - 1, min(count, length)).astype(int)
