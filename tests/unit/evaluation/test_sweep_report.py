"""A sweep's trial records and Pareto front."""

import json

import numpy as np
from pydantic_core import to_json

from limbwise.evaluation.reports.sweep_report import Trial, find_pareto_front


def test_the_pareto_front_keeps_ties_and_trade_offs():
    scores = np.array([[1, 5], [5, 1], [3, 3], [3, 3], [3, 2], [0, 0]])
    assert find_pareto_front(scores).tolist() == [True, True, True, True, False, False]


def test_a_trials_json_has_the_objective_of_its_last_rung():
    trials = [Trial({}, 1, rungs=[40, 30]), Trial({}, 2)]
    assert [trial["objective"] for trial in json.loads(to_json(trials))] == [30, None]
