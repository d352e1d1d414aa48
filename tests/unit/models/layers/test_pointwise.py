import copy

import pytest
import torch
from torch import nn

from limbwise.models.layers.pointwise import remove_pointwise_strides


@pytest.mark.parametrize("size", [(8, 12), (7, 5)])
def test_a_strided_pointwise_convolution_keeps_its_outputs_and_gradients(size):
    reference = nn.Conv2d(3, 8, 1, stride=2)
    rewritten = copy.deepcopy(reference)
    inputs = torch.randn(2, 3, *size, requires_grad=True)
    remove_pointwise_strides(rewritten)
    assert rewritten.stride == (1, 1)
    actual, expected = (
        (outputs := layer(inputs), torch.autograd.grad(outputs.sum(), [inputs, layer.weight]))
        for layer in (rewritten, reference)
    )
    torch.testing.assert_close(actual, expected)
