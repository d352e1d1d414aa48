import numpy as np
import torch
from scipy.special import softmax

from limbwise.models.layers.type_head import TYPE_SIGMA_CELLS, TypeHead
from limbwise.models.tree.relations import Relations

RELATIONS = Relations(
    np.array([-1, 0, 1]), np.array([3, 2, 1, 3]), np.random.default_rng(0).normal(size=(4, 3, 2))
)


def test_targets_are_a_gaussian_softmax_and_zero_for_unlabelled_parts():
    cells = np.random.default_rng(1).normal(size=(2, 3, 2))
    expected = softmax(-0.5 * (RELATIONS.compute_distances(cells) / TYPE_SIGMA_CELLS) ** 2, axis=-1)
    cells[1, 2] = np.nan
    expected[1, 2:] = 0
    actual = TypeHead(5, RELATIONS).compute_targets(torch.tensor(cells).float())
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@torch.no_grad()
def test_the_loss_is_the_cross_entropy_of_the_maps_at_the_probed_cell():
    torch.manual_seed(0)
    head = TypeHead(5, RELATIONS)
    features = torch.randn(2, 6, 7, 5)
    maps = head.compute_maps(features)
    assert maps.exp()[:, ~RELATIONS.used].max() == 0

    targets = head.compute_targets(torch.randn(2, 3, 2))
    probed = features[:, None, 4, 1].expand(-1, 4, -1)
    expected = -(targets * maps[..., 4, 1]).sum(dim=-1)
    torch.testing.assert_close(head.compute_loss(probed, targets), expected)
