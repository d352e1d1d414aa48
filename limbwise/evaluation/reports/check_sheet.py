"""The sheet of `data check`: one tile per labelled instance, and a legend of the keypoints."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from limbwise.media.drawing import LABEL_PIXELS, draw_label, get_colour
from limbwise.media.warping import warp_image
from limbwise.structures.boxes import transform_boxes
from limbwise.structures.sample import Instance, Sample, get_source_name
from limbwise.structures.skeleton import Skeleton
from limbwise.structures.transforms import create_similarity, get_image_centre, transform_points

_COLUMNS = 4
_TILE_PIXELS = 384
_SPAN = 1.2
_MIN_EXTENT_PIXELS = 48
_DOT_RADIUS = 4
_LEGEND_COLUMNS = 8
_LINE_COLOUR = (220, 220, 220)


class Tile(NamedTuple):
    sample: Sample
    instance: Instance | None
    """None shows the whole image."""
    remark: str = ""


def draw_check_sheet(tiles: Sequence[Tile], skeleton: Skeleton | None) -> np.ndarray:
    """Text stays in a strip below each tile, so that it hides no label."""
    drawn = [_draw_tile(tile, skeleton) for tile in tiles]
    drawn += [np.zeros_like(drawn[0])] * (-len(drawn) % _COLUMNS)
    rows = [np.hstack(drawn[start : start + _COLUMNS]) for start in range(0, len(drawn), _COLUMNS)]
    return np.vstack([_draw_legend(skeleton.keypoints if skeleton else ()), *rows])


def _draw_tile(tile: Tile, skeleton: Skeleton | None) -> np.ndarray:
    image, instance, side = tile.sample.read_image(), tile.instance, _TILE_PIXELS
    box = instance.box if instance else np.array([0, 0, *image.shape[1::-1]])
    extent = max(_SPAN * (box[2:] - box[:2]).max(), _MIN_EXTENT_PIXELS)
    centre = (box[:2] + box[2:]) / 2 - 0.5
    matrix = create_similarity(centre, get_image_centre(side, side), side / extent)
    canvas = warp_image(image, matrix, side, side)
    words = [tile.remark]
    if instance:
        x1, y1, x2, y2 = transform_boxes(matrix, box)[0].round().astype(int).tolist()
        cv2.rectangle(canvas, (x1, y1), (x2, y2), _LINE_COLOUR)
        if skeleton and np.shape(instance.keypoints) == (len(skeleton.keypoints), 2):  # type: ignore[arg-type]
            _draw_pose(canvas, transform_points(matrix, np.asarray(instance.keypoints)), skeleton)
        words += sorted(instance.actions or ())
        words += [] if instance.track_id is None else [f"#{instance.track_id}"]
    caption = np.zeros((2 * LABEL_PIXELS, side, 3), np.uint8)
    draw_label(caption, get_source_name(tile.sample.source), 0, 0, 1)
    draw_label(caption, " ".join(filter(None, words)), 0, LABEL_PIXELS, 1)
    return np.vstack([canvas, caption])


def _draw_pose(canvas: np.ndarray, keypoints: np.ndarray, skeleton: Skeleton) -> None:
    points = {
        name: point.clip(-(2**15), 2**15).round().astype(int).tolist()
        for name, point in zip(skeleton.keypoints, keypoints, strict=True)
        if np.isfinite(point).all()
    }
    for start, end in skeleton.drawn_links:
        if start in points and end in points:
            cv2.line(canvas, points[start], points[end], _LINE_COLOUR, 1, cv2.LINE_AA)
    for index, name in enumerate(skeleton.keypoints):
        if name in points:
            _draw_dot(canvas, points[name], index)


def _draw_dot(canvas: np.ndarray, point: Sequence[int], keypoint_index: int) -> None:
    cv2.circle(canvas, point, _DOT_RADIUS + 1, (0, 0, 0), cv2.FILLED, cv2.LINE_AA)
    cv2.circle(canvas, point, _DOT_RADIUS, get_colour(keypoint_index), cv2.FILLED, cv2.LINE_AA)


def _draw_legend(names: Sequence[str]) -> np.ndarray:
    width, height = _COLUMNS * _TILE_PIXELS, LABEL_PIXELS
    legend = np.zeros((height * math.ceil(len(names) / _LEGEND_COLUMNS), width, 3), np.uint8)
    for index, name in enumerate(names):
        row, column = divmod(index, _LEGEND_COLUMNS)
        x, y = column * width // _LEGEND_COLUMNS, row * height
        draw_label(legend, name, x + height, y, 1)
        _draw_dot(legend, (x + height // 2, y + height // 2), index)
    return legend
