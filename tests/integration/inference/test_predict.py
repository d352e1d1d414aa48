import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

import limbwise
from limbwise.media.images import read_image
from limbwise.models.idpr.extractor import ViewConfig
from limbwise.models.idpr.model import IdprModel
from tests.helpers import read_split, run_limbwise

STORED = Path(__file__).parents[2] / "stored"


@pytest.fixture(scope="module")
def model(model_directory):
    return limbwise.load(model_directory)


@pytest.fixture
def samples(scenes):
    return read_split(scenes / "lsp", "test").samples


def test_paths_bytes_and_arrays_give_the_same_pose(model, samples):
    path = samples[0].path
    poses = [
        model.predict(source)[0]
        for source in (path, str(path), path.read_bytes(), read_image(path))
    ]
    for pose in poses:
        np.testing.assert_array_equal(pose.keypoints, poses[0].keypoints)
    np.testing.assert_array_equal(poses[0]["neck"], poses[0].keypoints[12])
    with pytest.raises(limbwise.LimbwiseError, match="uint8"):
        model.predict(read_image(path) / 255)


@pytest.mark.parametrize("zoom", [1, 3, 20])
def test_poses_land_in_the_original_images_pixels(model, samples, zoom):
    errors = []
    for sample in samples[:3]:
        image = cv2.resize(read_image(sample.path), None, fx=zoom, fy=zoom)
        wide = cv2.copyMakeBorder(image, 0, 0, 30 * zoom, 0, cv2.BORDER_CONSTANT, value=(128,) * 3)
        expected = (sample.pose + np.array([30.5, 0.5])) * zoom - 0.5
        errors += list((model.predict(wide)[0].keypoints - expected) / zoom)
    assert np.median(np.linalg.norm(errors, axis=1)) < 6


def test_people_score_higher_than_background(model, samples, scenes):
    people = [model.predict(sample.path)[0].score for sample in samples]
    negatives = list((scenes / "negatives").iterdir())
    empty = [model.predict(path, min_score=-np.inf)[0].score for path in negatives]
    assert not any(model.predict_batch(negatives))
    assert np.median(people) > max(empty)
    assert model.description.threshold > max(empty)


def test_pins_and_n_best_from_python_and_the_command(model, model_directory, samples, tmp_path):
    search, truth = model.search(samples[0].path), samples[0].pose
    np.testing.assert_allclose(
        search.best()[0].keypoints, model.predict(samples[0].path)[0].keypoints
    )
    (held,) = search.best(pinned={"left_wrist": (5.25, 80)})
    assert held["left_wrist"].tolist() == [5.25, 80]
    assert np.linalg.norm(held["left_elbow"] - (5, 80)) < np.linalg.norm(truth[10] - (5, 80))
    with pytest.raises(limbwise.LimbwiseError, match="inside the 88x88"):
        search.best(pinned={"neck": (5, 200)})

    options = ["--n-best=4", "--pin", "neck=44,20", "--out", tmp_path]
    assert run_limbwise("predict", model_directory, samples[0].path, *options).returncode == 0
    written = json.loads((tmp_path / "predictions.json").read_text())
    poses = np.reshape([entry["keypoints"] for entry in written], (4, 14, 3))
    assert (poses[:, 12] == (44, 20, 1)).all()
    assert [entry["score"] for entry in written] == sorted(
        (e["score"] for e in written), reverse=True
    )
    assert np.abs(poses[1:, :, :2] - poses[0, :, :2]).max(axis=(1, 2)).min() > 12


def test_confident_keypoints_are_the_accurate_ones(model, samples):
    predicted = [model.predict(sample.path)[0] for sample in samples]
    errors = np.linalg.norm(
        [p.keypoints - s.pose for p, s in zip(predicted, samples, strict=True)], axis=2
    )
    scores = np.array([person.keypoint_scores for person in predicted])
    assert 0 <= scores.min() < scores.max() <= 1 + 1e-6
    assert (
        errors[scores > np.median(scores)].mean() < 0.8 * errors[scores <= np.median(scores)].mean()
    )


