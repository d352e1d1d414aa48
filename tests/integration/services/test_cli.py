"""The commands as users run them, on real Ray and real MLflow.

Starting both is slow, so the tests inspect one training run.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
import requests
import timm
from safetensors.torch import save_file
from typer.testing import CliRunner

import limbwise
from limbwise.cli.main import app, main
from limbwise.experiments.store import TrackingStore
from tests.helpers import TINY, find_free_port, run_limbwise
from tests.integration.services.network_trace import (
    create_traced_command,
    is_tracing_available,
    read_socket_calls,
)

BACKBONE = "test_convnext.r160_in1k"
# With any of these set, MLflow or the hub would disable network access without Limbwise.
OPT_OUT_VARIABLES = (
    "CI",
    "PYTEST_CURRENT_TEST",
    "DO_NOT_TRACK",
    "HF_HUB_OFFLINE",
    "MLFLOW_DISABLE_TELEMETRY",
    "MLFLOW_MODEL_CATALOG_URI",
)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("cli") / "my runs é#%20?"


@pytest.fixture(scope="module")
def hub_cache(tmp_path_factory):
    """A Hugging Face cache with random weights for BACKBONE."""
    cache_directory = tmp_path_factory.mktemp("hub")
    repository = cache_directory / f"models--timm--{BACKBONE}"
    snapshot = repository / "snapshots" / ("0" * 40)
    snapshot.mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(snapshot.name)
    save_file(timm.create_model(BACKBONE).state_dict(), snapshot / "model.safetensors")
    return cache_directory


@pytest.fixture(scope="module")
def trace_path(tmp_path_factory):
    """None on a machine without strace, ip or network namespaces."""
    return tmp_path_factory.mktemp("strace") / "trace" if is_tracing_available() else None


@pytest.fixture(scope="module")
def training_process(home, hub_cache, trace_path):
    (home / "cache").mkdir(parents=True)
    (home / "cache/README").write_text("user content")
    overrides = [*TINY, f"network.backbone={BACKBONE}", "network.pretrained=true"]
    overrides += ["name=demo", "resources.cpus=2"]
    command = [sys.executable, "-m", "limbwise", "--home", home, "train", "demo-idpr"]
    command += [*overrides, "--json"]
    environment = os.environ | {"HF_HUB_CACHE": str(hub_cache)}
    if trace_path:  # The opt-outs are removed only inside the network namespace.
        command = create_traced_command(command, trace_path)
        environment = {
            name: value
            for name, value in environment.items()
            if name not in OPT_OUT_VARIABLES and not name.startswith("RAY_")
        }
    else:
        environment["HF_HUB_OFFLINE"] = "1"
    process = subprocess.run(
        command, env=environment, cwd=home.parent, capture_output=True, text=True, timeout=500
    )
    assert process.returncode == 0, process.stderr
    assert list(home.parent.iterdir()) == [home]
    return process


@pytest.fixture(scope="module")
def training_result(training_process):
    return json.loads(training_process.stdout)


def test_the_trace_detects_a_public_listener(trace_path, tmp_path):
    if not trace_path:
        pytest.skip("needs strace, ip and network namespaces")
    command = [sys.executable, "-c", "import socket; socket.create_server(('', 7777))"]
    subprocess.run(create_traced_command(command, tmp_path / "trace"), check=True, timeout=500)
    calls = read_socket_calls(tmp_path / "trace")
    assert {call for call in calls if call.is_external} == {("bind", "0.0.0.0", 7777)}


def test_an_embedded_run_with_cached_weights_stays_on_loopback(training_process, trace_path):
    if not trace_path:
        pytest.skip("needs strace, ip and network namespaces")
    calls = read_socket_calls(trace_path)
    assert {"bind", "connect"} <= {call.name for call in calls}
    assert {call for call in calls if call.is_external} == set()


def test_each_startup_phase_is_announced(training_process):
    phases = ["reading the recipe", "Ray with", "MLflow", "training workers", "first steps"]
    assert re.search(".*".join(phases), training_process.stderr, re.DOTALL)


def test_a_readme_in_the_storage_is_not_replaced(training_result, home):
    assert (home / "cache/README").read_text() == "user content"


def test_one_run_has_the_params_metrics_and_artifacts(training_result, home):
    with TrackingStore(home).open_client() as client:
        (run,) = client.search_runs([TrackingStore(home).get_experiment_id()])
        curve = client.get_metric_history(training_result["run_id"], "network/loss")
        files = {
            entry.path
            for directory in (None, "report/test")
            for entry in client.list_artifacts(training_result["run_id"], directory)
        }
        version = client.get_model_version("demo", "1")
    assert (run.info.run_id, run.info.status, version.run_id) == (
        training_result["run_id"],
        "FINISHED",
        training_result["run_id"],
    )
    assert (training_result["model"], run.data.params["training.steps"]) == ("models:/demo/1", "20")
    assert {"data.fingerprint", "code.version", "code.hash"} <= run.data.tags.keys()
    assert run.data.metrics["test/pcp"] == training_result["metrics"]["pcp"]
    assert all(
        run.data.metrics[f"seconds/{stage}"] > 0
        for stage in ("network", "score_maps", "svm", "test", "total")
    )
    assert [point.step for point in curve] == [10, 20]
    assert {"recipe.yaml", "report/test/pdj.png", "report/test/overlays.png"} <= files


def test_the_registered_model_loads_by_version_by_alias_and_as_a_pyfunc(
    training_result, home, scenes, tmp_path
):
    import mlflow.pyfunc  # After Limbwise has turned its telemetry off.

    image = scenes / "lsp/images/im0001.jpg"
    expected = limbwise.load(training_result["model_folder"]).predict(image)[0].keypoints
    with TrackingStore(home).open_client() as client:
        client.set_registered_model_alias("demo", "champion", "1")
        copy = client.download_artifacts(training_result["run_id"], "model", str(tmp_path))
    served = mlflow.pyfunc.load_model(copy).predict(pd.DataFrame({"image": [image.read_bytes()]}))
    (person,) = json.loads(served["people"][0])
    np.testing.assert_allclose(
        np.reshape(person["keypoints"], (-1, 3))[:, :2], expected, atol=0.001
    )
    for reference in (training_result["model"], "models:/demo@champion"):
        np.testing.assert_array_equal(
            limbwise.load(reference, home=home).predict(image)[0].keypoints, expected
        )
    with pytest.raises(limbwise.LimbwiseError, match="not found"):
        limbwise.load("models:/demo/7", home=home)


def test_evaluate_reproduces_the_training_scores(training_result, home):
    (dataset,) = home.glob("cache/scenes-*/people")
    arguments = ["evaluate", str(dataset), "--model", training_result["model"], "--json"]
    result = CliRunner().invoke(app, arguments, env={"LIMBWISE_HOME": str(home)})
    assert (
        json.loads(result.stdout)["pck_by_keypoint"]
        == training_result["metrics"]["pck_by_keypoint"]
    )


@pytest.fixture(scope="module")
def request_ui(training_result, home, tmp_path_factory):
    """Sends a request to `limbwise ui`, which serves a copy of the home."""
    copy = shutil.copytree(home, tmp_path_factory.mktemp("ui") / home.name)
    (copy / "artifacts" / training_result["run_id"] / "artifacts/note.txt").write_text(
        "only in the copy"
    )
    port = find_free_port()
    session = requests.Session()
    session.trust_env = False  # No proxy.

    def send_request(path, method="GET", **options):
        return session.request(method, f"http://127.0.0.1:{port}{path}", timeout=120, **options)

    command = [sys.executable, "-m", "limbwise", "ui", "--home", copy, "--port", str(port)]
    with subprocess.Popen(command, start_new_session=True) as server:
        try:
            deadline = time.monotonic() + 120
            while server.poll() is None and time.monotonic() < deadline:
                with suppress(requests.ConnectionError):
                    send_request("/health")
                    break
                time.sleep(0.5)
            yield send_request
        finally:
            session.close()
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGTERM)


def test_the_ui_serves_the_run_from_a_copied_home(training_result, request_ui):
    assert "<title>MLflow" in request_ui("/").text
    run = request_ui(f"/ajax-api/2.0/mlflow/runs/get?run_id={training_result['run_id']}").json()[
        "run"
    ]
    assert run["info"]["status"] == "FINISHED"
    for path, text in (("recipe.yaml", "name: demo"), ("note.txt", "only in the copy")):
        assert (
            text in request_ui(f"/get-artifact?run_id={training_result['run_id']}&path={path}").text
        )


@pytest.mark.parametrize(
    ("method", "path", "expected_status"),
    [
        ("GET", "/ajax-api/3.0/mlflow/assistant/config", 404),
        ("POST", "/ajax-api/3.0/mlflow/assistant/message", 404),
        ("POST", "/gateway/mlflow/v1/chat/completions", 404),
        ("GET", "/ajax-api/3.0/mlflow/gateway/endpoints/list", 501),
        ("GET", "/ajax-api/3.0/mlflow/gateway/secrets/list", 501),
    ],
)
def test_the_ui_serves_no_assistant_or_gateway(request_ui, method, path, expected_status):
    assert request_ui(path, method).status_code == expected_status


def test_the_ui_checks_the_host_header(request_ui):
    assert request_ui("/", headers={"Host": "other.example"}).status_code == 403


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.root=/no/such/directory", "/no/such/directory/lsp does not exist"),
        ("data.path=truncated", "im0017.jpg is truncated"),
        ("training.step=5", "Did you mean training.steps?"),
    ],
)
def test_invalid_input_gives_one_line_and_starts_no_run(
    scenes, tmp_path, monkeypatch, capfd, override, message
):
    root = shutil.copytree(scenes, tmp_path / "data")
    image_path = shutil.copytree(root / "lsp", root / "truncated") / "images/im0017.jpg"
    os.truncate(image_path, 900)
    monkeypatch.chdir(tmp_path)
    arguments = ["limbwise", "train", "idpr-lsp", f"data.root={root}", override, "--json"]
    monkeypatch.setattr(sys, "argv", arguments)
    with pytest.raises(SystemExit) as raised:
        main()
    stdout, stderr = capfd.readouterr()
    # Python prints an exit message on stderr, and exits with status 1.
    assert_single_error_line(stdout, stderr + raised.value.code, message)
    assert not (tmp_path / "runs/mlflow.db").exists()


@pytest.mark.slow
def test_too_many_workers_gives_one_line_and_starts_no_run(scenes, tmp_path):
    overrides = [f"data.root={scenes}", "resources.workers=4096"]
    process = run_limbwise("train", "idpr-lsp", *overrides, "--json", cwd=tmp_path)
    assert process.returncode == 1
    assert_single_error_line(process.stdout, process.stderr, "resources.workers is 4096")
    assert not (tmp_path / "runs/mlflow.db").exists()


def assert_single_error_line(stdout, stderr, message):
    (line,) = [line for line in stderr.splitlines() if not line.startswith("Starting")]
    assert message in line
    assert stdout == ""
