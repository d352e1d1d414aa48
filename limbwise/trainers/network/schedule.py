"""The optimiser and its learning-rate schedule."""

import math
import re
from typing import Literal

import torch
from pydantic import Field
from torch import nn

from limbwise.config import Config
from limbwise.runtime.device import Precision

_WARMUP_FRACTION = 0.05
_BLOCK_NAME = re.compile(r".*?(blocks|layer\d)[._]\d+")


class TrainingConfig(Config):
    steps: int = Field(5000, ge=1)
    batch_size: int = Field(16, ge=1)
    """Over all workers together."""
    optimizer: Literal["adamw", "sgd"] = "adamw"
    lr: float = Field(4e-3, gt=0)
    backbone_lr: float = Field(3e-4, ge=0)
    layer_decay: float = Field(1, gt=0, le=1)
    """Each block of the backbone learns at this fraction of the next block's learning rate."""
    frozen_blocks: int = Field(0, ge=0)
    """This many of the backbone's first blocks, and the layers before them, are not trained."""
    weight_decay: float = Field(0.05, ge=0)
    schedule: Literal["cosine", "thirds"] = "cosine"
    """`cosine` warms up and then decays to 0; `thirds` divides by 10 after each third."""
    max_gradient_norm: float | None = Field(5, gt=0)
    precision: Precision = "auto"
    cuda_graphs: bool = True
    compile: bool = False
    """Whether `torch.compile` fuses the kernels of the backbone's blocks."""


def build_optimizer(network: nn.Module, config: TrainingConfig) -> torch.optim.Optimizer:
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    depths = _compute_depths(network)
    block_count = max(depths.values(), default=0)
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            lr = config.lr
            if name in depths:
                lr = config.backbone_lr * config.layer_decay ** (block_count - depths[name])
            decay = config.weight_decay if parameter.ndim > 1 else 0.0
            groups.setdefault((lr, decay), []).append(parameter)
    options = [
        {"params": parameters, "lr": lr, "peak_lr": lr, "weight_decay": decay}
        for (lr, decay), parameters in groups.items()
    ]
    if config.optimizer == "sgd":
        return torch.optim.SGD(options, momentum=0.9, fused=True)
    return torch.optim.AdamW(options, fused=True)


def freeze_blocks(network: nn.Module, count: int) -> None:
    """The backward pass then ends above these blocks, which shortens a step."""
    for name, depth in _compute_depths(network).items() if count else ():
        if depth <= count:
            network.get_parameter(name).requires_grad_(False)


def list_blocks(network: nn.Module) -> list[nn.Module]:
    """The repeated blocks of the backbone."""
    return [
        module
        for name, module in network.named_modules()
        if "backbone" in name.split(".") and (match := _BLOCK_NAME.match(name)) and match[0] == name
    ]


def _compute_depths(network: nn.Module) -> dict[str, int]:
    """For each of the backbone's parameters, the number of blocks that start at or before it."""
    blocks: set[str] = set()
    depths = {}
    for name, _ in network.named_parameters():
        if "backbone" in name.split("."):
            if match := _BLOCK_NAME.match(name):
                blocks.add(match[0])
            depths[name] = len(blocks)
    return depths


def set_learning_rate(optimizer: torch.optim.Optimizer, config: TrainingConfig, step: int) -> None:
    """The learning rate depends on the step alone, so the schedule has no state to checkpoint."""
    if config.schedule == "thirds":
        factor = 0.1 ** (3 * step // config.steps)
    else:
        warmup = min(1, (step + 1) / (_WARMUP_FRACTION * config.steps))
        factor = warmup * (1 + math.cos(math.pi * step / config.steps)) / 2
    for group in optimizer.param_groups:
        group["lr"] = factor * group["peak_lr"]
