import copy

import pytest
import torch
from torch import nn

from limbwise.models.layers.depthwise import replace_depthwise_layers


@pytest.mark.parametrize("shape", [(2, 40, 9, 13), (1, 16, 2, 1), (3, 33, 7, 7)])
def test_depthwise_gradients_equal_those_of_torch(shape):
    torch.manual_seed(0)
    reference = nn.Conv2d(shape[1], shape[1], 7, padding=3, groups=shape[1])
    replaced = copy.deepcopy(reference)
    replace_depthwise_layers(replaced)
    assert type(replaced) is not nn.Conv2d
    inputs = torch.randn(shape, requires_grad=True)
    upstream = torch.randn(shape)
    actual, expected = (
        torch.autograd.grad(layer(inputs), [inputs, *layer.parameters()], upstream)
        for layer in (replaced, reference)
    )
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
