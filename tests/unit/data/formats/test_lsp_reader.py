"""The LSP skeleton, its label conventions and its occlusion flags."""

import numpy as np
import pytest
import scipy.io

from limbwise.data.formats.lsp import SKELETON, to_observer_centric
from limbwise.data.read_context import ReadContext
from limbwise.models.tree.parts import PartTree
from limbwise.structures.sample import Visibility
from limbwise.structures.transforms import create_similarity, transform_points, transform_pose
from tests.helpers import read_split


@pytest.fixture
def samples(scenes):
    return read_split(scenes / "lsp", "train", ReadContext("person")).samples


def test_the_part_tree_equals_the_published_one():
    tree = PartTree(SKELETON)
    published = [*range(7), 3, *range(8, 14), 2, *range(15, 19), 15, *range(20, 26)]
    assert (tree.parents + 1).tolist() == published
    assert tree.mirror.tolist() == [0, 1, *range(14, 26), *range(2, 14)]
    pose = np.random.default_rng(0).normal(size=(14, 2))
    shoulder, hip = pose[SKELETON.get_indices("right_shoulder", "right_hip")]
    np.testing.assert_allclose(tree.locate(pose)[7], (2 * shoulder + hip) / 3)
    np.testing.assert_array_equal(tree.locate(pose)[tree.keypoint_parts], pose)


@pytest.mark.parametrize("degrees", [0, 90, 200])
def test_observer_centric_swaps_legs_and_arms_separately(samples, degrees):
    pose = transform_points(
        create_similarity(np.zeros(2), np.zeros(2), 1, degrees), samples[0].pose
    )
    legs = [5, 4, 3, 2, 1, 0, *range(6, 14)]
    arms = [*range(6), 11, 10, 9, 8, 7, 6, 12, 13]
    variants = np.stack([pose, pose[legs], pose[arms], pose[legs][arms]])
    np.testing.assert_array_equal(to_observer_centric(variants), [pose] * 4)


def test_a_mirrored_pose_stays_observer_centric(samples):
    mirrored = transform_pose(
        create_similarity(np.zeros(2), np.zeros(2), 1, mirror=True), samples[0].pose, SKELETON
    )
    np.testing.assert_array_equal(to_observer_centric(mirrored[None])[0], mirrored)
    assert mirrored[0, 0] == -samples[0].pose[5, 0]


@pytest.mark.parametrize(("labels", "occluded_index"), [("person", 0), ("observer", 5)])
def test_an_occlusion_flag_stays_with_its_position(samples, tmp_path, labels, occluded_index):
    crossed_pose = samples[0].pose[[5, 4, 3, 2, 1, 0, *range(6, 14)]]
    values = np.column_stack([crossed_pose + 1, np.arange(14) == 0])
    scipy.io.savemat(tmp_path / "joints.mat", {"joints": np.stack([values] * 2).T})
    (person,) = read_split(tmp_path, "train", ReadContext(labels)).samples[0].people
    expected = np.full(14, Visibility.VISIBLE)
    expected[occluded_index] = Visibility.OCCLUDED
    np.testing.assert_array_equal(person.visibility, expected)
    np.testing.assert_allclose(person.keypoints[occluded_index], crossed_pose[0])
