"""YOLO-pose data sets with unusual layouts, settings and rows."""

import numpy as np
import pytest

from limbwise.data.dataset import DatasetReader
from limbwise.errors import LimbwiseError
from tests.label_files import (
    IMAGE,
    KITE_POSE,
    YOLO_BOX,
    YOLO_ROW,
    YOLO_SETTINGS,
    build_yolo_split,
    count_labels,
    get_note,
    read_data_set,
    write_files,
)

SPLIT_PATHS = "train: images/train\nval: images/val\n"


def write_yolo(directory, rows=(YOLO_ROW, YOLO_ROW), settings=YOLO_SETTINGS):
    return write_files(directory, build_yolo_split("train", rows) | {"data.yaml": settings})


def test_an_image_without_a_label_file_is_left_out_and_an_empty_file_is_background(tmp_path):
    samples, _, context = read_data_set(write_yolo(tmp_path, [YOLO_ROW, None, ""]))
    assert {sample.image_id: len(sample.instances) for sample in samples} == {
        "train0": 1,
        "train2": 0,
    }
    assert "1 (images/train/train1.png)" in get_note(context, "no label file")


def test_keypoint_names_that_differ_by_class_need_a_category(tmp_path):
    settings = (
        "kpt_shape: [4, 3]\nnames: {0: kite, 1: chair}\n"
        "kpt_names: {0: [tip, left_wing, tail, right_wing], chair: [back, seat, l_leg, r_leg]}"
    )
    write_yolo(tmp_path, [f"{YOLO_ROW}\n1{YOLO_ROW[1:]}"], settings)
    with pytest.raises(LimbwiseError, match="kite, chair have different keypoints"):
        read_data_set(tmp_path)
    samples, skeleton, context = read_data_set(tmp_path, category="chair")
    assert skeleton.keypoints == ("back", "seat", "l_leg", "r_leg")
    assert (skeleton.flip_pairs, skeleton.category_id) == ((("l_leg", "r_leg"),), 2)
    assert count_labels(samples) == (1, 1, 4)
    assert "1 (train0.txt line 1)" in get_note(context, "is not the subject")


@pytest.mark.parametrize("names", ["", "names: [kite, no]"])
def test_merged_classes_are_noted_and_keep_their_ids(tmp_path, names):
    write_yolo(tmp_path, [YOLO_ROW, f"1{YOLO_ROW[1:]}"], f"kpt_shape: [4, 3]\n{names}")
    _, skeleton, context = read_data_set(tmp_path)
    assert skeleton.category_ids == (1, 2)
    assert ("kite, no" if names else "0, 1") in get_note(context, "learned as one category")


def test_keypoints_in_pixels_are_a_problem(tmp_path):
    row = f"0 {YOLO_BOX} 32 24 2 16 48 2 32 72 2 0 0 0"
    (problem,) = read_data_set(write_yolo(tmp_path, [YOLO_ROW, f"\n{row}"]))[2].problems
    assert "train1.txt: line 2: its keypoints reach 72" in problem


def test_rotated_boxes_are_refused_and_a_guessed_shape_is_noted(tmp_path):
    write_yolo(tmp_path, ["0 0.37 0.33 0.59 0.33 0.59 0.65 0.37 0.65"], "names: [kite]")
    with pytest.raises(LimbwiseError, match="rotated boxes"):
        read_data_set(tmp_path)
    context = read_data_set(write_yolo(tmp_path, settings="names: [kite]"))[2]
    assert "[4, 3]" in get_note(context, "guessed")


@pytest.mark.parametrize(
    ("shape", "points"),
    [
        ("[2, 3]", "0.25 0.5 0.98 0 0 0.12"),
        ("[2, 3]", "0.25 0.5 2 -1 -1 2"),
        ("[2, 2]", "0.25 0.5 -1 -1"),
    ],
)
def test_placeholder_positions_are_unlabelled(tmp_path, shape, points):
    write_yolo(tmp_path, [f"0 {YOLO_BOX} {points}"], f"kpt_shape: {shape}")
    (sample,), _, _ = read_data_set(tmp_path)
    np.testing.assert_array_equal(sample.pose, [[32, 48], [np.nan, np.nan]])
    assert sample.people[0].outside_frame is None


@pytest.mark.parametrize("links", ["[[0, 1], [0, 3], [0, 2]]", "[[1, 2], [1, 4], [1, 3]]"])
def test_links_are_read_from_the_settings(tmp_path, links):
    write_yolo(tmp_path, settings=f"{YOLO_SETTINGS}kpt_names: [a, b, c, d]\nskeleton: {links}")
    assert read_data_set(tmp_path)[1].links == (("a", "b"), ("a", "d"), ("a", "c"))


