"""Trial records, with a mock pipeline and workspace."""

from contextlib import nullcontext
from unittest import mock

from limbwise.api.training.trials import TrialRunner
from limbwise.evaluation.metrics.registry import METRICS
from limbwise.evaluation.objective import Objective
from limbwise.recipes.loading import load_recipe
from limbwise.runtime.cache import StageCache
from limbwise.runtime.executor import LocalExecutor
from limbwise.trainers.run import MemoryLog, Run
from tests.unit.evaluation import mean_distance


def create_runner(directory, objective):
    recipe = load_recipe("demo-idpr", ["search.space.seed=[1, 2]"])
    workspace = mock.Mock(cache=StageCache(directory))
    return TrialRunner(recipe, recipe.search, objective, mock.Mock(), workspace, "parent")


def test_a_trial_with_a_truncated_record_starts_again_under_its_number(tmp_path):
    runner = create_runner(tmp_path, Objective({"pcp": 1}))
    first = runner.open_trial({"seed": 0})
    (record_file,) = tmp_path.glob("*/trial-*")
    second = runner.open_trial({"seed": 1})
    record_file.write_bytes(record_file.read_bytes()[:20])

    assert [trial for _, trial in runner.list_records()] == [second]
    assert runner.open_trial({"seed": 0}) == first


def test_a_trial_without_a_minimised_score_fails(tmp_path, monkeypatch):
    monkeypatch.setitem(METRICS, "mean_distance", mean_distance.METRIC)
    runner = create_runner(tmp_path / "cache", Objective({"mean_distance": 1}))
    run = Run(LocalExecutor(), runner.workspace.cache, MemoryLog(), tmp_path / "run")
    runner.workspace.open_run.return_value = nullcontext((run, mock.Mock(id="child")))
    for seed, scores in enumerate([{"pck": 80, "mean_distance": 4}, {"pck": 90}]):
        run.directory.mkdir()
        runner.pipelines.build.return_value.run.return_value = {"validation": scores}
        assert runner.advance_trial({"seed": seed}, 0, run.executor) == scores.get("mean_distance")

    finished, failed = (trial for _, trial in runner.list_records())
    assert (finished.status, finished.objective) == ("finished", 4)
    assert finished.scores == {"pck": 80, "mean_distance": 4}
    assert (failed.status, failed.objective) == ("failed", None)
    assert "no mean_distance score" in failed.error
