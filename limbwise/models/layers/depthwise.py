"""A faster backward pass on CPUs for 7x7 depthwise convolutions.

PyTorch has no vectorised CPU gradient for them, so they take almost half of a ConvNeXt's
training step.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from limbwise.runtime.simd import LANES, compile_kernel, load, splat, store

_KERNEL_SIZE = 7
_PADDING = _KERNEL_SIZE // 2


def replace_depthwise_layers(network: nn.Module) -> None:
    """Swap the class of every 7x7 depthwise layer. Parameters and their names stay as they are."""
    for layer in network.modules():
        if (
            type(layer) is nn.Conv2d
            and layer.groups == layer.in_channels == layer.out_channels >= LANES
            and (layer.kernel_size, layer.padding)
            == ((_KERNEL_SIZE, _KERNEL_SIZE), (_PADDING, _PADDING))
            and layer.stride == layer.dilation == (1, 1)
            and layer.padding_mode == "zeros"
            and layer.bias is not None
        ):
            layer.__class__ = _DepthwiseConv2d


class _DepthwiseConv2d(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        if input.is_cpu and torch.is_grad_enabled() and not torch.compiler.is_compiling():
            return _DepthwiseFunction.apply(input, self.weight, self.bias)
        return super().forward(input)


class _DepthwiseFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(inputs, weight)
        return F.conv2d(inputs, weight, bias, padding=_PADDING, groups=len(weight))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        inputs, weight = context.saved_tensors
        flipped_weight = weight.flip(2, 3).to(gradient.dtype)
        input_gradient = F.conv2d(gradient, flipped_weight, padding=_PADDING, groups=len(weight))

        batch_size, channels, height, width = inputs.shape
        padded = torch.zeros(batch_size, height, width + 2 * _PADDING, channels)
        padded[:, :, _PADDING:-_PADDING] = inputs.permute(0, 2, 3, 1)
        upstream = gradient.permute(0, 2, 3, 1).float().contiguous()
        taps = torch.from_numpy(_compute_weight_gradient(padded.numpy(), upstream.numpy()))
        weight_gradient = torch.empty_like(weight).copy_(taps.permute(2, 0, 1)[:, None])
        return input_gradient, weight_gradient, upstream.sum(dim=(0, 1, 2))


@compile_kernel
def _compute_weight_gradient(padded: np.ndarray, upstream: np.ndarray) -> np.ndarray:
    """The weights' gradient, (7, 7, channels), from channels-last inputs padded left and right."""
    batch_size, height, width, channels = upstream.shape
    total = np.zeros((_KERNEL_SIZE, _KERNEL_SIZE, channels), np.float32)
    taps = np.empty_like(total)
    for image in range(batch_size):
        for block in range(0, channels, LANES):
            first_channel = min(block, channels - LANES)  # The last block overlaps the one before.
            for dy in range(_KERNEL_SIZE):
                t0 = t1 = t2 = t3 = t4 = t5 = t6 = splat(0)
                for y in range(max(0, _PADDING - dy), min(height, height + _PADDING - dy)):
                    row = image * height + y
                    input_row = (row + dy - _PADDING) * (width + 2 * _PADDING)
                    for x in range(width):
                        output_gradient = load(
                            upstream, (row * width + x) * channels + first_channel
                        )
                        offset = (input_row + x) * channels + first_channel
                        t0 += output_gradient * load(padded, offset)
                        t1 += output_gradient * load(padded, offset + channels)
                        t2 += output_gradient * load(padded, offset + 2 * channels)
                        t3 += output_gradient * load(padded, offset + 3 * channels)
                        t4 += output_gradient * load(padded, offset + 4 * channels)
                        t5 += output_gradient * load(padded, offset + 5 * channels)
                        t6 += output_gradient * load(padded, offset + 6 * channels)
                for dx, tap in enumerate((t0, t1, t2, t3, t4, t5, t6)):
                    store(taps, (dy * _KERNEL_SIZE + dx) * channels + first_channel, tap)
        total += taps
    return total
