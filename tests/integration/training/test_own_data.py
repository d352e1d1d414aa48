"""From an exported directory to a model, whatever its skeleton."""

import shutil

import numpy as np
import pytest
import torch

import limbwise
from limbwise.api.training.pipeline_factory import PipelineFactory
from limbwise.data.augmentation import Augmentation
from limbwise.data.formats.lsp import SKELETON
from limbwise.evaluation.model_evaluation import evaluate_model
from limbwise.evaluation.scoring import LabelledSplit
from limbwise.media.images import write_image
from limbwise.media.sources import ImageFile
from limbwise.models.idpr.dense_network import DenseNetwork, DenseNetworkConfig
from limbwise.models.tree.grid import cells_to_pixels
from limbwise.models.tree.parts import PartTree
from limbwise.models.tree.structure import fit_tree
from limbwise.recipes.loading import load_recipe
from limbwise.structures.boxes import compute_bounding_box
from limbwise.structures.flip_pairs import infer_flip_pairs
from limbwise.structures.sample import Instance, Sample, stack_poses
from limbwise.structures.skeleton import create_skeleton
from limbwise.trainers.idpr.clustering import cluster_types
from limbwise.trainers.idpr.crops import CropSampler, PersonScale
from limbwise.trainers.idpr.examples import CropExamples
from limbwise.trainers.svm.type_clustering import get_type_counts
from tests import fish
from tests.helpers import read_split, run_limbwise, run_pipeline

QUICK = {
    "idpr": [
        "training.steps=120",
        "training.batch_size=8",
        "types=3",
        "svm.views=16",
        "svm.latent_passes=1",
        "svm.max_rounds=4",
    ],
    "rcnn": [
        "training.steps=200",
        "training.batch_size=4",
        "training.lr=0.003",
        "network.hidden=64",
        "regions_per_image=16",
        "second_stage.training.batch_size=4",
    ],
}


@pytest.fixture(scope="module")
def directories(tmp_path_factory):
    root = tmp_path_factory.mktemp("mes données")
    return {"coco": fish.write_coco(root / "coco export"), "yolo": fish.write_yolo(root / "yolo")}


@pytest.fixture(scope="module")
def train_once(directories, tmp_path_factory):
    results = {}

    def train(method, layout):
        if (method, layout) not in results:
            overrides = [f"data.path={directories[layout]}", *fish.SMALL_NETWORK, *QUICK[method]]
            results[method, layout] = run_pipeline(
                tmp_path_factory.mktemp("fish"), overrides, method
            )
        return results[method, layout]

    return train


@pytest.mark.parametrize("layout", ["coco", pytest.param("yolo", marks=pytest.mark.slow)])
@pytest.mark.parametrize("method", ["idpr", pytest.param("rcnn", marks=pytest.mark.slow)])
def test_a_directory_trains_and_predictions_land_on_the_object(
    train_once, directories, method, layout
):
    scores, run = train_once(method, layout)
    key = {"idpr": "pck", "rcnn": "apk"}[method]
    assert (scores["scored_on"], "pcp" in scores, scores[key] > 70) == ("validation", False, True)
    model, rng = limbwise.load(run.model_directory), np.random.default_rng(9)
    assert len(model.skeleton.flip_pairs) == 1
    for zoom in (0.6, 1, 12):
        image, pose = fish.draw_fish(rng, zoom)
        predicted = model.predict(image, min_score=-np.inf)[0]
        assert np.median(np.linalg.norm(predicted.keypoints - pose, axis=1)) < 4 * zoom
    assert predicted.to_coco()["category_id"] == {"coco": 7, "yolo": 1}[layout]
    evaluated = limbwise.evaluate(directories[layout], model=run.model_directory)
    for name in ("person_ap", "apk", "oks_ap", "pck", "images", "training_overlap"):
        assert evaluated[name] == scores[name]
    assert evaluated["split"] == {"coco": "held-out images of default", "yolo": "val"}[layout]
    assert len(model.predict(fish.draw_fish(rng)[0])) == 1
    assert model.predict(np.full((fish.HEIGHT, fish.WIDTH, 3), (40, 90, 140), np.uint8)) == []
    assert len(set(predicted.keypoint_scores)) > 1


def test_compare_ranks_idpr_against_the_rcnn_on_held_out_images(train_once, directories, tmp_path):
    runs = [train_once(method, "coco") for method in ("idpr", "rcnn")]
    models = [run.model_directory for _, run in runs]
    result = limbwise.compare(models, on=directories["coco"], home=tmp_path)
    for name in ("person_ap", "apk", "oks_ap", "pck"):
        values = [score.value for score in result.scores[name]]
        assert values == pytest.approx([scores[name] for scores, _ in runs], abs=0.011)
    assert (result.training_overlap, result.images) == ([0, 0], runs[0][0]["images"])

    everything = limbwise.compare(models, on=directories["coco"], split="default", home=tmp_path)
    assert everything.training_overlap == [30 - result.images] * 2
    (tmp_path / "notes.html").write_text("A user's page")
    with pytest.raises(limbwise.LimbwiseError, match="not replaced"):
        limbwise.compare(models, on=directories["coco"], out=tmp_path / "notes.html", home=tmp_path)


