"""Samples from arrays and video frames are validated, split and stored like those from files."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from limbwise.data.read_context import ReadContext
from limbwise.data.splits import assign_validation, split_by_group
from limbwise.data.validation import validate_images
from limbwise.evaluation.scoring import LabelledSplit
from limbwise.evaluation.stored_split import dump_split, parse_split
from limbwise.media.images import write_image
from limbwise.media.sources import ImageArray, ImageFile, VideoFrame
from limbwise.media.video_writing import open_video_writer
from limbwise.structures.sample import Instance, RegionConstraint, Sample, compute_fingerprint

SHAPE = (32, 48, 3)
BOX = np.array([0.0, 0, 9, 9])
PERSON = Instance(BOX, keypoints=np.array([[1, 2], [np.nan, np.nan], [3, 4]]))


def create_samples(sources):
    return [Sample(index, source, (PERSON,)) for index, source in enumerate(sources)]


def validate_samples(samples):
    context = ReadContext()
    return validate_images({"train": samples}, context)["train"], context.problems


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    """Four videos, in which frame `i` of clip `c` has the value `60 * c + 20 * i`."""
    paths = [tmp_path_factory.mktemp("clip") / "a.mp4" for _ in range(4)]
    for clip_index, path in enumerate(paths):
        with open_video_writer(path, 25, SHAPE) as write_frame:
            for index in range(3):
                write_frame(np.full(SHAPE, 60 * clip_index + 20 * index, np.uint8), index)
    return paths


def test_video_frames_are_validated_and_validation_divides_no_short_clip(clips):
    samples = create_samples(VideoFrame(path, index) for path in clips for index in range(3))
    valid_samples, problems = validate_samples(samples)
    assert problems == []
    assert [(s.size, s.frame_index) for s in valid_samples] == [
        ((48, 32), i % 3) for i in range(12)
    ]
    assert len({sample.digest for sample in valid_samples}) == 12
    assert compute_fingerprint(valid_samples) == compute_fingerprint(samples)
    np.testing.assert_allclose(valid_samples[5].read_image(), 100, atol=3)
    splits = assign_validation(valid_samples, 0.5)
    train_paths, validation_paths = ({sample.path for sample in split} for split in splits)
    assert sorted([*train_paths, *validation_paths]) == sorted(clips)


def test_arrays_are_validated_and_no_split_divides_copies():
    arrays = [np.full(SHAPE[:2], 4000 + index // 2, np.uint16) for index in range(12)]
    samples, problems = validate_samples(create_samples(map(ImageArray, arrays)))
    assert problems == []
    assert {(sample.size, sample.bit_depth) for sample in samples} == {((48, 32), 12)}
    np.testing.assert_array_equal(samples[0].read_image(), np.full(SHAPE, 250))
    splits = split_by_group(samples, 4, "key")
    assert [len({sample.image_id // 2 for sample in split}) for split in splits] == [4, 2]


def test_a_group_id_from_the_reader_is_kept(clips):
    samples = create_samples(VideoFrame(path, 0) for path in clips)
    samples = validate_samples([replace(sample, group_id="session") for sample in samples])[0]
    assert [sample.group_id for sample in samples] == ["session"] * 4


def test_invalid_sources_are_problems(clips):
    sources = [VideoFrame(clips[0], 3), VideoFrame(Path("absent.mp4"), 0), ImageArray(np.zeros(3))]
    resized = Sample(9, VideoFrame(clips[0], 1), size=(96, 64))
    samples, problems = validate_samples([*create_samples(sources), resized])
    expected = ["no intact frame 3", "absent.mp4 cannot be read", "not (3,)", "(frame 1) is 48x32"]
    assert samples == []
    assert all(text in problem for text, problem in zip(expected, problems, strict=True))


def test_a_stored_split_keeps_every_source_and_label(clips, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 4096, SHAPE, np.uint16)
    write_image(tmp_path / "a.png", pixels)
    sources = [ImageFile(tmp_path / "a.png"), VideoFrame(clips[1], 2), ImageArray(pixels)]
    person = replace(PERSON, occluded=np.array([True, False, False]), track_id=4)
    constraint = RegionConstraint("neck", BOX)
    samples = [Sample(0, source, (person,), constraint=constraint) for source in sources]
    samples = validate_samples(samples)[0]
    parsed = parse_split(dump_split(LabelledSplit("test", samples, None))).samples
    assert compute_fingerprint(parsed) == compute_fingerprint(samples)
    for actual, expected in zip(parsed, samples, strict=True):
        assert actual.source.inspect() == expected.source.inspect()
        assert (actual.group_id, actual.frame_index) == (expected.group_id, expected.frame_index)
        assert (actual.people[0].visibility.tolist(), actual.people[0].track_id) == ([1, 0, 2], 4)
        assert actual.constraint.box.tolist() == BOX.tolist()


def test_a_split_that_an_earlier_run_stored_is_parsed():
    content = b"""{"name": "validation", "skeleton": null, "labels": "person", "samples": [{
        "image_id": 1, "path": "/a.jpg", "boxed": ["person"], "posed": true, "size": [4, 3],
        "digest": "d", "focus": null, "instances": [{
            "box": [0, 0, 9, 9], "category": "person", "keypoints": [[1, 2], [NaN, NaN]],
            "actions": null, "difficult": false, "crowd": false, "area": null,
            "outside_frame": null}]}]}"""
    (sample,) = parse_split(content).samples
    assert (sample.source, sample.exhaustive_categories) == (ImageFile(Path("/a.jpg")), {"person"})
    assert sample.people[0].visibility.tolist() == [2, 0]
