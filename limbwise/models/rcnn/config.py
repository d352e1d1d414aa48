"""The recipe sections of a multi-task R-CNN, and what it derives from the training data."""

from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from limbwise.config import Config
from limbwise.data.proposals import ProposalFormat
from limbwise.models.tree.parts import PartTree
from limbwise.models.tree.relations import Relations
from limbwise.runtime.device import Precision
from limbwise.structures.skeleton import PERSON, Skeleton

PERSON_NMS_IOU = 0.45
"""Of two person boxes with a higher IoU, only the one with the higher score is reported."""


class RcnnNetworkConfig(Config):
    backbone: str = "convnext_atto.d2_in1k"
    pretrained: bool = True
    regions: Literal["shared", "warp"] = "shared"
    """Pool every region from one feature map, or run the backbone on a warped copy of each."""
    channels: int = Field(96, ge=1)
    """The channel count of the feature pyramid."""
    warp_pixels: int = Field(224, ge=64, le=1024)
    hidden: int = Field(512, ge=1)
    """The width of fc6 and fc7."""
    box_regression: bool = True
    keypoint_head: Literal["idpr", "heatmap", "regression"] = "heatmap"
    """Each option also trains the heads listed after it. `regression` is the paper's."""
    types: int = Field(8, ge=1, le=64)
    """The number of relation types per directed edge, for the `idpr` head."""

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.regions == "warp" and self.keypoint_head != "regression":
            raise ValueError("warped regions need keypoint_head: regression")
        return self


class ProposalConfig(Config):
    source: Literal["learned", "selective_search", "files"] = "learned"
    count: int | None = Field(None, ge=1, le=10_000)
    """The maximum per image. The default is 100 for `learned`, and otherwise 2,000."""
    folder: Path = Path("proposals")
    """For `files`: the directory with one `.mat` file per image, relative to `data.root`."""
    format: ProposalFormat = "selective_search"

    @property
    def limit(self) -> int:
        return self.count or (100 if self.source == "learned" else 2000)


class LossWeights(Config):
    """The paper's three lambdas. A head whose weight is 0 is not built."""

    detection: float = Field(1, ge=0)
    pose: float = Field(1, ge=0)
    action: float = Field(2, ge=0)


class RcnnInferenceConfig(Config):
    image_pixels: int = Field(448, ge=32, le=4096)
    """The length of an image's longer side after resizing."""
    regions: int = Field(30, ge=1)
    """The maximum per image, if learned proposals or box regression rank the regions."""
    max_instances: int | None = Field(None, ge=1)
    """The known number of instances in an image, which is the default of `max_people`."""
    precision: Precision = "auto"


class Vocabulary(Config):
    """The class names in the training data."""

    objects: tuple[str, ...] = ()
    """The categories that are detected besides people."""
    actions: tuple[str, ...] = ()
    skeleton: Skeleton | None = None

    @property
    def categories(self) -> tuple[str, ...]:
        return (PERSON, *self.objects)


class PoseTree(Config):
    """The IDPR head's parts and types, with mean offsets in heatmap cells."""

    skeleton: Skeleton
    counts: tuple[int, ...]
    means: tuple[tuple[tuple[float, float], ...], ...]

    @cached_property
    def relations(self) -> Relations:
        parents = PartTree(self.skeleton).parents
        return Relations(parents, np.array(self.counts), np.array(self.means))
