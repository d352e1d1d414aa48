"""One registry entry takes a minimised metric through scores, reports and objectives."""

import json
import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.io

import limbwise
from limbwise.cli.model_table import print_models
from limbwise.cli.output import print_evaluation
from limbwise.cluster.search import SearchConfig
from limbwise.evaluation.comparison import Comparison, compare_scores
from limbwise.evaluation.metrics.registry import METRICS
from limbwise.evaluation.objective import Objective, create_default_objective
from limbwise.evaluation.reports.comparison_page import render_comparison_page
from limbwise.evaluation.reports.split_report import write_report
from limbwise.evaluation.reports.sweep_report import Trial, write_sweep_report
from limbwise.evaluation.scorecard import SCORECARD_FILE, Scorecard
from limbwise.evaluation.scoring import LabelledSplit, Predictions, score_predictions
from limbwise.structures.person import create_person_from_pose
from limbwise.structures.sample import stack_poses
from tests.helpers import read_split
from tests.unit.evaluation import mean_distance


@pytest.fixture(autouse=True)
def register_metric(monkeypatch):
    monkeypatch.setitem(METRICS, "mean_distance", mean_distance.METRIC)


@pytest.fixture(scope="module")
def split(scenes):
    return LabelledSplit("test", *read_split(scenes / "lsp", "test"))


def evaluate_offsets(split, offsets):
    """Predict each image's pose `offsets` pixels to the right. None is no prediction."""
    people = [
        []
        if offset is None
        else [create_person_from_pose(split.skeleton, np.add(sample.pose, (offset, 0)), 1)]
        for sample, offset in zip(split.samples, offsets, strict=True)
    ]
    return score_predictions(split, Predictions(people))


def test_evaluate_returns_and_prints_the_metric(scenes, split, tmp_path, capsys):
    one_based = stack_poses(split.samples) + 1
    scipy.io.savemat(tmp_path / "poses.mat", {"pred": np.add(one_based, (3, 4)).T})
    scores = limbwise.evaluate(scenes / "lsp", predictions=tmp_path / "poses.mat")
    assert scores["mean_distance"] == scores["by_class"]["mean_distance"]["neck"] == 5
    print_evaluation(scores)
    assert re.search(r"Mean distance \(px\)\W+5\.00", capsys.readouterr().out)


def test_the_model_table_shows_the_metric(capsys):
    scores = {"test": {"mean_distance": 5}}
    print_models([SimpleNamespace(name="a", version=1, aliases=[], scores=scores)])
    assert "Mean distance (px) 5.00" in capsys.readouterr().out


def test_a_report_stores_sums_and_counts_per_image(split, tmp_path):
    write_report(tmp_path, evaluate_offsets(split, [None, 10, *[1] * 8]), 0)
    assert json.loads((tmp_path / "scores.json").read_text())["mean_distance"] == 2
    assert "| Mean distance (px) | 2.0 |" in (tmp_path / "tables.md").read_text()
    scorecard = Scorecard.model_validate_json((tmp_path / SCORECARD_FILE).read_bytes())
    neck = scorecard.metrics["mean_distance"].classes["neck"]
    assert neck.sums.tolist() == pytest.approx([0, 10, *[1] * 8])
    assert neck.counts.tolist() == [0, *[1] * 9]


def test_a_metric_without_values_has_no_score(split):
    assert evaluate_offsets(split, [None] * 10).totals == {"pcp": 0, "pck": 0, "instance_recall": 0}


def test_a_comparison_marks_the_smaller_value_as_better(split):
    offsets = np.arange(10.0)
    scorecards = []
    for model_offsets in (offsets + 2, offsets, [None, *offsets[1:] + 4]):
        scorecard = evaluate_offsets(split, model_offsets).create_scorecard(0)
        metrics = {"mean_distance": scorecard.metrics["mean_distance"]}
        scorecards.append(scorecard.model_copy(update={"metrics": metrics, "pdj": []}))
    totals, _ = compare_scores(scorecards)
    scores = totals["mean_distance"]
    assert [score.value for score in scores] == [6.5, 4.5, 9]
    assert (scores[1].difference, scores[1].interval) == (-2, (-2, -2))

    comparison = Comparison(list("abc"), 10, totals, {}, {}, [1] * 3, [0] * 3)
    page = render_comparison_page(comparison, scorecards, "test").decode()
    assert re.findall(r'<td class="(\w+)">([\d.]+)', page) == [
        ("better", "4.50"),
        ("worse", "9.00"),
    ]
    assert re.findall(r'class="better"><img [^>]* alt="(\w) on', page) == ["b"] * 8


def test_an_objective_follows_the_direction_of_its_metrics():
    scores = {"mean_distance": 4, "pck": 80}
    search = SearchConfig(space={"seed": [1]}, objective={"mean_distance": 2, "pck": 0})
    minimised = Objective(search.objective)
    assert (minimised.direction, minimised.compute_value(scores)) == ("min", 4)
    mixed = Objective({"mean_distance": 3, "pck": 1})
    assert (mixed.direction, mixed.compute_value(scores)) == ("max", (80 - 3 * 4) / 4)


def test_a_missing_score_never_improves_an_objective():
    assert Objective({"pck": 1, "apk": 1}).compute_value({"pck": 80}) == 40
    assert Objective({"pck": 1, "mean_distance": 0}).compute_value({"pck": 80}) == 80
    with pytest.raises(limbwise.LimbwiseError, match="no mean_distance score"):
        Objective({"pck": 1, "mean_distance": 1}).compute_value({"pck": 80})


def test_only_a_task_metric_enters_the_default_objective(split):
    assert {"pcp", "pck", "pixel_error", "mean_distance"} <= set(split.score_names)
    assert create_default_objective(split.score_names).weights == {"pcp": 1}
    METRICS["mean_distance"] = replace(mean_distance.METRIC, objective_role="task")
    assert create_default_objective(split.score_names).weights == {"mean_distance": 1}


def test_a_sweep_report_lists_and_plots_the_metric(tmp_path):
    trials = [
        Trial(
            {"seed": n}, n, "finished", scores={"pck": 80, "mean_distance": n}, rungs=[40 - n / 2]
        )
        for n in (1, 2)
    ]
    write_sweep_report(tmp_path, trials, Objective({"pck": 1, "mean_distance": 1}))
    assert "| 2 | 2 | finished | 39.0 | 80.0 | 2.0 |" in (tmp_path / "trials.md").read_text()
    assert (tmp_path / "pareto.png").exists()
