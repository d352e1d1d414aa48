"""Identities through crossings, occlusions and jumps."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from limbwise.models.tracking import Tracker
from limbwise.structures.person import Person


def create_instance(x, y=0, heading=1):
    keypoints = np.array([[x + 10 * heading, y], [x - 10 * heading, y]], float)
    return Person(1, np.array([x - 15, y - 5, x + 15, y + 5]), None, keypoints, np.ones(2))


def track_frames(frames, max_instances=None):
    tracker = Tracker(max_instances)
    return [[p.track_id for p in tracker.update(*pair)] for pair in enumerate(frames)]


def test_motion_separates_equal_poses_that_cross():
    frames = [[create_instance(x), create_instance(-x)] for x in range(-45, 50, 10)]
    assert track_frames(frames) == [[1, 2]] * 10


def test_poses_separate_instances_that_meet_and_turn_back():
    positions = [20, 16, 12, 8, 4, 0, 4, 8, 12]
    frames = [[create_instance(-x), create_instance(x, heading=-1)] for x in positions]
    assert track_frames(frames) == [[1, 2]] * len(positions)


def test_a_track_survives_an_occlusion_and_expires_later():
    moving = [[create_instance(10 * i)] if i not in range(4, 12) else [] for i in range(14)]
    assert track_frames(moving)[-1] == [1]
    absent = [[create_instance(0)], *[[]] * 40, [create_instance(0)]]
    assert (track_frames(absent)[-1], track_frames(absent, 2)[-1]) == ([2], [1])


def test_with_a_limit_a_distant_instance_takes_the_free_identity():
    frames = [
        [create_instance(0), create_instance(100)],
        [create_instance(900), create_instance(1)],
    ]
    assert (track_frames(frames, 2)[1], track_frames(frames)[1]) == ([2, 1], [3, 1])


@given(st.lists(st.lists(st.integers(-200, 200), max_size=5), max_size=12), st.integers(1, 4))
def test_identities_are_distinct_in_a_frame_and_within_the_limit(positions, limit):
    frames = [list(map(create_instance, frame)) for frame in positions]
    for frame, identities in zip(frames, track_frames(frames, limit), strict=True):
        assert len(set(identities)) == min(len(frame), limit)
        assert set(identities) <= set(range(1, limit + 1))
