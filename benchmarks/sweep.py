"""One sweep against its trials as separate runs. Those use one home, so they also reuse stages."""

from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.timing import time_command
from limbwise.evaluation.comparison import compare_scores
from limbwise.evaluation.scorecard import SCORECARD_FILE, Scorecard

_TYPES = [2, 4, 6, 9]
_COSTS = [0.01, 0.1, 1]


def run() -> dict[str, object]:
    with TemporaryDirectory() as sweep_home, TemporaryDirectory() as baseline_home:
        baseline_runs = [
            time_command(
                *("train", "demo-types", "refit.trunk_types=null", "--home", baseline_home),
                *(f"types={types}", f"svm.ranking_c={cost}"),
            )
            for types, cost in product(_TYPES, _COSTS)
        ]
        space = f"search.space={{types: {_TYPES}, svm.ranking_c: {_COSTS}}}"
        seconds, sweep_result = time_command("sweep", "demo-types", space, "--home", sweep_home)
        best = max(
            (run for _, run in baseline_runs), key=lambda run: run["metrics"]["validation"]["pcp"]
        )
        baseline_score, sweep_score = compare_scores(
            [_read_scorecard(best), _read_scorecard(sweep_result["best"])]
        )[0]["pcp"]
    baseline_seconds = sum(time for time, _ in baseline_runs)
    return {
        "ratio": round(baseline_seconds / seconds, 2),
        "baseline_seconds": round(baseline_seconds, 1),
        "seconds": round(seconds, 1),
        "trials": sum(trial["status"] == "finished" for trial in sweep_result["trials"]),
        "baseline_best_validation_pcp": baseline_score.value,
        "best_validation_pcp": sweep_score.value,
        "difference_interval": list(sweep_score.interval or ()),
    }


def _read_scorecard(result: dict[str, Any]) -> Scorecard:
    path = Path(result["report"], "validation", SCORECARD_FILE)
    return Scorecard.model_validate_json(path.read_bytes())
