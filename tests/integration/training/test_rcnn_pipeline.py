"""Every stage of the R-CNN in this process, and inference with the trained model."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import scipy.io

import limbwise
from limbwise.media.images import read_image
from limbwise.recipes.loading import load_recipe
from limbwise.runtime.cache import StageCache
from limbwise.structures.sample import stack_boxes
from limbwise.trainers.rcnn.data import load_rcnn_data
from limbwise.trainers.rcnn.examples import RcnnExamples
from tests.helpers import TINY_RCNN, read_split, run_pipeline

SCENES = ["data.scenes=240", "inference.precision=fp32"]
FINE_TUNING = ["training.steps=10", "training.lr=1e-4", "training.backbone_lr=1e-4"]
STORED_MODEL = Path(__file__).parents[2] / "stored/rcnn-v3"


@pytest.fixture(scope="module", params=["stored", pytest.param("random", marks=pytest.mark.slow)])
def trained_rcnn(request, tmp_path_factory):
    """Trained from random weights, or for a few steps from a stored result of that training.

    In fp32, predictions do not depend on how the images are batched.
    """
    overrides = [*SCENES, "training.steps=400", "network.keypoint_head=idpr", "svm.tree_views=60"]
    if request.param == "stored":
        overrides += [f"init_from={STORED_MODEL}", *FINE_TUNING]
    return run_pipeline(tmp_path_factory.mktemp("rcnn"), overrides, "demo-rcnn", plots=True)


@pytest.fixture(scope="module")
def fine_tuned(trained_rcnn, tmp_path_factory):
    """The default architecture, with no IDPR head, initialised from `trained_rcnn` to save time."""
    _, run = trained_rcnn
    overrides = [*SCENES, "data.limit=40", f"init_from={run.model_directory}", *FINE_TUNING]
    directory = tmp_path_factory.mktemp("fine_tuned")
    return run_pipeline(directory, overrides, "demo-rcnn", cache=run.cache.root)


@pytest.fixture(scope="module")
def model(trained_rcnn):
    return limbwise.load(trained_rcnn[1].model_directory)


def test_one_network_learns_all_three_tasks(trained_rcnn):
    scores, run = trained_rcnn
    floors = {
        "person_ap": 80,
        "apk": 50,
        "action_map": 80,
        "action_detection_map": 70,
        "proposal_recall": 90,
    }
    assert {name: scores[name] for name, floor in floors.items() if scores[name] < floor} == {}
    assert scores["stages"]["person"]["svm"] > 70
    assert scores["stages"]["keypoints"]["svm"] > 40
    assert scores["stages"]["keypoint_decoding"]["heatmap"] > 50
    assert scores["stages"]["action"]["svm_fc6"] > 70
    assert scores["stages"]["action"]["svm_fc7"] > scores["stages"]["action"]["network"] - 5
    assert scores["stages"]["context"]["with"] > 70
    assert "| left_wrist |" in (run.report_directory / "test/tables.md").read_text()
    for file_name in ("precision_recall.png", "overlays.png"):
        assert cv2.imread(run.report_directory / "test" / file_name).std() > 10


def test_the_default_keypoint_head_learns(fine_tuned):
    scores, _ = fine_tuned
    assert scores["choices"]["keypoint_decoding"] == "heatmap"
    assert scores["apk"] > 50
    assert min(scores["stages"]["keypoints"].values()) > 40
    heads = scores["stages"]["keypoint_head"]
    assert heads.keys() == {"regression", "heatmap"}
    assert heads["heatmap"] > heads["regression"]


@pytest.mark.parametrize(
    ("fixture_name", "task"),
    [
        ("trained_rcnn", "person"),
        ("trained_rcnn", "keypoint_decoding"),
        ("trained_rcnn", "action_detection"),
        # `keypoints` is chosen with heatmap decoding, which only this run is certain to keep.
        ("fine_tuned", "keypoints"),
    ],
)
def test_the_chosen_option_has_the_best_validation_score(
    trained_rcnn, fine_tuned, fixture_name, task
):
    scores, _ = {"trained_rcnn": trained_rcnn, "fine_tuned": fine_tuned}[fixture_name]
    options = scores["validation"]["stages"][task]
    assert len(options) > 1
    assert options[scores["choices"][task]] == max(options.values())


def test_evaluate_and_written_predictions_repeat_the_runs_scores(trained_rcnn, tmp_path):
    scores, run = trained_rcnn
    (data,) = run.cache.root.glob("groups-*")
    from_model = limbwise.evaluate(data, model=run.model_directory)
    limbwise.predict(run.model_directory, data / "val", tmp_path, min_score=0)
    from_file = limbwise.evaluate(data, predictions=tmp_path / "predictions.json")
    assert (from_model["action_map"], from_model["pck"]) == (scores["action_map"], scores["pck"])
    for name in ("person_ap", "apk", "oks_ap", "action_detection_map"):
        assert from_model[name] == scores[name] == pytest.approx(from_file[name], abs=0.05)


@pytest.mark.parametrize("scale", [0.8, 7])
def test_keypoints_are_in_the_original_images_pixels(model, groups, scale):
    errors = []
    for sample in read_split(groups / "coco", "val").samples:
        people = model.predict(
            cv2.resize(read_image(sample.path), None, fx=scale, fy=scale), min_score=0.3
        )
        for truth in sample.people:
            errors.append(
                min(
                    (np.nanmean(np.abs(p.keypoints / scale - truth.keypoints)) for p in people),
                    default=99,
                )
            )
    assert np.median(errors) < 3


def test_actions_of_known_boxes_are_classified(model, groups):
    samples = read_split(groups / "stanford40", None).samples
    scored = [
        model.classify_actions(sample.path, stack_boxes(sample.people))[0] for sample in samples
    ]
    is_correct = [
        max(row, key=row.get) in sample.people[0].actions
        for row, sample in zip(scored, samples, strict=True)
    ]
    assert np.mean(is_correct) > 0.6
    with pytest.raises(limbwise.LimbwiseError, match="x1 < x2"):
        model.classify_actions(samples[0].path, [[5, 5, 1, 9]])


def test_an_empty_image_gives_no_people_and_an_empty_file(trained_rcnn, tmp_path):
    cv2.imwrite(tmp_path / "wall.png", np.full((120, 160, 3), 170, np.uint8))
    result = limbwise.predict(
        trained_rcnn[1].model_directory, tmp_path / "wall.png", tmp_path / "out"
    )
    assert (result.images, json.loads(result.predictions.read_text())) == (1, [])


def test_sources_are_sampled_by_weight_and_crops_keep_labels_on_their_people(mixed_data, tmp_path):
    recipe = load_recipe("demo-rcnn", [*mixed_data, "data.sources.poses.weight=3"])
    examples = RcnnExamples(recipe, load_rcnn_data(recipe.data, StageCache(tmp_path)), None)
    sampled = [examples[index] for index in range(300)]
    assert np.mean([example["exhaustive_categories"][0] for example in sampled]) == pytest.approx(
        0.75, abs=0.08
    )
    for example in sampled:
        assert (
            example["labelled"].any()
            == example["exhaustive_categories"][0]
            != example["actions"].any()
        )
        inside = (example["keypoints"] >= example["boxes"][:, None, :2] - 1) & (
            example["keypoints"] <= example["boxes"][:, None, 2:] + 1
        )
        assert inside[example["labelled"]].all()


def test_changing_an_svm_reuses_the_cached_features(mixed_data, tmp_path):
    cache = tmp_path / "cache"
    _, first = run_pipeline(tmp_path / "first", [*TINY_RCNN, *mixed_data], "demo-rcnn", cache=cache)
    files = {path: path.stat().st_mtime_ns for path in cache.rglob("*.safetensors")}
    _, second = run_pipeline(
        tmp_path / "second", [*TINY_RCNN, *mixed_data, "svm.action_c=50"], "demo-rcnn", cache=cache
    )
    assert {path: path.stat().st_mtime_ns for path in cache.rglob("*.safetensors")} == files
    before, after = (
        limbwise.load(run.model_directory).get_tensors()["svm_fc6"] for run in (first, second)
    )
    assert not np.allclose(before, after)


@pytest.mark.parametrize(
    ("weights", "absent"),
    [
        ("{detection: 0, pose: 1, action: 0}", set()),
        ("{detection: 0, pose: 0, action: 1}", {"apk"}),
        ("{detection: 1, pose: 0, action: 0}", {"apk"}),
    ],
)
def test_single_task_networks_use_svms_for_the_other_tasks(weights, absent, tmp_path):
    scores, run = run_pipeline(tmp_path, [*TINY_RCNN, f"loss_weights={weights}"], "demo-rcnn")
    assert {"person_ap", "apk", "action_map", "action_detection_map"} - scores.keys() == absent
    (image, *_) = run.cache.root.glob("groups-*/val/*.jpg")
    person = limbwise.load(run.model_directory).predict(image, min_score=0)[0]
    assert (len(person.keypoints), len(person.actions)) == (0 if absent else 14, 4)


def test_proposal_files_and_another_detectors_objects_are_used(groups, mixed_data, tmp_path):
    objects = []
    for directory, split in (
        ("coco", "train"),
        ("coco", "val"),
        ("stanford40", "train"),
        ("stanford40", "test"),
    ):
        for sample in read_split(groups / directory, split).samples:
            boxes = np.vstack([stack_boxes(sample.people), [0, 0, 20, 20]])
            scipy.io.savemat(
                tmp_path / f"{sample.path.stem}.mat", {"boxes": boxes[:, [1, 0, 3, 2]]}
            )
            if sample.people[0].actions == {"jumping"}:  # A horse (19) predicts this action.
                x1, y1, x2, y2 = boxes[0]
                objects.append(
                    {
                        "image_id": sample.image_id,
                        "category_id": 19,
                        "bbox": [x1, y1, x2 - x1, y2 - y1],
                        "score": 1,
                    }
                )
    (tmp_path / "objects.json").write_text(json.dumps(objects))
    files = ["proposals.source=files", "proposals.format=mcg", f"proposals.folder={tmp_path}"]
    context = [f"svm.object_results={tmp_path / 'objects.json'}", "data.svm_photos=0.5"]
    scores, run = run_pipeline(
        tmp_path / "run", [*TINY_RCNN, *mixed_data, *files, *context], "demo-rcnn"
    )

    assert scores["proposal_recall"] == 100
    model = limbwise.load(run.model_directory)
    horse_weights = model.get_tensors()["svm_context"][:, -5]
    assert model.actions[horse_weights.argmax()] == "jumping"
    assert horse_weights.max() > 0.3


@pytest.mark.slow
def test_the_papers_recipe_runs_on_real_images(real_data, tmp_path):
    overrides = [
        "data.limit=4",
        "proposals.count=60",
        "network.hidden=64",
        "network.warp_pixels=96",
        "training.steps=20",
    ]
    scores, run = run_pipeline(
        tmp_path, [f"data.root={real_data}", "network.pretrained=false", *overrides], "rcnn-paper"
    )
    losses = run.log.history["network/loss"]
    assert losses[-1] < losses[0]
    assert scores["proposal_recall"] > 20
    assert {"person_ap", "apk", "action_map", "action_detection_map"} <= scores.keys()
