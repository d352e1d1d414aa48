"""Keypoint visibility and the fingerprint of samples."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from limbwise.data.read_context import ReadContext
from limbwise.media.sources import ImageFile
from limbwise.structures.sample import Instance, Sample, Visibility, compute_fingerprint
from tests.helpers import read_split

KEYPOINTS = np.array([[5.5, 6], [7, 8], [np.nan, np.nan]])
PERSON = Instance(np.array([1.0, 2, 30, 40]), "person", KEYPOINTS, frozenset("ba"), area=99.0)


@pytest.fixture
def sample(tmp_path):
    (tmp_path / "a.jpg").write_bytes(b"content")
    return Sample(1, ImageFile(tmp_path / "a.jpg"), (PERSON,), frozenset({"person"}), True)


def test_exactly_the_nan_keypoints_are_unlabelled():
    person = replace(PERSON, occluded=np.array([False, True, True]))
    expected = [Visibility.VISIBLE, Visibility.OCCLUDED, Visibility.UNLABELLED]
    assert person.visibility.tolist() == expected
    assert replace(person, keypoints=KEYPOINTS[::-1]).visibility.tolist() == [0, 1, 1]
    assert PERSON.visibility.tolist() == [2, 2, 0]
    assert replace(person, keypoints=None).visibility is None


def test_the_fingerprint_equals_that_in_stored_scorecards(sample):
    assert compute_fingerprint([sample]) == "d866343eb46af91b"


def test_visibility_tracks_and_groups_do_not_change_the_fingerprint(sample):
    person = replace(PERSON, occluded=np.array([True, False, False]), track_id=3)
    extended = replace(sample, instances=(person,), group_id="clip", frame_index=7)
    assert compute_fingerprint([extended]) == compute_fingerprint([sample])


def test_the_fingerprint_depends_on_content_and_not_on_paths(scenes, tmp_path):
    samples = read_split(scenes / "lsp", "train", ReadContext("person")).samples
    shutil.copytree(scenes / "lsp", tmp_path / "a copy")
    moved = read_split(tmp_path / "a copy", "train", ReadContext("person")).samples
    assert compute_fingerprint(moved) == compute_fingerprint(samples)
    shutil.copy(moved[1].path, moved[0].path)
    assert compute_fingerprint(moved) != compute_fingerprint(samples)
