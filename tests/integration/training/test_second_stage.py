"""The R-CNN's second stage, and vision transformers as backbones."""

import numpy as np
import pytest

import limbwise
from limbwise.api.training.pipeline_factory import PipelineFactory
from limbwise.recipes.files import find_large_recipe
from limbwise.structures.boxes import compute_bounding_box, enlarge_boxes
from tests import fish
from tests.helpers import TINY, run_pipeline

FIRST_STAGE = [*fish.SMALL_NETWORK, "training.batch_size=4", "training.lr=0.003"]
FIRST_STAGE += ["network.hidden=32", "regions_per_image=16", "svm.max_rounds=2"]


@pytest.fixture(scope="module")
def two_stages(tmp_path_factory):
    root = tmp_path_factory.mktemp("second-stage")
    data = fish.write_yolo(root / "data", (("train", 26), ("valid", 8), ("test", 8)))
    second_stage = [
        "second_stage.network={backbone: test_convnext, pretrained: false, channels: 24}",
        "second_stage.network.crop_pixels=64",
        "second_stage.training={steps: 250, batch_size: 8, backbone_lr: 0.003}",
    ]
    overrides = [f"data.root={root}", "data.sources={coco: null}", "data.path=data"]
    overrides += [*FIRST_STAGE, *second_stage, "training.steps=80"]
    overrides += ["crop_pixels=96", "inference.image_pixels=128", "loss_weights.pose=1"]
    overrides += ["network.keypoint_head=idpr", "network.types=3", "svm.tree_views=8"]
    return data, *run_pipeline(root, overrides, "rcnn-coco-large")


def test_the_saved_model_repeats_the_scores_and_beats_its_first_stage(two_stages):
    data, scores, run = two_stages
    evaluated = limbwise.evaluate(data, model=run.model_directory)
    for name in ("person_ap", "apk", "oks_ap", "pck"):
        assert evaluated[name] == scores[name]
    assert scores["apk"] > max(90, *scores["stages"]["keypoints"].values())
    assert run.log.history["test/calibration_error"] == [scores["calibration_error"]]
    assert (run.report_directory / "test/calibration.png").exists()


@pytest.mark.parametrize("zoom", [1, 9])
def test_keypoints_are_unbiased_in_the_original_pixels(two_stages, zoom):
    model = limbwise.load(two_stages[2].model_directory)
    rng = np.random.default_rng(5)
    images, poses = zip(*(fish.draw_fish(rng, zoom) for _ in range(8)), strict=True)
    boxes = [[enlarge_boxes(compute_bounding_box(pose), 1.1)] for pose in poses]
    for results in (model.predict_batch(images), model.predict_batch(images, boxes=boxes)):
        errors = np.array([people[0].keypoints for people in results]) - poses
        assert np.median(np.linalg.norm(errors, axis=-1)) < 1.5 * zoom
        assert np.abs(np.median(errors, axis=(0, 1))).max() < 0.5 * zoom
    assert model.predict(np.full((96, 128, 3), (40, 90, 140), np.uint8)) == []


def test_n_best_poses_and_pins_use_the_crops_maps(two_stages):
    model = limbwise.load(two_stages[2].model_directory)
    image, pose = fish.draw_fish(np.random.default_rng(2), zoom=3)
    search = model.search(image)
    best, second = search.best(2)
    # The two differ only where a peak's window crosses the crop's border.
    assert np.median(abs(best.keypoints - model.predict(image)[0].keypoints)) < 0.01
    assert best.score > second.score
    assert np.linalg.norm(best.keypoints - second.keypoints, axis=1).max() > 30
    (pinned,) = search.best(pinned={"keypoint_1": pose[2]})
    assert pinned["keypoint_1"].tolist() == pose[2].tolist()
    assert pinned.score < best.score


def test_fine_tuning_keeps_the_second_stage(two_stages, tmp_path):
    parent = two_stages[2].model_directory
    data = fish.write_coco(tmp_path / "data", count=8, names=["keypoint_4", "keypoint_0"], links=[])
    frozen = "{steps: 1, lr: 1e-9, backbone_lr: 0}"
    overrides = [f"data.path={data}", f"init_from={parent}", "svm.max_rounds=2"]
    overrides += [f"training={frozen}", f"second_stage.training={frozen}"]
    _, run = run_pipeline(tmp_path, overrides, "rcnn")
    image, pose = fish.draw_fish(np.random.default_rng(5))
    boxes = [[enlarge_boxes(compute_bounding_box(pose), 1.1)]]
    ((person,),) = limbwise.load(run.model_directory).predict_batch([image], boxes=boxes)
    assert np.linalg.norm(person.keypoints - pose[[4, 0]], axis=1).max() < 3


@pytest.mark.parametrize("recipe", ["rcnn-large", "idpr-large"])
def test_the_large_recipes_for_own_data_resolve(recipe, two_stages, tmp_path):
    assert find_large_recipe(recipe.removesuffix("-large")) == recipe
    resolved = PipelineFactory(tmp_path).resolve(recipe, [f"data.path={two_stages[0]}"])
    assert (resolved.name, resolved.network.backbone) == (recipe, "convnext_tiny.fb_in22k")
    if recipe == "rcnn-large":
        assert resolved.second_stage.enabled
        assert "dinov2" in resolved.second_stage.network.backbone


def test_an_unknown_backbone_is_reported_under_its_own_key(two_stages, tmp_path):
    overrides = [f"data.path={two_stages[0]}", *FIRST_STAGE, "second_stage.network.backbone=vit"]
    with pytest.raises(limbwise.LimbwiseError, match=r"^second_stage\.network\.backbone: timm"):
        run_pipeline(tmp_path, overrides, "rcnn")


def test_the_large_idpr_recipe_runs_with_a_small_transformer(tmp_path):
    overrides = [*TINY, "data.scenes=12", "network.backbone=test_vit", "network.pretrained=false"]
    overrides += [
        "person_pixels=64",
        "crop_pixels=96",
        "training.steps=100",
        "training.backbone_lr=0.003",
        "inference.views=[]",
    ]
    scores, run = run_pipeline(tmp_path, overrides, "idpr-lsp-large")
    losses = run.log.history["network/loss"]
    assert losses[-1] < losses[0]
    (data,) = run.cache.root.glob("scenes-*/people")
    assert limbwise.evaluate(data, model=run.model_directory)["pck"] == scores["pck"]
