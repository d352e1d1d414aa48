"""Predicting on generated videos, with a small stored model and known trajectories."""

import json
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import sleap_io

import limbwise
from limbwise.api.prediction import _compute_journal_key
from limbwise.inference.video.journal import JOURNAL_NAME
from limbwise.media.images import write_image
from limbwise.media.video import Video
from limbwise.models.rcnn.model import RcnnModel
from tests import arena

TRACKS = arena.create_tracks(80)
EMPTY_FRAMES = (21, 22)
FORMATS = "coco,csv,dlc,slp"


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    frames = [[] if index in EMPTY_FRAMES else poses for index, poses in enumerate(TRACKS)]
    return arena.write_video(tmp_path_factory.mktemp("video") / "tank.mp4", frames)


@pytest.fixture(scope="module")
def output_directory(video, tmp_path_factory):
    return limbwise.predict(
        arena.MODEL, video, tmp_path_factory.mktemp("out"), format=FORMATS
    ).predictions.parent


def read_tracks(directory):
    """(frames, identities, keypoints, 3) from the COCO results."""
    tracks = np.full((*TRACKS.shape[:3], 3), np.nan)
    for entry in json.loads((directory / "predictions.json").read_text()):
        tracks[entry["frame"], entry["track_id"] - 1] = np.reshape(entry["keypoints"], (-1, 3))
    return tracks


def measure_errors(tracks):
    """(frames, identities), with the identities matched in the first frame."""
    tracks = tracks[..., :2] if tracks[0, 0, 0, 0] < arena.WIDTH / 2 else tracks[:, ::-1, :, :2]
    return np.linalg.norm(tracks - TRACKS, axis=-1).mean(axis=-1)


def test_identities_follow_the_fish_and_empty_frames_stay_empty(output_directory):
    errors = measure_errors(read_tracks(output_directory))
    assert np.isnan(errors[EMPTY_FRAMES, :]).all()
    assert np.delete(errors, EMPTY_FRAMES, axis=0).max() < 3
    assert not list(output_directory.glob(f"{JOURNAL_NAME}*"))


def test_every_format_holds_the_same_values(output_directory):
    expected = read_tracks(output_directory)
    tables = [
        pd.read_csv(output_directory / "tankDLC_limbwise.csv", header=[0, 1, 2, 3], index_col=0),
        pd.read_hdf(output_directory / "tankDLC_limbwise.h5", "df_with_missing"),
    ]
    labels = sleap_io.load_slp(output_directory / "predictions.slp", open_videos=False)
    assert [frame.frame_idx for frame in labels] == list(range(len(TRACKS)))
    for values in (*(table.to_numpy() for table in tables), labels.numpy(return_confidence=True)):
        np.testing.assert_allclose(values.reshape(expected.shape), expected, atol=1e-3)

    rows = pd.read_csv(output_directory / "predictions.csv")
    np.testing.assert_allclose(rows["time"], rows["frame"] / 20)
    assert tuple(rows["frame"][rows["x"].isna()]) == EMPTY_FRAMES
    rows = rows.dropna().sort_values(["frame", "track_id"], kind="stable")
    assert rows["keypoint"].tolist()[:5] == arena.NAMES
    present = expected[np.isfinite(expected)]
    np.testing.assert_allclose(
        rows[["x", "y", "confidence"]].to_numpy().ravel(), present, atol=1e-3
    )


def test_an_iterator_is_tracked_without_delay_and_mostly_without_the_detector(
    video, output_directory
):
    read_indices = []

    def read_camera():
        for index, image in Video(video).read_frames(range(20)):
            read_indices.append(index)
            yield image

    model = limbwise.load(arena.MODEL)
    expected = read_tracks(output_directory)
    with mock.patch.object(model.detector, "forward", wraps=model.detector.forward) as detector:
        for people in model.track(read_camera()):
            assert people.frame_index == read_indices[-1]
            for person in people:
                points = expected[people.frame_index, person.track_id - 1, :, :2]
                np.testing.assert_allclose(person.keypoints, points, atol=0.5)
    assert (len(read_indices), detector.call_count) == (20, 2)
    with pytest.raises(limbwise.LimbwiseError, match="one image"):
        next(model.track(people.image))


def test_the_journal_key_does_not_depend_on_the_order_of_tensors():
    model = limbwise.load(arena.MODEL)
    expected = _compute_journal_key(model, "")
    reordered = dict(reversed(model.get_tensors().items()))
    with mock.patch.object(model, "get_tensors", return_value=reordered):
        assert _compute_journal_key(model, "") == expected


