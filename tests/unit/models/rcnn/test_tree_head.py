"""The R-CNN's IDPR head, on heatmaps whose maximum belongs to another person."""

import numpy as np
import torch
from torch import tensor

from limbwise.models.rcnn.config import PoseTree
from limbwise.models.rcnn.heads.heatmap import HeatmapGrid, HeatmapOutputs
from limbwise.models.rcnn.heads.tree import TreeHead, TreeHeadConfig
from limbwise.models.rcnn.padding import PaddedBoxes
from limbwise.structures.skeleton import Bone, Skeleton
from limbwise.trainers.svm.structured import create_hand_set_tree

ARM = Skeleton(keypoints=("elbow", "wrist"), bones=(Bone("elbow", "wrist"),))
# The wrist is six cells to either side of the elbow.
TREE = PoseTree(skeleton=ARM, counts=(2, 2), means=(((-6, 0), (6, 0)),) * 2)
BOX = [0.0, 0, 140, 140]
GRID = HeatmapGrid()


def create_heatmap(box, *peaks):
    x, y = GRID.compute_cell_centres(tensor(box)).T
    logits = [height - ((x - px) ** 2 + (y[:, None] - py) ** 2) / 72 for px, py, height in peaks]
    return torch.stack(logits).logsumexp(dim=0).flatten().log_softmax(dim=0).view(28, 28)


@torch.no_grad()
def decode_wrists(boxes, scores, heatmaps):
    """The x of each region's wrist: from its heatmap alone, and from the tree."""
    head = TreeHead(TreeHeadConfig(), 4, TREE, GRID)
    head.types.bias.zero_()
    boxes = tensor(boxes)
    heatmaps = torch.stack([torch.stack(pair) for pair in heatmaps])
    keypoints, peaks = GRID.decode_heatmaps(heatmaps, boxes)
    hidden = torch.zeros(len(boxes), 4, 14, 14)
    rows = torch.arange(len(boxes))[None]
    outputs = HeatmapOutputs(keypoints[None], peaks[None], hidden, heatmaps, rows)
    regions = PaddedBoxes(boxes[None], rows >= 0)
    tree = create_hand_set_tree(TREE.relations, 0.03)
    tree_keypoints, _ = head.decode_poses(tree, outputs, regions, tensor([scores]), len(boxes))
    return keypoints[:, 1, 0].numpy(), tree_keypoints[0, :, 1, 0].numpy()


def test_a_higher_wrist_peak_too_far_from_the_elbow_is_rejected():
    heatmaps = create_heatmap(BOX, (40, 40, 0)), create_heatmap(BOX, (76, 40, 0), (120, 125, 1))
    np.testing.assert_allclose(decode_wrists([BOX], [0.9], [heatmaps]), [[120], [76]], atol=2)


def test_an_ambiguous_wrist_is_assigned_to_the_higher_scoring_person():
    other = [80.0, 0, 220, 140]
    bimodal = create_heatmap(BOX, (70, 70, 0)), create_heatmap(BOX, (34, 70, 0), (106, 70, 0.5))
    unimodal = create_heatmap(other, (142, 70, 0)), create_heatmap(other, (106, 70, 0))
    wrists = decode_wrists([BOX, other], [0.6, 0.9], [bimodal, unimodal])
    np.testing.assert_allclose(wrists, [[106, 106], [34, 106]], atol=2)


def test_the_loss_trains_a_type_in_the_cell_where_the_tree_reads_it():
    head = TreeHead(TreeHeadConfig(), 196, TREE, GRID)
    torch.nn.init.zeros_(head.types.weight)
    torch.nn.init.zeros_(head.types.bias)
    hidden = torch.eye(196).view(1, 196, 14, 14)
    boxes = tensor([BOX])
    keypoints = tensor([[[40.0, 100], [76, 100]]])

    def compute_loss(labelled):
        return head.compute_region_losses(hidden, boxes, keypoints, tensor([labelled]))["tree"]

    compute_loss([True, True]).backward()
    with torch.no_grad():
        head.types.weight -= 20 * head.types.weight.grad
        (maps,) = head.compute_score_maps(hidden, torch.zeros(1, 2, 28, 28))
    (elbow_x, y), (wrist_x, _) = GRID.convert_to_cells(keypoints, boxes)[0].round().long()
    assert np.exp([maps.types[0, 0, y, wrist_x], maps.types[1, 1, y, elbow_x]]).min() > 0.99
    assert compute_loss([True, False]) == 0
