"""The recipe keys of IDPR."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from limbwise.config import Config
from limbwise.data.augmentation import Augmentation
from limbwise.models.idpr.dense_network import DenseNetworkConfig
from limbwise.models.idpr.extractor import InferenceConfig, PyramidConfig
from limbwise.models.idpr.networks import NetworkConfig
from limbwise.trainers.idpr.collage import Collage
from limbwise.trainers.idpr.data import IdprDataConfig
from limbwise.trainers.idpr.type_heads import RefitConfig
from limbwise.trainers.network.schedule import TrainingConfig
from limbwise.trainers.svm.structured import SvmConfig

_TypeCount = Annotated[int, Field(ge=1, le=64)]


class CrossFitConfig(Config):
    """A second network, trained without some images, whose maps of those images fit the SVM."""

    images: float = Field(0, ge=0, lt=1)
    """The fraction that it leaves out. With 0, the SVM is fitted on the model's own network."""
    steps: float = Field(0.25, gt=0, le=1)
    """Its schedule, as a fraction of `training.steps`."""


class IdprSvmConfig(SvmConfig):
    """Adds the keys that select the SVM's score maps."""

    views: int = Field(900, ge=1)
    """The number of augmented crops of the SVM's images that serve as positives."""
    augmentation: Augmentation = Augmentation(
        rotation=10, any_angle=0, scale=0.1, shift=0.03, colour=0.2, occlusion=0
    )
    """Weaker than the network's, since the weights should suit unaugmented images."""
    pyramid: PyramidConfig = PyramidConfig(levels_per_octave=1)
    """The scales at which background images are mined."""
    cross_fit: CrossFitConfig = CrossFitConfig()


class IdprConfig(Config):
    method: Literal["idpr"] = "idpr"
    seed: int = Field(0, ge=0, lt=2**31)
    data: IdprDataConfig = IdprDataConfig()
    person_pixels: float = Field(160, ge=16)
    """The longer side of the median pose in the network's input."""
    crop_pixels: int = Field(192, ge=32, le=2048, multiple_of=32)
    """The side of a training crop."""
    types: _TypeCount | tuple[_TypeCount, ...] = 13
    """T: one number, or one per edge of the tree."""
    background_share: float = Field(0.05, ge=0, lt=1)
    """The fraction of the network's examples that come from background images."""
    extra_share: float = Field(0.7, gt=0, le=1)
    """The fraction of instances from `data.extra`. It decays to 0 in the second half."""
    augmentation: Augmentation = Augmentation()
    collage: Collage = Collage()
    network: NetworkConfig = DenseNetworkConfig()
    training: TrainingConfig = TrainingConfig()
    svm: IdprSvmConfig = IdprSvmConfig()
    inference: InferenceConfig = InferenceConfig()
    refit: RefitConfig = RefitConfig()

    @model_validator(mode="after")
    def _check_dense_options(self) -> Self:
        if self.refit.trunk_types and self.network.kind != "dense":
            raise ValueError("refit.trunk_types needs network.kind: dense")
        if self.collage != Collage() and self.network.kind != "dense":
            raise ValueError("collage needs network.kind: dense")
        return self
