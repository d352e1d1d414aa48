"""Predicting on large images, batches and videos."""

import json

import cv2
import numpy as np
import pytest

import limbwise
from limbwise.media import images
from limbwise.media.images import read_image
from limbwise.media.video import Video
from limbwise.media.video_writing import open_video_writer
from tests.helpers import run_limbwise


@pytest.fixture(scope="module")
def model(model_directory):
    return limbwise.load(model_directory)


@pytest.fixture(scope="module")
def frames(scenes):
    return [read_image(path) for path in sorted((scenes / "lsp/images").iterdir())]


def test_a_fifty_megapixel_image_gives_the_pose_in_its_own_pixels(model, frames, tmp_path):
    images.write_image(tmp_path / "large.jpg", cv2.resize(frames[0], None, fx=81, fy=81))
    large, small = (
        model.predict(image)[0].keypoints for image in (tmp_path / "large.jpg", frames[0])
    )
    assert np.median(np.linalg.norm((large + 0.5) / 81 - 0.5 - small, axis=1)) < 2


def test_a_batch_equals_single_images_and_results_draw_themselves(model, frames, tmp_path):
    mixed = [frames[0], frames[1][:70], frames[2]]
    for image, people in zip(mixed, model.predict_batch(mixed), strict=True):
        assert np.median(np.abs(people[0].keypoints - model.predict(image)[0].keypoints)) < 0.1
    people.save(tmp_path / "drawn.png")
    changed = (read_image(tmp_path / "drawn.png") != frames[2]).any(axis=2)
    x, y = people[0]["left_elbow"].round().astype(int)
    assert (changed[y, x], changed[0, 0]) == (True, False)


def test_videos_are_predicted_frame_by_frame_and_a_broken_one_loses_nothing(
    model, model_directory, frames, tmp_path
):
    (clips := tmp_path / "clips").mkdir()
    with open_video_writer(clips / "a clip.MP4", 12, frames[0].shape) as write:
        for index, frame in enumerate(frames):
            write(frame, index)
    whole = cv2.VideoWriter(tmp_path / "whole.avi", cv2.VideoWriter.fourcc(*"MJPG"), 12, (88, 88))
    for frame in frames:
        whole.write(frame)
    whole.release()
    (clips / "cut.avi").write_bytes((tmp_path / "whole.avi").read_bytes()[:-20_000])
    (clips / "junk.mov").write_text("not a video")
    images.write_image(clips / "image 1.png", frames[0])

    process = run_limbwise("predict", model_directory, clips, "--out", tmp_path / "out", "--json")
    assert (process.returncode, len(json.loads(process.stdout)["problems"])) == (1, 2)
    assert all(f"{name} is truncated" in process.stderr for name in ("cut.avi", "junk.mov"))
    written = json.loads((tmp_path / "out/predictions.json").read_text())
    assert len({entry["image_id"] for entry in written}) == len(written) > 21
    clip = [entry for entry in written if entry["file_name"].endswith("MP4")]
    assert [entry["frame"] for entry in clip] == list(range(20))
    predicted = np.reshape([entry["keypoints"] for entry in clip], (20, 14, 3))[..., :2]
    assert (
        np.median(np.abs(predicted - [model.predict(frame)[0].keypoints for frame in frames])) < 1
    )
    overlay = Video(tmp_path / "out/overlays/a clip.mp4")
    assert (overlay.length, overlay.rate) == (20, 12)
