"""SLEAP files, which sleap-io writes for these tests."""

import numpy as np
import pytest
import sleap_io

from limbwise.data.loading import limit_and_validate
from limbwise.data.read_context import ReadContext
from limbwise.errors import LimbwiseError
from limbwise.media.sources import parse_source
from limbwise.runtime.cache import StageCache
from tests import arena
from tests.helpers import read_split

POSES = arena.create_tracks(4)


def write_labels(directory, video_names=("tank.mp4",), **options):
    """Frames 1 and 3 have a label and a prediction, frame 0 a prediction, and 2 is background."""
    arena.write_video(directory / "tank.mp4", POSES)
    skeleton = sleap_io.Skeleton(list(arena.NAMES), [("snout", "tail")], [("back", "tail")])
    track = sleap_io.Track("female")
    frames = []
    for name in video_names:
        video = sleap_io.Video(
            name, backend_metadata={"filename": name}, open_backend=bool(options)
        )
        for index, (first, second) in enumerate(POSES):
            instances = [sleap_io.PredictedInstance.from_numpy(second, skeleton)] * (index != 2)
            instances += [sleap_io.Instance.from_numpy(first, skeleton, track)] * (index % 2)
            frames.append(sleap_io.LabeledFrame(video, index, instances, is_negative=index == 2))
    sleap_io.save_slp(sleap_io.Labels(frames), directory / "labels.slp", verbose=False, **options)
    return directory / "labels.slp"


@pytest.mark.parametrize("name", ["tank.mp4", "D:\\lab\\tank.mp4", "/moved/TANK.mp4"])
def test_labels_are_read_with_a_moved_video_and_without_predictions(tmp_path, name):
    context = ReadContext()
    samples, skeleton = read_split(write_labels(tmp_path, [name]), None, context)
    assert (list(skeleton.keypoints), skeleton.flip_pairs) == (arena.NAMES, (("back", "tail"),))
    assert [(s.frame_index, [p.track_id for p in s.people]) for s in samples] == [
        (1, ["female"]),
        (2, []),
        (3, ["female"]),
    ]
    np.testing.assert_array_equal(samples[2].pose, POSES[3, 0])
    assert any("predicted instances, which are not labels: 3" in note for note in context.notes)


def test_embedded_frames_need_no_video(tmp_path):
    path = write_labels(tmp_path, [str(tmp_path / "tank.mp4")], embed="all")
    (tmp_path / "tank.mp4").unlink()
    source = read_split(path, None).samples[2].source
    image = parse_source(source.to_record()).read(8)
    assert np.abs(image.astype(int) - arena.draw_frame(POSES[3])).mean() < 5


def test_frames_are_decoded_once_and_a_damaged_cache_file_is_ignored(tmp_path, monkeypatch):
    samples = read_split(write_labels(tmp_path), None).samples
    expected = samples[0].read_image()
    arguments = {"train": samples}, None, ReadContext(), StageCache(tmp_path / "cache")
    sample = limit_and_validate(*arguments)["train"][0]
    with monkeypatch.context() as patch:
        patch.setattr("limbwise.media.sources.read_frame", None)
        np.testing.assert_array_equal(
            limit_and_validate(*arguments)["train"][0].read_image(), expected
        )
    sample.source.cache_file.write_bytes(sample.source.cache_file.read_bytes()[:1000])
    np.testing.assert_array_equal(sample.read_image(), expected)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["other.mp4"], "other.mp4, which is missing"),
        (["/a/tank.mp4", "/b/tank.mp4"], "both match"),
    ],
)
def test_a_missing_or_ambiguous_video_is_one_problem(tmp_path, names, message):
    with pytest.raises(LimbwiseError, match=message) as error:
        read_split(write_labels(tmp_path, names), None)
    assert "\n" not in str(error.value)


def test_a_truncated_file_is_refused(tmp_path):
    path = write_labels(tmp_path)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(LimbwiseError, match="truncated or not a SLEAP file"):
        read_split(path, None)


@pytest.mark.parametrize(
    ("name", "indices"), [("minimal_instance.pkg.slp", [0]), ("small_robot_minimal.slp", [0, 79])]
)
def test_published_files(real_data, name, indices):
    samples = read_split(real_data / "formats/sleap" / name, None).samples
    assert [sample.frame_index for sample in samples] == indices
    assert samples[-1].read_image().shape[1::-1] == samples[-1].size
