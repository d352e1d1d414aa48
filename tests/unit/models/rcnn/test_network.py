"""The R-CNN's region assignment, loss weights and region features."""

import pytest
import torch
import torchvision
from torch import tensor

from limbwise.models.rcnn.config import LossWeights
from limbwise.models.rcnn.network import Rcnn
from limbwise.models.rcnn.pooling import roi_align
from limbwise.models.rcnn.targets import IGNORED, Targets, assign_regions, sample_regions
from tests.unit.models.rcnn.factories import WARPED, create_architecture

REGIONS = tensor([*([0.0, 0, width, 10] for width in (29, 31, 49, 51, 69, 71)), [210, 10, 220, 20]])


def create_targets(exhaustive=True, has_pose=True, has_action=True, width=100.0):
    return Targets(
        boxes=tensor([[0, 0, width, 10], [200, 0, 300, 100], [0, 0, 0, 0]]),
        classes=tensor([1, IGNORED, 0]),
        keypoints=torch.full((3, 14, 2), 5.0),
        labelled=tensor([has_pose, False, False])[:, None].expand(3, 14),
        actions=tensor([[float(has_action), 0], [0, 0], [0, 0]]),
        exhaustive_categories=tensor([exhaustive, False]),
    )


def run_training_pass(targets, weights=None):
    torch.manual_seed(0)
    network = Rcnn(create_architecture(weights), pretrained=False, regions_per_image=8)
    images = torch.randint(256, (1, 64, 128, 3))
    frames = tensor([[0.0, 0, 128, 64]])
    labels = {name: value[None] for name, value in targets._asdict().items()}
    return network, network(images, frames, REGIONS[None], torch.rand(1, 100), **labels)


def test_iou_thresholds_are_the_papers():
    assignment = assign_regions(REGIONS, create_targets())
    assert assignment.negative.tolist() == [1, 0, 0, 0, 0, 0, 0]  # The last is inside a crowd.
    assert assignment.positive.tolist() == assignment.has_pose.tolist() == [0, 0, 0, 1, 1, 1, 0]
    assert assignment.has_action.tolist() == [0, 0, 0, 0, 0, 1, 0]
    assert sample_regions(assignment, torch.linspace(0, 0.9, 7), 4).tolist() == [3, 4, 0, 5]


def test_missing_labels_are_masked_out_of_the_losses():
    targets = create_targets(exhaustive=False, has_pose=False, has_action=False)
    assignment = assign_regions(REGIONS, targets)
    assert not (assignment.negative | assignment.has_pose | assignment.has_action).any()
    assert assignment.positive.any()


def test_lambdas_weight_the_losses_as_in_equation_5():
    targets = create_targets()
    _, unweighted = run_training_pass(targets, LossWeights(detection=1, pose=1, action=1))
    _, weighted = run_training_pass(targets, LossWeights(detection=2, pose=3, action=5))
    ratios = {name: (weighted[name] / unweighted[name]).item() for name in unweighted}
    assert ratios == pytest.approx(
        {"detection": 2, "box": 2, "pose": 3, "heatmap": 3, "action": 5, "proposal": 1}
    )
    _, losses = run_training_pass(targets, LossWeights(detection=0, pose=0))
    assert losses.keys() == {"action", "proposal"}


def test_an_image_without_targets_gives_every_parameter_a_zero_gradient():
    targets = create_targets(exhaustive=False, width=0.0)._replace(classes=tensor([0, 0, 0]))
    network, losses = run_training_pass(targets)
    total = sum(losses.values()).sum()
    total.backward()
    assert total == 0
    assert all(p.grad is not None and not p.grad.any() for p in network.parameters())


def test_pooling_equals_torchvisions_roi_align():
    torch.manual_seed(0)
    features = torch.randn(2, 20, 30, 5)
    corners = 8 + 60 * torch.rand(2, 70, 2)
    boxes = torch.cat([corners, corners + 2 + 80 * torch.rand(2, 70, 2)], dim=2)
    expected = torchvision.ops.roi_align(
        features.permute(0, 3, 1, 2), list(boxes), 7, 1 / 8, 32, aligned=True
    )
    pooled = roi_align(features, boxes, 8, 7).flatten(0, 1)
    torch.testing.assert_close(pooled, expected.permute(0, 2, 3, 1), atol=2e-3, rtol=0)


@pytest.mark.parametrize("image_count", [1, 2])
def test_warping_resizes_a_region_and_its_context_to_a_square(image_count):
    network = Rcnn(create_architecture(**WARPED), pretrained=False)
    images = torch.zeros(image_count, 200, 300, 3)
    images[-1, 40:160, 100:130] = 255
    boxes = tensor([[100.0, 40, 130, 160]])
    (crop,) = network.features.warp_regions(images, tensor([image_count - 1]), boxes)
    inside = (crop[..., 0] > 127).nonzero()
    assert (inside.amin(dim=0).tolist(), inside.amax(dim=0).tolist()) == ([16, 16], [207, 207])