@pytest.mark.slow
def test_training_images_are_scored_only_on_request(train_once, directories, tmp_path):
    model = train_once("rcnn", "yolo")[1].model_directory
    shutil.copytree(directories["yolo"], tmp_path / "data", ignore=shutil.ignore_patterns("valid"))
    with pytest.raises(limbwise.LimbwiseError, match="all of its images were trained on"):
        limbwise.evaluate(tmp_path / "data", model=model)
    scores = limbwise.evaluate(tmp_path / "data", model=model, split="train")
    assert (scores["split"], scores["training_overlap"]) == ("train", 26)


def test_idpr_is_scored_without_the_true_boxes(train_once, tmp_path):
    rng = np.random.default_rng(3)
    (first, left), (second, right) = fish.draw_fish(rng), fish.draw_fish(rng)
    write_image(tmp_path / "two.png", np.vstack([first[20:-20], second[20:-20]]))
    poses = [left + np.array([0, -20]), right + np.array([0, fish.HEIGHT - 60])]
    people = tuple(Instance(compute_bounding_box(pose), keypoints=pose) for pose in poses)
    sample = Sample(
        0, ImageFile(tmp_path / "two.png"), people, frozenset({"person"}), has_keypoint_labels=True
    )
    model = limbwise.load(train_once("idpr", "coco")[1].model_directory)
    scores = evaluate_model(model, LabelledSplit("test", [sample], model.skeleton)).summarise()
    # It was trained on single subjects, so `predict` reports one, and the other is a miss.
    assert len(model.predict(sample.path, min_score=-np.inf)) == 1
    assert 30 <= scores["apk"] <= 50


@pytest.mark.parametrize("count", [1, 133])
@pytest.mark.parametrize("method", ["idpr", "rcnn"])
def test_one_keypoint_or_many(tmp_path, method, count):
    names = [f"point {index}/." for index in range(count)]
    directory = fish.write_coco(tmp_path / "data", count=7, names=names, links=[])
    short_schedule = [
        "training.steps=2",
        "svm.max_rounds=2",
        *(["svm.views=2"] if method == "idpr" else []),
    ]
    overrides = [f"data.path={directory}", *fish.SMALL_NETWORK, *QUICK[method], *short_schedule]
    scores, run = run_pipeline(tmp_path, overrides, method, plots=method == "rcnn")
    predicted = limbwise.load(run.model_directory).predict(
        np.zeros((20, 20, 3), np.uint8), min_score=-np.inf
    )
    assert predicted[0].keypoints.shape == (count, 2)
    assert np.isfinite(predicted[0].keypoints).all()
    assert 0 < len(scores.get("pck_by_keypoint") or scores["by_class"]["apk"]) <= count


@pytest.mark.parametrize("method", ["idpr", "rcnn"])
def test_images_of_twenty_pixels(tmp_path, method):
    directory = fish.write_coco(tmp_path / "data", count=7, zoom=20 / fish.WIDTH)
    (file,) = directory.glob("annotations/*.json")
    file.write_text(file.read_text().replace("Fish", "person"))
    short_schedule = ["training.steps=2", "svm.max_rounds=2", *["svm.views=2"] * (method == "idpr")]
    scores, _ = run_pipeline(
        tmp_path, [f"data.path={directory}", *fish.SMALL_NETWORK, *short_schedule], method
    )
    assert {"idpr": "pck", "rcnn": "apk"}[method] in scores


@pytest.mark.parametrize("method", ["idpr", "rcnn"])
def test_fine_tuning_onto_another_skeleton_keeps_the_keypoints_that_stay(
    train_once, tmp_path, method
):
    start = train_once(method, "coco")[1].model_directory
    directory = fish.write_coco(
        tmp_path / "data", count=8, names=["snout", "flipper", "Fin_R"], links=[]
    )
    frozen = ["training.steps=1", "training.lr=1e-9", "training.backbone_lr=0", "svm.max_rounds=2"]
    overrides = [
        f"data.path={directory}",
        f"init_from={start}",
        *frozen,
        *["svm.views=4"] * (method == "idpr"),
    ]
    _, run = run_pipeline(tmp_path, overrides, method)
    image, pose = fish.draw_fish(np.random.default_rng(5))
    predicted = limbwise.load(run.model_directory).predict(image, min_score=-np.inf)[0]
    assert predicted.keypoints.shape == (3, 2)
    assert np.linalg.norm(predicted["snout"] - pose[0]) < 5
    parent, child = (limbwise.load(each).description for each in (start, run.model_directory))
    assert set(parent.provenance.train) <= set(child.provenance.train)
    assert set(parent.provenance.train).isdisjoint(child.provenance.validation)
    with pytest.raises(limbwise.LimbwiseError, match=r"network\.channels=24"):
        run_pipeline(tmp_path, [*overrides, "network.channels=8"], method)


