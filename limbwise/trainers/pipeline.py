"""The interface of a training pipeline, and the steps that all pipelines run."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from limbwise.config import flatten_keys
from limbwise.evaluation.model_evaluation import count_training_overlap
from limbwise.evaluation.reports.split_report import write_report
from limbwise.evaluation.scoring import Evaluation
from limbwise.models.base import Provenance
from limbwise.runtime.files import compute_digest
from limbwise.runtime.storage import StoredPath
from limbwise.structures.sample import Sample, compute_fingerprint
from limbwise.trainers.run import Run


@dataclass(frozen=True)
class PipelineInputs:
    """The data that a pipeline reads, as far as the rest of a run needs to know it."""

    fingerprints: Mapping[str, str]
    """By split name."""
    files: Sequence[Path]
    """The files that workers open."""
    prepare: Callable[[], object] | None
    """Creates those files on a node, if they are generated."""

    @property
    def fingerprint(self) -> str:
        return compute_digest(self.fingerprints)


def describe_inputs(
    splits: Mapping[str, Sequence[Sample]], prepare: Callable[[], object] | None
) -> PipelineInputs:
    files = {path: None for samples in splits.values() for s in samples for path in s.source.files}
    fingerprints = {name: compute_fingerprint(samples) for name, samples in splits.items()}
    return PipelineInputs(fingerprints, list(files), prepare)


def find_common_size(samples: Sequence[Sample]) -> tuple[int, int]:
    """The most common width and height."""
    return statistics.mode(sample.read_size() for sample in samples)


def record_provenance(
    splits: Mapping[str, Sequence[Sample]], parent: Provenance | None
) -> Provenance:
    """Every split but `validation` and `test` is trained on."""
    digests = {name: {sample.digest for sample in samples} for name, samples in splits.items()}
    validation = digests.pop("validation")
    test = digests.pop("test")
    parent = parent or Provenance(complete=True)
    return Provenance(
        train=tuple(sorted(set(parent.train).union(*digests.values()))),
        validation=tuple(sorted(validation)),
        test=tuple(sorted(test.union(parent.test))),
        complete=parent.complete,
    )


def report_evaluation(
    run: Run,
    evaluation: Evaluation,
    provenance: Provenance,
    diagnostics: Mapping[str, Any],
    variants: Mapping[str, Evaluation] | None = None,
) -> dict[str, Any]:
    """Write one split's report, log its scores, and return them."""
    name = evaluation.split.name
    overlap = count_training_overlap(provenance, evaluation.split.samples)
    write_report(run.report_directory / name, evaluation, overlap, variants)
    summary = {**evaluation.summarise(), "training_overlap": overlap, **diagnostics}
    values = flatten_keys({name: summary}, "/")
    run.log.log_metrics(
        {key: value for key, value in values.items() if isinstance(value, int | float)}
    )
    return summary


def combine_split_scores(validation: dict[str, Any], test: dict[str, Any] | None) -> dict[str, Any]:
    """The test scores or, without any, validation's; and the latter under `validation`."""
    return {
        **(test or validation),
        "scored_on": "test" if test else "validation",
        "validation": validation,
    }


class Pipeline(Protocol):
    """The constructor validates its inputs, so that errors are raised before any worker starts."""

    inputs: PipelineInputs
    score_names: list[str]
    """The scores that the validation labels allow."""

    def changes_network(self, key: str) -> bool:
        """Whether another value for this recipe key may need another network."""

    def train_network(self, run: Run) -> StoredPath: ...

    def preview(self, run: Run) -> dict[str, Any]:
        """Validation scores of the network alone, cheap enough to compute at each budget."""

    def run(self, run: Run, test: bool = True) -> dict[str, Any]:
        """Write the model and its report to `run.directory`, and return the scores."""