def test_an_interrupted_call_resumes_and_writes_the_same_files(video, output_directory, tmp_path):
    predict_next = RcnnModel.predict_next

    def fail_in_last_chunk(model, images, *arguments):
        if len(images) == 1:
            raise KeyboardInterrupt
        return predict_next(model, images, *arguments)

    with (
        mock.patch.object(RcnnModel, "predict_next", fail_in_last_chunk),
        pytest.raises(KeyboardInterrupt),
    ):
        limbwise.predict(arena.MODEL, video, tmp_path, format=FORMATS)
    assert not (tmp_path / "predictions.json").exists()
    with (tmp_path / JOURNAL_NAME).open("ab") as journal:
        journal.write(b"0123abcd[[0, [")
    with mock.patch.object(
        RcnnModel, "predict_next", autospec=True, side_effect=predict_next
    ) as spy:
        result = limbwise.predict(arena.MODEL, video, tmp_path, format=FORMATS)
    assert sum(len(call.args[1]) for call in spy.call_args_list) == len(TRACKS) - 64
    for name in (
        "predictions.json",
        "predictions.csv",
        "tankDLC_limbwise.csv",
        "overlays/tank.mp4",
    ):
        assert (tmp_path / name).read_bytes() == (output_directory / name).read_bytes()
    assert result.images == len(TRACKS)


def test_selected_frames_keep_their_indices_and_gaps_are_filled(video, tmp_path):
    limbwise.predict(arena.MODEL, video, tmp_path, frames="18:26:2", fill_gaps=1, format="csv,dlc")
    rows = pd.read_csv(tmp_path / "predictions.csv").drop_duplicates(["frame", "status"])
    assert rows[["frame", "status"]].to_numpy().tolist() == [
        *([18, "predicted"], [20, "predicted"], [22, "interpolated"], [24, "predicted"])
    ]
    table = pd.read_hdf(tmp_path / "tankDLC_limbwise.h5")
    assert (len(table), table.dropna().index.tolist()) == (25, [18, 20, 22, 24])
    assert table.columns[0][0].endswith("_filtered")
    assert Video(tmp_path / "overlays/tank.mp4").length == 4


def test_images_and_videos_mix_and_the_limit_is_reported(video, tmp_path):
    write_image(image := tmp_path / "=a.png", arena.draw_frame(TRACKS[0]))
    result = limbwise.predict(
        arena.MODEL,
        [image, video],
        tmp_path / "out",
        max_instances=1,
        frames=":2",
        format=FORMATS,
        detect_every=1,
    )
    assert (result.images, result.people, result.images_over_limit, len(result.files)) == (
        3,
        3,
        3,
        7,
    )
    results = json.loads(result.predictions.read_text())
    assert [entry.get("track_id") for entry in results] == [None, 1, 1]
    table = pd.read_hdf(tmp_path / "out/imagesDLC_limbwise.h5")
    assert (table.index.tolist(), table.columns.names) == (
        [str(image)],
        ["scorer", "bodyparts", "coords"],
    )
    labels = sleap_io.load_slp(tmp_path / "out/predictions.slp")
    assert [frame.image.shape[:2] for frame in labels] == [(arena.HEIGHT, arena.WIDTH)] * 3


def test_a_model_and_its_result_file_are_scored_on_labelled_video(
    video, output_directory, tmp_path
):
    skeleton = sleap_io.Skeleton(list(arena.NAMES))
    tracks = [sleap_io.Track("a"), sleap_io.Track("b")]
    source = sleap_io.Video(
        str(video), backend_metadata={"filename": str(video)}, open_backend=False
    )
    frames = [
        sleap_io.LabeledFrame(
            source,
            index,
            list(map(sleap_io.Instance.from_numpy, TRACKS[index], [skeleton] * 2, tracks)),
        )
        for index in range(16, 26)
    ]
    sleap_io.save_slp(sleap_io.Labels(frames), labels := tmp_path / "labels.slp")
    for options in ({"model": arena.MODEL}, {"predictions": output_directory / "predictions.json"}):
        scores = limbwise.evaluate(labels, **options)
        assert (scores["idf1"], scores["id_switches"]) == (round(200 * 16 / 36, 2), 0)
        assert (scores["instance_recall"], scores["pixel_error"] < 2) == (80, True)
    comparison = limbwise.compare([arena.MODEL] * 2, on=labels, home=tmp_path)
    assert comparison.scores["idf1"][0].value == scores["idf1"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"frames": text}, "START:STOP") for text in ("5", "9:3", "::0", "-1:", "a:b")),
        ({"frames": "500:"}, "has 80 frames"),
        ({"smooth": 4}, "odd number"),
        ({"fill_gaps": 10**6}, "from 0 to 101"),
        ({"smooth": 3, "track": False}, "need tracks"),
        ({"format": "xls"}, "coco or csv or dlc or slp"),
    ],
)
def test_invalid_options_are_refused(video, tmp_path, options, message):
    with pytest.raises(limbwise.LimbwiseError, match=message):
        limbwise.predict(arena.MODEL, video, tmp_path, **options)
