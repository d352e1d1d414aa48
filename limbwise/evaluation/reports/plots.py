"""Charts of scores and of training."""

import io
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from limbwise.evaluation.metrics.average_precision import ClassMatches, compute_precision_recall
from limbwise.evaluation.metrics.pose import PDJ_THRESHOLDS, PdjCurves
from limbwise.runtime.storage import write_file
from limbwise.structures.skeleton import Skeleton

_PANELS_PER_ROW = 3
_MAX_PANELS = 18
_MAX_LEGEND_ENTRIES = 20


class Panel(NamedTuple):
    title: str
    x_label: str
    y_label: str
    x: np.ndarray
    curves: Sequence[np.ndarray]


def plot_panels(panels: Sequence[Panel], labels: Sequence[str]) -> bytes:
    """A PNG in which each panel has one curve per label."""
    columns = min(len(panels), _PANELS_PER_ROW)
    rows = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(2.5 + 3 * columns, 3.4 * rows + len(labels) / 4), layout="constrained")
    for index, panel in enumerate(panels):
        axes = figure.add_subplot(rows, columns, index + 1, title=panel.title, ylim=(0, 101))
        axes.set(xlabel=panel.x_label, ylabel=panel.y_label)
        lines = [axes.plot(panel.x, curve)[0] for curve in panel.curves]
        axes.grid(alpha=0.3)
    figure.legend(lines, map(escape_mathtext, labels), loc="outside lower center")
    return _encode_png(figure)


def plot_pdj(path: Path, skeleton: Skeleton, variants: Mapping[str, PdjCurves]) -> None:
    """One panel for all keypoints, and one for each keypoint or mirrored pair."""
    paired = {name for pair in skeleton.flip_pairs for name in pair}
    groups = [*skeleton.flip_pairs, *((name,) for name in skeleton.keypoints if name not in paired)]
    panels = {"all keypoints": skeleton.keypoints} | {
        ", ".join(group): group for group in groups[: _MAX_PANELS - 1]
    }
    rows = math.ceil(len(panels) / _PANELS_PER_ROW)
    # Fixed margins and few ticks: a layout engine would take seconds for this many panels.
    figure = Figure(figsize=(11, 3 * rows + 1))
    margin = 1 / figure.get_figheight()
    figure.subplots_adjust(0.08, 0.8 * margin, 0.98, 1 - 0.4 * margin, hspace=0.3)
    for index, (title, names) in enumerate(panels.items()):
        axes = figure.add_subplot(rows, _PANELS_PER_ROW, index + 1, ylim=(0, 100))
        axes.set_title(escape_mathtext(title), y=1)
        axes.set(xticks=(0, 0.2, 0.4), yticks=(0, 50, 100))
        for label, curves in variants.items():
            mean_curve = np.mean([curves.by_keypoint[name] for name in names], axis=0)
            axes.plot(PDJ_THRESHOLDS, mean_curve, label=label)
        axes.grid(alpha=0.3)
    figure.axes[0].legend(loc="lower right")
    figure.supxlabel("Error threshold, as a fraction of the torso's diagonal or of half the box")
    figure.supylabel("Correct keypoints (%)")
    save_figure(figure, path)


def plot_precision_recall(path: Path, metrics: Mapping[str, Mapping[str, ClassMatches]]) -> None:
    """One panel per metric, with a curve per class."""
    rows = max(1, math.ceil(len(metrics) / 2))
    figure = Figure(figsize=(13, 4.2 * rows), layout="constrained")
    for index, (metric, curves) in enumerate(metrics.items()):
        axes = figure.add_subplot(rows, 2, index + 1, title=metric, xlim=(0, 1), ylim=(0, 1.02))
        axes.set(xlabel="Recall", ylabel="Precision")
        axes.set_prop_cycle(color=colormaps["tab20"](range(20)))
        for name, curve in curves.items():
            label = escape_mathtext(f"{name} {curve.ap:.1f}")
            image_weights = np.ones((1, len(curve.counts)))
            precision, recall = compute_precision_recall(
                curve, image_weights, "voc", hits_only=False
            )
            axes.plot(recall[0], precision[0], label=label)
        axes.grid(alpha=0.3)
        if len(curves) <= _MAX_LEGEND_ENTRIES:
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize="small")
    save_figure(figure, path)


def plot_losses(path: Path, history: Mapping[int, Mapping[str, float]]) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="Step", ylabel="Loss")
    for name in next(iter(history.values()), {}):
        if name.startswith("loss_"):
            values = [metrics[name] for metrics in history.values()]
            axes.plot(list(history), values, label=name.removeprefix("loss_"))
    axes.grid(alpha=0.3)
    axes.legend()
    save_figure(figure, path)


def escape_mathtext(text: str) -> str:
    """Matplotlib parses text between unescaped dollar signs as a formula."""
    return text.replace("$", r"\$")


def save_figure(figure: Figure, path: Path) -> None:
    write_file(path, _encode_png(figure))


def _encode_png(figure: Figure) -> bytes:
    figure.savefig(content := io.BytesIO(), format="png", dpi=100)
    return content.getvalue()