def test_init_writes_the_estimates_and_overwrites_nothing(directories, tmp_path):
    process = run_limbwise("init", directories["coco"], "training.lr=1e-3", cwd=tmp_path)
    assert "learned from the data" in process.stderr
    recipe = load_recipe(tmp_path / "coco-export.yaml")
    assert (recipe.method, recipe.data.path, recipe.training.lr) == (
        "idpr",
        directories["coco"],
        0.001,
    )
    assert (recipe.person_pixels, recipe.crop_pixels, recipe.augmentation.flip) == (64, 96, True)
    with pytest.raises(limbwise.LimbwiseError, match="already exists"):
        limbwise.init(directories["coco"], out=tmp_path / "coco-export.yaml")


def test_keypoints_that_do_not_pair_up_are_not_mirrored(tmp_path):
    directory = fish.write_yolo(tmp_path / "data", (("train", 5),))
    (directory / "data.yaml").unlink()
    for method in ("idpr", "rcnn"):
        file = limbwise.init(
            directory, method=method, out=tmp_path / f"{method}.yaml", home=tmp_path
        )
        assert '"flip":true' not in load_recipe(file).model_dump_json()
        fixed = PipelineFactory(tmp_path).resolve(
            method, [f"data.path={directory}", "estimate=false"]
        )
        assert '"flip":true' not in fixed.model_dump_json()


@pytest.mark.parametrize(
    "pair",
    [
        ("left_eye", "right_eye"),
        ("L_Eye", "R_Eye"),
        ("eyeL", "eyeR"),
        ("LEye", "REye"),
        ("lsho", "rsho"),
        ("Front Left Paw", "front right paw"),
        ("forelegL1", "forelegR1"),
        ("pawleft", "pawright"),
    ],
)
def test_left_and_right_pair_up_however_they_are_written(pair):
    assert infer_flip_pairs(["tail", "lip", pair[1], "rump", pair[0]]) == [pair]


def test_a_learned_tree_follows_the_body_and_mirrors_onto_itself(scenes):
    samples = read_split(scenes / "lsp", "train").samples
    poses, sizes = stack_poses(samples), np.array([sample.people[0].size for sample in samples])
    poses[::3, 6] = np.nan
    links = [*(bone[:2] for bone in SKELETON.bones), ("left_wrist", "right_ankle")]
    given = fit_tree(create_skeleton(SKELETON.keypoints, links), poses, sizes)
    assert {frozenset(bone[:2]) for bone in given.bones} == set(map(frozenset, links[:-1]))

    fitted = fit_tree(create_skeleton(SKELETON.keypoints, []), poses, sizes)
    edges = {frozenset(bone[:2]) for bone in fitted.bones}
    assert {
        frozenset(("left_elbow", "left_wrist")),
        frozenset(("right_knee", "right_ankle")),
    } <= edges
    for skeleton in (given, fitted):
        tree = PartTree(skeleton)
        np.testing.assert_allclose(
            tree.locate(poses[1][skeleton.mirror]), tree.locate(poses[1])[tree.mirror]
        )


def test_unlabelled_keypoints_teach_nothing_and_those_pushed_out_are_not_clamped(directories):
    samples, skeleton = read_split(directories["coco"], "train")
    views = CropSampler(
        skeleton, PersonScale(skeleton, samples, 64), Augmentation(flip=False, shift=0.5), 96
    )
    relations = cluster_types(views, samples, get_type_counts(2, 5), seed=0)
    network = DenseNetwork(
        DenseNetworkConfig(backbone="test_convnext", channels=8), relations, False
    )
    examples = CropExamples(views, relations, [samples[1]], [], 0, seed=0)  # Fin_L is unlabelled.
    batch = torch.utils.data.default_collate([examples[index] for index in range(8)])
    assert batch["cells"].nan_to_num().min() < -1
    sum(loss.sum() for loss in network(**batch).values()).backward()
    taught = network.part_head.weight.grad.abs().sum(dim=1) > 0
    assert taught.tolist() == [name != "Fin_L" for name in views.tree.names]
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


def test_a_large_image_is_decoded_small_and_its_keypoints_do_not_move(tmp_path):
    samples, skeleton = read_split(fish.write_coco(tmp_path, count=1, zoom=21), "train")
    views = CropSampler(
        skeleton, PersonScale(skeleton, samples, 120), Augmentation(colour=0, occlusion=0), 192
    )
    rng = np.random.default_rng(0)
    matrix, cells = views.sample_transform(rng, samples[0])
    view = views.render(rng, samples[0], matrix).astype(int)
    red = np.argwhere(view[..., 0] - view[..., 1] > 150).mean(axis=0)[::-1]
    assert np.linalg.norm(red - cells_to_pixels(cells[0])) < 0.5
