"""Drawing people on images."""

import colorsys
from collections.abc import Sequence

import cv2
import numpy as np

from limbwise.structures.boxes import compute_bounding_box
from limbwise.structures.person import Person
from limbwise.structures.skeleton import PERSON, Skeleton

LABEL_PIXELS = 16
"""The height of a label of size 1."""
_GOLDEN_RATIO = 0.618034
_LEFT_COLOUR = (0, 190, 255)
_RIGHT_COLOUR = (255, 140, 0)
_WHITE = (255, 255, 255)
_BOX_COLOUR = (90, 255, 120)
_SUBPIXEL_BITS = 4
_MIN_RELATIVE_SCORE = 0.15


def draw_people(
    image: np.ndarray, people: Sequence[Person], boxes: bool, frame_index: int | None = None
) -> np.ndarray:
    """A copy of the image. An identity has its own colour. Otherwise left is blue, right orange."""
    canvas = image.copy()
    size = max(1.0, max(image.shape[:2]) / 640)
    if frame_index is not None:
        draw_label(canvas, f"frame {frame_index}", 0, 0, size)
    for person in people:  # Before any skeleton, so that no tag covers another instance's.
        if boxes:
            x1, y1, x2, y2 = np.rint(person.box).astype(int).tolist()
            colour = _BOX_COLOUR if person.track_id is None else get_colour(person.track_id)
            cv2.rectangle(canvas, (x1, y1), (x2, y2), colour, round(size))
        if boxes or person.track_id is not None:
            _draw_tag(canvas, person, size)
    for person in reversed(people):
        if person.skeleton and np.isfinite(person.keypoints).any():
            _draw_skeleton(canvas, person, person.skeleton)
    return canvas


def get_colour(number: int) -> tuple[int, ...]:
    """An RGB colour whose hue is far from those of nearby numbers."""
    channels = colorsys.hsv_to_rgb(number * _GOLDEN_RATIO % 1, 0.75, 1)
    return tuple(round(255 * channel) for channel in channels)


def _draw_tag(image: np.ndarray, person: Person, size: float) -> None:
    """Above the box and the keypoints or, at the image's top, below them."""
    label = person.action or (person.skeleton.subject if person.skeleton else PERSON)
    score = person.actions.get(label, person.score)
    words = [label, *([] if person.track_id is None else [f"#{person.track_id}"])]
    if person.status == "interpolated":
        words.append(person.status)
    elif score != 1:
        words.append(f"{score:.2f}")
    extent = compute_bounding_box(np.vstack([person.box.reshape(2, 2), person.keypoints]))
    left, top, _, bottom = np.rint(extent).astype(int).tolist()
    height, gap = round(LABEL_PIXELS * size), round(2 * size)
    y = top - height - gap if top >= height + gap else min(bottom + gap, len(image) - height)
    draw_label(image, " ".join(words), left, y, size)


def _draw_skeleton(image: np.ndarray, person: Person, skeleton: Skeleton) -> None:
    sides = (zip(pair, (_LEFT_COLOUR, _RIGHT_COLOUR), strict=True) for pair in skeleton.flip_pairs)
    colours: dict[str, tuple[int, ...]] = {name: colour for pair in sides for name, colour in pair}
    if person.track_id is not None:
        colours = dict.fromkeys(skeleton.keypoints, get_colour(person.track_id))
    box = compute_bounding_box(person.keypoints)
    width = max(1, round((box[2:] - box[:2]).max() / 120), round(max(image.shape[:2]) / 800))
    scores = person.keypoint_scores
    # Keypoints that score far below the maximum are mostly occluded or outside the image.
    is_confident = scores >= min(scores.max(), _MIN_RELATIVE_SCORE * scores.max())
    is_confident &= np.isfinite(person.keypoints).all(axis=1)
    fixed_points = np.rint(np.nan_to_num(person.keypoints) * 2**_SUBPIXEL_BITS).astype(int).tolist()
    points = {
        name: point
        for name, point, is_drawn in zip(
            skeleton.keypoints, fixed_points, is_confident, strict=True
        )
        if is_drawn
    }
    lines = [link for link in skeleton.drawn_links if link[0] in points and link[1] in points]
    dots = [(name, name) for name in points if not any(name in link for link in lines)]
    for outline in (1, 0):
        for first, second in (*lines, *dots):
            colour = (0, 0, 0) if outline else colours.get(second, _WHITE)
            thickness = width * (1 + outline) + (2 * width + 1) * (first == second)
            cv2.line(
                image, points[first], points[second], colour, thickness, cv2.LINE_AA, _SUBPIXEL_BITS
            )


def draw_label(image: np.ndarray, text: str, x: int, y: int, size: float) -> None:
    """White on a darkened strip whose top left corner is at x, y."""
    font = cv2.FONT_HERSHEY_SIMPLEX
    scale = 0.42 * size
    thickness = round(size)
    width = cv2.getTextSize(text, font, scale, thickness)[0][0] + 6
    height = round(LABEL_PIXELS * size)
    x = max(0, min(x, image.shape[1] - width))
    y = max(0, y)
    image[y : y + height, x : x + width] //= 3
    cv2.putText(
        image, text, (x + 3, y + height * 3 // 4), font, scale, _WHITE, thickness, cv2.LINE_AA
    )
