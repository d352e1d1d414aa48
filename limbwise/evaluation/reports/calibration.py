"""How well keypoint confidence matches the rate at which keypoints are correct."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from limbwise.evaluation.metrics.instances import compute_keypoint_curves
from limbwise.evaluation.reports.plots import save_figure
from limbwise.evaluation.scoring import Evaluation

_BIN_COUNT = 10


def measure_calibration(
    scores: np.ndarray, hits: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """The mean score and hit rate of each occupied bin, and the expected calibration error."""
    bins = np.minimum(scores * _BIN_COUNT, _BIN_COUNT - 1).astype(int)
    counts, score_sums, hit_sums = (
        np.bincount(bins, weights, _BIN_COUNT) for weights in (None, scores, hits)
    )
    occupied = counts > 0
    error = float(np.abs(score_sums - hit_sums).sum() / len(scores))
    return score_sums[occupied] / counts[occupied], hit_sums[occupied] / counts[occupied], error


def report_calibration(path: Path, evaluation: Evaluation) -> dict[str, float]:
    """Plot the reliability of the reported instances' keypoints, judged as APK judges them."""
    split = evaluation.split
    if split.skeleton is None:
        return {}
    curves = compute_keypoint_curves(split.samples, evaluation.predictions.reported, split.skeleton)
    if not any(len(curve.scores) for curve in curves.values()):
        return {}
    scores = np.concatenate([curve.scores for curve in curves.values()])
    hits = np.concatenate([curve.hits for curve in curves.values()])
    mean_scores, hit_rates, error = measure_calibration(scores, hits)
    figure = Figure(figsize=(5, 5), layout="constrained")
    axes = figure.add_subplot(xlim=(0, 1), ylim=(0, 1), xlabel="Keypoint confidence")
    axes.set(ylabel="Fraction correct", title=f"Expected calibration error: {error:.3f}")
    axes.plot([0, 1], [0, 1], "--", color="grey")
    axes.plot(mean_scores, hit_rates, "o-")
    axes.grid(alpha=0.3)
    save_figure(figure, path)
    return {"calibration_error": round(error, 3)}
