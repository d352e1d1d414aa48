"""Inference is exact: against enumeration, and against the lower-envelope algorithm."""

import itertools

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from benchmarks import envelope_baseline
from limbwise.errors import LimbwiseError
from limbwise.models.tree.grid import ScoreMaps
from limbwise.models.tree.model import TreeModel
from limbwise.models.tree.weights import compute_pose_features
from tests.helpers import create_random_maps, create_random_tree


def enumerate_scores(tree, maps, bonus, allowed):
    """The paper's score function, evaluated on every pose: the maximum by part and cell."""
    weights = tree.weights
    relations = tree.relations
    parts, height, width = maps.parts.shape
    cells = np.array(list(itertools.product(range(height * width), repeat=parts)))
    y, x = np.divmod(cells, width)
    unary = weights.parts[:, None, None] * maps.parts + bonus
    scores = weights.bias + unary[np.arange(parts), y, x].sum(axis=1)
    for edge, (i, j) in enumerate(relations.edges):
        options = []
        for type_index in np.flatnonzero(allowed[edge]):
            dx = x[:, j] - x[:, i] - relations.means[edge, type_index, 0]
            dy = y[:, j] - y[:, i] - relations.means[edge, type_index, 1]
            spring = weights.springs[edge, type_index] @ [dx * dx, dx, dy * dy, dy]
            options.append(
                weights.types[edge] * maps.types[edge, type_index, y[:, i], x[:, i]] - spring
            )
        scores += np.max(options, axis=0)
    table = scores.reshape([height * width] * parts)
    best = [
        np.moveaxis(table, part, 0).reshape(height, width, -1).max(axis=-1) for part in range(parts)
    ]
    return np.array(best)


@pytest.mark.parametrize("seed", range(30))
def test_equals_brute_force(seed):
    rng = np.random.default_rng(seed)
    tree = create_random_tree(rng, parts=rng.integers(2, 5), most_types=3)
    maps = create_random_maps(rng, tree.relations, *rng.integers(1, 5, 2))
    bonus = rng.normal(size=maps.parts.shape) * (seed % 2)
    allowed = tree.relations.used.copy()
    allowed[:, 1:] &= rng.random(allowed[:, 1:].shape) < 0.7

    solution = tree.solve(maps, bonus, allowed)
    expected = enumerate_scores(tree, maps, bonus, allowed)
    np.testing.assert_allclose(solution.root_scores, expected[0], rtol=1e-5, atol=1e-4)
    np.testing.assert_allclose(solution.max_marginals, expected, rtol=1e-5, atol=1e-3)
    assert allowed[np.arange(len(allowed)), solution.backtrack_pose()[1]].all()


@pytest.mark.parametrize("texture", ["noise", "smooth", "spike", "ramp", "flat"])
@pytest.mark.parametrize("stiffness", [0.002, 0.1, 5])
def test_pruning_changes_no_score(texture, stiffness):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        tree = create_random_tree(
            rng, 3, rng.integers(1, 16), stiffness, reach=rng.choice([1, 6, 60])
        )
        height, width = rng.integers(1, 70, 2)
        parts, types = create_random_maps(
            rng, tree.relations, height, width, 2.0 * (texture != "flat")
        )
        if texture != "noise":
            parts, types = (gaussian_filter(3 * maps, 3, axes=(-2, -1)) for maps in (parts, types))
        if texture == "spike":
            parts[:, rng.integers(height), rng.integers(width)] += 200
        if texture == "ramp":
            parts += (
                rng.normal(0, 2) * np.arange(width) + rng.normal(0, 2) * np.arange(height)[:, None]
            )
        maps = ScoreMaps(parts, types)
        expected = envelope_baseline.compute_root_scores(tree, maps)
        tolerance = 1e-5 * np.abs(expected).max() + 1e-4
        np.testing.assert_allclose(tree.solve(maps).root_scores, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("seed", range(10))
def test_weights_times_features_is_the_score(seed):
    rng = np.random.default_rng(seed)
    tree = create_random_tree(rng, parts=12, most_types=5, stiffness=0.3)
    maps = create_random_maps(rng, tree.relations, 19, 23)
    solution = tree.solve(maps)
    for root in rng.integers(19 * 23, size=5):
        cells, types = solution.backtrack_pose(root)
        assert cells[0].tolist() == [root % 23, root // 23]
        score = tree.weights.vector @ compute_pose_features(tree.relations, maps, cells, types)
        assert score == pytest.approx(solution.root_scores.flat[root], abs=1e-3)


def test_a_zero_quadratic_weight_is_rejected():
    tree = create_random_tree(np.random.default_rng(0), 3, 2)
    tree.weights.springs[0, 0, 0] = 0
    with pytest.raises(LimbwiseError, match="quadratic"):
        TreeModel(tree.relations, tree.weights.vector)
