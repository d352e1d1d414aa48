"""Small R-CNNs with random weights."""

import torch

from limbwise.data.formats.lsp import SKELETON
from limbwise.models.rcnn.architecture import Architecture
from limbwise.models.rcnn.config import (
    LossWeights,
    ProposalConfig,
    RcnnInferenceConfig,
    RcnnNetworkConfig,
    Vocabulary,
)
from limbwise.models.rcnn.model import RcnnDescription, RcnnModel
from limbwise.models.rcnn.network import Rcnn

WARPED = {"source": "files", "regions": "warp", "keypoint_head": "regression"}


def create_architecture(weights=None, source="learned", **network):
    defaults = {"backbone": "test_convnext", "channels": 16, "hidden": 16}
    return Architecture(
        network=RcnnNetworkConfig(**defaults | network),
        proposals=ProposalConfig(source=source, count=5),
        loss_weights=weights or LossWeights(),
        vocabulary=Vocabulary(objects=("horse",), actions=("a", "b"), skeleton=SKELETON),
    )


def create_model(architecture):
    torch.manual_seed(0)
    description = RcnnDescription(
        architecture=architecture,
        inference=RcnnInferenceConfig(image_pixels=96, precision="fp32"),
        action_renames={},
        recipe={},
    )
    return RcnnModel(description, Rcnn(architecture, pretrained=False).state_dict(), {})
