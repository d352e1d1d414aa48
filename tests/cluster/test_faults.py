"""After any fault, a run ends with bitwise the same weights as an uninterrupted run."""

import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest
import torch

from limbwise.experiments.store import TrackingStore
from tests.cluster.processes import LIMBWISE, read_weights, wait_until_exited
from tests.helpers import TINY, TINY_RCNN

RESOURCES = ["resources.cpus=2", "resources.checkpoint_seconds=0"]
STEPS = 300
IDPR = [
    "demo-idpr",
    *TINY,
    *RESOURCES,
    f"training.steps={STEPS}",
    "svm.views=60",
    "svm.max_rounds=8",
]
RCNN = ["demo-rcnn", *TINY_RCNN, *RESOURCES, "data.scenes=240"]
TRAINER = "ray::RayTrainWorker"
ACTOR = "ray::_Worker"


def start_training(processes, home, *recipe, **environment):
    return processes.start(*LIMBWISE, "train", *recipe, "--home", home, "--json", **environment)


def read_checkpoint_step(storage):
    for path in storage.glob("network-*/checkpoint.pt"):
        with suppress(FileNotFoundError):
            return max(torch.load(path)["history"])
    return 0


def list_runs(home):
    with TrackingStore(home).open_client() as client:
        return client.search_runs([TrackingStore(home).get_experiment_id()])


def read_loss_curve(home, run_id):
    with TrackingStore(home).open_client() as client:
        return sorted(
            (point.step, point.value) for point in client.get_metric_history(run_id, "network/loss")
        )


@pytest.fixture(scope="module")
def assert_matches_reference(processes):
    """The two reference runs also test concurrent runs in one home."""
    home = processes.directory / "together"
    first, second = start_training(processes, home, *IDPR), start_training(processes, home, *RCNN)
    references = {"demo-idpr": first.read_result(), "demo-rcnn": second.read_result()}
    assert [run.info.status for run in list_runs(home)] == ["FINISHED"] * 2
    curves = {name: read_loss_curve(home, result["run_id"]) for name, result in references.items()}
    assert [step for step, _ in curves["demo-idpr"]] == list(range(10, STEPS + 1, 10))

    def assert_matches(result, home):
        name = result["model"].split("/")[1]
        assert read_weights(result["model_folder"]) == read_weights(
            references[name]["model_folder"]
        )
        assert result["metrics"] == references[name]["metrics"]
        assert read_loss_curve(home, result["run_id"]) == curves[name]
        assert [run.info.status for run in list_runs(home)] == ["FINISHED"]

    return assert_matches


def test_a_training_worker_and_a_mining_actor_are_killed(
    processes, assert_matches_reference, tmp_path
):
    run = start_training(processes, tmp_path, *IDPR)
    run.wait_until(lambda: read_checkpoint_step(tmp_path / "cache") >= 30)
    run.list_descendants(TRAINER)[-1].kill()
    run.wait_until(lambda: list(tmp_path.glob("cache/svm-*")))
    run.wait_until(lambda: run.list_descendants(f"{ACTOR}.run"), poll_interval=0)[0].kill()
    assert not list(tmp_path.glob("cache/svm-*/done"))
    assert_matches_reference(run.read_result(), tmp_path)
    assert "A training worker failed" in run.output
    assert "An actor died" in run.output


def test_a_feature_actor_is_killed(processes, assert_matches_reference, tmp_path):
    run = start_training(processes, tmp_path, *RCNN)
    run.wait_until(lambda: list(tmp_path.glob("cache/features-*/0*")))
    run.wait_until(lambda: run.list_descendants(f"{ACTOR}.run"), poll_interval=0)[0].kill()
    assert len(list(tmp_path.glob("cache/features-*/done"))) < 4
    assert_matches_reference(run.read_result(), tmp_path)
    assert "An actor died" in run.output


def test_the_driver_is_killed_in_three_ways(processes, assert_matches_reference, tmp_path):
    run = start_training(processes, tmp_path, *IDPR)
    run.wait_until(lambda: read_checkpoint_step(tmp_path / "cache") >= 20)
    descendants = run.list_descendants()
    (directory,) = tmp_path.glob("cache/network-*")
    workers = run.list_descendants(TRAINER)

    def suspend_during_write():
        if not any(directory.glob(".partial-*")):
            return False
        for worker in workers:
            worker.suspend()
        time.sleep(0.1)
        if any(directory.glob(".partial-*")):
            return True
        for worker in workers:
            worker.resume()

    run.wait_until(suspend_during_write, poll_interval=0)
    run.popen.kill()
    for worker in workers:
        worker.kill()
    wait_until_exited(descendants)
    assert any(directory.glob(".partial-*"))

    for signal_number, status, state in (
        (signal.SIGINT, 130, "KILLED"),
        (signal.SIGKILL, -9, "RUNNING"),
    ):
        before = read_checkpoint_step(tmp_path / "cache")
        run = start_training(processes, tmp_path, *IDPR)
        run.wait_until(lambda before=before: read_checkpoint_step(tmp_path / "cache") > before)
        descendants = run.list_descendants()
        run.popen.send_signal(signal_number)
        assert "Traceback" not in run.wait_for_exit(status).output
        assert ("Run the same command again" in run.output) == (signal_number == signal.SIGINT)
        wait_until_exited(descendants)
        assert [entry.info.status for entry in list_runs(tmp_path)] == [state]

    assert 0 < read_checkpoint_step(tmp_path / "cache") < STEPS
    assert_matches_reference(start_training(processes, tmp_path, *IDPR).read_result(), tmp_path)
    assert not any(directory.glob(".partial-*"))


