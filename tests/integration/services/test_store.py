"""The MLflow store without Ray: listing, references, serving parameters and artifact locations."""

import base64
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import pytest
from typer.testing import CliRunner

import limbwise
from limbwise.api.references import resolve_reference
from limbwise.cli.main import app
from limbwise.experiments import registry
from limbwise.experiments.runs import open_tracked_run
from limbwise.experiments.store import TrackingStore

MODEL_DIRECTORY = Path(__file__).parents[2] / "stored/rcnn-v2"


def register_model(home, name="rcnn", metrics=None):
    """The same database rows and artifact layout as in the first release."""
    with (
        open_tracked_run(TrackingStore(home), name, "key") as run,
        TemporaryDirectory() as output_directory,
    ):
        run.log_metrics(metrics or {})
        run.log_model(shutil.copytree(MODEL_DIRECTORY, Path(output_directory, "model")))
        return run.register(name)


def list_files(directory):
    return {path.relative_to(directory) for path in directory.rglob("*")}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    directory = tmp_path_factory.mktemp("store") / "first home é"
    register_model(directory, metrics={"validation/apk": 41, "test/apk": 40, "seconds/total": 3})
    register_model(directory, metrics={"validation/apk": 52})
    registry.set_champion_alias(registry.find_entry(TrackingStore(directory), "models:/rcnn/1"))
    return directory


def test_models_are_listed_with_aliases_and_scores_by_split(home):
    listed = CliRunner().invoke(app, ["models", "--home", str(home), "--json"])
    assert [
        (model["reference"], model["aliases"], model["scores"])
        for model in json.loads(listed.stdout)["models"]
    ] == [
        ("models:/rcnn/1", ["champion"], {"validation": {"apk": 41}, "test": {"apk": 40}}),
        ("models:/rcnn/2", [], {"validation": {"apk": 52}}),
    ]
    table = CliRunner().invoke(app, ["--home", str(home), "models"]).stdout
    assert all(text in table for text in ("champion", "Scores on validation", "APK 52.00"))


def test_listing_a_home_without_runs_creates_nothing(tmp_path):
    result = CliRunner().invoke(app, ["models", "--home", str(tmp_path / "runs")])
    assert (result.exit_code, result.stdout.startswith("No models are registered")) == (0, True)
    assert limbwise.list_models(home=tmp_path) == []
    assert list_files(tmp_path) == set()


def test_latest_is_the_highest_version(home):
    assert resolve_reference("models:/rcnn/latest", home) == "models:/rcnn/2"
    with pytest.raises(limbwise.LimbwiseError, match="not found"):
        limbwise.load("models:/other/latest", home=home)


def test_the_served_model_applies_params(home, groups, tmp_path):
    import mlflow.pyfunc  # After Limbwise has turned its telemetry off.
    from mlflow.pyfunc.scoring_server import invocations

    entry = registry.find_entry(TrackingStore(home), "models:/rcnn/1")
    served = mlflow.pyfunc.load_model(str(entry.download_artifact("model", tmp_path, "model")))
    image = min((groups / "coco/train").iterdir()).read_bytes()
    model = limbwise.load(MODEL_DIRECTORY)
    counts = []
    for params in ({}, {"min_score": 0}, {"min_score": 0.0, "max_people": 1}, {"min_score": 1.5}):
        response = served.predict(pd.DataFrame({"image": [image]}), params or None)
        counts.append(len(json.loads(response["people"][0])))
        assert counts[-1] == len(model.predict(image, **params))
    assert counts[1] > counts[0]
    assert counts[2:] == [1, 0]

    body = {
        "dataframe_records": [{"image": base64.b64encode(image).decode()}],
        "params": {"min_score": 0, "max_people": 2},
    }
    http_response = invocations(
        json.dumps(body), "application/json", served, served.metadata.get_input_schema()
    )
    assert len(json.loads(json.loads(http_response.response)["predictions"][0]["people"])) == 2


def test_a_copied_and_then_moved_home_does_not_use_the_original_files(home, tmp_path, monkeypatch):
    import mlflow.pyfunc

    limbwise.load("models:/rcnn/1", home=home)  # Fills MLflow's cache with the original's paths.
    original_files = list_files(home / "artifacts")
    copy = shutil.copytree(home, tmp_path / "copy")
    (artifact,) = copy.glob(f"artifacts/{limbwise.list_models(home=home)[0].run_id}/artifacts")
    (artifact / "only-in-copy.txt").touch()
    assert registry.find_entry(TrackingStore(copy), "models:/rcnn/1").download_artifact(
        "only-in-copy.txt", tmp_path, "file"
    )
    assert register_model(copy) == "models:/rcnn/3"
    assert list_files(home / "artifacts") == original_files

    moved = copy.rename(tmp_path / "moved home")
    assert limbwise.load("models:/rcnn@champion", home=moved).description.method == "rcnn"
    assert register_model(moved) == "models:/rcnn/4"
    assert not copy.exists()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", TrackingStore(moved).uri)
    assert mlflow.pyfunc.load_model("models:/rcnn/3").metadata.signature


def test_an_external_database_keeps_artifacts_beside_it_and_loads_earlier_models(
    home, tmp_path, monkeypatch
):
    for name in ("database", "job"):
        (tmp_path / name).mkdir()
    shutil.copy(home / "mlflow.db", tmp_path / "database/runs.db")
    with TrackingStore(home).open_client() as client:
        experiment_id = client.get_experiment_by_name("limbwise").experiment_id
    # The first release left the location at MLflow's default.
    with closing(sqlite3.connect(tmp_path / "database/runs.db")) as connection, connection:
        connection.execute(
            "UPDATE experiments SET artifact_location = ? WHERE name = 'limbwise'",
            [str(tmp_path / "job/mlruns" / experiment_id)],
        )
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///../database/runs.db")
    monkeypatch.chdir(tmp_path / "job")
    unused_home = tmp_path / "home"

    assert register_model(unused_home) == "models:/rcnn/3"
    assert list_files(tmp_path / "job") == set()
    assert len(list(tmp_path.glob("database/artifacts/*/artifacts/model"))) == 1
    for version in (1, 3):
        assert limbwise.load(f"models:/rcnn/{version}", home=unused_home).skeleton

    with TrackingStore(unused_home).open_client() as client:
        client.rename_experiment(experiment_id, "earlier")
        created = client.get_experiment(TrackingStore(unused_home).get_experiment_id())
    assert created.artifact_location == (tmp_path / "database/artifacts").as_uri()
