"""A comparison as one self-contained HTML file."""

import base64
from collections.abc import Iterator, Sequence
from importlib.resources import files

import numpy as np
from jinja2 import Environment

from limbwise.evaluation.bootstrap import Score
from limbwise.evaluation.comparison import Comparison, format_score
from limbwise.evaluation.metrics.average_precision import RECALL_THRESHOLDS, interpolate_precision
from limbwise.evaluation.metrics.outcomes import MetricMatches, MetricOutcomes, get_image_count
from limbwise.evaluation.metrics.pose import PDJ_THRESHOLDS
from limbwise.evaluation.metrics.registry import METRICS
from limbwise.evaluation.reports.overlays import draw_tile
from limbwise.evaluation.reports.plots import Panel, plot_panels
from limbwise.evaluation.scorecard import Scorecard
from limbwise.media.images import MIN_BIT_DEPTH, encode_image
from limbwise.structures.sample import get_source_name

_MAX_IMAGES = 8
_TILE_PIXELS = 360


def render_comparison_page(
    comparison: Comparison, scorecards: Sequence[Scorecard], split_name: str
) -> bytes:
    source = files(__package__).joinpath("comparison.html").read_text("utf-8")
    template = Environment(autoescape=True).from_string(source)
    panels = list(_create_panels(comparison, scorecards))
    page = template.render(
        **vars(comparison),
        split=split_name,
        metrics=METRICS,
        format_score=format_score,
        classify_difference=_classify_difference,
        curves=_encode_data_uri(plot_panels(panels, comparison.models), "png") if panels else None,
        overlays=list(_draw_largest_differences(comparison, scorecards)),
    )
    return page.encode()


def _classify_difference(metric_name: str, score: Score) -> str | None:
    """The CSS class of a score, or None if the interval of its difference includes 0."""
    if score.interval is None:
        return None
    low, high = sorted(METRICS[metric_name].sign * limit for limit in score.interval)
    if low > 0:
        return "better"
    return "worse" if high < 0 else None


def _create_panels(comparison: Comparison, scorecards: Sequence[Scorecard]) -> Iterator[Panel]:
    for name in comparison.scores:
        precisions = [_compute_mean_precision(scorecard.metrics[name]) for scorecard in scorecards]
        if curves := [curve for curve in precisions if curve is not None]:
            title = METRICS[name].title
            yield Panel(title, "Recall", "Mean precision (%)", RECALL_THRESHOLDS, curves)
    if all(scorecard.pdj for scorecard in scorecards):
        curves = [np.array(scorecard.pdj) for scorecard in scorecards]
        yield Panel("PDJ", "Error threshold", "Correct keypoints (%)", PDJ_THRESHOLDS, curves)


def _compute_mean_precision(outcomes: MetricOutcomes) -> np.ndarray | None:
    """The classes' mean precision at `RECALL_THRESHOLDS`, in percent, if the metric is an AP."""
    if not isinstance(outcomes, MetricMatches) or outcomes.rule == "share":
        return None
    image_weights = np.ones((1, get_image_count(outcomes)))
    curves = [
        interpolate_precision(matches, image_weights, outcomes.rule)[0]
        for matches in outcomes.classes.values()
    ]
    return 100 * np.mean(curves, axis=0)


def _compute_contributions(metric_name: str, scorecards: Sequence[Scorecard]) -> np.ndarray:
    """(models, images), where larger is better. A missing value counts as the image's worst."""
    contributions = METRICS[metric_name].sign * np.array(
        [scorecard.metrics[metric_name].compute_image_contributions() for scorecard in scorecards]
    )
    worst = np.nan_to_num(np.fmin.reduce(contributions, axis=0))
    return np.where(np.isnan(contributions), worst, contributions)


def _draw_largest_differences(
    comparison: Comparison, scorecards: Sequence[Scorecard]
) -> Iterator[tuple[str, list[tuple[str, bool]]]]:
    """For each image, its name and, per model, an overlay and whether that model scores best."""
    contributions = np.sum([_compute_contributions(n, scorecards) for n in comparison.scores], 0)
    ranges = np.ptp(contributions, axis=0)
    draws_boxes = "person_ap" in comparison.scores or "pck" not in comparison.scores
    for index in np.argsort(-ranges, kind="stable")[:_MAX_IMAGES]:
        candidates = (scorecard.get_source(int(index)) for scorecard in scorecards)
        source = next((candidate for candidate in candidates if candidate.path.is_file()), None)
        if source is None or ranges[index] == 0:
            continue
        image = source.read(MIN_BIT_DEPTH)
        is_best = contributions[:, index] == contributions[:, index].max()
        tiles = (
            draw_tile(image, scorecard.get_people(index), draws_boxes, _TILE_PIXELS)
            for scorecard in scorecards
        )
        sources = [_encode_data_uri(encode_image(tile, ".jpg"), "jpeg") for tile in tiles]
        yield get_source_name(source), list(zip(sources, is_best.tolist(), strict=True))


def _encode_data_uri(content: bytes, image_type: str) -> str:
    return f"data:image/{image_type};base64,{base64.b64encode(content).decode()}"
