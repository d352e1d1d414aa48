"""Samples and predictions with a three-keypoint skeleton."""

from pathlib import Path

import numpy as np

from limbwise.media.sources import ImageFile
from limbwise.structures.person import Person
from limbwise.structures.sample import Instance, Sample
from limbwise.structures.skeleton import create_skeleton

SKELETON = create_skeleton(["wrist", "shoulder", "hip"], [])
NAN = [np.nan, np.nan]


def create_box(x, width=10):
    return np.array([x, 0, x + width, 100], float)


def create_sample(*instances, exhaustive_categories=("person",)):
    return Sample(
        0,
        ImageFile(Path("image.jpg")),
        instances,
        frozenset(exhaustive_categories),
        has_keypoint_labels=True,
    )


def create_prediction(x, score, wrist=(0, 0), width=10, **actions):
    keypoints = np.array([wrist, [x, 0], [x, 50]], float)
    return Person(score, create_box(x, width), SKELETON, keypoints, np.full(3, score), actions)


def create_pose_instance(x, wrist, hip=50, **flags):
    """With the hip at 50, a wrist is correct within 10 pixels."""
    return Instance(create_box(x), keypoints=np.array([wrist, [x, 0], [x, hip]], float), **flags)
