"""The directory of scores and plots that describes a model on one split."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from limbwise.evaluation.metrics.error_kinds import count_error_kinds, rank_worst_images
from limbwise.evaluation.metrics.outcomes import MetricOutcomes, summarise_outcomes
from limbwise.evaluation.metrics.pose_matching import MatchedPoses
from limbwise.evaluation.metrics.registry import METRICS
from limbwise.evaluation.reports.overlays import draw_contact_sheet, sample_indices_evenly
from limbwise.evaluation.reports.plots import plot_pdj, plot_precision_recall
from limbwise.evaluation.scorecard import SCORECARD_FILE, Scorecard
from limbwise.evaluation.scoring import Evaluation, LabelledSplit
from limbwise.evaluation.stored_split import SPLIT_FILE, dump_split
from limbwise.media.images import write_image
from limbwise.runtime.files import write_json
from limbwise.runtime.storage import write_file

_WORST_IMAGE_COUNT = 12


def write_report(
    directory: Path,
    evaluation: Evaluation,
    training_overlap: int | None,
    variants: Mapping[str, Evaluation] | None = None,
) -> None:
    """`variants` are ablations on the same split, which are reported with the full model."""
    split = evaluation.split
    scorecard = evaluation.create_scorecard(training_overlap)
    evaluations = {**(variants or {}), "full": evaluation}
    summaries = {name: variant.summarise() for name, variant in evaluations.items()}
    write_json(directory / "scores.json", summaries if variants else summaries["full"])
    write_file(directory / SCORECARD_FILE, scorecard.model_dump_json().encode())
    write_file(directory / SPLIT_FILE, dump_split(split))
    if split.skeleton and evaluation.pdj:
        pdj_curves = {name: variant.pdj for name, variant in evaluations.items() if variant.pdj}
        plot_pdj(directory / "pdj.png", split.skeleton, pdj_curves)
    outcomes = evaluation.outcomes.items()
    tables = [_format_table(name, m) for name, m in outcomes if m.rule not in ("share", "coco")]
    if poses := evaluation.reported_poses:
        kinds = count_error_kinds(poses)
        row = ["Labelled keypoints (%)", *kinds.values()]
        tables.append(format_markdown_table(["error_kinds", *kinds], [row]))
        write_image(directory / "worst.png", _draw_worst_images(evaluation, poses))
    if tables:
        write_file(directory / "tables.md", "\n".join(tables).encode())
    if curves := {name: metric.classes for name, metric in outcomes if metric.rule == "voc"}:
        plot_precision_recall(directory / "precision_recall.png", curves)
    write_image(directory / "overlays.png", _draw_overlays(scorecard, split))


def format_markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def format_row(cells: Iterable[object]) -> str:
        texts = (
            "" if cell is None else re.sub(r"([][\\|<>&*`])", r"\\\1", str(cell)) for cell in cells
        )
        return f"| {' | '.join(texts)} |\n"

    return "".join(map(format_row, [header, ["---"] * len(header), *rows]))


def _draw_overlays(scorecard: Scorecard, split: LabelledSplit) -> np.ndarray:
    samples = split.samples
    is_single_pose = split.is_single_pose
    if is_single_pose:
        # Sampled evenly from best to worst, so that the sheet is representative of the score.
        name, outcomes = next(iter(scorecard.metrics.items()))
        contributions = METRICS[name].sign * outcomes.compute_image_contributions()
        indices = np.argsort(-contributions, kind="stable")[sample_indices_evenly(len(samples), 24)]
    else:
        indices = sample_indices_evenly(len(samples), 16)
    tiles = [(samples[index], scorecard.get_people(index)) for index in indices]
    return draw_contact_sheet(tiles, boxes=not is_single_pose, columns=6 if is_single_pose else 4)


def _draw_worst_images(evaluation: Evaluation, poses: MatchedPoses) -> np.ndarray:
    reported = evaluation.predictions.reported
    indices = rank_worst_images(poses)[:_WORST_IMAGE_COUNT]
    tiles = [(evaluation.split.samples[index], reported[index]) for index in indices]
    return draw_contact_sheet(tiles, boxes=False, columns=4, marks_labels=True)


def _format_table(metric_name: str, outcomes: MetricOutcomes) -> str:
    """As in the R-CNN paper's tables: a column per class, then the mean."""
    total, class_scores = summarise_outcomes(outcomes)
    row_label = "AP (%)" if outcomes.rule == "voc" else METRICS[metric_name].label
    total_label = "median" if outcomes.rule == "median" else "mean"
    cells = [f"{score:.1f}" for score in (*class_scores.values(), total)]
    return format_markdown_table([metric_name, *class_scores, total_label], [[row_label, *cells]])
