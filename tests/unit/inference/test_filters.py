"""Gap filling and smoothing."""

from pathlib import Path

import numpy as np

from limbwise.inference.sources import Frame
from limbwise.inference.video.chunks import PredictedFrame
from limbwise.inference.video.filters import fill_gaps, smooth_tracks
from limbwise.structures.person import Person


def create_frames(positions):
    for index, x in enumerate(positions):
        person = Person(1, np.zeros(4), None, np.array([[x or 0, 0]]), np.ones(1), track_id=1)
        frame = Frame(index, Path("a"), np.empty(0), frame_index=index)
        yield PredictedFrame(frame, [] if x is None else [person])


def summarise_frames(frames):
    return [[(p.keypoints[0, 0], p.status[0], p.score) for p in entry.people] for entry in frames]


def test_only_short_gaps_inside_a_track_are_filled_and_marked():
    positions = [None, 0, None, None, 30, None, None, None, 70, None]
    assert summarise_frames(fill_gaps(create_frames(positions), 2)) == [
        *([], [(0, "p", 1)], [(10, "i", 0)], [(20, "i", 0)], [(30, "p", 1)]),
        *([], [], [], [(70, "p", 1)], []),
    ]


def test_smoothing_removes_a_jump_and_keeps_steady_motion():
    smoothed = summarise_frames(smooth_tracks(create_frames([5, 5, 138, 5, 5, None, 1, 2, 3]), 5))
    assert [[x for x, _, _ in frame] for frame in smoothed] == [*[[5]] * 5, [], [1], [2], [3]]
    assert "".join(status for frame in smoothed for _, status, _ in frame) == "psssppsp"


def test_a_video_that_is_shorter_than_the_window_keeps_its_frames():
    assert summarise_frames(smooth_tracks(create_frames([1, 2]), 9)) == [
        [(1, "p", 1)],
        [(2, "p", 1)],
    ]
