"""The saved description from which a multi-task R-CNN's layers are rebuilt."""

from limbwise.config import Config
from limbwise.models.rcnn.config import (
    LossWeights,
    PoseTree,
    ProposalConfig,
    RcnnNetworkConfig,
    Vocabulary,
)
from limbwise.models.rcnn.heads.registry import HeadConfigs
from limbwise.models.rcnn.region_features import PoolingConfig
from limbwise.structures.skeleton import Skeleton


class Architecture(Config):
    """Determines which layers exist, and their shapes. Defaults are what older formats imply."""

    network: RcnnNetworkConfig
    proposals: ProposalConfig
    loss_weights: LossWeights
    vocabulary: Vocabulary
    tree: PoseTree | None = None
    pooling: PoolingConfig = PoolingConfig()
    heads: HeadConfigs = HeadConfigs()

    @property
    def skeleton(self) -> Skeleton | None:
        """The skeleton of the predicted poses, or None without a keypoint head."""
        return self.vocabulary.skeleton if self.loss_weights.pose else None
