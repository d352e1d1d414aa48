"""A sweep on real Ray Tune, then its models compared, promoted and served."""

import base64
import json
import os
import sys
from html.parser import HTMLParser
from pathlib import Path
from urllib.request import Request

import numpy as np
import pytest
from typer.testing import CliRunner

import limbwise
from limbwise.cli.main import app
from limbwise.experiments.store import TrackingStore
from limbwise.media.images import write_image
from tests.helpers import TINY, find_free_port, request_from_server, run_limbwise

LEARNING_RATES = [0.0008, 1e20, 1e-7, 0.0004]
MARKUP_NAME = "<img src=x onerror=alert(1)> & '$a$'"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("registry")


@pytest.fixture(scope="module")
def sweep(home):
    search = [
        f"search.space.training.lr={LEARNING_RATES}",
        "search.early_rungs=1",
        "resources.trials=1",
    ]
    overrides = ["training.steps=60", "training.schedule=thirds", "data.validation=0.4"]
    overrides += ["inference.precision=fp32"]  # With low rates, the trials rank alike on any CPU.
    overrides += ["resources.actors=1"]  # Each actor imports torch, to score only 35 images.
    process = run_limbwise(
        "sweep", "demo-idpr", "name=swept", *TINY, *overrides, *search, "--home", home, "--json"
    )
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


@pytest.fixture(scope="module")
def versions(sweep, home):
    """The finished trials, worse first, registered as a user might in MLflow's UI."""
    finished = sorted(
        (trial for trial in sweep["trials"] if trial["status"] == "finished"),
        key=lambda trial: trial["objective"],
    )
    with TrackingStore(home).open_client() as client:
        client.create_registered_model(MARKUP_NAME)
        for trial in finished:
            client.create_model_version(
                MARKUP_NAME, f"runs:/{trial['run_id']}/model", trial["run_id"]
            )
    return [f"models:/{MARKUP_NAME}/{number}" for number in (1, 2)], finished


def test_a_sweep_continues_after_a_failure_stops_a_poor_trial_and_registers_the_best(sweep, home):
    trials, best = sweep["trials"], sweep["best"]
    assert [trial["values"]["training.lr"] for trial in trials] == LEARNING_RATES
    assert [trial["status"] for trial in trials] == ["finished", "failed", "stopped", "finished"]
    assert "stopped being finite" in trials[1]["error"]
    assert (
        best["objective"]
        == best["metrics"]["validation"]["pcp"]
        == max(trial["objective"] or 0 for trial in trials)
    )
    assert (
        limbwise.load(best["model"], home=home).description.recipe["training"]["lr"]
        == best["values"]["training.lr"]
    )
    assert (Path(best["report"]) / "objective.png").exists()
    with TrackingStore(home).open_client() as client:
        children = [client.get_run(trial["run_id"]) for trial in trials]
    assert {run.data.tags["mlflow.parentRunId"] for run in children} == {sweep["run_id"]}
    assert [run.info.status for run in children] == ["FINISHED", "FAILED", "FINISHED", "FINISHED"]
    assert not any(name.startswith("test/") for run in children for name in run.data.metrics)


class PageParser(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.sources = []
        self.text = ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_compare_shows_scores_recipes_and_names_as_text(versions, home):
    names, trials = versions
    arguments = [names[0], f"runs:/{trials[1]['run_id']}", "--home", str(home), "--json"]
    invocation = CliRunner().invoke(app, ["compare", *arguments], catch_exceptions=False)
    result = json.loads(invocation.stdout)
    assert [score["value"] for score in result["scores"]["pcp"]] == [
        trial["objective"] for trial in trials
    ]
    low, high = result["scores"]["pcp"][1]["interval"]
    assert low < result["scores"]["pcp"][1]["difference"] < high
    assert result["recipe_differences"] == {
        "training.lr": [trial["values"]["training.lr"] for trial in trials]
    }
    assert (len(result["by_class"]["pck"]), min(result["latency_ms"]) > 0) == (14, True)
    page = PageParser(result["page"])
    assert MARKUP_NAME in page.text
    assert len(page.sources) > 2
    assert all(source.startswith("data:image/") for source in page.sources)


def test_scores_from_other_data_are_refused_until_rescored(sweep, versions, home, scenes, tmp_path):
    source = Path(sweep["best"]["report"]) / "validation/scorecard.json"
    pair = [versions[0][0], sweep["best"]["model"]]
    for change, message in (
        ({"labels": "person"}, "person-centric"),
        ({"fingerprint": "x"}, "different images"),
    ):
        (tmp_path / source.name).write_text(json.dumps(json.loads(source.read_text()) | change))
        with TrackingStore(home).open_client() as client:
            client.log_artifact(sweep["run_id"], tmp_path / source.name, "report/validation")
        with pytest.raises(limbwise.LimbwiseError, match=f"{message}.*--on"):
            limbwise.compare(pair, home=home)
    result = limbwise.compare(
        [pair[0], sweep["best"]["model_folder"]], on=scenes / "lsp", home=home
    )
    assert (
        result.scores["pck"][1].value
        == limbwise.evaluate(scenes / "lsp", model=pair[1], home=home)["pck"]
    )


def test_only_a_better_model_or_force_moves_the_champion(versions, home):
    (worse, better), _ = versions

    def promote_model(name, **options):
        result = limbwise.promote(name, home=home, **options)
        with TrackingStore(home).open_client() as client:
            assert result.champion.endswith(
                f"/{client.get_model_version_by_alias(MARKUP_NAME, 'champion').version}"
            )
        return result.promoted, result.champion

    assert promote_model(worse) == (True, worse)
    assert promote_model(better) == (True, better)
    assert promote_model(worse) == (False, better)
    assert promote_model(worse, force=True) == (True, worse)
    with pytest.raises(limbwise.LimbwiseError, match="Test labels"):
        limbwise.promote(better, on="anywhere", split="test", home=home)


def test_a_model_responds_under_mlflow_models_serve(sweep, home, scenes, tmp_path):
    port = find_free_port()
    image = scenes / "lsp/images/im0001.jpg"
    model = limbwise.load(sweep["best"]["model_folder"])
    # A blank image has a pose only if the request's min_score replaces the model's threshold.
    blank_image = tmp_path / "blank.png"
    write_image(blank_image, np.full((96, 96, 3), 128, np.uint8))
    assert not model.predict(blank_image)
    paths = [image, blank_image]
    command = [sys.executable, "-m", "mlflow", "models", "serve", "-m", sweep["best"]["model"]]
    body = {
        "dataframe_records": [{"image": base64.b64encode(p.read_bytes()).decode()} for p in paths],
        "params": {"min_score": -1e9},
    }
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    response = request_from_server(
        [*command, "--env-manager=local", f"--port={port}"],
        Request(
            f"http://127.0.0.1:{port}/invocations",
            json.dumps(body).encode(),
            {"Content-Type": "application/json"},
        ),
        cwd=tmp_path,
        env=os.environ | {"MLFLOW_TRACKING_URI": TrackingStore(home).uri, "PATH": search_path},
    )
    for path, row in zip(paths, json.loads(response)["predictions"], strict=True):
        (person,) = json.loads(row["people"])
        expected = model.predict(path, min_score=-1e9)[0].to_coco()
        assert person["keypoints"] == pytest.approx(expected["keypoints"], abs=0.01)
