"""The heads' losses against the paper's equations, and their decoding."""

import math

import pytest
import torch
import torchvision
from torch import tensor

from limbwise.models.rcnn.coordinates import denormalise_points, normalise_points
from limbwise.models.rcnn.heads.action import compute_action_loss
from limbwise.models.rcnn.heads.box import compute_box_loss
from limbwise.models.rcnn.heads.classification import compute_detection_loss
from limbwise.models.rcnn.heads.heatmap import HeatmapGrid
from limbwise.models.rcnn.heads.pose_regression import compute_pose_loss
from limbwise.models.rcnn.heads.proposal import ProposalOutputs


def test_detection_loss_is_equation_1():
    logits = tensor([[0.2, 0.8], [0.6, 0.4]]).log()
    losses = compute_detection_loss(logits, tensor([1, 0]), tensor([True]))
    torch.testing.assert_close(losses, -tensor([0.8, 0.6]).log())


def test_a_negative_may_be_in_a_category_that_is_not_labelled_exhaustively():
    logits = tensor([[0.5, 0.2, 0.3]]).log()
    loss = compute_detection_loss(logits, tensor([0]), tensor([True, False]))
    assert loss.item() == pytest.approx(-math.log(0.8))


def test_pose_loss_is_equation_2():
    region = tensor([[10.0, 20, 30, 60]])  # Its centre is (20, 40), its size 20 by 40.
    target = normalise_points(tensor([[[30.0, 40], [20, 20], [999, 999]]]), region)
    torch.testing.assert_close(target[0, :2], tensor([[0.5, 0], [0, -0.5]]))
    predicted = tensor([[[0.2, 0.4], [0, 0], [0, 0]]])
    loss = compute_pose_loss(predicted, target, tensor([[True, True, False]]))
    assert loss.item() == pytest.approx((0.3**2 + 0.4**2 + 0.5**2) / 3)


def test_action_loss_is_equation_3():
    loss = compute_action_loss(tensor([[0.1, 0.6, 0.3]]).log() + 5, tensor([[0.0, 0, 1]]))
    assert loss.item() == pytest.approx(-math.log(0.3), rel=1e-5)


def test_box_loss_equals_torchvisions():
    torch.manual_seed(0)
    first, second = (torch.rand(200, 2, 2).cumsum(dim=1).flatten(1) for _ in range(2))
    expected = torchvision.ops.generalized_box_iou_loss(first, second)
    torch.testing.assert_close(compute_box_loss(first, second), expected)


@pytest.mark.parametrize("seed", range(5))
def test_training_proposals_equal_those_of_greedy_nms(seed):
    torch.manual_seed(seed)
    corners = 60 * torch.rand(1, 300, 2)
    boxes = torch.cat([corners, corners + 30 + 30 * torch.rand(1, 300, 2)], dim=2)
    outputs = ProposalOutputs(torch.randn(1, 300, 1), boxes, boxes)
    frames = tensor([[0.0, 0, 200, 200]])
    expected, _ = outputs.select_proposals(frames, 40)
    torch.testing.assert_close(outputs.select_training_proposals(frames, 40), expected.boxes)


def test_the_heatmap_that_minimises_the_loss_decodes_to_its_keypoint():
    grid = HeatmapGrid()
    boxes = tensor([[40.0, 10, 100, 150]])
    keypoints = denormalise_points(tensor([[[0.13, -0.31], [-0.45, 0.2]]]), boxes)
    heatmaps = torch.zeros(1, 2, 28, 28, requires_grad=True)
    loss = grid.compute_loss(heatmaps, boxes, keypoints, tensor([[True, True]]))
    (target,) = torch.autograd.grad(-2 * loss.sum(), heatmaps)
    points, confidence = grid.decode_heatmaps(target.log(), boxes)
    torch.testing.assert_close(points, keypoints, atol=0.3, rtol=0)
    assert confidence.min() > 0.95
