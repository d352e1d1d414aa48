"""The recipe of a multi-task R-CNN."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from limbwise.config import Config
from limbwise.data.augmentation import Augmentation
from limbwise.models.rcnn.config import (
    LossWeights,
    ProposalConfig,
    RcnnInferenceConfig,
    RcnnNetworkConfig,
)
from limbwise.models.rcnn.second_stage.network import CropNetworkConfig
from limbwise.trainers.network.schedule import TrainingConfig
from limbwise.trainers.rcnn.data import RcnnDataConfig


class LinearSvmConfig(Config):
    person_c: float = Field(0.1, gt=0)
    keypoint_c: float = Field(0.1, gt=0)
    tree_c: float = Field(1, gt=0)
    """The slack penalty C of the IDPR head's structured SVM."""
    tree_views: int = Field(600, ge=1)
    """The number of jittered boxes of held-out people that it is fitted on."""
    action_c: float = Field(1, gt=0)
    context_c: float = Field(0.3, gt=0)
    max_rounds: int = Field(5, ge=1)
    """The limit on rounds of hard-negative mining for the person SVM."""
    cache_size: int = Field(20_000, ge=10)
    """The maximum number of positives, and of negatives, for the person SVM."""
    object_results: Path | None = None
    """Another detector's COCO results for the images with actions, relative to `data.root`."""
    object_ids: tuple[int, ...] = (19, 2, 4, 72)
    """The categories to read from it: COCO's horse, bicycle, motorcycle and TV."""


class SecondStageConfig(Config):
    enabled: bool = False
    network: CropNetworkConfig = CropNetworkConfig()
    augmentation: Augmentation = Augmentation(scale=0.3, shift=0.04, rotation=20, any_angle=0)
    """Its scale and shift stand for the detector's errors."""
    training: TrainingConfig = TrainingConfig()
    flip_test: bool = True
    """Average the outputs with those of the mirrored crop, if training mirrors."""


class RcnnConfig(Config):
    method: Literal["rcnn"] = "rcnn"
    seed: int = Field(0, ge=0, lt=2**31)
    data: RcnnDataConfig = RcnnDataConfig()
    crop_pixels: int = Field(352, ge=64, le=2048, multiple_of=32)
    """The side of a training crop."""
    regions_per_image: int = Field(48, ge=2)
    augmentation: Augmentation = Augmentation(
        scale=0.45, shift=0.25, occlusion=0, rotation=0, any_angle=0
    )
    background_share: float = Field(0, ge=0, lt=1)
    """The fraction of crops that are centred on a random point instead of an instance."""
    network: RcnnNetworkConfig = RcnnNetworkConfig()
    proposals: ProposalConfig = ProposalConfig()
    loss_weights: LossWeights = LossWeights()
    training: TrainingConfig = TrainingConfig(batch_size=8, lr=1.5e-3, backbone_lr=2e-4)
    second_stage: SecondStageConfig = SecondStageConfig()
    svm: LinearSvmConfig = LinearSvmConfig()
    inference: RcnnInferenceConfig = RcnnInferenceConfig()

    def get_min_batch_size(self) -> int:
        size = self.training.batch_size
        return (
            min(size, self.second_stage.training.batch_size) if self.second_stage.enabled else size
        )

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.network.regions == "warp" and self.proposals.source == "learned":
            raise ValueError(
                "network.regions: warp needs proposals.source: selective_search or files"
            )
        return self
