"""Reading intact and corrupt videos, and writing overlays."""

import json
import re
import resource
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

import limbwise
from limbwise.errors import LimbwiseError
from limbwise.inference.video.journal import JOURNAL_NAME
from limbwise.media.video import Video, read_frame
from limbwise.media.video_writing import open_video_writer

MODEL = Path(__file__).parents[2] / "stored/rcnn-v2"
FRAME_COUNT = 60
FORMATS = [
    ("mp4", "libx264"),
    ("mov", "mpeg4"),
    ("mkv", "libx264"),
    ("webm", "libvpx-vp9"),
    ("avi", "mjpeg"),
    ("avi", "mpeg4"),
    ("avi", "libx264"),
    ("mpg", "mpeg2video"),
]


def create_frame(index):
    """Noise, below a row of black and white squares that encodes `index` in binary."""
    image = np.random.default_rng(index).integers(100, 156, (96, 128, 3), np.uint8)
    image[:16] = np.repeat(np.unpackbits(np.uint8(index)) * 255, 16)[:, None]
    return image


def decode_index(image):
    return int(np.packbits(image[8, 8::16, 0] > 127)[0])


def create_video(path, codec="libx264", timestamps=range(FRAME_COUNT), audio_seconds=0, **display):
    options = {"movflags": "faststart"} if path.suffix in (".mp4", ".mov") else {}
    with av.open(path, "w", container_options=options) as container:
        codec_options = {
            "libx264": {"bf": "2", "x264-params": "b-adapt=0:scenecut=0"},
            "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8"},
            "mjpeg": {"qmin": "2", "qmax": "2"},
        }.get(codec, {"bf": "2", "qmin": "2", "qmax": "2", "sc_threshold": "1000000000"})
        stream = container.add_stream(codec, 25, options={"g": "10", **codec_options})
        stream.cctx.width, stream.cctx.height = 128, 96
        stream.cctx.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if display:
            stream.set_display_rotation(**display)
        if audio_seconds:
            audio = container.add_stream("libopus" if path.suffix == ".webm" else "mp2", 48000)
            samples = np.zeros((1, 48000 * audio_seconds), np.int16)
            silence = av.AudioFrame.from_ndarray(samples, layout="mono")
            silence.sample_rate, silence.pts = 48000, 0
            container.mux([*audio.encode(silence), *audio.encode(None)])
        for index, timestamp in enumerate(timestamps):
            frame = av.VideoFrame.from_ndarray(create_frame(index), format="rgb24")
            frame.pts = timestamp
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def corrupt_file(path, start_fraction, stop_fraction):
    content = bytearray(path.read_bytes())
    start, stop = int(start_fraction * len(content)), int(stop_fraction * len(content))
    content[start:stop] = bytes(stop - start)
    path.write_bytes(content)


def parse_unread_indices(message):
    ranges = re.findall(r"(\d+)(?:-(\d+))?", message.partition("but not frames")[2].split("(")[0])
    return [index for first, last in ranges for index in range(int(first), int(last or first) + 1)]


def assert_random_access_works(path, indices):
    assert [decode_index(read_frame(path, index)) for index in indices] == indices


def read_corrupt_video(path):
    """The indices that were read, each checked against its frame, and those reported unread."""
    indices = []
    with pytest.raises(LimbwiseError, match=f"{path.name} is truncated or corrupt") as error:
        for index, image in Video(path).read_frames():
            assert decode_index(image) == index
            indices.append(index)
    return indices, parse_unread_indices(str(error.value))


@pytest.mark.parametrize(("suffix", "codec"), FORMATS)
def test_variable_frame_rate_and_longer_audio_are_not_errors(tmp_path, suffix, codec):
    timestamps = np.cumsum([0, *[1, 1, 4, 1, 2] * 6]).tolist()
    path = create_video(tmp_path / f"a.{suffix}", codec, timestamps, audio_seconds=4)
    actual = [(index, decode_index(image)) for index, image in Video(path).read_frames()]
    assert actual == [(index, index) for index in range(len(timestamps))]
    assert_random_access_works(path, [30, 0, 9, 10, 11, 12, 19, 21])


