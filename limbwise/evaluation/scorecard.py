"""A model's outcomes on every image of a split, stored for comparison with other models."""

import operator
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from limbwise.evaluation.metrics.outcomes import MetricOutcomes
from limbwise.media.sources import parse_source
from limbwise.structures.person import Person
from limbwise.structures.sample import ImageSource
from limbwise.structures.skeleton import Skeleton

SCORECARD_FILE = "scorecard.json"


class StoredPerson(BaseModel):
    """The fields of a prediction that an overlay needs."""

    score: float
    box: list[float]
    keypoints: list[tuple[float, float, float]]
    actions: dict[str, float]


class Scorecard(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    format_version: Literal[1] = 1
    fingerprint: str = ""
    labels: str = "person"
    image_paths: list[Path] = Field(alias="photos")
    frame_records: dict[int, dict[str, Any]] = Field({}, exclude_if=operator.not_)
    """By image index, `ImageSource.to_record` of each image that is a frame within its file."""
    skeleton: Skeleton | None
    people: list[list[StoredPerson]]
    metrics: dict[str, MetricOutcomes]
    pdj: list[float] = []
    training_overlap: int | None = None
    """How many of the images the model was trained on, if that is known."""

    def get_source(self, image_index: int) -> ImageSource:
        record = self.frame_records.get(image_index)
        return parse_source(record or {"path": self.image_paths[image_index]})

    def get_people(self, image_index: int) -> list[Person]:
        people = []
        for stored in self.people[image_index]:
            triples = np.reshape(stored.keypoints, (-1, 3))
            box = np.array(stored.box)
            skeleton = self.skeleton if len(triples) else None
            people.append(
                Person(stored.score, box, skeleton, triples[:, :2], triples[:, 2], stored.actions)
            )
        return people


def create_stored_person(person: Person) -> StoredPerson:
    """Keeps the likeliest action only, and no keypoints if any is non-finite."""
    if not np.isfinite(person.keypoints).all():
        person = replace(person, keypoints=np.empty((0, 2)), keypoint_scores=np.empty(0))
    triples = np.column_stack([person.keypoints, person.keypoint_scores]).astype(float).round(3)
    return StoredPerson(
        score=person.score,
        box=np.nan_to_num(person.box).tolist(),
        keypoints=triples.tolist(),
        actions={name: score for name, score in person.actions.items() if name == person.action},
    )
