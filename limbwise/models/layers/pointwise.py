"""A workaround for strided 1x1 convolutions with few input channels.

On the CPU, PyTorch's backward pass for them corrupts the heap if the input is channels-last.
FastViT and MobileOne start with such a layer.
"""

from functools import partial

from torch import Tensor, nn

_MIN_SAFE_CHANNELS = 16  # The number of float32 values in an AVX-512 vector.


def remove_pointwise_strides(network: nn.Module) -> None:
    """Subsample the input of each such layer instead. Parameters and outputs stay the same."""
    for layer in network.modules():
        if (
            isinstance(layer, nn.Conv2d)
            and (layer.kernel_size, layer.padding) == ((1, 1), (0, 0))
            and layer.stride != (1, 1)
            and layer.in_channels // layer.groups < _MIN_SAFE_CHANNELS
        ):
            layer.register_forward_pre_hook(partial(_subsample_input, layer.stride))
            layer.stride = (1, 1)


def _subsample_input(stride: tuple[int, ...], _: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0][..., :: stride[0], :: stride[1]]
