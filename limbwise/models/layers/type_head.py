"""The head that classifies the type of spatial relation on each directed edge of a part tree."""

import torch
from torch import Tensor, nn

from limbwise.models.tree.relations import Relations

TYPE_SIGMA_CELLS = 0.6
"""The standard deviation of the Gaussian that gives the soft type labels of an offset."""
_UNUSED_TYPE_LOGIT = -1e4


class TypeHead(nn.Linear):
    """One softmax regression per directed edge. Its saved tensors are those of `nn.Linear`.

    The matrix products follow the caller's autocast state. All outputs are float32.
    """

    edges: Tensor
    """(edges, 2): the source part and the neighbour part of each directed edge."""
    means: Tensor
    """(edges, types, 2): each type's mean offset, in cells."""
    mask: Tensor
    """(edges, types): added to the logits; 0 except for an edge's unused type slots."""

    def __init__(self, channels: int, relations: Relations) -> None:
        super().__init__(channels, relations.used.size)
        buffers = {
            "edges": torch.tensor(relations.edges),
            "means": torch.tensor(relations.means, dtype=torch.float32),
            "mask": torch.where(torch.tensor(relations.used), 0, _UNUSED_TYPE_LOGIT),
        }
        for name, value in buffers.items():
            self.register_buffer(name, value, persistent=False)

    def compute_maps(self, features: Tensor) -> Tensor:
        """Log-probabilities at every cell of `features` (batch, rows, columns, channels).

        Returns (batch, edges, types, rows, columns).
        """
        batch_size, rows, columns, _ = features.shape
        bias = self.bias + self.mask.flatten()
        weight = self.weight.expand(batch_size, -1, -1)
        logits = torch.baddbmm(bias[:, None], weight, features.flatten(1, 2).mT).float()
        return logits.view(batch_size, *self.mask.shape, rows, columns).log_softmax(dim=2)

    def compute_logits(self, features: Tensor) -> Tensor:
        """Map `features` (batch, edges, channels), probed at each edge's source part, to logits.

        Returns (edges, types, batch): a softmax over few types is fastest in that layout.
        """
        weight = self.weight.unflatten(0, self.mask.shape)
        bias = self.bias.view_as(self.mask) + self.mask
        return torch.bmm(weight, features.permute(1, 2, 0)).float() + bias[..., None]

    def compute_targets(self, cells: Tensor) -> Tensor:
        """Soft labels (batch, edges, types) for the part positions `cells` (batch, parts, 2).

        An offset between two type means counts towards both. An edge with a NaN part gets zeros.
        """
        offsets = cells[:, self.edges[:, 1]] - cells[:, self.edges[:, 0]]
        squared_distances = (offsets[:, :, None] - self.means).square().sum(dim=-1)
        logits = -0.5 * squared_distances / TYPE_SIGMA_CELLS**2
        return logits.masked_fill(self.mask < 0, -torch.inf).softmax(dim=-1).nan_to_num()

    def compute_loss(self, features: Tensor, targets: Tensor) -> Tensor:
        """The cross-entropy (batch, edges) of `compute_logits(features)` against `targets`."""
        log_probabilities = self.compute_logits(features).log_softmax(dim=1)
        return -(log_probabilities * targets.permute(1, 2, 0)).sum(dim=1).T