def test_frames_that_an_edit_list_hides_are_not_counted(tmp_path):
    path = create_video(tmp_path / "a.mp4", timestamps=range(-7, FRAME_COUNT - 7))
    actual = [(index, decode_index(image)) for index, image in Video(path).read_frames()]
    assert actual == list(enumerate(range(7, FRAME_COUNT)))
    assert [decode_index(read_frame(path, index)) for index in (0, 2, 3, 20)] == [7, 9, 10, 27]


@pytest.mark.parametrize(("suffix", "codec"), FORMATS)
def test_frames_after_corrupt_data_keep_their_indices(tmp_path, suffix, codec):
    path = create_video(tmp_path / f"a.{suffix}", codec)
    corrupt_file(path, 0.4, 0.47)
    read_indices, unread_indices = read_corrupt_video(path)
    assert sorted(read_indices + unread_indices) == list(range(FRAME_COUNT))
    assert {*range(15), *range(45, FRAME_COUNT)} <= set(read_indices)
    assert_random_access_works(path, [50])
    with pytest.raises(LimbwiseError, match=f"no intact frame {unread_indices[0]}"):
        read_frame(path, unread_indices[0])


@pytest.mark.parametrize(("suffix", "codec"), FORMATS)
def test_truncation_in_the_last_tenth_is_reported(tmp_path, suffix, codec):
    path = create_video(tmp_path / f"a.{suffix}", codec)
    path.write_bytes(path.read_bytes()[: int(0.94 * path.stat().st_size)])
    read_indices, unread_indices = read_corrupt_video(path)
    indices = read_indices + unread_indices
    # An MPEG program stream does not state its length.
    assert indices == list(range(len(indices) if suffix == "mpg" else FRAME_COUNT))
    assert len(read_indices) >= 48


