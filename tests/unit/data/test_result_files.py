"""COCO results files: every record is matched to the right image, or reported."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import limbwise
from limbwise.data.formats import flic
from limbwise.data.results.reader import read_people, read_poses
from limbwise.media.images import encode_image
from limbwise.media.sources import ImageFile
from limbwise.runtime.storage import write_file
from limbwise.structures.boxes import convert_box_to_xywh
from limbwise.structures.sample import Instance, RegionConstraint, Sample
from limbwise.structures.skeleton import create_skeleton
from limbwise.trainers.rcnn.objects import read_object_scores
from tests.helpers import read_split

NAMES = ["tip", "left_wing", "tail", "right_wing"]
SKELETON = create_skeleton(NAMES, [], subject="kite")
CELL = 64
COLUMNS = 6
SIDE = CELL * COLUMNS
IMAGE = encode_image(np.zeros((SIDE, SIDE, 3), np.uint8), ".png")


def create_record(cell=0, flags=(2, 2, 2, 2), **fields):
    """A label or result in one cell of a grid. Its last keypoint may lie outside the image."""
    x, y = CELL * (cell % COLUMNS) + 8, CELL * (cell // COLUMNS) + 8
    points = [(x + 24, y), (x, y + 24), (x + 24, y + 48), (x + 48, y + 24)]
    if cell % COLUMNS == COLUMNS - 1:
        points[-1] = (SIDE + 6, y + 24)
    triples = [
        (*point, flag) if flag else (0, 0, 0) for point, flag in zip(points, flags, strict=True)
    ]
    record = {"image_id": 1, "category_id": 1, "bbox": [x, y, 48, 48], "score": 1}
    return record | {"keypoints": np.ravel(triples).tolist()} | fields


def write_json(path, content):
    write_file(path, json.dumps(content).encode())
    return path


def create_samples(*paths, ids=None):
    return [
        Sample(
            image_id,
            ImageFile(Path(path)),
            (Instance(np.array([8.0 + 64 * index, 8, 56 + 64 * index, 56])),),
        )
        for index, (image_id, path) in enumerate(zip(ids or range(1, 99), paths, strict=False))
    ]


def read_scores(tmp_path, samples, records, skeleton=SKELETON):
    """Each sample's results, identified by their positions in the file, and the notes."""
    records = [record | {"score": index} for index, record in enumerate(records)]
    notes = []
    path = write_json(tmp_path / "results.json", records)
    people = read_people(path, samples, skeleton, notes=notes)
    return [sorted(person.score for person in item) for item in people], notes


CLIPS = ["/data/clip1/0.png", "/data/clip2/0.png"]


@pytest.mark.parametrize(
    ("images", "file_names", "expected"),
    [
        (CLIPS, ["clip2/0.png", "clip1/0.png"], [[1], [0]]),
        (CLIPS, [r"C:\work\clip1\0.PNG", r"C:\work\clip2\0.jpg"], [[0], [1]]),
        (CLIPS, ["../clip1/0.png", "/data/clip2/0.png"], [[0], [1]]),
        (CLIPS, ["/other/clip1/0.png", "/other/clip9/0.png"], [[0], []]),
        (["/d/a/img/0.png", "/d/a/img/1.png"], ["a/img/0.png", "b/img/1.png"], [[0], []]),
        (["/d/val/0.png", "/d/val/1.png"], ["/copy/0.png", "/d/train/1.png"], [[0], []]),
        (["/d/0.png", "/d/a/0.png"], ["0.png"], [[0], []]),
        (["/d/a.png", "/d/a.jpg", "/d/A.png"], ["A.png", "a.jpg", "a.png"], [[2], [1], [0]]),
        (["/d/a.png", "/d/sub/b.png"], ["/flat/a.png", "/flat/b.png"], [[0], [1]]),
    ],
)
def test_file_names_match_by_their_directories(tmp_path, images, file_names, expected):
    records = [create_record(image_id=77, file_name=name) for name in file_names]
    scores, notes = read_scores(tmp_path, create_samples(*images), records)
    assert scores == expected
    unused_count = len(records) - sum(map(len, expected))
    assert [note.split(" results")[0] for note in notes] == ["1 of 2"] * unused_count


def test_one_file_name_with_several_ids_is_matched_by_id(tmp_path):
    records = [create_record(image_id=image_id, file_name="0.png") for image_id in (2, 1, 3)]
    assert read_scores(tmp_path, create_samples(*CLIPS), records)[0] == [[1], [0]]


def test_a_video_frame_is_not_an_image_of_the_same_name(tmp_path):
    records = [create_record(file_name="a.mp4", frame=0), create_record(file_name="a.jpg")]
    scores, (note,) = read_scores(tmp_path, create_samples("/d/a.jpg"), records)
    assert scores == [[1]]
    assert "a.mp4" in note


def test_numeric_text_ids_match_as_text_or_as_integers(tmp_path):
    samples = create_samples(
        "a.jpg", "b.jpg", "c.jpg", ids=["000012", "2008_000001", "2008_000002"]
    )
    records = [create_record(image_id=item) for item in (12, "2008_000001", 2008000002)]
    assert read_scores(tmp_path, samples, records) == ([[0], [1], [2]], [])


