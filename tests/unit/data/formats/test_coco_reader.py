"""COCO files that exporters and converters write in unusual ways."""

import json

import numpy as np
import pytest

from limbwise.data.dataset import DatasetReader
from limbwise.errors import LimbwiseError
from tests.label_files import (
    KITE_NAMES,
    KITE_POSE,
    KITE_TRIPLES,
    build_coco,
    count_labels,
    get_note,
    get_noted_count,
    read_data_set,
    write_files,
)


@pytest.fixture
def read_coco(tmp_path):
    def read_content(content, **options):
        return read_data_set(write_files(tmp_path, {"labels.json": content}), **options)

    return read_content


def replace_first_keypoint(*triple):
    return {"keypoints": [*triple, *KITE_TRIPLES[1:].ravel()]}


@pytest.mark.parametrize(
    ("name", "category", "changes"),
    [
        ("person", None, {}),
        ("kite", None, {}),
        ("kite", "kite", {}),
        ("person", None, {"bbox": None}),
    ],
)
def test_unnamed_keypoints_are_numbered(read_coco, name, category, changes):
    content = build_coco({"name": name, "keypoints": None}, [changes] * 2)
    samples, skeleton, context = read_coco(content, category=category)
    assert (count_labels(samples), context.problems) == ((2, 2, 8), [])
    assert skeleton.keypoints == ("keypoint_0", "keypoint_1", "keypoint_2", "keypoint_3")
    assert "numbered" in get_note(context, "does not name its 4 keypoints")
    assert samples[0].people[0].box.tolist() == [16, 24, 48, 72]


@pytest.mark.parametrize(
    ("areas", "expected"),
    [
        ([1, 1], [None, None]),
        ([1, 900, 800], [None, 900, 800]),
        ([0.12, 0.13], [None, None]),
        ([-1, 900, 128 * 96], [None, 900, None]),
        ([700, 900, 9.5], [700, 900, 9.5]),
    ],
)
def test_implausible_areas_are_dropped_and_segment_areas_stay(read_coco, areas, expected):
    samples, _, context = read_coco(build_coco(annotations=[{"area": area} for area in areas]))
    assert [sample.people[0].area for sample in samples] == expected
    assert get_noted_count(context, "area is implausible") == expected.count(None)


def test_one_area_for_boxes_of_all_sizes_is_dropped(read_coco):
    annotations = [{"area": 500, "bbox": [16, 24, side, side]} for side in range(30, 55, 5)]
    samples, _, _ = read_coco(build_coco(annotations=annotations))
    assert [sample.people[0].area for sample in samples] == [None] * 5


def test_merged_categories_keep_their_ids(read_coco):
    content = build_coco(annotations=[{}, {"category_id": "b"}])
    content["categories"].append({"id": "b", "name": "Glider", "keypoints": KITE_NAMES})
    samples, skeleton, _ = read_coco(content)
    assert (skeleton.subject, skeleton.category_ids) == ("kite or glider", (1, "b"))
    assert count_labels(samples) == (2, 2, 8)

    _, skeleton, context = read_coco(content, category="glider")
    assert (skeleton.category_id, skeleton.category_ids) == ("b", ())
    assert "1 (annotation 0)" in get_note(context, "is not the subject")


@pytest.mark.parametrize(
    ("other", "category", "message"),
    [
        ({"id": 1, "name": "chair"}, None, "two categories have the id 1"),
        ({"id": 2, "name": "kite", "keypoints": list("abcd")}, None, "several categories named"),
        ({"id": 2, "name": "chair", "keypoints": list("abcd")}, "kite or chair", "different key"),
    ],
)
def test_conflicting_categories_are_refused(read_coco, other, category, message):
    content = build_coco()
    content["categories"].append(other)
    with pytest.raises(LimbwiseError, match=message):
        read_coco(content, category=category)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["TL", "TR", "BR", "BL"], {("TL", "TR"), ("BL", "BR")}),
        (["UL", "UR", "LR", "LL"], {("UL", "UR"), ("LL", "LR")}),
        (["LF", "RF", "LR", "RR"], {("LF", "RF"), ("LR", "RR")}),
        (["upright", "lip", "eye_l", "eye_r"], {("eye_l", "eye_r")}),
    ],
)
def test_initials_are_paired(read_coco, names, expected):
    _, skeleton, context = read_coco(build_coco({"keypoints": names}))
    assert (set(skeleton.flip_pairs), context.notes) == (expected, [])


def test_a_side_without_a_partner_disables_pairing(read_coco):
    names = ["left_wing", "right_wing", "rigth_strut", "left_strut"]
    _, skeleton, context = read_coco(build_coco({"keypoints": names}))
    assert skeleton.flip_pairs == ()
    assert "left_strut has no partner" in get_note(context, "mirroring")
    _, skeleton, _ = read_coco(build_coco({"keypoints": names, "flip_idx": [1, 0, 3, 2]}))
    assert skeleton.mirror.tolist() == [1, 0, 3, 2]


def test_a_link_to_a_missing_keypoint_is_named(read_coco):
    samples, skeleton, context = read_coco(build_coco({"skeleton": [[1, 2], [1, 4], [3, 9]]}))
    assert skeleton.links == (("tip", "left_wing"), ("tip", "right_wing"))
    assert count_labels(samples) == (2, 2, 8)
    assert "1 (3-9)" in get_note(context, "skeleton links")


