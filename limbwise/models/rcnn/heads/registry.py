"""The registry of heads."""

from limbwise.config import Config
from limbwise.models.rcnn.heads.action import ActionHeadConfig
from limbwise.models.rcnn.heads.box import BoxHeadConfig
from limbwise.models.rcnn.heads.classification import ClassHeadConfig
from limbwise.models.rcnn.heads.heatmap import HeatmapHeadConfig
from limbwise.models.rcnn.heads.pose_regression import PoseHeadConfig
from limbwise.models.rcnn.heads.proposal import ProposalHeadConfig
from limbwise.models.rcnn.heads.tree import TreeHeadConfig


class HeadConfigs(Config):
    """One field per head, whose name prefixes the head's saved tensors.

    Heads are initialised in this order. Append new ones, so that a seed gives the same weights.
    """

    class_head: ClassHeadConfig = ClassHeadConfig()
    box_head: BoxHeadConfig = BoxHeadConfig()
    pose_head: PoseHeadConfig = PoseHeadConfig()
    action_head: ActionHeadConfig = ActionHeadConfig()
    heatmap_head: HeatmapHeadConfig = HeatmapHeadConfig()
    proposal_head: ProposalHeadConfig = ProposalHeadConfig()
    tree_head: TreeHeadConfig = TreeHeadConfig()
