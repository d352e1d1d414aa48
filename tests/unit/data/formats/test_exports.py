"""COCO and YOLO-pose as tools export them, and `limbwise data check`."""

import json
import shutil

import cv2
import numpy as np
import pytest
import scipy.io
from typer.testing import CliRunner

import limbwise
from limbwise.cli.main import app
from limbwise.data.dataset import DatasetReader
from limbwise.data.formats import flic
from limbwise.data.parsing.matlab import read_keypoints
from limbwise.data.read_context import ReadContext
from limbwise.errors import LimbwiseError
from limbwise.models.tree.parts import PartTree
from limbwise.structures.sample import stack_boxes, stack_poses
from tests import fish
from tests.helpers import read_split, run_pipeline


@pytest.fixture
def coco(tmp_path):
    return fish.write_coco(tmp_path / "coco", count=6)


@pytest.fixture
def yolo(tmp_path):
    return fish.write_yolo(tmp_path / "yolo", (("train", 4), ("valid", 2)))


def edit_labels(directory, apply_changes):
    (file,) = directory.glob("*/*.json")
    content = json.loads(file.read_text())
    apply_changes(content)
    file.write_text(json.dumps(content))


@pytest.mark.parametrize(
    ("labels", "images", "prefix", "split"),
    [
        ("train/_annotations.coco.json", "train", "", "train"),
        ("result.json", "images", "C:\\Users\\me\\images\\", "result"),
        ("annotations/fish_train.json", "images/train", "./", "fish_train"),
        ("labels.json", "data", "", "labels"),
    ],
)
def test_coco_is_detected_in_each_exporters_layout(coco, tmp_path, labels, images, prefix, split):
    expected = stack_poses(read_split(coco, "train").samples)
    moved = tmp_path / "moved"
    edit_labels(
        coco, lambda c: [i.update(file_name=prefix + i["file_name"].lower()) for i in c["images"]]
    )
    shutil.copytree(coco / "images/default", moved / images)
    (moved / labels).parent.mkdir(exist_ok=True)
    shutil.copy(next(coco.glob("*/*.json")), moved / labels)
    (moved / "package.json").write_text("{}")
    samples, skeleton = read_split(moved, "train")
    assert (DatasetReader(moved).splits, skeleton.subject, skeleton.flip_pairs) == (
        [split],
        "fish",
        (("Fin_L", "Fin_R"),),
    )
    assert all(sample.path.is_file() for sample in samples)
    np.testing.assert_array_equal(stack_poses(samples), expected)


def test_unusual_coco_annotations_are_interpreted(coco):
    def apply_changes(content):
        first, second, third, fourth, *_ = content["annotations"]
        first["keypoints"][:6] = [-40, 5, 2, fish.WIDTH + 9, 5, 1]
        second |= {"keypoints": [], "iscrowd": 1}
        del third["bbox"]
        content["annotations"][3] = fourth | {"category_id": 0}

    edit_labels(coco, apply_changes)
    samples, _ = read_split(coco, "train")
    assert np.isfinite(samples[0].pose).all(axis=1).tolist() == [False, False, True, True, True]
    assert (samples[1].people[0].crowd, samples[1].people[0].keypoints) == (True, None)
    np.testing.assert_array_equal(samples[2].people[0].box[:2], samples[2].pose.min(axis=0))
    assert (samples[3].people, samples[3].instances[0].category) == ([], "animals")


def test_a_parent_category_of_the_same_name_and_numbered_keypoints(coco):
    def apply_changes(content):
        content["categories"][0]["name"] = "Fish"
        content["categories"][1]["keypoints"] = [1, 2, 3, 4, 5]

    edit_labels(coco, apply_changes)
    skeleton = read_split(coco, "train").skeleton
    assert (skeleton.keypoints, skeleton.category_id) == (tuple("12345"), 7)


def test_categories_with_different_keypoints_need_a_choice(coco):
    edit_labels(coco, lambda content: content["categories"][0].update(keypoints=["a", "b"]))
    with pytest.raises(LimbwiseError, match=r"different keypoints.*data\.category"):
        read_split(coco, "train")
    assert read_split(coco, "train", ReadContext(category="fish")).skeleton.keypoints == tuple(
        fish.NAMES
    )


@pytest.mark.parametrize("values", [2, 3])
@pytest.mark.parametrize("settings", [True, False])
def test_yolo_reads_the_same_however_it_was_saved(yolo, tmp_path, values, settings):
    other = fish.write_yolo(tmp_path / "other", (("train", 4), ("valid", 2)), values)
    if not settings:
        (other / "data.yaml").unlink()
    for file, separator in zip(
        sorted(other.glob("train/labels/*")), (" ", "\t", ", ", "  "), strict=True
    ):
        file.write_text(
            f"\n{file.read_text().replace(' ', separator)} \n\n", "utf-8-sig", newline="\r\n"
        )
    (other / "train/labels/classes.txt").write_text("fish")
    (actual, skeleton), (expected, _) = (
        read_split(directory, "train") for directory in (other, yolo)
    )
    np.testing.assert_allclose(stack_poses(actual), stack_poses(expected))
    np.testing.assert_allclose(
        actual[0].pose, fish.draw_fish(np.random.default_rng(1))[1], atol=1e-3
    )
    assert skeleton.mirror.tolist() == ([0, 2, 1, 3, 4] if settings else [0, 1, 2, 3, 4])
    assert DatasetReader(other).find_split_for_role("validation") in ("val", "valid")


