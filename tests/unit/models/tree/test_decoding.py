from types import SimpleNamespace

import numpy as np
import pytest

from limbwise.models.tree.decoding import (
    compute_confidences,
    constrain_level,
    find_best_poses,
    find_distinct_poses,
    locate_parts_independently,
    smooth_parts,
    suppress_overlaps,
)
from limbwise.models.tree.grid import Level, ScoreMaps
from limbwise.models.tree.model import TreeModel
from limbwise.models.tree.relations import Relations
from limbwise.models.tree.solver import solve_levels
from limbwise.models.tree.weights import TreeWeights

# The second part is four cells below the first.
RELATIONS = Relations(np.array([-1, 0]), np.array([1, 1]), np.array([[[0.0, -4]], [[0, 4]]]))
TREE = TreeModel(
    RELATIONS, TreeWeights.create_constant(RELATIONS, evidence=1, quadratic=0.3).vector
)


def create_level(*peaks, zoom=1):
    parts = np.full((2, 30, 60), -20, np.float32)
    y, x = np.mgrid[:30, :60]
    for part, px, py, height in peaks:
        parts[part] = np.maximum(parts[part], height - 2 * ((x - px) ** 2 + (y - py) ** 2))
    return Level(ScoreMaps(parts, np.zeros((2, 1, 30, 60), np.float32)), np.eye(2, 3) / zoom)


def find_best_pose(tree, levels):
    return find_best_poses(solve_levels(tree, levels))[0]


def test_the_tree_ignores_a_stronger_peak_at_an_improbable_offset():
    levels = [create_level((0, 10, 10, -1), (1, 10, 14, -3), (1, 50, 5, 0))]
    np.testing.assert_allclose(
        find_best_pose(TREE, levels).parts, [[41.5, 41.5], [41.5, 57.5]], atol=1e-3
    )
    np.testing.assert_allclose(locate_parts_independently(levels)[1], [201.5, 21.5], atol=1e-3)


def test_the_best_level_is_selected_and_refined_between_cells():
    levels = [
        create_level((0, 5, 5, -5), (1, 5, 9, -5)),
        create_level((0, 20.3, 10, 0), (1, 20.3, 14, 0), zoom=0.5),
    ]
    np.testing.assert_allclose(
        find_best_pose(TREE, levels).parts[0], [2 * 82.7, 2 * 41.5], atol=0.4
    )


@pytest.mark.parametrize(("threshold", "expected"), [(-10, [10, 40]), (-3, [10]), (5, [10])])
def test_further_people_must_be_distinct_and_pass_the_threshold(threshold, expected):
    people = create_level((0, 10, 10, -1), (1, 10, 14, -1), (0, 40, 10, -2), (1, 40, 14, -2))
    poses = find_best_poses(solve_levels(TREE, [people, people]), count=5, threshold=threshold)
    assert [round((pose.parts[0, 0] - 1.5) / 4) for pose in poses] == expected


@pytest.mark.parametrize(("shift", "kept"), [(6.9, 1), (7.1, 2)])
def test_one_overlapping_part_suppresses_a_pose(shift, kept):
    first = SimpleNamespace(score=2, parts=np.array([[0.0, 0], [-100, 100]]), box_pixels=10)
    second = SimpleNamespace(score=1, parts=np.array([[shift, 0], [100, -100]]), box_pixels=10)
    assert [pose.score for pose in suppress_overlaps([second, first])] == [2, 1][:kept]


def test_n_best_poses_differ_in_a_part_and_ambiguity_lowers_confidence():
    # The second part has two positions that fit the first equally well.
    levels = [
        create_level(
            (0, 20, 10, 0), (1, 17, 14, 0), (1, 23, 14, -0.2), (0, 45, 10, -4), (1, 45, 14, -4)
        )
    ]
    poses = find_distinct_poses(levels, TREE, np.array([0, 1]), 3)
    cells = [pose.cells.tolist() for pose in poses]
    assert cells == [[[19, 10], [17, 14]], [[20, 10], [22, 14]], [[45, 10], [45, 14]]]
    assert poses[0].score > poses[1].score > poses[2].score == pytest.approx(-8)
    assert 0.5 < compute_confidences(poses[0])[1] < 0.6
    assert compute_confidences(poses[2]).min() > 0.9


def test_smoothing_averages_nearby_peaks_and_ignores_distant_ones():
    peaks = (0, 20, 10, 0), (1, 19, 14, 0), (1, 21, 14, -0.01), (0, 45, 10, -1), (1, 45, 14, -1)
    pose = find_best_pose(TREE, [create_level(*peaks)])
    assert pose.cells[1].tolist() == [19, 14]
    np.testing.assert_allclose(smooth_parts(pose), [[81.5, 41.5], [81.5, 57.5]], atol=0.2)


def test_constraining_one_part_moves_the_whole_pose():
    people = create_level((0, 10, 10, 0), (1, 10, 14, 0), (0, 40, 10, -5), (1, 40, 14, -5))
    pose = find_best_pose(
        TREE, [constrain_level(people, np.array([1]), np.array([161, 57, 161, 57]))]
    )
    np.testing.assert_allclose(pose.parts, [[161.5, 41.5], [161.5, 57.5]], atol=0.01)
