"""IDF1 and identity switches, against values that are worked out from their definitions."""

from pathlib import Path

import numpy as np
import pytest

from limbwise.evaluation.scoring import LabelledSplit, Predictions, score_predictions
from limbwise.media.sources import VideoFrame
from limbwise.structures.person import Person
from limbwise.structures.sample import Instance, Sample
from limbwise.structures.skeleton import PERSON, create_skeleton

SKELETON = create_skeleton(["centre"], [], subject="fish")
POINTS = np.array([[[20.0, 20]], [[120, 20]], [[220, 20]]])
BOXES = np.hstack([POINTS[:, 0] - 20, POINTS[:, 0] + 20])


def score_tracks(frames, frame_step=1):
    """Two fish are labelled at the first two points. A frame is the identity at each point."""
    instances = tuple(Instance(BOXES[i], keypoints=POINTS[i], track_id=f"fish{i}") for i in (0, 1))
    samples = [
        Sample(i, VideoFrame(Path("a"), i), instances, frozenset({PERSON}), True, frame_index=i)
        for i in range(0, frame_step * len(frames), frame_step)
    ]
    people = [
        [
            Person(1, BOXES[i], SKELETON, POINTS[i], np.ones(1), track_id=identity)
            for i, identity in enumerate(frame)
            if identity != "-"
        ]
        for frame in frames
    ]
    split = LabelledSplit("test", samples, SKELETON)
    totals = score_predictions(split, Predictions(people, tracked=people)).totals
    return totals.get("idf1"), totals.get("id_switches")


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        (["ba"] * 10, (100, 0)),
        (["ab"] * 7 + ["ba"] * 3, (70, 2)),
        (["ab"] * 4 + ["a-"] * 2 + ["ac"] * 4, (round(200 * 14 / 38, 2), 1)),
        (["abc"] * 10, (80, 0)),
        (["--"] * 10, (0, 0)),
    ],
)
def test_scores(frames, expected):
    assert score_tracks(frames) == expected


def test_sparse_labels_have_no_tracking_scores():
    assert score_tracks(["ab"] * 4, frame_step=50) == (None, None)
