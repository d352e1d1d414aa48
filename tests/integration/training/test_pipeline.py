"""Every stage, in this process."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from unittest import mock

import cv2
import numpy as np
import pytest
import scipy.io
import torch
from safetensors.torch import load_file

from limbwise.errors import LimbwiseError
from limbwise.runtime.executor import LocalExecutor
from limbwise.trainers.idpr import pipeline
from limbwise.trainers.idpr.score_maps import write_positive_maps
from tests.helpers import TINY, run_pipeline


def list_stages(cache):
    return {directory.name for directory in cache.iterdir()}


def test_the_model_learns_and_reports(trained):
    scores, run = trained
    assert scores["pcp"] > 60
    assert scores["pcp"] > scores["ablation"]["unary_only"]["pcp"]
    assert run.log.history["svm/gap"][-1] <= 0.05
    assert run.log.history["test/pcp"] == [scores["pcp"]]
    assert (
        json.loads((run.report_directory / "test/scores.json").read_text())["full"]["pck"]
        == scores["pck"]
    )
    for image_name in ("loss.png", "test/pdj.png", "test/overlays.png", "validation/overlays.png"):
        assert cv2.imread(run.report_directory / image_name).std() > 10


def test_a_change_recomputes_only_what_depends_on_it(scenes, tmp_path):
    shutil.copytree(scenes, tmp_path / "data")
    cache = tmp_path / "cache"
    base = [*TINY, "data.scenes=null", f"data.root={tmp_path / 'data'}"]

    def find_recomputed_stages(name, *overrides):
        before = list_stages(cache)
        _, run = run_pipeline(tmp_path / name, [*base, *overrides], cache=cache)
        assert len(run.log.history["network/loss"]) == 2
        return {stage.rpartition("-")[0] for stage in list_stages(cache) - before}

    run_pipeline(tmp_path / "first", base, cache=cache)
    assert find_recomputed_stages("c", "svm.c=0.01") == {"svm"}
    assert find_recomputed_stages("lr", "training.lr=0.001") == {
        "network",
        "people-maps",
        "negative-maps",
        "svm",
    }

    path = tmp_path / "data/lsp/joints.mat"
    joints = scipy.io.loadmat(path)["joints"]
    joints[:2, :, 10:] += 5
    scipy.io.savemat(path, {"joints": joints})
    assert find_recomputed_stages("test labels") == set()
    joints[:2, :, :10] += 1
    scipy.io.savemat(path, {"joints": joints})
    assert {"types", "network", "svm"} <= find_recomputed_stages("training labels")


class InterruptibleExecutor(LocalExecutor):
    """Checkpoints at every report, and can be interrupted at one."""

    def __init__(self, stop_at=None):
        self.stop_at = stop_at
        self.throughputs = {}

    def run_data_parallel(self, loop, report):
        def record_throughput(step, metrics):
            if step == self.stop_at:
                raise KeyboardInterrupt
            self.throughputs[step] = metrics["examples_per_second"]
            report(step, metrics)

        super().run_data_parallel(
            replace(loop, checkpoints=replace(loop.checkpoints, seconds=0)), record_throughput
        )


def test_interrupted_training_resumes_to_the_same_weights(tmp_path):
    recipe = [*TINY, "training.steps=30"]
    first_executor = InterruptibleExecutor(stop_at=20)
    second_executor = InterruptibleExecutor()
    _, uninterrupted = run_pipeline(tmp_path / "uninterrupted", recipe)
    with pytest.raises(KeyboardInterrupt):
        run_pipeline(tmp_path / "interrupted", recipe, executor=first_executor)
    _, resumed = run_pipeline(tmp_path / "interrupted", recipe, executor=second_executor)

    assert (
        second_executor.throughputs[10] == first_executor.throughputs[10]
    )  # Restored, not measured again.
    actual, expected = (
        load_file(run.model_directory / "weights.safetensors") for run in (resumed, uninterrupted)
    )
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    assert resumed.log.history["network/loss"] == uninterrupted.log.history["network/loss"]


def test_a_non_finite_loss_stops_training(tmp_path):
    with pytest.raises(LimbwiseError, match=r"finite by step 10\. Lower training\.lr"):
        run_pipeline(
            tmp_path,
            [*TINY, "training.lr=1e20", "training.steps=100000", "training.schedule=thirds"],
        )


def test_the_papers_recipe_runs_and_its_loss_falls(tmp_path):
    overrides = ["data.scenes=20", "types=2", "svm.views=4", "svm.max_rounds=2"]
    overrides += ["network.channels=16", "network.hidden=64"]
    overrides += ["training.steps=80", "training.batch_size=32"]
    _, run = run_pipeline(tmp_path, overrides, "demo-paper")
    losses = run.log.history["network/loss_joint"]
    assert np.mean(losses[-3:]) < losses[0] - 0.1
    assert (run.model_directory / "model.json").exists()


def test_cross_fitting_keeps_the_network_and_gives_the_svm_unseen_images(tmp_path):
    overrides = [*TINY, "data.scenes=20"]
    executor = mock.Mock(wraps=LocalExecutor())
    cross_fit = "svm.cross_fit={images: 0.4, steps: 0.5}"
    with mock.patch(f"{pipeline.__name__}.write_positive_maps", wraps=write_positive_maps) as write:
        run_pipeline(tmp_path, [*overrides, cross_fit], executor=executor)
    main, auxiliary = (call.args[0] for call in executor.run_data_parallel.call_args_list)
    seen, retained, held_out = (
        {sample.digest for sample in samples}
        for samples in (
            main.examples.positives,
            auxiliary.examples.positives,
            write.call_args.args[2],
        )
    )
    assert (main.stop_step, auxiliary.stop_step) == (20, 10)
    assert len(held_out) == round(0.4 * len(seen)) > 0
    assert retained == seen - held_out


def test_stages_and_prediction_need_neither_ray_nor_mlflow(model_directory, scenes):
    program = (
        "import sys; sys.modules.update(ray=None, mlflow=None);"
        "import limbwise, limbwise.trainers.idpr.pipeline;"
        "print(len(limbwise.load(sys.argv[1]).predict(sys.argv[2])))"
    )
    arguments = [sys.executable, "-c", program, model_directory, scenes / "lsp/images/im0001.jpg"]
    assert subprocess.check_output(arguments, text=True) == "1\n"
