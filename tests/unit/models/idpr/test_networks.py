import numpy as np
import pytest
import torch
from torch import nn

from limbwise.data.formats.lsp import SKELETON
from limbwise.errors import LimbwiseError
from limbwise.models.idpr.dense_network import DenseNetwork, DenseNetworkConfig
from limbwise.models.idpr.patch_network import JointLabels, PatchNetwork, PatchNetworkConfig
from limbwise.models.layers.backbones import check_dense_backbone
from limbwise.models.tree.parts import PartTree
from limbwise.models.tree.relations import Relations
from limbwise.models.tree.weights import TreeWeights

STAR = Relations(np.array([-1, 0, 0, 0]), np.array([2, 3, 1, 2, 3, 2]), np.zeros((6, 3, 2)))


def create_random_image(*shape):
    generator = torch.Generator().manual_seed(0)
    return torch.randint(256, (*shape, 3), dtype=torch.uint8, generator=generator)


@pytest.fixture
def patch_network():
    torch.manual_seed(0)
    return PatchNetwork(PatchNetworkConfig(kind="patch", channels=16, hidden=32), STAR).eval()


def test_lsp_has_the_papers_class_and_weight_counts():
    relations = Relations(PartTree(SKELETON).parents, np.full(50, 13), np.zeros((50, 13, 2)))
    assert len(JointLabels(relations)) == 9699
    assert len(TreeWeights(relations).vector) == 2677


def test_the_converted_network_equals_the_original_on_a_patch(patch_network):
    patch = create_random_image(36, 36)
    original = patch_network.classify(patch[None], torch.ones(1, 2, 32))
    converted = patch_network.fc8(patch_network.compute_dense_features(patch))
    assert converted.shape == (1, 1, len(patch_network.labels))
    torch.testing.assert_close(converted[0], original)


@torch.no_grad()
def test_patch_marginals_sum_the_joint_classes(patch_network):
    image = create_random_image(80, 12)
    parts, types = patch_network.compute_score_maps(image)
    assert parts.shape == (4, 20, 3)

    padded = nn.functional.pad(image, (0, 0, 16, 16, 16, 16), value=128)
    joint = patch_network.fc8(patch_network.compute_dense_features(padded)).softmax(dim=-1)[17, 1]
    type_combinations = [np.array(indices) for indices in np.ndindex(*STAR.counts)]
    for edge, (source, _) in enumerate(STAR.edges):
        for type_index in range(STAR.counts[edge]):
            classes = {
                patch_network.labels.get_label(source, pose)
                for pose in type_combinations
                if pose[edge] == type_index
            }
            actual = (parts[source, 17, 1] + types[edge, type_index, 17, 1]).exp()
            torch.testing.assert_close(actual, joint[list(classes)].sum())


@torch.no_grad()
def test_dense_losses_agree_with_the_score_maps():
    torch.manual_seed(0)
    config = DenseNetworkConfig(backbone="test_convnext", channels=8)
    network = DenseNetwork(config, STAR, pretrained=False)
    image = create_random_image(64, 96)
    parts, types = network.compute_score_maps(network.encode(image[None])[0])
    cells = torch.tensor([[10.0, 6], [17, 8], [5, 7], [-10, -10]])
    losses = network(image[None], cells[None], cells[None].long())

    y, x = torch.meshgrid(torch.arange(16), torch.arange(24), indexing="ij")
    part_loss = 0
    for part in range(3):
        target = torch.exp(-((x - cells[part, 0]) ** 2 + (y - cells[part, 1]) ** 2) / 2).flatten()
        part_loss += nn.functional.cross_entropy(parts[part].flatten(), target / target.sum())
    # All type means of STAR are equal, so each edge's target is uniform over its types.
    x, y = cells.long().T
    type_loss = -sum(
        types[edge, : STAR.counts[edge], y[source], x[source]].mean()
        for edge, (source, _) in enumerate(STAR.edges)
        if source < 3
    )
    torch.testing.assert_close(losses["part"][0], part_loss / 4)
    torch.testing.assert_close(losses["type"][0], type_loss / 6)
    assert types.exp()[torch.from_numpy(~STAR.used)].max() == 0


@pytest.mark.parametrize(
    ("name", "message"), [("convnext_ato", "convnext_atto"), ("alexnet", "fixed stride")]
)
def test_an_unusable_backbone_is_rejected(name, message):
    with pytest.raises(LimbwiseError, match=message):
        check_dense_backbone(name)
