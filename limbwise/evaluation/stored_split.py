"""A split's labels as JSON, so that another model can be scored on it later."""

from typing import Any

import numpy as np
from pydantic import BaseModel, Field
from pydantic_core import to_json

from limbwise.evaluation.scoring import LabelledSplit
from limbwise.media.sources import parse_source
from limbwise.structures.sample import Instance, LabelConvention, RegionConstraint, Sample
from limbwise.structures.skeleton import Skeleton

SPLIT_FILE = "samples.json"
_Points = list[tuple[float, float]] | None


class _Instance(BaseModel):
    box: list[float]
    category: str
    keypoints: _Points
    actions: frozenset[str] | None
    difficult: bool
    crowd: bool
    area: float | None
    outside_frame: _Points
    occluded: list[bool] | None = None
    track_id: int | str | None = None


class _Sample(BaseModel, extra="allow"):
    """The extra keys are those of `ImageSource.to_record`."""

    image_id: int | str
    instances: list[_Instance]
    exhaustive_categories: frozenset[str] = Field(alias="boxed")
    has_keypoint_labels: bool = Field(alias="posed")
    size: tuple[int, int] | None
    digest: str
    constraint: tuple[str | None, list[float]] | None = Field(alias="focus")
    bit_depth: int = 8
    group_id: str = ""
    frame_index: int | None = None


class _Split(BaseModel):
    name: str
    samples: list[_Sample]
    skeleton: Skeleton | None
    labels: LabelConvention


def dump_split(split: LabelledSplit) -> bytes:
    content = {name: getattr(split, name) for name in _Split.model_fields}
    content["samples"] = list(map(_dump_sample, split.samples))
    return to_json(content, fallback=np.ndarray.tolist)


def parse_split(content: bytes) -> LabelledSplit:
    stored = _Split.model_validate_json(content)
    samples = list(map(_create_sample, stored.samples))
    return LabelledSplit(stored.name, samples, stored.skeleton, stored.labels)


def _dump_sample(sample: Sample) -> dict[str, Any]:
    return sample.source.to_record() | {
        field.alias or name: getattr(sample, name) for name, field in _Sample.model_fields.items()
    }


def _create_sample(stored: _Sample) -> Sample:
    fields = {name: getattr(stored, name) for name in _Sample.model_fields}
    fields["instances"] = tuple(map(_create_instance, stored.instances))
    if stored.constraint:
        keypoint, box = stored.constraint
        fields["constraint"] = RegionConstraint(keypoint, np.array(box))
    return Sample(source=parse_source(stored.model_extra or {}), **fields)


def _create_instance(stored: _Instance) -> Instance:
    fields: dict[str, Any] = {
        name: np.array(value) if isinstance(value, list) else value for name, value in stored
    }
    return Instance(**fields)
