"""Comparing models on the same images."""

import statistics
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from limbwise.api.evaluation import create_read_context, read_held_out_split
from limbwise.api.home import AnyPath, resolve_home, resolve_output_path
from limbwise.api.references import is_tracked_reference, load
from limbwise.data.dataset import DatasetReader
from limbwise.errors import LimbwiseError
from limbwise.evaluation.comparison import (
    Comparison,
    compare_scores,
    find_recipe_differences,
    require_same_data,
)
from limbwise.evaluation.model_evaluation import count_training_overlap, evaluate_model
from limbwise.evaluation.reports.comparison_page import render_comparison_page
from limbwise.evaluation.scorecard import SCORECARD_FILE, Scorecard
from limbwise.evaluation.scoring import LabelledSplit
from limbwise.experiments import registry
from limbwise.experiments.store import TrackingStore
from limbwise.media.images import MIN_BIT_DEPTH
from limbwise.models.base import Model
from limbwise.runtime.files import compute_digest
from limbwise.runtime.outputs import require_replaceable, write_output
from limbwise.runtime.storage import write_file

_TIMED_IMAGE_COUNT = 7
_PLACEHOLDER_IMAGE_SHAPE = (240, 320, 3)


@dataclass(frozen=True)
class ComparisonResult(Comparison):
    split: str
    page: Path


def compare(
    models: Sequence[AnyPath],
    *,
    on: AnyPath | None = None,
    split: str | None = None,
    out: AnyPath | None = None,
    home: AnyPath | None = None,
) -> ComparisonResult:
    """Compare by the scores that their runs stored or, with `on`, by scoring them on a data set."""
    names = [str(model) for model in models]
    home = resolve_home(home)
    if len(names) < 2:
        raise LimbwiseError("Give two or more models to compare.")
    if out:
        require_replaceable(resolve_output_path(out))
    loaded_models = [load(name, home=home) for name in names]
    if on is None:
        title = (split or "validation").lower()
        title = "validation" if title == "val" else title
        scorecards = [read_scorecard(name, title, home) for name in names]
        require_same_data(names, scorecards)
    else:
        reader = DatasetReader(Path(on).expanduser())
        labelled_split = read_held_out_split(
            reader, split, create_read_context(loaded_models), loaded_models
        )
        title = f"{on}, {labelled_split.name}"
        scorecards = [compute_scorecard(model, labelled_split) for model in loaded_models]
    comparison = Comparison(
        names,
        len(scorecards[0].image_paths),
        *compare_scores(scorecards),
        find_recipe_differences([model.description.recipe for model in loaded_models]),
        _measure_latencies(loaded_models, scorecards[0]),
        [scorecard.training_overlap for scorecard in scorecards],
    )
    page = (
        resolve_output_path(out)
        if out
        else home / "comparisons" / f"{compute_digest(names, title)}.html"
    )
    content = render_comparison_page(comparison, scorecards, title)
    (write_output if out else write_file)(page, content)
    return ComparisonResult(**vars(comparison), split=title, page=page)


def compute_scorecard(model: Model, split: LabelledSplit) -> Scorecard:
    overlap = count_training_overlap(model.description.provenance, split.samples)
    return evaluate_model(model, split).create_scorecard(overlap)


def read_scorecard(name: str, split: str, home: Path) -> Scorecard:
    if not is_tracked_reference(name):
        raise LimbwiseError(f"{name} is a directory, which holds no scores. Add --on DATASET.")
    if split not in ("validation", "test"):
        raise LimbwiseError(f"Runs store scores for validation and test, not for '{split}'.")
    if (content := read_report_file(name, split, SCORECARD_FILE, home)) is None:
        raise LimbwiseError(f"{name} has no {split} scores. Add --on DATASET.")
    return Scorecard.model_validate_json(content)


def read_report_file(name: str, split: str, file_name: str, home: Path) -> bytes | None:
    """The content of a file in the run's report on `split`, or None if there is no such file."""
    entry = registry.find_entry(TrackingStore(home), name)
    artifact = f"report/{split}/{file_name}"
    with entry.store.open_client() as client, tempfile.TemporaryDirectory() as directory:
        artifacts = client.list_artifacts(entry.run_id, f"report/{split}")
        if artifact not in (file.path for file in artifacts):
            return None
        return Path(client.download_artifacts(entry.run_id, artifact, directory)).read_bytes()


def _measure_latencies(models: Sequence[Model], scorecard: Scorecard) -> list[float]:
    """Each model's median in ms. Calls are interleaved, so that system load affects all equally."""
    sources = map(scorecard.get_source, range(min(len(scorecard.image_paths), _TIMED_IMAGE_COUNT)))
    images = [source.read(MIN_BIT_DEPTH) for source in sources if source.path.is_file()]
    images = images or [np.full(_PLACEHOLDER_IMAGE_SHAPE, 128, np.uint8)] * _TIMED_IMAGE_COUNT
    latencies: list[list[float]] = [[] for _ in models]
    for image in (images[0], *images):  # The first call is a warm-up.
        for model, model_latencies in zip(models, latencies, strict=True):
            start = time.perf_counter()
            model.predict(image)
            model_latencies.append(1000 * (time.perf_counter() - start))
    return [round(statistics.median(model_latencies[1:]), 1) for model_latencies in latencies]