NUMBERED = ["000002.png", "000003.png", "000001.png"]
BY_NUMBER = [create_record(cell, image_id=number) for cell, number in enumerate((2, 3, 1))]


@pytest.mark.parametrize(
    ("samples", "records", "message"),
    [
        (create_samples(*CLIPS), [create_record(file_name="0.png")], "0.png matches several"),
        (create_samples(*CLIPS, ids=[1, 1]), [create_record()], "image_id 1 matches several"),
        (
            create_samples("/d/0.png"),
            [create_record(file_name=f"{clip}/0.png") for clip in "ab"],
            "all match",
        ),
        (create_samples(*NUMBERED, ids=[0, 1, 2]), BY_NUMBER, "No image has the image_id 3"),
        (create_samples(*NUMBERED), BY_NUMBER, "give 000002.png the id 1"),
        (create_samples("a.png"), [create_record(category_id=0)], "category_id 0, .* is 1"),
        (create_samples("a.png"), [], "no prediction"),
    ],
)
def test_ambiguous_or_mismatched_results_are_refused(tmp_path, samples, records, message):
    with pytest.raises(limbwise.LimbwiseError, match=message):
        read_scores(tmp_path, samples, records)


def test_other_categories_are_counted(tmp_path):
    skeleton = SKELETON.model_copy(update={"category_id": 4, "category_ids": (4, 5)})
    samples = create_samples("a.png")
    records = [create_record(category_id=item) for item in (4, 1, "5", None)]
    scores, (note,) = read_scores(tmp_path, samples, records, skeleton)
    assert scores == [[0, 2, 3]]
    assert "1 of 4 results" in note
    scores, (note,) = read_scores(tmp_path, samples, [create_record()], skeleton)
    assert scores == [[0]]
    assert "default category_id 1" in note


def test_object_results_need_a_listed_category(tmp_path):
    path = write_json(tmp_path / "objects.json", [create_record(category_id=7)])
    with pytest.raises(limbwise.LimbwiseError, match=r"category_id 7, .* 19, 2"):
        read_object_scores(path, [19, 2], create_samples("a.png"))


def test_each_labelled_pose_of_an_image_gets_the_result_within_its_constraint(tmp_path):
    sample = Sample(
        1,
        ImageFile(Path("frame.jpg")),
        constraint=RegionConstraint("neck", np.array([0, 0, 20, 20])),
    )
    samples = [
        sample,
        replace(
            sample, image_id=2, constraint=RegionConstraint("neck", np.array([40, 40, 60, 60]))
        ),
    ]
    records = [
        {"image_id": 9, "file_name": "frame.jpg", "score": x, "keypoints": [x, x, 1] * 10}
        for x in (10, 50, 90)
    ]
    notes = []
    path = write_json(tmp_path / "results.json", records)
    poses = read_poses(path, samples, flic.SKELETON, [], notes=notes)
    assert poses[:, 0, 0].tolist() == [10, 50]
    assert [note.split(" in ")[0] for note in notes] == ["1 results"]


FLAGS = st.tuples(st.just(2), *[st.sampled_from([0, 1, 2])] * 3) | st.just((0, 0, 0, 0))
FILE_NAMES = st.builds(
    "{}{}.png".format,
    st.sampled_from(["", "clip1/", "clip2/", "clip1/left/"]),
    st.sampled_from(["frame0", "000001", "2", "a.b", "é 3"]),
)
IMAGE_IDS = st.integers(0, 12) | st.sampled_from(["a", "b-1", "2008_000001"])
PATH_STYLES = {
    "relative": lambda root, path: path.relative_to(root).as_posix(),
    "absolute": lambda root, path: str(path),
    "windows": lambda root, path: "\\".join(["D:", "copy", *path.relative_to(root).parts]),
}


@st.composite
def generate_images(draw):
    """By split and file name: each instance's record and category index."""
    splits = {}
    for split in ("train", "val"):
        splits[split] = {}
        for name in draw(st.lists(FILE_NAMES, min_size=1, max_size=4, unique=True)):
            count = draw(st.sampled_from([0, 1, 2, 7, 30] if splits[split] else [1, 7, 30]))
            splits[split][name] = [
                (
                    create_record(cell, draw(FLAGS) if cell else (2, 2, 2, 2)),
                    draw(st.integers(0, 1)),
                )
                for cell in range(count)
            ]
    return splits


def assert_perfect_scores(data, root, results, split="val"):
    results = [result | {"score": data.draw(st.sampled_from([0.2, 0.9]))} for result in results]
    data.draw(st.randoms(use_true_random=True)).shuffle(results)
    path = write_json(root.parent / "results.json", results)
    scores = limbwise.evaluate(root, predictions=path, split=split)
    assert [scores[name] for name in ("person_ap", "apk", "oks_ap")] == [100] * 3

    samples, skeleton = read_split(root, split)
    notes = []
    used_count = sum(map(len, read_people(path, samples, skeleton, notes=notes)))
    assert used_count == sum(len(sample.people) for sample in samples)
    assert used_count + sum(int(note.split()[0]) for note in notes) == len(results)


