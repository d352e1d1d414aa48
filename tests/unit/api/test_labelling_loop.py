"""Suggesting frames, and ranking suspect labels."""

import numpy as np
import pandas as pd
import pytest
import sleap_io

import limbwise
from limbwise.inference.video.suggestion import Candidate, select_candidates
from tests import arena

TRACKS = arena.create_tracks(12)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """One fish is missing in frame 5."""
    frames = [poses[: 1 if index == 5 else 2] for index, poses in enumerate(TRACKS)]
    return arena.write_video(tmp_path_factory.mktemp("video") / "tank.mp4", frames)


def test_suggestions_are_machine_labels_in_the_format_of_the_project(video, tmp_path):
    result = limbwise.suggest(arena.MODEL, video, tmp_path / "out", count=3)
    indices = [frame.frame for frame in result.frames]
    assert (result.format, len(indices), 5 in indices) == ("deeplabcut", 3, True)
    directory = tmp_path / "out/labeled-data/tank"
    table = pd.read_hdf(directory / "machinelabels-iter0.h5")
    assert [name for _, _, name in table.index] == sorted(p.name for p in directory.glob("*.png"))
    pose = table.to_numpy().reshape(3, 2, -1, 3)[indices.index(5), 0, :, :2]
    assert np.abs(pose - TRACKS[5, 0]).max() < 4
    assert not list(directory.glob("CollectedData*"))
    with pytest.raises(limbwise.LimbwiseError, match="already exists"):
        limbwise.suggest(arena.MODEL, video, tmp_path / "out")


def test_labelled_frames_are_not_suggested_and_sleap_gets_predictions(video, tmp_path):
    project = arena.write_project(tmp_path / "project", 2)
    limbwise.suggest(arena.MODEL, video, tmp_path / "out", labels=project, format="slp")
    labels = sleap_io.load_slp(tmp_path / "out/train.slp", open_videos=False)
    assert [suggestion.frame_idx for suggestion in labels.suggestions] == list(range(1, 10))
    assert (len(labels[0].user_instances), len(labels[0].predicted_instances)) == (0, 2)


def test_without_a_model_each_distinct_scene_is_picked(tmp_path):
    scenes = [TRACKS[0]] * 9 + [TRACKS[6]] * 2 + [TRACKS[11]]
    video = arena.write_video(tmp_path / "tank.mp4", scenes)
    result = limbwise.suggest(None, video, tmp_path / "out", count=3)
    assert np.digitize([frame.frame for frame in result.frames], [9, 11]).tolist() == [0, 1, 2]
    assert len(list((tmp_path / "out/tank").glob("img*.png"))) == 3


def test_among_equally_distinct_frames_the_uncertain_and_the_jumpy_are_picked():
    candidates = [Candidate(None, thumbnail) for thumbnail in np.eye(6)]
    candidates[1] = candidates[1]._replace(uncertainty=0.5)
    candidates[4] = candidates[4]._replace(jump=0.5)
    assert select_candidates(candidates, 2, []) == [1, 4]


def test_swapped_sides_rank_first(tmp_path):
    project = arena.write_project(tmp_path / "project", 12, swapped_rows=(3, 8))
    suspects = limbwise.check_data(project, model=arena.MODEL, home=tmp_path).suspects
    assert {
        (s.image[-11:], s.instance, frozenset({s.keypoint, s.swapped_with})) for s in suspects[:2]
    } == {(name, 0, frozenset({"Fin_L", "Fin_R"})) for name in ("img0030.png", "img0080.png")}
    assert not any(suspect.swapped_with for suspect in suspects[2:])
