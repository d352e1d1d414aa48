"""The solver and the mining loop, against independent solvers."""

import itertools

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import minimize
from sklearn.svm import LinearSVC

from limbwise.errors import LimbwiseError
from limbwise.models.tree.weights import compute_pose_features
from limbwise.runtime.executor import ThreadPool
from limbwise.trainers.svm import map_files, mining
from limbwise.trainers.svm.solver import Constraints, Regulariser, SvmSolver
from limbwise.trainers.svm.structured import StructuredSvm, SvmConfig, create_initial_state
from tests.helpers import create_random_maps, create_random_tree


def solve_with_scipy(regulariser, constraints):
    """The primal problem, written out with one slack variable per group."""
    size = len(regulariser.prior)
    _, first, members = np.unique(constraints.groups, return_index=True, return_inverse=True)
    costs = constraints.costs[first]
    # In units of the spread, where the problem is well conditioned.
    matrix = np.hstack(
        [constraints.features.toarray() * regulariser.spread, np.eye(len(costs))[members]]
    )
    margins = constraints.compute_violations(regulariser.prior)
    floors = (regulariser.floor - regulariser.prior) / regulariser.spread
    result = minimize(
        lambda v: (v[:size] @ v[:size] / 2 + costs @ v[size:], np.append(v[:size], costs)),
        np.append(floors.clip(min=0), np.full(len(costs), 10.0)),
        jac=True,
        method="SLSQP",
        bounds=[(floor, None) for floor in floors] + [(0, None)] * len(costs),
        constraints={
            "type": "ineq",
            "fun": lambda v: matrix @ v - margins,
            "jac": lambda v: matrix,
        },
        options={"maxiter": 1000, "ftol": 1e-10},
    )
    assert result.success
    return result.fun, regulariser.prior + regulariser.spread * result.x[:size]


def create_random_problem(rng, rows=40, size=8):
    groups = rng.integers(12, size=rows)
    features = sparse.csr_array(rng.normal(size=(rows, size)) * (rng.random((rows, size)) < 0.6))
    constraints = Constraints(
        features, rng.uniform(-0.5, 1, rows), groups, rng.uniform(0.1, 2, 12)[groups]
    )
    floor = np.where(np.arange(size) % 2, 0.1, -np.inf)
    return Regulariser(rng.normal(0, 0.3, size), rng.uniform(0.5, 3, size), floor), constraints


@pytest.mark.parametrize("seed", range(8))
def test_objective_matches_scipy(seed):
    regulariser, constraints = create_random_problem(np.random.default_rng(seed))
    solver = SvmSolver(regulariser, constraints[np.arange(5)], capacity=100)
    solver.solve(1e-3)
    solver.add(constraints[np.arange(5, 40)])
    solver.solve(1e-5)

    objective, weights = solve_with_scipy(regulariser, constraints)
    assert solver.compute_primal() == pytest.approx(objective, rel=1e-4)
    assert solver.compute_dual() <= objective + 1e-8
    np.testing.assert_allclose(solver.weights, weights, atol=5e-3)
    assert (solver.weights >= regulariser.floor).all()


def test_plain_hinge_matches_liblinear():
    rng = np.random.default_rng(0)
    labels = rng.choice([-1, 1], 200)
    points = rng.normal(size=(200, 5)) + 0.5 * labels[:, None]
    constraints = Constraints(
        sparse.csr_array(points * labels[:, None]), np.ones(200), np.arange(200), np.full(200, 0.1)
    )
    solver = SvmSolver(Regulariser(np.zeros(5), np.ones(5), np.full(5, -np.inf)), constraints, 400)
    solver.solve(1e-8)
    reference = LinearSVC(loss="hinge", C=0.1, fit_intercept=False, tol=1e-9, max_iter=100_000)
    np.testing.assert_allclose(solver.weights, reference.fit(points, labels).coef_[0], atol=1e-3)


def test_the_cache_is_bounded_and_keeps_positives():
    rng = np.random.default_rng(0)
    regulariser, constraints = create_random_problem(rng, rows=300)
    positives = constraints[np.arange(5)]
    solver = SvmSolver(regulariser, positives, capacity=40)
    for _ in range(3):
        for start in range(5, 300, 10):
            solver.add(constraints[np.arange(start, min(start + 10, 300))])
            solver.solve(1e-4)
            assert len(solver.cache) <= 40
    assert (solver.cache[np.arange(5)].features != positives.features).nnz == 0
    assert solver.compute_dual() == pytest.approx(
        solve_with_scipy(regulariser, constraints)[0], rel=0.01
    )
    with pytest.raises(LimbwiseError, match=r"svm\.cache_size"):
        SvmSolver(regulariser, positives, capacity=6)


@pytest.mark.parametrize("objective", ["hinge", "loss_augmented"])
def test_mining_reaches_the_optimum_over_every_pose(objective, tmp_path):
    rng = np.random.default_rng(1)
    relations = create_random_tree(rng, parts=2, most_types=2).relations
    height = 2
    width = 6
    for index in range(6):
        maps = create_random_maps(rng, relations, height, width, spread=1.0)
        true_cells = rng.uniform(0, (width - 1, height - 1), (2, 2))
        maps.parts[:] += index < 4
        map_files.write_maps(tmp_path / f"{index}.safetensors", maps, true_cells)
    files = map_files.list_map_files(tmp_path)
    config = SvmConfig(objective=objective, c=0.05, gap=0.002, latent_passes=1, max_rounds=100)
    fit = StructuredSvm(config, relations, ThreadPool(None), files[:4], files[4:]).fit()

    start, regulariser = create_initial_state(objective, relations)
    grid = np.array([(x, y) for y in range(height) for x in range(width)])
    poses = list(itertools.product(grid, grid, *map(range, relations.counts)))
    rows = []  # Features, margin, group, cost.
    for index, path in enumerate(files):
        maps, true_cells = map_files.read_maps(path)
        if index < 4:
            positive = mining.find_latent_positive(start, None, path).toarray()[0]
            rows.append((positive, 1, index, 2 * config.c))
        for root, child, *types in poses:
            features = compute_pose_features(
                relations, maps, np.array([root, child]), np.array(types)
            )
            if index >= 4:
                rows.append((-features, 1, 100 * index + root @ (1, width), config.c))
            elif objective == "loss_augmented":
                loss = (
                    4
                    * np.clip(
                        np.linalg.norm([root, child] - true_cells, axis=1) / 2 - 1, 0, 1
                    ).mean()
                )
                rows.append((positive - features, loss, 10 + index, config.ranking_c))
    features, *columns = map(np.array, zip(*rows, strict=True))
    all_constraints = Constraints(sparse.csr_array(features), *columns)

    weights = np.array(fit.weights)
    objective_value = regulariser.compute_penalty(weights) + all_constraints.compute_loss(weights)
    assert fit.rounds[-1]["primal"] == pytest.approx(objective_value, rel=1e-3)
    assert objective_value == pytest.approx(
        solve_with_scipy(regulariser, all_constraints)[0], rel=0.005
    )