def test_a_tiny_image_gives_a_pose(model):
    (person,) = model.predict(np.zeros((1, 3, 3), np.uint8), min_score=-np.inf)
    assert np.isfinite(person.keypoints).all()


def test_written_predictions_score_as_the_model_does(model_directory, scenes, tmp_path):
    result = limbwise.predict(model_directory, scenes / "lsp/images", tmp_path)
    assert (result.images, len(list((tmp_path / "overlays").iterdir()))) == (20, 20)
    from_file = limbwise.evaluate(scenes / "lsp", predictions=result.predictions)
    from_model = limbwise.evaluate(scenes / "lsp", model=model_directory)
    # Batches round differently, which may move one stick of a hundred over its limit.
    assert from_file["pcp"] == pytest.approx(from_model["pcp"], abs=1.01)
    assert from_file["pcp"] > 50


def test_one_bad_file_loses_no_other(model_directory, samples, tmp_path):
    for name in ("a/image.JPG", "b/image.jpg"):
        (tmp_path / name).parent.mkdir()
        shutil.copy(samples[0].path, tmp_path / name)
    (tmp_path / "[red]cut.jpg").write_bytes(samples[0].path.read_bytes()[:900])
    limbwise.predict(
        model_directory, tmp_path, tmp_path / "out"
    )  # Its overlays must not be read back.

    process = run_limbwise(
        "predict", model_directory, tmp_path, "--out", tmp_path / "out", "--json"
    )
    assert (process.returncode, json.loads(process.stdout)["images"]) == (1, 2)
    assert "[red]cut.jpg is truncated" in process.stderr
    written = json.loads((tmp_path / "out/predictions.json").read_text())
    assert len({result["image_id"] for result in written}) == 2
    assert len(list((tmp_path / "out/overlays").iterdir())) == 2


def test_damaged_and_newer_models_are_explained(model_directory, tmp_path):
    directory = shutil.copytree(model_directory, tmp_path / "model")
    (directory / "weights.safetensors").write_bytes(b"cut")
    with pytest.raises(limbwise.LimbwiseError, match="damaged"):
        limbwise.load(directory)
    (directory / "model.json").write_text('{"format_version": 99}')
    with pytest.raises(limbwise.LimbwiseError, match="Upgrade"):
        limbwise.load(directory)
    with pytest.raises(limbwise.LimbwiseError, match="holds no runs"):
        limbwise.load("models:/demo/1", home=tmp_path / "nowhere")


@pytest.mark.parametrize("name", json.loads((STORED / "answers.json").read_text()))
def test_models_of_every_released_format_predict_as_before(name):
    expected = json.loads((STORED / "answers.json").read_text())[name]
    (pose,) = limbwise.load(STORED / name).predict(STORED / "scene.png", 1, -np.inf)
    np.testing.assert_allclose(pose.keypoints, expected["keypoints"], atol=0.01)
    assert pose.score == pytest.approx(expected["score"], abs=1e-3)
    assert pose.actions == pytest.approx(expected["actions"], abs=1e-3)


def test_further_views_are_averaged_in_the_levels_own_cells(model, samples, tmp_path):
    views = (ViewConfig(zoom=1.2), ViewConfig(degrees=12), ViewConfig(zoom=0.9, degrees=-12))
    inference = model.description.inference.model_copy(update={"views": views, "offset": (9, 0)})
    description = model.description.model_copy(update={"inference": inference})
    IdprModel(description, model.extractor.network.state_dict(), model.tree).save(
        tmp_path / "model"
    )
    paths = [sample.path for sample in samples]
    plain, averaged = (
        np.stack([people[0].keypoints for people in each.predict_batch(paths)])
        for each in (model, limbwise.load(tmp_path / "model"))
    )
    assert 0 < np.median(np.linalg.norm(plain + np.array([9, 0]) - averaged, axis=-1)) < 1
