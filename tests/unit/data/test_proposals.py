"""Selective search and proposal files."""

import numpy as np
import pytest
import scipy.io

from limbwise.data.proposals import find_proposal_file, read_proposals, run_selective_search
from limbwise.errors import LimbwiseError
from limbwise.media.images import read_image
from limbwise.structures.boxes import compute_iou
from limbwise.structures.sample import stack_boxes
from tests.helpers import read_split


def test_both_kinds_of_proposal_file_give_the_same_box(tmp_path):
    scipy.io.savemat(tmp_path / "a_boxes.mat", {"boxes": np.array([[10, 0, 29, 4]], np.uint16)})
    scipy.io.savemat(tmp_path / "b.mat", {"boxes": [[1, 11, 5, 30]]})
    for name, layout in (("a.jpg", "selective_search"), ("b.jpg", "mcg")):
        assert read_proposals(find_proposal_file(tmp_path, tmp_path / name), layout).tolist() == [
            [10, 0, 30, 5]
        ]
    with pytest.raises(LimbwiseError, match=r"neither c\.mat"):
        find_proposal_file(tmp_path, tmp_path / "c.jpg")


def test_selective_search_repeats_its_order_and_finds_figures(groups):
    sample = read_split(groups / "coco", "val").samples[0]
    first, second = (run_selective_search(read_image(sample.path)) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert compute_iou(stack_boxes(sample.people), first).max() > 0.5
