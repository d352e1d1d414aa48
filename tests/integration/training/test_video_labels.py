"""Training on labels that point into one grey video."""

import numpy as np
import pytest
import sleap_io

import limbwise
from limbwise.media.video_writing import open_video_writer
from tests import arena, fish
from tests.helpers import run_pipeline

SHORT = {"idpr": ["types=2", "svm.views=2", "svm.latent_passes=1"], "rcnn": ["network.hidden=16"]}


@pytest.mark.parametrize("method", SHORT)
def test_one_clip_trains_and_is_validated_on_its_end(method, tmp_path):
    poses = arena.create_tracks(14)
    with open_video_writer(tmp_path / "a.mp4", 20, (arena.HEIGHT, arena.WIDTH)) as write_frame:
        for index, frame_poses in enumerate(poses):
            write_frame(np.repeat(arena.draw_frame(frame_poses)[..., :1], 3, axis=2), index)
    video = sleap_io.Video("a.mp4", backend_metadata={"filename": "a.mp4"}, open_backend=False)
    skeleton = sleap_io.Skeleton(list(arena.NAMES))
    tracks = [sleap_io.Track("a"), sleap_io.Track("b")]
    frames = [
        sleap_io.LabeledFrame(
            video, index, [*map(sleap_io.Instance.from_numpy, pair, [skeleton] * 2, tracks)]
        )
        for index, pair in enumerate(poses)
    ]
    sleap_io.save_slp(sleap_io.Labels(frames), tmp_path / "a.slp")

    overrides = [f"data.path={tmp_path / 'a.slp'}", *fish.SMALL_NETWORK, *SHORT[method]]
    overrides += ["svm.max_rounds=2", "training={steps: 2, batch_size: 2}"]
    scores, run = run_pipeline(tmp_path, overrides, method)

    assert (scores["images"], "idf1" in scores) == (2, True)
    description = limbwise.load(run.model_directory).description
    assert (len(description.provenance.train), description.max_people) == (7, 2)
    assert (description.label_format, description.image_size) == (
        "sleap",
        (arena.WIDTH, arena.HEIGHT),
    )
    assert len(list(tmp_path.glob("cache/frames/*/*.npy"))) == len(poses)