@pytest.mark.parametrize("rows", [KITE_TRIPLES, KITE_POSE])
def test_keypoints_may_be_rows(read_coco, rows):
    (sample,), _, _ = read_coco(build_coco(annotations=[{"keypoints": rows.tolist()}]))
    np.testing.assert_array_equal(sample.pose, KITE_POSE)


def test_more_names_than_keypoints_is_one_problem(read_coco):
    with pytest.raises(LimbwiseError, match=r"every annotation of kite has 12 .* need 18"):
        read_coco(build_coco({"keypoints": [*KITE_NAMES, "knot", "ribbon"]}))


def test_boxes_without_size_are_reported(read_coco):
    point = {"bbox": [17, 31, 0, 0], "keypoints": [17, 31, 2]}
    (problem,) = read_coco(build_coco({"keypoints": ["tip"]}, [point, point]))[2].problems
    assert "all 2 boxes have a size under 1 pixel" in problem
    annotations = [point, point | {"bbox": [10, 20, 30, 30]}]
    context = read_coco(build_coco({"keypoints": ["tip"]}, annotations))[2]
    assert (context.problems, get_noted_count(context, "under 1 pixel")) == ([], 1)


@pytest.mark.parametrize(
    ("triple", "text"),
    [((-1, -1, 2), "placeholder"), ((0, 0, 0.12), "placeholder"), ((9, 9, 0), "visibility is 0")],
)
def test_unlabelled_keypoints_are_not_outside_the_frame(read_coco, triple, text):
    (sample,), _, context = read_coco(build_coco(annotations=[replace_first_keypoint(*triple)]))
    assert (count_labels([sample]), sample.people[0].outside_frame) == ((1, 1, 3), None)
    assert "1 (annotation 0)" in get_note(context, text)


def test_keypoints_outside_the_frame_keep_their_position(read_coco):
    (sample,), _, context = read_coco(build_coco(annotations=[replace_first_keypoint(138, 44, 2)]))
    expected = np.full((4, 2), np.nan)
    expected[0] = 138, 44
    np.testing.assert_array_equal(sample.people[0].outside_frame, expected)
    assert count_labels([sample]) == (1, 1, 3)
    assert get_noted_count(context, "outside their image") == 1


def test_doubtful_records_are_noted(read_coco):
    annotations = [{"bbox": [70, 0, 40, 40]}, {"bbox": [16, 24, 32, 20]}, {}]
    content = build_coco({"name": "person"}, annotations)
    content["images"][2]["file_name"] = "0.png"
    context = read_coco(content)[2]
    assert "1 (0.png)" in get_note(context, "outside their box")
    assert "1 (1.png)" in get_note(context, "marked difficult")
    assert "1 (0.png)" in get_note(context, "listed again")
    assert "background" in get_note(read_coco(content | {"annotations": []})[2], "no annotations")


def test_optional_keys_are_read_in_any_letter_case(read_coco):
    text = json.dumps(build_coco(annotations=[{"iscrowd": 1}]))
    for key in ("annotations", "keypoints", "bbox", "iscrowd"):
        text = text.replace(key, key.title())
    samples, skeleton, _ = read_coco(text)
    assert (count_labels(samples), list(skeleton.keypoints)) == ((1, 1, 4), KITE_NAMES)
    assert samples[0].people[0].crowd


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_json_file_is_a_split_or_noted(tmp_path, encoding):
    boxes = build_coco({"keypoints": None}, [{"keypoints": None}])
    files = {
        "annotations/train_keypoints.json": build_coco(),
        "annotations/val.JSON": json.dumps(build_coco()).encode(encoding),
        "annotations/train.json": boxes,
        "annotations/instances_val.json": boxes,
        "annotations/captions_val.json": {"images": [], "annotations": []},
        "annotations/test.json": '{"images": [',
    }
    assert DatasetReader(write_files(tmp_path, files)).splits == ["train_keypoints", "val"]
    samples, _, context = read_data_set(tmp_path, "val")
    assert count_labels(samples) == (2, 2, 8)
    assert "3 (captions_val.json, instances_val.json, train.json)" in get_note(
        context, "other tasks"
    )
    assert "test.json" in get_note(context, "lack images or categories")


def test_visibility_flags_are_read_and_keypoints_outside_the_frame_are_unlabelled(read_coco):
    keypoints = [32, 24, 2, 16, 48, 1, 0, 0, 0, 138, 48, 1]
    (sample,), _, _ = read_coco(build_coco(annotations=[{"keypoints": keypoints}]))
    assert sample.people[0].visibility.tolist() == [2, 1, 0, 0]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"track_id": 0}, 0),
        ({"track_id": "female"}, "female"),
        ({"attributes": {"track_id": "7"}}, 7),
        ({"track_id": 2.0, "attributes": {"track_id": 7}}, 2),
        ({"track_id": [1]}, None),
        ({"attributes": ["blurred"]}, None),
    ],
)
def test_track_ids_are_read(read_coco, changes, expected):
    (sample,), _, _ = read_coco(build_coco(annotations=[changes]))
    assert sample.people[0].track_id == expected
