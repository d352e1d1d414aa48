"""Scorecards that an earlier release wrote, and the comparison that it computed from them."""

import json
from pathlib import Path

from pydantic_core import to_jsonable_python

from limbwise.evaluation.comparison import compare_scores
from limbwise.evaluation.scorecard import Scorecard

DIRECTORY = Path(__file__).parents[2] / "stored/scorecards-v1"


def test_scorecards_of_format_1_give_the_same_scores_and_intervals():
    scorecards = [
        Scorecard.model_validate_json((DIRECTORY / name).read_bytes())
        for name in ("first.json", "second.json")
    ]
    assert {metric.rule for metric in scorecards[0].metrics.values()} == {"share", "voc", "coco"}
    expected = json.loads((DIRECTORY / "comparison.json").read_text())
    assert to_jsonable_python(compare_scores(scorecards)) == expected


def test_a_scorecard_is_written_with_the_keys_of_format_1():
    content = (DIRECTORY / "first.json").read_bytes()
    assert json.loads(Scorecard.model_validate_json(content).model_dump_json()) == json.loads(
        content
    )