@pytest.mark.parametrize(
    ("degrees", "hflip"), [(90, False), (180, False), (270, False), (0, True), (90, True)]
)
def test_the_display_matrix_is_applied(tmp_path, degrees, hflip):
    path = create_video(tmp_path / "a.mov", timestamps=range(14), degrees=degrees, hflip=hflip)
    *_, (index, image) = Video(path).read_frames()
    expected = np.rot90(create_frame(index), degrees // 90)
    np.testing.assert_allclose(image, expected[:, ::-1] if hflip else expected, atol=70)
    np.testing.assert_array_equal(read_frame(path, index), image)


def test_hdr_frames_are_mapped_to_standard_range(tmp_path):
    options = {"colorspace": "bt2020nc", "color_primaries": "bt2020", "color_trc": "arib-std-b67"}
    with av.open(tmp_path / "a.mov", "w") as container:
        stream = container.add_stream("libx264", 25, options=options)
        stream.cctx.width, stream.cctx.height, stream.cctx.pix_fmt = 64, 48, "yuv420p10le"
        frame = av.VideoFrame.from_ndarray(np.full((48, 64, 3), (150, 100, 90), np.uint8))
        container.mux([*stream.encode(frame), *stream.encode(None)])
    ((_, image),) = Video(tmp_path / "a.mov").read_frames()
    # OpenCV's reader gives this value. Without the mapping it is (151, 100, 87).
    np.testing.assert_allclose(image[9, 9], (195, 111, 99), atol=5)


def test_overlays_are_h264_with_even_dimensions_at_the_source_rate(tmp_path):
    path = tmp_path / "a.mp4"
    rate = Fraction(30000, 1001)
    image = np.full((45, 63, 3), (200, 40, 90), np.uint8)
    with open_video_writer(path, rate, image.shape) as write_frame:
        for index in (0, 1, 3):
            write_frame(image, index)
    with av.open(path) as container:
        stream = container.streams.video[0]
        assert (stream.cctx.name, stream.cctx.pix_fmt) == ("h264", "yuv420p")
        assert stream.average_rate == rate
    capture = cv2.VideoCapture(str(path))
    frames = np.stack([capture.read()[1][..., ::-1] for _ in range(4)])
    assert frames.shape == (4, 46, 64, 3)
    np.testing.assert_allclose(frames[[0, 1, 3], :45, :63], [image] * 3, atol=5)
    assert frames[2].max() < 5


def test_predict_reports_unread_frames_and_keeps_the_overlay_aligned(tmp_path):
    path = create_video(tmp_path / "a.mp4", timestamps=range(30))
    corrupt_file(path, 0.15, 0.25)
    result = limbwise.predict(MODEL, path, tmp_path, max_people=1, min_score=-np.inf)
    (problem,) = result.problems
    indices = [entry["frame"] for entry in json.loads(result.predictions.read_text())]
    assert sorted(indices + parse_unread_indices(problem)) == list(range(30))
    assert indices[-20:] == list(range(10, 30))
    overlay = Video(tmp_path / "overlays/a.mp4")
    assert [index for index, image in overlay.read_frames() if image.mean() > 50] == indices


@pytest.mark.parametrize("size_fraction", [0.5, 0.99])
def test_a_failed_write_keeps_the_previous_output(tmp_path, size_fraction):
    path = create_video(tmp_path / "a.mp4", timestamps=range(8))
    out = tmp_path / "out"
    limbwise.predict(MODEL, path, out, min_score=np.inf)
    expected = {file: file.read_bytes() for file in out.rglob("*.*")}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    max_bytes = int(size_fraction * len(expected[out / "overlays/a.mp4"]))
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, limits[1]))
    try:
        with pytest.raises(LimbwiseError, match=r"a\.mp4 was not written"):
            limbwise.predict(MODEL, path, out, min_score=np.inf)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    (out / JOURNAL_NAME).unlink()  # It stays, so that the next call resumes.
    assert {file: file.read_bytes() for file in out.rglob("*.*")} == expected


def test_a_file_name_is_not_a_protocol(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    create_video(tmp_path / "a.mp4", timestamps=range(2))
    create_video(tmp_path / "concat:a.mp4", timestamps=range(3))
    assert len(list(Video(Path("concat:a.mp4")).read_frames())) == 3


@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile other.mp4\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.mp4\n#EXT-X-ENDLIST\n",
    ],
    ids=["concat", "hls"],
)
def test_a_playlist_is_not_a_video(tmp_path, playlist):
    create_video(tmp_path / "other.mp4", timestamps=range(2))
    (tmp_path / "playlist.mp4").write_text(playlist)
    with pytest.raises(LimbwiseError, match=r"playlist\.mp4 is truncated or not a video"):
        Video(tmp_path / "playlist.mp4")


def test_image_prediction_does_not_need_pyav(tmp_path, monkeypatch):
    script = "import sys, limbwise.media.video; print('av' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script]) == b"False\n"
    monkeypatch.setitem(sys.modules, "av", None)
    assert limbwise.predict(MODEL, MODEL.parent / "scene.png", tmp_path).images == 1


@pytest.mark.parametrize(("suffix", "codec"), FORMATS)
def test_a_selection_yields_exactly_its_frames(tmp_path, suffix, codec):
    video = Video(create_video(tmp_path / f"a.{suffix}", codec))
    actual = [(index, decode_index(image)) for index, image in video.read_frames(range(19, 99, 13))]
    assert actual == [(19, 19), (32, 32), (45, 45), (58, 58)]
    assert video.get_seconds(32) == pytest.approx(32 / 25)


def test_times_follow_a_variable_frame_rate(tmp_path):
    video = Video(create_video(tmp_path / "a.mp4", timestamps=[0, 1, 2, 10, 11, 30]))
    assert [25 * video.get_seconds(index) for index in range(6)] == pytest.approx(
        [0, 1, 2, 10, 11, 30]
    )
