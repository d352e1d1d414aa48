"""Any timm network, or torchvision's AlexNet, as a list of feature maps."""

import difflib
import math
from functools import cache
from typing import Any, Self

import timm
import torch
import torch.nn.functional as F
from huggingface_hub import try_to_load_from_cache
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torchvision.models import alexnet

from limbwise.errors import LimbwiseError
from limbwise.models.layers.depthwise import replace_depthwise_layers
from limbwise.models.layers.pointwise import remove_pointwise_strides

ALEXNET = "alexnet"
_PROBE_PIXELS = 64
_FINEST_USED_STRIDE = 4
# The options that make these families accept images of any size.
_ANY_IMAGE_SIZE: dict[str, dict[str, Any]] = {
    **{family: {"dynamic_img_size": True} for family in ("vision_transformer", "deit", "eva")},
    **{
        family: {"strict_img_size": False} for family in ("swin_transformer", "swin_transformer_v2")
    },
}


@cache
def check_backbone_name(name: str, input_pixels: int | None = None) -> None:
    """Reject a backbone that cannot be trained, by running it without pretrained weights.

    It must take square images with sides of `input_pixels` or, if that is None, give maps at its
    declared strides for images of any size that is a multiple of its coarsest stride.
    """
    if name == ALEXNET:
        return
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        backbone = Backbone(name, pretrained=False, finest_stride=_FINEST_USED_STRIDE).eval()
        base_size = backbone.strides[-1] * math.ceil(_PROBE_PIXELS / 2 / backbone.strides[-1])
        sizes = (
            [(input_pixels,) * 2]
            if input_pixels
            else [(2 * base_size,) * 2, (3 * base_size, 5 * base_size)]
        )
        for height, width in sizes:
            try:
                maps = backbone(torch.zeros(1, height, width, 3))
            except Exception as error:  # timm raises many types.
                raise _create_size_error(name, height, width, error) from error
            for stride, feature_map in zip(backbone.strides, maps, strict=True):
                shape = tuple(feature_map.shape[2:])
                if not input_pixels and shape != (height // stride, width // stride):
                    cause = f"its map at stride {stride} has the shape {shape}"
                    raise _create_size_error(name, height, width, cause)


def check_dense_backbone(name: str) -> None:
    """As `check_backbone_name`, for a network that reads keypoints from the backbone's cells."""
    if name == ALEXNET:
        raise LimbwiseError(
            f"network.backbone: the maps of '{name}' do not cover the image at a fixed stride. "
            "Choose a network such as a ConvNeXt, ResNet or ViT."
        )
    check_backbone_name(name)


def count_backbone_parameters(name: str) -> int:
    with torch.device("meta"):
        trunk = _AlexNet(False) if name == ALEXNET else _create_timm_trunk(name, False)
    return sum(parameter.numel() for parameter in trunk.parameters())


def _create_size_error(name: str, height: int, width: int, cause: object) -> LimbwiseError:
    return LimbwiseError(
        f"network.backbone: '{name}' cannot process an image of {width}x{height} pixels ({cause}). "
        "Choose a network that takes any image size, such as a ConvNeXt or ResNet."
    )


def _require_known_name(name: str) -> None:
    if name != ALEXNET and not timm.is_model(name):
        suggestions = difflib.get_close_matches(name.split(".")[0], timm.list_models(), n=3)
        hint = (
            f"Did you mean {', '.join(suggestions)}?" if suggestions else "See timm.list_models()."
        )
        raise LimbwiseError(f"network.backbone: timm has no model '{name}'. {hint}")


class Backbone(nn.Module):
    """Maps (batch, height, width, 3) pixels in 0-255 to one map per stride, finest first."""

    trunk: Any
    mean: Tensor
    std: Tensor

    def __init__(self, name: str, pretrained: bool, finest_stride: int) -> None:
        super().__init__()
        _require_known_name(name)
        try:
            self.trunk = (
                _AlexNet(pretrained) if name == ALEXNET else _create_timm_trunk(name, pretrained)
            )
        except Exception as error:  # timm and the hub raise many types.
            raise LimbwiseError(
                f"network.backbone: '{name}' cannot be loaded: {error}\nPretrained weights are "
                "downloaded once; network.pretrained=false needs none."
            ) from error
        stages = self.trunk.feature_info.get_dicts()
        finest_stride = min(finest_stride, stages[-1]["reduction"])
        last_stage_by_stride = {stage["reduction"]: index for index, stage in enumerate(stages)}
        self.strides: list[int] = [
            stride for stride in last_stage_by_stride if stride >= finest_stride
        ]
        self._stage_indices = [last_stage_by_stride[stride] for stride in self.strides]
        self.channels: list[int] = [stages[index]["num_chs"] for index in self._stage_indices]
        self._patch_pixels = None
        if finest_stride == _FINEST_USED_STRIDE and self.strides[0].bit_count() > 1:
            # A decoder doubles the resolution down to stride 4. DINOv2's patches have 14 pixels,
            # so it reads the image resized by 14/16, which makes its stride 16.
            self._patch_pixels = self.strides[0]
            self.strides = [1 << stride.bit_length() for stride in self.strides]
        for statistic in ("mean", "std"):
            values = 255 * torch.tensor(self.trunk.pretrained_cfg[statistic])
            self.register_buffer(statistic, values.view(1, 3, 1, 1))
        remove_pointwise_strides(self.trunk)
        if torch.is_grad_enabled():
            self._freeze_parameters(name, pretrained and stages[0]["reduction"] < finest_stride)
        replace_depthwise_layers(self.trunk)

    def _freeze_parameters(self, name: str, freeze_first_stage: bool) -> None:
        """Freeze parameters that no output map depends on, since DDP waits for every gradient.

        A first stage that no head reads is the slowest to train and has the least to learn.
        """
        parameters = [parameter for parameter in self.trunk.parameters() if parameter.requires_grad]
        stages = self._run_probe(name)

        def find_dependencies(maps: list[Tensor]) -> list[bool]:
            gradients = torch.autograd.grad(
                [feature_map.sum() for feature_map in maps],
                parameters,
                retain_graph=True,
                allow_unused=True,
            )
            return [gradient is not None for gradient in gradients]

        used = find_dependencies([stages[index] for index in self._stage_indices])
        frozen = find_dependencies(stages[:1]) if freeze_first_stage else [False] * len(used)
        for parameter, is_used, is_frozen in zip(parameters, used, frozen, strict=True):
            parameter.requires_grad_(is_used and not is_frozen)

    def _run_probe(self, name: str) -> list[Tensor]:
        """All maps for a small image or, if the trunk rejects that, for one of its native size."""
        native_size = self.trunk.pretrained_cfg.get("input_size", (3, 224, 224))[1:]
        stride = self.trunk.feature_info.get_dicts()[-1]["reduction"]
        side = stride * math.ceil(_PROBE_PIXELS / stride)
        for height, width in ((side, side), native_size):
            try:
                return list(self.trunk.eval()(torch.zeros(1, 3, height, width)))
            except Exception as error:  # timm raises many types.
                cause = error
        raise _create_size_error(name, height, width, cause) from cause

    def train(self, mode: bool = True) -> Self:
        # Batch statistics, dropout and drop-path would tie results to how a batch is split
        # over workers. The affine weights of normalisation layers still learn.
        return super().train(False)

    def forward(self, images: Tensor) -> list[Tensor]:
        pixels = (images.permute(0, 3, 1, 2) - self.mean) / self.std
        if self._patch_pixels:
            size = [side // self.strides[0] * self._patch_pixels for side in pixels.shape[2:]]
            pixels = F.interpolate(pixels, size, mode="bilinear")
        stages = self.trunk(pixels)
        maps = [stages[index] for index in self._stage_indices]
        if getattr(self.trunk, "output_fmt", None) == "NHWC":
            return [stage.permute(0, 3, 1, 2) for stage in maps]
        return maps


class _AlexNet(nn.Module):
    """Up to pool5, with the attributes of a timm feature extractor."""

    def __init__(self, pretrained: bool) -> None:
        super().__init__()
        self.layers = alexnet(weights="DEFAULT" if pretrained else None).features
        self.pretrained_cfg = {"mean": IMAGENET_DEFAULT_MEAN, "std": IMAGENET_DEFAULT_STD}
        self.feature_info = timm.models.FeatureInfo(
            [{"num_chs": 256, "reduction": 32, "module": ""}], (0,)
        )
        if not pretrained:
            for weight in (
                parameter for parameter in self.layers.parameters() if parameter.ndim > 1
            ):
                nn.init.kaiming_normal_(weight, nonlinearity="relu")

    def forward(self, pixels: Tensor) -> list[Tensor]:
        return [self.layers(pixels)]


def _create_timm_trunk(name: str, pretrained: bool) -> nn.Module:
    family = timm.model_entrypoint(name.split(".")[0]).__module__.rpartition(".")[2]
    options = dict(_ANY_IMAGE_SIZE.get(family, {}))
    source = timm.get_pretrained_cfg(name)
    if pretrained and source is not None and source.hf_hub_id:
        # Given the cached file, timm does not ask the hub whether there is a newer one.
        file = try_to_load_from_cache(source.hf_hub_id, "model.safetensors")
        if isinstance(file, str):
            options["pretrained_cfg_overlay"] = {"file": file}
    return timm.create_model(name, pretrained, features_only=True, **options)
