"""Every label format that is written can be read back, also by sleap-io."""

import numpy as np
import pandas as pd
import pytest
import sleap_io

import limbwise
from limbwise.data.dataset import DatasetReader
from tests import arena, fish
from tests.helpers import read_split

FORMATS = ["coco", "yolo", "deeplabcut", "sleap"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    directory = arena.write_project(tmp_path_factory.mktemp("project"), 3)
    for path in (directory / "config.yaml", *directory.rglob("*.csv")):
        path.write_text(path.read_text().replace("back", "=back"))
    return directory


def stack_keypoints(samples):
    return np.array([[person.keypoints for person in sample.people] for sample in samples])


@pytest.mark.parametrize("format_name", FORMATS)
def test_a_project_round_trips(project, tmp_path, format_name):
    expected, expected_skeleton = read_split(project, None)
    result = limbwise.convert_data(project, tmp_path / "first", format=format_name)
    moved = (tmp_path / "first").rename(tmp_path / "moved")
    assert DatasetReader(moved).format.name == format_name
    limbwise.convert_data(moved, tmp_path / "second", format="dlc")
    samples, skeleton = read_split(tmp_path / "second", None)

    assert skeleton == expected_skeleton
    np.testing.assert_allclose(stack_keypoints(samples), stack_keypoints(expected), atol=1e-6)
    assert [(s.group_id, s.frame_index) for s in samples] == [("tank", i) for i in (0, 10, 20)]
    np.testing.assert_array_equal(samples[2].read_image(), expected[2].read_image())
    keeps_identities = [person.track_id for person in samples[0].people] == ["a", "b"]
    reports_loss = any("identities" in note for note in result.notes)
    assert (keeps_identities, reports_loss) == (format_name != "yolo", format_name == "yolo")


@pytest.mark.parametrize("format_name", FORMATS)
def test_splits_are_kept(tmp_path, format_name):
    data = fish.write_yolo(tmp_path / "data", (("train", 2), ("valid", 1)))
    result = limbwise.convert_data(data, tmp_path / "out", format=format_name)
    for role in ("train", "validation"):
        actual, expected = (read_split(path, role).samples for path in (result.path, data))
        np.testing.assert_allclose(stack_keypoints(actual), stack_keypoints(expected), atol=1e-6)
    assert any("boxes" in note for note in result.notes) == (format_name not in ("coco", "yolo"))


def test_other_readers_get_the_same_values(project, tmp_path):
    expected = stack_keypoints(read_split(project, None).samples)
    for format_name in ("deeplabcut", "sleap"):
        limbwise.convert_data(project, tmp_path / format_name, format=format_name)
    labels = sleap_io.load_slp(tmp_path / "sleap/train.slp", open_videos=False)
    np.testing.assert_array_equal([frame.numpy() for frame in labels], expected)
    path = tmp_path / "deeplabcut/labeled-data/tank/CollectedData_limbwise.h5"
    table = pd.read_hdf(path, "df_with_missing")
    np.testing.assert_array_equal(table.to_numpy().reshape(expected.shape), expected)
    assert table.index[1] == ("labeled-data", "tank", "img000010.png")
    assert ",'=back," in path.with_suffix(".csv").read_text()


def test_an_existing_directory_is_never_changed(project):
    with pytest.raises(limbwise.LimbwiseError, match="already exists"):
        limbwise.convert_data(project, project, format="deeplabcut")
