"""Which images are trained on, and which are held out."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from limbwise.data.splits import assign_validation, split_by_group
from limbwise.data.validation import assign_group_ids
from limbwise.errors import LimbwiseError
from limbwise.media.sources import ImageFile
from limbwise.recipes.loading import load_recipe
from limbwise.runtime.cache import StageCache
from limbwise.structures.sample import Instance, Sample, stack_poses
from limbwise.trainers.idpr.data import IdprDataConfig, load_idpr_data
from limbwise.trainers.rcnn.data import load_rcnn_data
from tests import fish


def create_samples(numbers):
    instances = (Instance(np.array([0.0, 0, 9, 9])),)
    return [
        Sample(n, ImageFile(Path(f"{n}.png")), instances, group_id=f"content {n}") for n in numbers
    ]


@given(st.lists(st.integers(0, 10**6), min_size=120, max_size=300, unique=True), st.randoms())
def test_adding_images_moves_no_image_between_splits(numbers, random):
    initial_numbers = numbers[:100]
    random.shuffle(numbers)
    before, after = (
        {sample.image_id for sample in assign_validation(create_samples(subset), 0.15)[1]}
        for subset in (initial_numbers, numbers)
    )
    assert before == after.intersection(initial_numbers)


@given(st.sets(st.integers(0, 300), min_size=20, max_size=200), st.floats(0.05, 0.5))
def test_no_validation_frame_is_a_neighbour_of_a_training_frame(indices, fraction):
    samples = [replace(s, group_id="clip", frame_index=s.image_id) for s in create_samples(indices)]
    train, validation = (
        [s.frame_index for s in part] for part in assign_validation(samples, fraction)
    )
    assert np.abs(np.subtract.outer(train, validation)).min() > 5


def test_one_labelled_clip_gives_its_end_to_validation():
    samples = [
        replace(s, group_id="clip", frame_index=s.image_id) for s in create_samples(range(100))
    ]
    train, validation = ([s.frame_index for s in part] for part in assign_validation(samples, 0.15))
    assert (train, validation) == (list(range(80)), list(range(85, 100)))


def test_validation_takes_about_its_fraction_and_never_all_or_none():
    assert len(assign_validation(create_samples(range(4000)), 0.15)[1]) == pytest.approx(
        600, abs=70
    )
    for fraction, expected in ((1e-9, [2, 1]), (1 - 1e-9, [1, 2])):
        assert list(map(len, assign_validation(create_samples(range(3)), fraction))) == expected
    with pytest.raises(LimbwiseError, match="two different labelled images"):
        assign_validation(create_samples([1, 1]), 0.5)


def test_both_methods_validate_on_the_same_images(tmp_path):
    overrides = [f"data.path={fish.write_coco(tmp_path / 'data')}"]
    cache = StageCache(tmp_path)
    idpr = load_idpr_data(load_recipe("idpr", overrides).data, cache)
    rcnn = load_rcnn_data(load_recipe("rcnn", overrides).data, cache)
    assert idpr.inputs.fingerprints["validation"] == rcnn.inputs.fingerprints["validation"]


def test_an_image_that_one_source_holds_out_is_trained_on_by_no_other(groups, tmp_path):
    shutil.copytree(groups / "coco", tmp_path / "first")
    second = fish.write_coco(tmp_path / "second", count=8)
    file = second / "annotations/person_keypoints_default.json"
    content = json.loads(file.read_text())
    content["categories"] = [{"id": 7, "name": "person"}]
    for image, leaked in zip(
        content["images"], sorted(groups.glob("coco/val/*"))[:3], strict=False
    ):
        shutil.copy(leaked, second / "images/default" / image["file_name"])
        del image["width"], image["height"]
    for annotation in content["annotations"]:
        del annotation["keypoints"]
    file.write_text(json.dumps(content))
    sources = "data.sources={a: {path: first}, b: {path: second, train: default, test: null}}"
    recipe = load_recipe("rcnn", [f"data.root={tmp_path}", sources])
    mixture = load_rcnn_data(recipe.data, StageCache(tmp_path))
    digests = [{sample.digest for sample in samples} for samples in mixture.splits.values()]
    assert sum(map(len, digests)) == len(set().union(*digests)) == 48 + 5
    assert len(mixture.test) == 12


@pytest.mark.parametrize(
    ("recipe", "load", "expected"),
    [
        ("idpr-lsp", load_idpr_data, "71ac71969f52d815"),
        ("rcnn-joint", load_rcnn_data, "f79bb6c806a90a09"),
    ],
)
def test_benchmark_recipes_keep_their_published_splits(real_data, tmp_path, recipe, load, expected):
    data = load(load_recipe(recipe, [f"data.root={real_data}"]).data, StageCache(tmp_path))
    assert data.inputs.fingerprints["validation"] == expected


def test_idpr_uses_are_disjoint(scenes, tmp_path):
    splits = load_idpr_data(
        IdprDataConfig(root=scenes, validation=0.2, svm_photos=0.3), StageCache(tmp_path)
    )
    groups = [splits.network, splits.svm, splits.validation, splits.test]
    assert [len(group) for group in groups] == [5, 3, 2, 10]
    assert sorted(sample.image_id for group in groups for sample in group) == list(range(1, 21))
    assert stack_poses(splits.test).shape == (10, 14, 2)
    assert len({sample.path for sample in splits.network_negatives + splits.svm_negatives}) == 5


def test_copies_and_augmented_versions_of_an_image_stay_together():
    versions = [
        Sample(image, ImageFile(Path(f"{image}_jpg.rf.{version}.jpg")), digest=f"{image}{version}")
        for image in range(8)
        for version in "ab"
    ]
    copies = [replace(sample, source=ImageFile(Path("copy.jpg"))) for sample in versions[::2]]
    splits = split_by_group(assign_group_ids(versions + copies), 12, "validation")
    train_ids, validation_ids = ({sample.image_id for sample in split} for split in splits)
    assert (len(train_ids), len(validation_ids), train_ids & validation_ids) == (4, 4, set())


def test_the_limit_selects_the_same_random_images_for_both_methods(tmp_path):
    data = fish.write_yolo(tmp_path / "data", (("train", 6), ("valid", 10)))
    overrides = [f"data.path={data}", "data.limit=4"]
    idpr = load_idpr_data(load_recipe("idpr", overrides).data, StageCache(tmp_path))
    rcnn = load_rcnn_data(load_recipe("rcnn", overrides).data, StageCache(tmp_path))
    image_ids = [sample.image_id for sample in idpr.validation]
    assert image_ids == [sample.image_id for sample in rcnn.validation]
    assert len(image_ids) == 4
    assert image_ids != [f"valid{index}" for index in range(4)]
