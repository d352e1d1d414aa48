"""The linear SVM layers and the context features."""

import numpy as np
import torch
from torch import tensor

from limbwise.models.rcnn.scoring import LinearSvm, compute_context_features, score_nearby_objects


def test_class_margins_equal_each_rows_dot_product_with_its_features():
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(3, 7))
    common = rng.standard_normal((5, 4), np.float32)
    specific = rng.standard_normal((5, 3, 2), np.float32)
    expected = [np.c_[common, specific[:, c], np.ones(5)] @ weights[c] for c in range(3)]
    margins = LinearSvm(weights).compute_class_margins(tensor(specific), tensor(common))
    np.testing.assert_allclose(margins.T, expected, atol=1e-5)


def test_context_holds_the_other_peoples_best_scores_and_overlapping_objects():
    people = tensor([[0.0, 0, 10, 10], [100, 0, 110, 10], [200, 0, 210, 10]])
    boxes = tensor([[8.0, 0, 18, 10], [9, 0, 19, 10], [100, 0, 110, 10]])  # IoU 0.11, 0.05, 1.
    objects = score_nearby_objects(people, boxes, tensor([[0.3], [0.9], [0.6]]))
    scores = tensor([[0.9, 0.1], [0.2, 0.8], [0.4, 0.6]])
    torch.testing.assert_close(
        compute_context_features(scores, objects)[:, 0, 1:],
        tensor([[0.4, 0.8, 0.3], [0.9, 0.6, 0.6], [0.9, 0.8, 0]]),
    )
    assert compute_context_features(scores[:1], objects[:1])[0, 1, 1:3].tolist() == [0, 0]
    assert compute_context_features(scores[:0], objects[:0]).shape == (0, 2, 4)
