"""Both implementations of batched NMS against torchvision's, image by image."""

import pytest
import torch
from torchvision.ops import batched_nms

from limbwise.models.rcnn.nms import apply_nms, apply_nms_with_static_shapes


@pytest.mark.parametrize("implementation", [apply_nms, apply_nms_with_static_shapes])
@pytest.mark.parametrize("category_count", [1, 3])
@pytest.mark.parametrize("max_count", [10, 500])
def test_nms_is_greedy_and_ignores_padding(implementation, category_count, max_count):
    torch.manual_seed(0)
    corners = 60 * torch.rand(4, 120, 2)
    boxes = torch.cat([corners, corners + 40 * torch.rand(4, 120, 2)], dim=2)
    boxes[:, 0] = 5  # An empty box has an undefined IoU with itself.
    # With descending scores, each of these boxes suppresses only the next.
    boxes[1] = torch.tensor([0.0, 0, 10, 10]) + torch.arange(120)[:, None] * torch.tensor(
        [3, 0] * 2
    )
    scores = torch.rand(4, 120).round(decimals=2)
    scores[1] = torch.linspace(1, 0, 120)
    valid = torch.rand(4, 120) < torch.tensor([[1], [1], [0.3], [0]])
    categories = torch.randint(category_count, (4, 120))

    result = implementation(
        boxes, scores, valid, 0.45, max_count, categories if category_count > 1 else None
    )
    for image, mask in enumerate(valid):
        kept = batched_nms(boxes[image, mask], scores[image, mask], categories[image, mask], 0.45)
        expected = mask.nonzero()[kept[:max_count], 0]
        assert result.indices[image, result.valid[image]].tolist() == expected.tolist()
