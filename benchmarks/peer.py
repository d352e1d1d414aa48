"""torchvision's KeypointRCNN on our backbone, and our batches in its input format."""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torchvision.models.detection import KeypointRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.keypoint_rcnn import KeypointRCNNHeads, KeypointRCNNPredictor
from torchvision.ops import FeaturePyramidNetwork, MultiScaleRoIAlign

from limbwise.models.layers.backbones import Backbone
from limbwise.runtime.device import select_device
from limbwise.trainers.rcnn.config import RcnnConfig


def build_peer(recipe: RcnnConfig, keypoint_count: int, slim: bool) -> KeypointRCNN:
    """As torchvision builds it, or `slim`: with our pyramid levels and our widths."""
    config = recipe.network
    width, stride = (config.channels, 8) if slim else (256, 4)
    trunk = Backbone(config.backbone, config.pretrained, stride).trunk
    backbone = _PyramidBackbone(trunk, width, stride)
    heads: dict[str, object] = {"num_classes": 2, "num_keypoints": keypoint_count}
    if slim:
        heads = {
            "box_head": TwoMLPHead(config.channels * 7**2, config.hidden),
            "box_predictor": FastRCNNPredictor(config.hidden, 2),
            "keypoint_head": KeypointRCNNHeads(config.channels, [config.channels] * 4),
            "keypoint_predictor": KeypointRCNNPredictor(config.channels, keypoint_count),
        }
    sizes = tuple((8 * stride,) for stride in backbone.strides)
    network = KeypointRCNN(
        backbone,
        min_size=recipe.crop_pixels,
        max_size=recipe.crop_pixels,
        rpn_anchor_generator=AnchorGenerator(sizes, ((0.5, 1, 2),) * len(sizes)),
        box_roi_pool=MultiScaleRoIAlign(backbone.names, 7, 2),
        keypoint_roi_pool=MultiScaleRoIAlign(backbone.names, 14, 2),
        box_batch_size_per_image=recipe.regions_per_image,
        rpn_post_nms_top_n_test=recipe.proposals.limit,
        box_detections_per_img=recipe.inference.regions,
        box_score_thresh=0,
        **heads,
    ).to(select_device(), memory_format=torch.channels_last)
    # Its keypoint loss cannot take the channels-last layout, in which it is otherwise faster.
    network.roi_heads.keypoint_predictor.register_forward_hook(lambda *call: call[2].contiguous())
    return network


def convert_batch(batch: dict[str, Tensor]) -> tuple[list[Tensor], list[dict[str, Tensor]]]:
    images = list(batch["images"].permute(0, 3, 1, 2) / 255)
    triples = torch.cat([batch["keypoints"], batch["labelled"][..., None]], dim=-1)
    targets = [
        {
            "boxes": boxes[classes > 0],
            "labels": classes[classes > 0],
            "keypoints": points[classes > 0],
        }
        for boxes, classes, points in zip(batch["boxes"], batch["classes"], triples, strict=True)
    ]
    return images, targets


class _PyramidBackbone(nn.Module):
    def __init__(self, trunk: nn.Module, width: int, finest_stride: int) -> None:
        super().__init__()
        self.backbone = trunk
        stages = [
            stage
            for stage in self.backbone.feature_info.get_dicts()
            if stage["reduction"] >= finest_stride
        ]
        self.strides = [stage["reduction"] for stage in stages]
        self.out_channels = width
        self.names = list(map(str, self.strides))
        self.pyramid = FeaturePyramidNetwork([stage["num_chs"] for stage in stages], width)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        stages = self.backbone(images.contiguous(memory_format=torch.channels_last))
        return self.pyramid(OrderedDict(zip(self.names, stages[-len(self.names) :], strict=True)))
