"""Promotion after labels are added, on real MLflow."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import limbwise
from limbwise.evaluation.metrics.outcomes import ClassSums, MetricSums
from limbwise.evaluation.metrics.registry import METRICS
from limbwise.experiments.runs import open_tracked_run
from limbwise.experiments.store import TrackingStore
from tests import fish
from tests.helpers import run_pipeline
from tests.unit.evaluation import mean_distance


def register_model(home, name, model_directory, report_directory):
    with open_tracked_run(TrackingStore(home), name, key=str(model_directory)) as run:
        run.log_report(report_directory)
        run.log_model(model_directory)
        return run.register(name)


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """A barely trained champion, and a model that is fine-tuned from it on more labels."""
    root = tmp_path_factory.mktemp("promotion")
    overrides = [f"data.path={root / 'data'}", *fish.SMALL_NETWORK, "training.batch_size=4"]
    overrides += ["network.hidden=32", "regions_per_image=16", "data.validation=0.3"]
    overrides += ["second_stage.enabled=false"]
    fish.write_coco(root / "data", count=14)
    first = run_pipeline(root / "first", [*overrides, "training.steps=1"], "rcnn")
    shutil.rmtree(root / "data")
    fish.write_coco(root / "data", count=28)
    overrides += ["training.steps=80", "training.lr=0.003", f"init_from={first[1].model_directory}"]
    return root, first, run_pipeline(root / "second", overrides, "rcnn")


def register_pair(history, name, champion_directory=None):
    root, (_, first), (_, second) = history
    home = root / "home"
    champion = register_model(
        home, name, champion_directory or first.model_directory, first.report_directory
    )
    assert limbwise.promote(champion, home=home).promoted
    return (
        home,
        champion,
        register_model(home, name, second.model_directory, second.report_directory),
    )


def test_promotion_uses_added_labels(history):
    root, (before, _), (after, _) = history
    home, champion, challenger = register_pair(history, "added")
    assert (after["training_overlap"], after["images"] > before["images"]) == (0, True)
    for split in ("train", "TEST"):
        with pytest.raises(limbwise.LimbwiseError, match="choose nothing"):
            limbwise.promote(challenger, on=root / "data", split=split, home=home)

    result = limbwise.promote(challenger, home=home)
    assert (result.promoted, result.images) == (True, after["images"])
    assert result.scores["apk"][1].value == after["apk"]
    for split in (None, "default"):
        reverse_result = limbwise.promote(champion, on=root / "data", split=split, home=home)
        assert (reverse_result.promoted, reverse_result.champion) == (False, challenger)
        assert (reverse_result.images, reverse_result.excluded_images) == (
            after["images"],
            28 - after["images"],
        )


def test_a_minimised_metric_promotes_the_model_with_the_smaller_score(history, monkeypatch):
    def compute_prediction_count(split, predictions):
        counts = [len(people) for people in predictions.people]
        return MetricSums(classes={"all": ClassSums(sums=counts, counts=[1] * len(counts))})

    metric = replace(mean_distance.METRIC, compute=compute_prediction_count)
    monkeypatch.setitem(METRICS, "prediction_count", metric)
    home, champion, challenger = register_pair(history, "minimised")
    result = limbwise.promote(challenger, metric="prediction_count", home=home)
    champion_score, challenger_score = (score.value for score in result.scores["prediction_count"])
    assert champion_score != challenger_score
    assert result.champion == (challenger if challenger_score < champion_score else champion)


def test_a_champion_of_format_2_is_scored_on_its_validation_images(history, tmp_path):
    _, (before, first), _ = history
    file = Path(shutil.copytree(first.model_directory, tmp_path / "model")) / "model.json"
    description = json.loads(file.read_text())
    format_2_description = json.loads(
        (Path(__file__).parents[2] / "stored/rcnn-v2/model.json").read_text()
    )
    file.write_text(
        json.dumps({key: description[key] for key in format_2_description} | {"format_version": 2})
    )
    home, _, challenger = register_pair(history, "older", file.parent)
    result = limbwise.promote(challenger, home=home)
    assert (result.promoted, result.images) == (True, before["images"])
    with pytest.raises(limbwise.LimbwiseError, match="does not record"):
        limbwise.evaluate(history[0] / "data", model=file.parent)


def test_a_test_split_named_val_decides_nothing(history, groups, tmp_path):
    overrides = ["data.scenes=null", f"data.root={groups}", "data.sources={coco: {path: coco}}"]
    overrides += ["network.backbone=test_convnext", "network.channels=16", "training.steps=1"]
    home = history[0] / "home"
    references = []
    for seed in "01":
        scores, run = run_pipeline(tmp_path / seed, [*overrides, f"seed={seed}"], "demo-rcnn")
        references.append(
            register_model(home, "sources", run.model_directory, run.report_directory)
        )
    limbwise.promote(references[0], home=home)
    with pytest.raises(limbwise.LimbwiseError, match="holds test images"):
        limbwise.promote(references[1], on=groups / "coco", split="val", home=home)
    result = limbwise.promote(references[1], on=groups / "coco", home=home)
    assert (result.images, result.split) == (
        scores["validation"]["images"],
        "the held-out part of train",
    )
