"""Oversized, deeply nested and self-expanding input is refused before it takes much memory."""

import tracemalloc

import pytest

from limbwise.data.parsing.json_files import read_json
from limbwise.data.parsing.limits import MAX_KEYPOINTS
from limbwise.errors import LimbwiseError
from limbwise.models.tree.parts import PartTree
from limbwise.recipes.loading import load_recipe
from tests.helpers import read_split
from tests.label_files import YOLO_BOX, YOLO_SETTINGS, build_coco, build_yolo_split, write_files

DEEP_LIST = "[" * 5000 + "]" * 5000
YOLO = build_yolo_split("train") | {"data.yaml": YOLO_SETTINGS}
VOC = {"ImageSets/Main/train.txt": "a", "Annotations/a.xml": "<a/>"}
ALIASES = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{level}: &a{level} [{', '.join([f'*a{level - 1}'] * 9)}]\n" for level in range(1, 7)
)


@pytest.mark.parametrize(
    ("files", "name"),
    [
        ({}, "labels.json"),
        ({}, "annotations/person_keypoints_train.json"),
        ({}, "joints.mat"),
        ({}, "examples.mat"),
        (YOLO, "data.yaml"),
        (YOLO, "labels/train/train0.txt"),
        (build_yolo_split("train", [""]), "labels/train/train0.txt"),
        (VOC, "ImageSets/Main/train.txt"),
        (VOC, "Annotations/a.xml"),
        ({"ImageSplits/train.txt": "a.jpg"}, "XMLAnnotations/a.xml"),
    ],
)
def test_a_label_file_of_5_gib_is_refused(tmp_path, files, name):
    with (write_files(tmp_path, files | {name: ""}) / name).open("wb") as file:
        file.truncate(5 << 30)  # Sparse, so it takes no disk space.
    with pytest.raises(LimbwiseError, match=f"{name} has 5,368,709,120 bytes, and the limit"):
        read_split(tmp_path, "train")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.json": f'{{"images": [], "categories": [], "info": {DEEP_LIST}}}'}, "100 levels"),
        (VOC | {"Annotations/a.xml": "<a>" * 5000 + "</a>" * 5000}, "100 levels"),
        (YOLO | {"data.yaml": "names:\n" + "- " * 5000}, "100 levels"),
        (YOLO | {"data.yaml": f"{ALIASES}names: *a6"}, "aliases"),
        (YOLO | {"data.yaml": "kpt_shape: [1000000, 3]"}, "1,000,000 keypoints"),
        (build_yolo_split("train", [f"0 {YOLO_BOX}{' 0.2 0.5 2' * 1001}"]), "1,001 keypoints"),
        ({"a.json": build_coco({"keypoints": [*range(1001)]}, [])}, "1,001 keypoints"),
    ],
)
def test_labels_past_a_limit_are_refused(tmp_path, files, message):
    with pytest.raises(LimbwiseError, match=message):
        read_split(write_files(tmp_path, files), "train")


@pytest.mark.parametrize("depth", [101, 5000, 1_000_000])
def test_deeply_nested_json_is_refused(tmp_path, depth):
    write_files(tmp_path, {"results.json": "[" * depth + "]" * depth})
    with pytest.raises(LimbwiseError, match=r"results\.json is nested more than 100 levels"):
        read_json(tmp_path / "results.json", list, "COCO results")


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        (f"seed: {DEEP_LIST}", [], "100 levels"),
        ("seed: &a [*a]", [], "100 levels"),
        (f"{ALIASES}extends: *a6", [], "aliases"),
        (f"{ALIASES}seed: *a6", [], "aliases"),
        ("#" * (2 << 20), [], "limit for YAML files is 1 MiB"),
        ("seed: 1", [f"types={'[' * 200}{']' * 200}"], "override of types is nested"),
        ("seed: 1", ["a." * 5000 + "b=1"], "100 levels"),
        ("extends: [idpr-lsp]", [], "one name or path"),
        ("name: café".encode("cp1252"), [], "not UTF-8"),
    ],
    ids=range(9),
)
def test_an_unreadable_recipe_gets_a_short_message(tmp_path, text, overrides, message):
    with pytest.raises(LimbwiseError, match=message) as raised:
        load_recipe(write_files(tmp_path, {"a.yaml": text}) / "a.yaml", overrides)
    assert len(str(raised.value)) < 400


def test_a_long_chain_of_recipes_is_refused(tmp_path):
    write_files(tmp_path, {f"{index}.yaml": f"extends: {index + 1}.yaml" for index in range(200)})
    with pytest.raises(LimbwiseError, match="chain of more than 100 recipes"):
        load_recipe(tmp_path / "0.yaml")


def test_aliases_and_merge_keys_work_within_the_limit(tmp_path):
    text = "seed: &count 7\ntraining: {<<: {steps: *count, lr: 1}, lr: 0.5}"
    recipe = load_recipe(write_files(tmp_path, {"a.yaml": text}) / "a.yaml")
    assert (recipe.training.steps, recipe.training.lr) == (7, 0.5)


def test_a_part_tree_of_many_keypoints_takes_little_memory(tmp_path):
    content = build_coco({"keypoints": [*range(MAX_KEYPOINTS // 4)]}, [{"keypoints": None}])
    skeleton = read_split(write_files(tmp_path, {"a.json": content}), "train").skeleton
    tracemalloc.start()
    try:
        PartTree(skeleton)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 20 << 20
