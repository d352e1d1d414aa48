"""The interface between the network and its heads."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, NamedTuple

from torch import Tensor, nn

from limbwise.config import Config
from limbwise.models.rcnn.targets import Assignment, Targets

if TYPE_CHECKING:
    from limbwise.models.rcnn.architecture import Architecture


class FeatureShapes(NamedTuple):
    strides: list[int]
    """Of the pyramid's levels, finest first."""
    pooled_size: int


class HeadConfig(Config, ABC):
    """A head's settings. They are saved with the model, and are not recipe keys."""

    @abstractmethod
    def build_head(self, architecture: "Architecture", shapes: FeatureShapes) -> nn.Module | None:
        """Return None if `architecture` does not have this head."""


class RegionFeatures(NamedTuple):
    """Each tensor is (images, slots, size), in float32."""

    boxes: Tensor
    pooled: Tensor
    fc6: Tensor
    fc7: Tensor


class LinearHead(nn.Linear, ABC):
    """One layer on `RegionFeatures`. The network calls it with autocast disabled."""

    def __init__(self, input_size: int, output_size: int, loss_weight: float) -> None:
        super().__init__(input_size, output_size)
        self.loss_weight = loss_weight
        nn.init.normal_(self.weight, std=0.001)
        nn.init.zeros_(self.bias)

    @abstractmethod
    def predict(self, features: RegionFeatures) -> dict[str, Tensor]:
        """The named outputs, each (images, slots, ...)."""

    @abstractmethod
    def compute_losses(
        self, features: RegionFeatures, assignment: Assignment, targets: Targets
    ) -> dict[str, Tensor]:
        """The named, weighted losses, each (images,). No shape may depend on the data."""

    def reduce_losses(self, losses: Tensor, mask: Tensor) -> Tensor:
        """The weighted mean of `losses` (images, slots) over the slots in `mask`.

        An empty mask gives a 0 that is still in the autograd graph, as DDP requires.
        """
        return self.loss_weight * ((losses * mask).sum(dim=1) / mask.sum(dim=1).clamp(min=1))