@pytest.mark.parametrize("phase", ["reading the recipe", "Ray with", "2 training workers"])
def test_no_process_outlives_a_command_that_is_killed_while_it_starts(processes, tmp_path, phase):
    earlier = set(psutil.process_iter())
    run = start_training(processes, tmp_path, *IDPR)
    run.wait_until(lambda: phase in run.output)
    time.sleep(1.5)
    run.popen.kill()
    time.sleep(1)
    wait_until_exited(set(psutil.process_iter()) - earlier, timeout=9)


def test_a_full_disk_leaves_the_last_checkpoint_intact(
    processes, assert_matches_reference, tmp_path
):
    disk = tmp_path / "disk"
    home = tmp_path / "home"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=200m", "none", disk], check=True)
    run = start_training(processes, home, *IDPR, "--storage", disk)
    run.wait_until(lambda: read_checkpoint_step(disk) >= 30)
    with (disk / "filler").open("ab", buffering=0) as filler:
        while run.popen.poll() is None:  # In a loop, because replacing a file frees its space.
            try:
                filler.write(bytes(1 << 20))
            except OSError:
                time.sleep(0.01)
    assert "The disk is full" in run.wait_for_exit(1).output.splitlines()[-1]
    assert "Traceback" not in run.output
    assert 30 <= read_checkpoint_step(disk) < STEPS
    (disk / "filler").unlink()
    assert_matches_reference(
        start_training(processes, home, *IDPR, "--storage", disk).read_result(), home
    )
    subprocess.run(["umount", disk], check=True)


def test_a_tracking_server_is_unavailable_for_a_minute(
    processes, assert_matches_reference, tmp_path, monkeypatch
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:5055")
    server = processes.start_mlflow_server(5055)
    run = start_training(processes, tmp_path, *IDPR)
    run.wait_until(lambda: read_checkpoint_step(tmp_path / "cache") >= 30)
    server.kill()
    time.sleep(60)
    assert list(tmp_path.glob("cache/network-*/done"))  # Training did not wait for it.
    processes.start_mlflow_server(5055)
    assert_matches_reference(run.read_result(), tmp_path)


def test_an_interrupted_sweep_of_two_worker_trials_resumes(processes, tmp_path):
    search = "search={algorithm: optuna, trials: 3, space: {training.lr: {low: 0.001, high: 0.01}}}"
    command = [*LIMBWISE, "sweep", "demo-idpr", *TINY, *RESOURCES, search, "resources.workers=2"]
    sweep = processes.start(*command, "--home", tmp_path)
    sweep.wait_until(lambda: len(list(tmp_path.glob("cache/network-*"))) == 2)
    sweep.popen.send_signal(signal.SIGINT)
    sweep.wait_for_exit(130)
    before = {run.info.run_id: run.info.status for run in list_runs(tmp_path)}
    assert sorted(before.values()) == ["FINISHED", "KILLED", "KILLED"]

    result = processes.start(*command, "--home", tmp_path, "--json").read_result()
    assert [trial["status"] for trial in result["trials"]] == ["finished"] * 3
    assert before.keys() == {result["run_id"], *(trial["run_id"] for trial in result["trials"][:2])}
    assert [run.info.status for run in list_runs(tmp_path)] == ["FINISHED"] * 4
    assert len(list(tmp_path.glob("cache/network-*"))) == 3


def test_a_trials_process_is_killed(processes, tmp_path):
    search = ["training.steps=100", "search.space.seed=[1, 2]", "resources.trials=1"]
    sweep = processes.start(
        *LIMBWISE, "sweep", "demo-idpr", *TINY, *search, "--home", tmp_path, "--json"
    )
    sweep.wait_until(lambda: list(tmp_path.glob("cache/network-*")))
    (trial,) = sweep.list_descendants(".train")  # Ray names the process after its current call.
    trial.kill()
    first, second = sweep.read_result()["trials"]
    assert (first["status"], second["status"]) == ("failed", "finished")
    assert "process died" in first["error"]
    assert sorted(run.info.status for run in list_runs(tmp_path)) == ["FAILED", *["FINISHED"] * 2]
