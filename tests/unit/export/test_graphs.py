"""The exported graphs give the models' own results, here under torch."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import limbwise
from limbwise.export.graphs import RcnnGraph
from limbwise.export.resampling import warp_images
from limbwise.media.warping import warp_image
from tests import arena


@given(st.floats(0.1, 3), st.floats(-20, 10), st.floats(-20, 10))
def test_resampling_equals_opencv(scale, x, y):
    image = np.random.default_rng(0).integers(0, 256, (45, 70, 3), np.uint8)
    expected = warp_image(image, np.array([[scale, 0, x], [0, scale, y]]), 24, 16)
    arguments = (
        torch.from_numpy(image)[None],
        torch.tensor([[scale]], dtype=float),
        torch.tensor([[[x, y]]]),
    )
    assert np.abs(warp_images(*arguments, 24, 16)[0].numpy() - expected).max() <= 1


def test_the_graph_gives_every_reported_instance():
    model = limbwise.load(arena.MODEL)
    poses = arena.create_tracks(5)[1]
    images = [arena.draw_frame(poses[:count]) for count in (2, 1, 0)]
    graph = RcnnGraph(model, (arena.WIDTH, arena.HEIGHT), None)
    with torch.no_grad():
        valid, scores, _, keypoints, confidences, _ = graph(torch.from_numpy(np.stack(images)))
    expected = [person for people in model.predict_batch(images) for person in people]
    assert valid.sum(dim=1).tolist() == [2, 1, 0]
    np.testing.assert_allclose(keypoints[valid], [p.keypoints for p in expected], atol=0.1)
    np.testing.assert_allclose(confidences[valid], [p.keypoint_scores for p in expected], atol=0.02)
    np.testing.assert_allclose(scores[valid], [p.score for p in expected], atol=0.02)


def test_a_model_of_an_earlier_format_needs_a_size(tmp_path):
    with pytest.raises(limbwise.LimbwiseError, match="--size"):
        limbwise.export_model(arena.MODEL.with_name("rcnn-v2"), tmp_path / "a.onnx")
