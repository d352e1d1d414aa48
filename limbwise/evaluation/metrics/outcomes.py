"""A metric's per-image outcomes, as scorecards store them, and the scores that follow from them.

`image_weights` is (resamples, images): how many times each image counts in each resample.
"""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, Field, model_validator

from limbwise.evaluation.metrics.average_precision import (
    ClassMatches,
    FloatArray,
    IntArray,
    compute_average_precision,
)


class ClassSums(BaseModel):
    """One class of a mean: per image, the sum of its values and their number."""

    sums: FloatArray
    counts: IntArray

    @model_validator(mode="after")
    def _check_sums(self) -> Self:
        if self.sums.shape != self.counts.shape or not np.isfinite(self.sums).all():
            raise ValueError("sums must be finite, and have the same length as counts")
        return self


class MetricSums(BaseModel):
    """The score is the mean of the values of all images and classes."""

    rule: Literal["mean"] = "mean"
    classes: dict[str, ClassSums]

    def compute_scores(self, class_names: Sequence[str], image_weights: np.ndarray) -> np.ndarray:
        """(1 + classes, resamples): the overall score, then each class's. NaN without values."""
        classes = [self.classes[name] for name in class_names]
        sums = np.array([image_weights @ entry.sums for entry in classes])
        counts = np.array([image_weights @ entry.counts for entry in classes])
        with np.errstate(invalid="ignore"):
            return np.vstack([sums.sum(axis=0) / counts.sum(axis=0), sums / counts])

    def compute_image_contributions(self) -> np.ndarray:
        """(images,): each image's mean over the image count. NaN for an image without values."""
        sums = np.sum([entry.sums for entry in self.classes.values()], axis=0)
        counts = np.sum([entry.counts for entry in self.classes.values()], axis=0)
        with np.errstate(invalid="ignore"):
            return sums / counts / len(counts)


class ClassValues(BaseModel):
    """One class of a median: its values in the order of the images, and their number per image."""

    values: FloatArray
    counts: IntArray

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        if len(self.values) != self.counts.sum() or not np.isfinite(self.values).all():
            raise ValueError("values must be finite, and as many as the sum of counts")
        return self

    @property
    def image_indices(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.counts)), self.counts)


class MetricValues(BaseModel):
    """The score is the median of the values of all images and classes."""

    rule: Literal["median"] = "median"
    classes: dict[str, ClassValues]

    def compute_scores(self, class_names: Sequence[str], image_weights: np.ndarray) -> np.ndarray:
        """(1 + classes, resamples): the overall score, then each class's. NaN without values."""
        classes = [self.classes[name] for name in class_names]
        indices = [entry.image_indices for entry in classes]
        scores = []
        for weights in image_weights.astype(int):
            groups = [c.values.repeat(weights[i]) for c, i in zip(classes, indices, strict=True)]
            groups.insert(0, np.concatenate(groups))
            scores.append([np.median(values) if len(values) else np.nan for values in groups])
        return np.transpose(scores)

    def compute_image_contributions(self) -> np.ndarray:
        return self.sum_by_image().compute_image_contributions()

    def sum_by_image(self) -> MetricSums:
        """The outcomes of the mean of the same values."""
        classes = {
            name: ClassSums(
                sums=np.bincount(entry.image_indices, entry.values, len(entry.counts)),
                counts=entry.counts,
            )
            for name, entry in self.classes.items()
        }
        return MetricSums(classes=classes)


class MetricMatches(BaseModel):
    """The score is a percentage that is computed from hits and misses."""

    rule: Literal["share", "voc", "coco"]
    """Hits over targets for "share", and otherwise the mean of the classes' average precisions."""
    classes: dict[str, ClassMatches]

    def compute_scores(self, class_names: Sequence[str], image_weights: np.ndarray) -> np.ndarray:
        """(1 + classes, resamples): the overall score, then each class's. NaN without targets."""
        if self.rule == "share":
            hit_counts = {
                name: ClassSums(sums=entry.sum_by_image(entry.hits), counts=entry.counts)
                for name, entry in self.classes.items()
            }
            return 100 * MetricSums(classes=hit_counts).compute_scores(class_names, image_weights)
        scores = np.array(
            [
                compute_average_precision(self.classes[name], image_weights, self.rule)
                for name in class_names
            ]
        )
        with np.errstate(invalid="ignore"):
            return np.vstack([np.nansum(scores, axis=0) / np.isfinite(scores).sum(axis=0), scores])

    def compute_image_contributions(self) -> np.ndarray:
        """(images,): approximately how many points of the score each image accounts for."""
        contributions = []
        for entry in self.classes.values():
            ranks = np.arange(1, len(entry.hits) + 1)
            precision = 1 if self.rule == "share" else entry.hits.cumsum() / ranks
            sums = entry.sum_by_image(entry.hits * precision)
            contributions.append(100 * sums / entry.counts.sum())
        return np.mean(contributions, axis=0)


type MetricOutcomes = Annotated[
    MetricMatches | MetricSums | MetricValues, Field(discriminator="rule")
]


def get_image_count(outcomes: MetricOutcomes) -> int:
    return next(len(entry.counts) for entry in outcomes.classes.values())


def drop_empty_classes(outcomes: MetricOutcomes) -> MetricOutcomes:
    """Remove the classes that have no target or value in any image, and therefore no score."""
    classes = {name: entry for name, entry in outcomes.classes.items() if entry.counts.any()}
    return outcomes.model_copy(update={"classes": classes})


def summarise_outcomes(outcomes: MetricOutcomes) -> tuple[float, dict[str, float]]:
    """The overall score and the score of each class, with every image counted once."""
    image_weights = np.ones((1, get_image_count(outcomes)))
    class_names = list(outcomes.classes)
    total, *class_scores = outcomes.compute_scores(class_names, image_weights)[:, 0].tolist()
    return total, dict(zip(class_names, class_scores, strict=True))
