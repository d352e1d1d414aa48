"""What commands print on stdout.

Functions import `limbwise.evaluation` when called, because it loads NumPy and would slow `--help`.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json
from rich.console import Console
from rich.table import Column, Table

if TYPE_CHECKING:
    from limbwise.api.comparison import ComparisonResult
    from limbwise.api.data_check import DataCheck
    from limbwise.api.prediction import PredictionResult
    from limbwise.api.training.sweep import SweepResult
    from limbwise.api.training.train import TrainingResult

type Scores = Mapping[str, Any]


def print_json(value: Any) -> None:
    sys.stdout.buffer.write(to_json(value) + b"\n")


def print_scores(splits: Mapping[str, Scores]) -> None:
    """One column per split: per-class scores first, so that the overall ones stay on the screen."""
    columns = [_create_tables(scores) for scores in splits.values()]
    for title, rows in columns[-1].items():
        values = {name: [column.get(title, {}).get(name) for column in columns] for name in rows}
        print_table(
            [title, *splits],
            (
                [name, *(None if value is None else f"{value:.2f}" for value in row)]
                for name, row in values.items()
            ),
        )


def print_evaluation(scores: Scores) -> None:
    print_scores({f"{scores['split']}: {scores['images']} images": scores})
    print(*scores["notes"], *_describe_counts(scores), sep="\n")


def print_prediction(result: "PredictionResult") -> None:
    files = ", ".join(map(str, result.files))
    print(f"Wrote {result.people} instances from {result.images} images or frames to {files}")
    if result.images_over_limit:
        print(
            f"In {result.images_over_limit} images or frames, more instances reached the threshold "
            "than the limit allows. --max-instances sets it."
        )
    if result.images_without_people:
        print(f"Nothing was found in {result.images_without_people} images or frames.")


def _describe_counts(scores: Scores) -> Iterator[str]:
    name = scores["split"]
    overlap = scores.get("training_overlap", 0)
    if overlap is None:
        yield f"{name}: the model does not record all images that it was trained on."
    elif overlap:
        yield f"{name}: the model was trained on {overlap} of these images, so scores are inflated."
    if count := scores["images_without_prediction"]:
        yield f"{name}: {count} images have no prediction, so their instances count as misses."
    if count := scores["images_below_threshold"]:
        yield f"{name}: in {count} labelled images, no prediction reaches the model's threshold."


def print_table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    table = Table(*(Column(title, overflow="fold") for title in header))
    for row in rows:
        table.add_row(*("" if cell is None else str(cell) for cell in row))
    Console(markup=False, emoji=False).print(table)


def print_training(result: "TrainingResult") -> None:
    metrics = result.metrics
    splits = {"validation": metrics["validation"], metrics["scored_on"]: metrics}
    print_scores(splits)
    for line in chain.from_iterable(map(_describe_counts, splits.values())):
        print(line)
    print(f"Model:  {result.model}\nReport: {result.report}\nRun:    {result.run_id}")


def print_sweep(result: "SweepResult") -> None:
    from limbwise.evaluation.reports.sweep_report import format_value

    print_table(
        ["Trial", *result.best.values, "Status", "Objective"],
        (
            [trial.number, *map(format_value, trial.values.values()), trial.status, trial.objective]
            for trial in result.trials
        ),
    )
    print(f"The best is trial {result.best.number}:")
    print_training(result.best)


def print_comparison(result: "ComparisonResult") -> None:
    from limbwise.evaluation.comparison import format_score
    from limbwise.evaluation.metrics.registry import METRICS

    for name, classes in result.by_class.items():
        rows = ([label, *map(format_score, scores)] for label, scores in classes.items())
        print_table([METRICS[name].label, *result.models], rows)
    if differences := result.recipe_differences:
        print_table(
            ["Recipe key", *result.models], ([key, *row] for key, row in differences.items())
        )
    totals = [
        [METRICS[name].label, *map(format_score, scores)] for name, scores in result.scores.items()
    ]
    counts = ("unknown" if count is None else count for count in result.training_overlap)
    overlap = ["Images that it was trained on", *counts]
    latency = ["Latency (ms)", *map(str, result.latency_ms)]
    print_table(
        [f"{result.split}: {result.images} images", *result.models], [*totals, overlap, latency]
    )
    print("Differences are from the first model, with 95% intervals; * excludes 0.")
    print(f"Page: {result.page}")


def print_check(check: "DataCheck") -> None:
    splits = check.splits.values()
    for title, field in (("Keypoint", "keypoints"), ("Action", "actions")):
        columns = [getattr(split, field) for split in splits]
        if names := dict.fromkeys(name for column in columns for name in column):
            rows = ([name, *(column.get(name, 0) for column in columns)] for name in names)
            print_table([title, *check.splits], rows)
    totals = (
        ["images", *(split.images for split in splits)],
        ["instances", *(split.people for split in splits)],
    )
    print_table([f"Format: {check.format}", *check.splits], totals)
    if check.skeleton:
        pairs = ", ".join(map("/".join, check.skeleton.flip_pairs)) or "none"
        print(f"Subject: {check.skeleton.subject}\nLeft/right pairs: {pairs}")
    if check.suspects:
        print_table(
            ["Suspect label", "Instance", "Keypoint", "Distance (px)", "Score", "Swapped with"],
            (vars(suspect).values() for suspect in check.suspects),
        )
    print(
        *check.notes,
        *[f"Sheet: {check.sheet}"] * bool(check.sheet),
        f"Problems: {len(check.problems)}",
        sep="\n",
    )


def _create_tables(scores: Scores) -> dict[str, Mapping[str, float]]:
    """By table title, the score in each row."""
    from limbwise.evaluation.metrics.registry import METRICS

    metrics = {name: metric for name, metric in METRICS.items() if name in scores}
    tables = {
        f"{metrics[name].label} by class": rows for name, rows in scores.get("by_class", {}).items()
    }
    pose_metric = "pcp" if "pcp" in scores else "pck"
    for name, metric in metrics.items():
        rows = scores.get(f"{name}_by_{metric.class_label}")
        if rows and (name, pose_metric) != ("pck", "pcp"):  # PCP's table replaces PCK's.
            tables[f"{metric.label} by {metric.class_label}"] = rows
    if "error_kinds" in scores:
        tables["Labelled keypoints by error (%)"] = scores["error_kinds"]
    if "ablation" in scores:
        variants = {**scores["ablation"], "full": scores}
        tables[f"{METRICS[pose_metric].label} of simpler models"] = {
            name: variant[pose_metric] for name, variant in variants.items()
        }
    tables["Score"] = {metric.label: scores[name] for name, metric in metrics.items()}
    return tables
