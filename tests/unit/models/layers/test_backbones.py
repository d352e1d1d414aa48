import pytest
import torch

from limbwise.errors import LimbwiseError
from limbwise.models.layers.backbones import Backbone, check_backbone_name


def test_batch_norm_statistics_stay_frozen():
    backbone = Backbone("test_resnet", False, 4).train()
    batch = 255 * torch.rand(4, 32, 32, 3)
    torch.testing.assert_close(
        backbone(batch)[-1][:1], backbone(batch[:1])[-1], atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("name", ["fastvit_t8", "hrnet_w18_small"])
def test_every_trainable_backbone_parameter_gets_a_gradient(name):
    backbone = Backbone(name, False, 8).to(memory_format=torch.channels_last)
    for shape in ((2, 64, 64), (1, 96, 160)):
        sum(feature_map.mean() for feature_map in backbone(255 * torch.rand(*shape, 3))).backward()
    trained = [parameter for parameter in backbone.parameters() if parameter.requires_grad]
    assert len(trained) > 100
    assert all(parameter.grad.isfinite().all() for parameter in trained)


def test_a_fixed_size_backbone_is_rejected_unless_inputs_have_that_size():
    check_backbone_name("levit_128s", input_pixels=224)
    with pytest.raises(LimbwiseError, match="'levit_128s' cannot process an image of"):
        check_backbone_name("levit_128s")
