"""Selecting the subject: the category whose poses are learned.

Instances of the subject get the category `PERSON`, whatever its name in the labels.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from limbwise.data.read_context import ReadContext
from limbwise.errors import LimbwiseError
from limbwise.structures.skeleton import PERSON, Skeleton

DIFFICULT_BELOW_PIXELS = 32
OTHER_KEYPOINTS_NOTE = (
    "instances whose keypoints are not read because their category is not the subject"
)


def choose_subjects(
    categories: Sequence[tuple[str, Sequence[str]]], context: ReadContext, file: Path
) -> list[str]:
    """The subject's names, from (name, keypoints) pairs. Equal keypoints merge categories."""
    names = list(dict.fromkeys(name for name, _ in categories))
    subjects = list(dict.fromkeys(name for name, keypoints in categories if keypoints))
    if context.category or not subjects:
        requested = (context.category or PERSON).strip().lower()
        expected = {requested, *requested.split(" or ")}
        subjects = [name for name in names if name.strip().lower() in expected]
        if not subjects:
            raise LimbwiseError(
                f"{file} has no category "
                f"{'named' if context.category else 'with keypoints, nor one named'} "
                f"{requested}. It has: {', '.join(names)}."
            )
    skeletons = {
        tuple(keypoints) for name, keypoints in categories if name in subjects and keypoints
    }
    if len(skeletons) > 1 and len(subjects) == 1:
        raise LimbwiseError(
            f"{file}: several categories named {subjects[0]} have different keypoints. Give each "
            "its own name, and choose one with data.category=NAME, or --category."
        )
    if len(skeletons) > 1:
        raise LimbwiseError(
            f"{file}: {', '.join(subjects)} have different keypoints, and a model has one "
            "skeleton. Choose one with data.category=NAME, or --category."
        )
    if len(subjects) > 1 and not context.category:
        context.add_note(
            f"{', '.join(subjects)} have the same keypoints, and are learned as one category."
        )
    return subjects


def join_subject_names(subjects: Sequence[str]) -> str:
    return " or ".join(name.strip().lower() for name in subjects)


def get_category_label(name: str, subjects: Sequence[str]) -> str:
    if name in subjects:
        return PERSON
    normalized_name = name.strip().lower()
    return f"other {PERSON}" if normalized_name == PERSON else normalized_name


def is_too_small(box: np.ndarray, skeleton: Skeleton | None) -> bool:
    """Whether `box` is under 1 pixel, or is a person under `DIFFICULT_BELOW_PIXELS` high."""
    is_person = skeleton is None or skeleton.subject == PERSON
    width, height = (box[2:] - box[:2]).tolist()
    return bool(max(width, height) < 1 or (is_person and height < DIFFICULT_BELOW_PIXELS))