def test_yolo_splits_may_be_lists_of_paths_from_another_machine(yolo):
    (yolo / "list.txt").write_text(
        "/home/me/set/train/images/train2.png\r\ndata\\train\\images\\train0.png\n"
    )
    (yolo / "data.yaml").write_text(
        "train: list.txt\nval: list.txt\nkpt_shape: [5, 3]\nnames: {0: fish}\n"
    )
    assert DatasetReader(yolo / "data.yaml").splits == ["train"]
    assert [sample.image_id for sample in read_split(yolo, "train").samples] == ["train2", "train0"]


def test_every_problem_of_a_yolo_directory_is_reported_at_once(yolo):
    labels = yolo / "train/labels"
    row = (labels / "train0.txt").read_text()
    rows = [row + " 1", "3" + row[1:], "0 60 40 30 30", row.replace(".", ",")]
    (labels / "train0.txt").write_text("\n".join(rows))
    (yolo / "train/images/train1.png").unlink()
    cut = yolo / "train/images/train2.png"
    cut.write_bytes(cut.read_bytes()[:999])
    shutil.copy(yolo / "train/images/train3.png", yolo / "valid/images/valid0.png")

    arguments = ["--home", str(yolo / "runs"), "data", "check", str(yolo), "--json"]
    result = CliRunner().invoke(app, arguments)
    problems = json.loads(result.stdout)["problems"]
    expected = [
        *(
            "train0.txt: line 1 has 21 numbers",
            "line 2 has class 3",
            "line 3: its box must be in fractions",
        ),
        *("line 4 must hold numbers", "train1.txt labels an image that is missing"),
        *("train2.png is truncated", "valid0.png in val is a duplicate of"),
    ]
    assert (result.exit_code, len(problems)) == (1, len(expected))
    assert all(text in problem for text, problem in zip(expected, problems, strict=True))
    assert list(yolo.glob("runs/checks/*.jpg"))
    for method in ("idpr", "rcnn"):
        with pytest.raises(LimbwiseError) as raised:
            run_pipeline(yolo, [f"data.path={yolo}"], method)
        assert all(text.partition(" in val")[0] in str(raised.value) for text in expected)


def test_the_check_counts_draws_and_compares_sizes(coco, tmp_path):
    clean = limbwise.check_data(coco, out=tmp_path / "sheet.png")
    assert (clean.format, clean.images, clean.people, clean.problems) == ("coco", 6, 6, [])
    assert list(clean.splits["default"].keypoints.values()) == [5, 5, 6, 6, 6]
    assert cv2.imread(clean.sheet).std() > 10

    def apply_changes(content):
        content["images"][0].update(width=fish.HEIGHT, height=fish.WIDTH)
        content["images"][1].update(width=640)
        content["images"][2].update(file_name="gone.jpg")
        content["annotations"][3].update(bbox="wide")

    edit_labels(coco, apply_changes)
    problems = limbwise.check_data(coco, home=tmp_path).problems
    expected = ["annotation 3: at bbox", "gone.jpg is missing", "EXIF rotation", "size of 640x96"]
    assert all(text in problem for text, problem in zip(expected, problems, strict=True))


def test_real_yolo_labels_give_the_people_that_coco_has(real_data):
    samples, skeleton = read_split(real_data / "formats/yolo_pose", "train")
    coco_samples, coco_skeleton = read_split(real_data / "coco", "train")
    by_id = {sample.image_id: sample for sample in coco_samples}
    assert (len(samples), skeleton.keypoints) == (12, coco_skeleton.keypoints)
    for sample in samples:
        # YOLO-pose exports leave out people who have no keypoints.
        expected = [p for p in by_id[sample.image_id].people if np.isfinite(p.keypoints).any()]
        actual, expected = (
            sorted(item, key=lambda p: p.box[0] + p.box[1]) for item in (sample.people, expected)
        )
        np.testing.assert_allclose(stack_boxes(actual), stack_boxes(expected), atol=0.5)
        np.testing.assert_allclose(
            [p.keypoints for p in actual], [p.keypoints for p in expected], atol=0.5
        )


def test_real_flic_gives_the_published_labels_and_scores(real_data):
    directory = real_data / "formats/flic"
    published = read_keypoints(real_data / "published/flic-joints-test-oc.mat", [10])
    np.testing.assert_allclose(
        stack_poses(read_split(directory, "test").samples), published, atol=1e-3
    )
    predictions = real_data / "published/chen-yuille-2014/pred_keypoints_flic_oc.mat"
    scores = limbwise.evaluate(directory, predictions=predictions)
    assert scores["pcp_by_limb"] == {"upper_arm": 97.05, "forearm": 86.76}
    assert (PartTree(flic.SKELETON).parents + 1).tolist() == [
        *range(7),
        3,
        8,
        9,
        2,
        *range(11, 15),
        11,
        16,
        17,
    ]
    train = read_split(directory, "train").samples
    necks, boxes = stack_poses(train)[:, 1], np.stack([sample.constraint.box for sample in train])
    assert ((necks >= boxes[:, :2]) & (necks <= boxes[:, 2:])).all(axis=1).mean() > 0.99


def test_real_lsp_extended_masks_hidden_joints(real_data):
    directory = real_data / "formats/lspet"
    samples, _ = read_split(directory, "train", ReadContext("person"))
    flags = scipy.io.loadmat(directory / "joints.mat")["joints"][:, 2].T
    assert (DatasetReader(directory).format.name, samples[0].path.is_file()) == (
        "lsp-extended",
        True,
    )
    np.testing.assert_array_equal(np.isfinite(stack_poses(samples)).all(axis=2), flags == 1)
    np.testing.assert_allclose(samples[0].pose[1], [25.03, 85.41], atol=0.01)
