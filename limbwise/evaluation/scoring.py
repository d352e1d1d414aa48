"""Scoring predictions on a split. The labels determine which metrics apply, for any method."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from limbwise.evaluation.metrics.base import LabelledSplit, Predictions
from limbwise.evaluation.metrics.error_kinds import count_error_kinds
from limbwise.evaluation.metrics.outcomes import (
    MetricOutcomes,
    drop_empty_classes,
    summarise_outcomes,
)
from limbwise.evaluation.metrics.pose import PdjCurves, compute_pdj
from limbwise.evaluation.metrics.pose_matching import (
    MatchedPoses,
    match_poses,
    match_reported_poses,
)
from limbwise.evaluation.metrics.registry import METRICS
from limbwise.evaluation.scorecard import Scorecard, create_stored_person
from limbwise.structures.sample import compute_fingerprint

__all__ = ["Evaluation", "LabelledSplit", "Predictions", "score_predictions"]


@dataclass(frozen=True)
class Evaluation:
    split: LabelledSplit
    predictions: Predictions
    outcomes: Mapping[str, MetricOutcomes]
    """By metric."""

    @property
    def totals(self) -> dict[str, float]:
        """The overall score of each metric."""
        return {
            name: round(summarise_outcomes(outcomes)[0], 2)
            for name, outcomes in self.outcomes.items()
        }

    @cached_property
    def pdj(self) -> PdjCurves | None:
        poses = match_poses(self.split, self.predictions)
        return None if poses is None else compute_pdj(poses)

    @cached_property
    def reported_poses(self) -> MatchedPoses | None:
        return match_reported_poses(self.split, self.predictions)

    def summarise(self) -> dict[str, Any]:
        """The overall and per-class scores, the split's name and its image counts."""
        samples = self.split.samples
        predictions = self.predictions
        poses = self.reported_poses
        return {
            **self.totals,
            **self._summarise_classes(),
            **({"error_kinds": count_error_kinds(poses)} if poses else {}),
            "split": self.split.name,
            "labels": self.split.labels,
            "images": len(samples),
            "images_without_prediction": sum(not people for people in predictions.people),
            "images_below_threshold": sum(
                bool(sample.people and people and not reported)
                for sample, people, reported in zip(
                    samples, predictions.people, predictions.reported, strict=True
                )
            ),
        }

    def create_scorecard(self, training_overlap: int | None) -> Scorecard:
        split = self.split
        people_by_image = (
            [people[:1] for people in self.predictions.people]
            if split.is_single_pose
            else self.predictions.reported
        )
        return Scorecard(
            fingerprint=compute_fingerprint(split.samples),
            labels=split.labels,
            image_paths=[sample.path.absolute() for sample in split.samples],
            frame_records={
                index: sample.source.to_record()
                for index, sample in enumerate(split.samples)
                if sample.source.frame_index is not None
            },
            skeleton=next((p.skeleton for people in people_by_image for p in people), None),
            people=[list(map(create_stored_person, people)) for people in people_by_image],
            metrics=dict(self.outcomes),
            pdj=self.pdj.mean.tolist() if self.pdj else [],
            training_overlap=training_overlap,
        )

    def _summarise_classes(self) -> dict[str, Any]:
        summary: dict[str, Any] = {} if self.split.is_single_pose else {"by_class": {}}
        for name, outcomes in self.outcomes.items():
            if (class_label := METRICS[name].class_label) is None:
                continue
            _, class_scores = summarise_outcomes(outcomes)
            rounded = {class_name: round(score, 2) for class_name, score in class_scores.items()}
            if class_label == "class":
                summary.setdefault("by_class", {})[name] = rounded
            else:
                summary[f"{name}_by_{class_label}"] = rounded
        return summary


def score_predictions(split: LabelledSplit, predictions: Predictions) -> Evaluation:
    """Compute every registered metric that the labels allow and the predictions cover."""
    outcomes = {
        name: drop_empty_classes(result)
        for name in split.score_names
        if (result := METRICS[name].compute(split, predictions)) is not None
    }
    scored = {name: result for name, result in outcomes.items() if result.classes}
    return Evaluation(split, predictions, scored)