@settings(max_examples=15)
@given(generate_images(), st.sampled_from([None, *PATH_STYLES]), st.data())
def test_coco_labels_as_results_score_100(splits, style, data):
    image_ids = data.draw(st.lists(IMAGE_IDS, min_size=8, max_size=8, unique=True))
    category_ids = data.draw(st.lists(st.integers(0, 5), min_size=1, max_size=2, unique=True))
    categories = [{"id": item, "name": f"kite {item}", "keypoints": NAMES} for item in category_ids]
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory, "data")
        results = []
        for split, files in splits.items():
            images = []
            annotations = []
            for name, instances in files.items():
                write_file(path := root / split / name, IMAGE + str(path).encode())
                images.append({"id": (image_id := image_ids.pop()), "file_name": name})
                for record, index in instances:
                    ids = {"image_id": image_id, "category_id": category_ids[-index]}
                    annotations.append(record | ids)
                    named = style and {"image_id": 1, "file_name": PATH_STYLES[style](root, path)}
                    results.append(record | ids | (named or {}))
            labels = {"images": images, "annotations": annotations, "categories": categories}
            write_json(root / f"annotations/person_keypoints_{split}.json", labels)
        assert_perfect_scores(data, root, results)


@settings(max_examples=15)
@given(generate_images(), st.sampled_from(list(PATH_STYLES)), st.data())
def test_yolo_labels_as_results_score_100(splits, style, data):
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory, "data")
        results = []
        for split, files in splits.items():
            for name, instances in files.items():
                write_file(path := root / split / "images" / name, IMAGE + str(path).encode())
                rows = []
                for record, index in instances:
                    x, y, width, height = record["bbox"]
                    box = np.array([x + width / 2, y + height / 2, width, height]) / SIDE
                    triples = np.reshape(record["keypoints"], (-1, 3)) / [SIDE, SIDE, 1]
                    rows.append(" ".join(map(str, [index, *box, *triples.ravel()])))
                    file_name = PATH_STYLES[style](root, path)
                    results.append(record | {"category_id": index + 1, "file_name": file_name})
                label_path = (root / split / "labels" / name).with_suffix(".txt")
                write_file(label_path, "\n".join(rows).encode())
        layout = {split: f"{split}/images" for split in splits}
        write_json(root / "data.yaml", layout | {"names": ["kite", "bird"], "kpt_shape": [4, 3]})
        assert_perfect_scores(data, root, results)


@settings(max_examples=15)
@given(st.lists(st.integers(1, 30), min_size=1, max_size=4), st.booleans(), st.data())
def test_voc_labels_as_results_score_100(counts, integer_ids, data):
    pattern = data.draw(st.sampled_from(["{:06d}", "2008_{:06d}"]))
    names = [pattern.format(index) for index in range(len(counts))]
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        results = []
        for name, count in zip(names, counts, strict=True):
            image_id = int(name) if integer_ids else name
            objects = []
            for cell in range(count):
                x, y, width, height = box = create_record(cell)["bbox"]
                corners = {"xmin": x + 1, "ymin": y + 1, "xmax": x + width, "ymax": y + height}
                tags = "".join(f"<{tag}>{value}</{tag}>" for tag, value in corners.items())
                objects.append(f"<object><name>person</name><bndbox>{tags}</bndbox></object>")
                results.append({"image_id": image_id, "bbox": box})
            xml = f"<annotation>{''.join(objects)}</annotation>"
            write_file(root / f"Annotations/{name}.xml", xml.encode())
            write_file(root / f"JPEGImages/{name}.jpg", IMAGE + name.encode())
        write_file(root / "ImageSets/Main/val.txt", "\n".join(names).encode())
        path = write_json(root / "results.json", results[::-1])
        assert limbwise.evaluate(root, predictions=path, split="val")["person_ap"] == 100


@pytest.mark.parametrize("by_name", [False, True])
@pytest.mark.parametrize(
    ("name", "score"), [("lsp", "pcp"), ("stanford40", "action_detection_map")]
)
def test_benchmark_labels_of_all_splits_score_100(scenes, groups, tmp_path, name, score, by_name):
    root = (scenes if name == "lsp" else groups) / name
    results = []
    for sample in (*read_split(root, "test").samples, *read_split(root, "train").samples):
        (person,) = sample.people
        result = {"image_id": sample.image_id, "bbox": convert_box_to_xywh(person.box)}
        result["actions"] = dict.fromkeys(person.actions or (), 1)
        if person.keypoints is not None:
            result["keypoints"] = np.insert(person.keypoints, 2, 1, axis=1).ravel().tolist()
        results.append(result | ({"image_id": 1, "file_name": str(sample.path)} if by_name else {}))
    path = write_json(tmp_path / "results.json", results[::-1])
    assert limbwise.evaluate(root, predictions=path, split="test")[score] == 100