def test_misnamed_and_missing_splits_are_noted(tmp_path):
    settings = f"train: images/train\nval: images/valid\ntest: gone\n{YOLO_SETTINGS}"
    write_files(write_yolo(tmp_path, settings=settings), build_yolo_split("val"))
    samples, _, context = read_data_set(tmp_path, "val")
    assert count_labels(samples) == (2, 2, 8)
    assert "images/valid is read as images/val" in get_note(context, "not found as written")
    assert "test: gone" in get_note(context, "not found, and left out")


def test_a_split_without_labels_is_refused_unless_it_is_the_test_split(tmp_path):
    write_yolo(tmp_path, settings=f"{SPLIT_PATHS}test: images/new\n{YOLO_SETTINGS}")
    files = {"images/val/a.png": IMAGE, "images/new/b.png": IMAGE, "labels/test/a.txt": YOLO_ROW}
    write_files(tmp_path, files)
    with pytest.raises(LimbwiseError, match="labels/val is missing"):
        read_data_set(tmp_path, "val")
    context = read_data_set(tmp_path)[2]
    assert DatasetReader(tmp_path).splits == ["train", "val"]
    assert "1 (test)" in get_note(context, "have no label files")
    assert "labels/test/a.txt" in get_note(context, "belong to no split")


@pytest.mark.parametrize("directory", ["train", "images/train", "."])
def test_labels_may_lie_beside_their_images(tmp_path, directory):
    files = {"a.png": IMAGE, "a.txt": YOLO_ROW, "b.txt": YOLO_ROW}
    root = write_files(tmp_path / "images/set", {"data.yaml": f"train: {directory}\nnames: [kite]"})
    write_files(root / directory, files)
    (sample,), _, context = read_data_set(root)
    np.testing.assert_array_equal(sample.pose, KITE_POSE)
    assert "1 (b.txt)" in get_note(context, "not read")


def test_the_named_settings_file_is_read(tmp_path):
    files = build_yolo_split("a") | build_yolo_split("b", [YOLO_ROW] * 3)
    files["fold1.yaml"] = f"train: images/a\nval: images/b\n{YOLO_SETTINGS}"
    files["fold2.yaml"] = f"train: images/b\nval: images/a\n{YOLO_SETTINGS}"
    path = DatasetReader(write_files(tmp_path, files) / "fold2.yaml").path
    assert [len(read_data_set(path, split)[0]) for split in ("train", "val")] == [3, 2]
    assert "1 (fold2.yaml)" in get_note(read_data_set(tmp_path)[2], "other settings files")
    (tmp_path / "fold1.yaml").unlink()
    assert DatasetReader(tmp_path / "fold2.yaml").path == tmp_path


def test_names_and_keys_are_read_in_any_letter_case(tmp_path):
    files = {
        "Images/Train/A.PNG": IMAGE,
        "Labels/train/a.TXT": YOLO_ROW,
        "DATA.YAML": "TRAIN: images/train\nVal:\nKPT_SHAPE: [4, 3]\nNames: [kite]",
    }
    samples, skeleton, context = read_data_set(write_files(tmp_path, files))
    assert (count_labels(samples), skeleton.subject, context.problems) == ((1, 1, 4), "kite", [])


def test_lines_and_splits_that_are_skipped_are_noted(tmp_path):
    write_yolo(tmp_path, settings=f"train: list.txt\nval: list.txt\n{YOLO_SETTINGS}")
    write_files(tmp_path, {"list.txt": "images/train/train0.png\n" * 2 + "images/train/train1"})
    samples, _, context = read_data_set(tmp_path)
    assert len(samples) == 1
    assert "1 (train0.png)" in get_note(context, "listed again")
    assert "1 (images/train/train1)" in get_note(context, "name no image")
    assert "1 (labels/train/train1.txt)" in get_note(context, "belong to no split")
    assert "1 (val)" in get_note(context, "repeat another")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le"])
def test_a_label_file_in_another_encoding_is_named(tmp_path, encoding):
    write_yolo(tmp_path, [YOLO_ROW.encode(encoding)])
    (problem,) = read_data_set(tmp_path)[2].problems
    assert "train0.txt is not UTF-8" in problem


@pytest.mark.parametrize(
    ("shape", "points", "expected"),
    [
        ("[4, 3]", "0.25 0.5 2 0.25 0.5 1 0 0 0 0.25 0.5 0.9", [2, 1, 0, 2]),
        ("[2, 2]", "0.25 0.5 0 0", [2, 0]),
    ],
)
def test_visibility_flags_are_read(tmp_path, shape, points, expected):
    write_yolo(tmp_path, [f"0 {YOLO_BOX} {points}"], f"kpt_shape: {shape}")
    (sample,), _, _ = read_data_set(tmp_path)
    assert sample.people[0].visibility.tolist() == expected
