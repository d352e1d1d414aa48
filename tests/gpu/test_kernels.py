"""The Triton kernels against the CPU's: on a GPU if there is one, and else interpreted."""

import os
import sys
from pathlib import Path
from subprocess import check_output

import numpy as np
import pytest
import torch

from limbwise.errors import LimbwiseError
from limbwise.models.tree.decoding import (
    compute_confidences,
    constrain_level,
    find_best_poses,
    find_distinct_poses,
    locate_parts_independently,
)
from limbwise.models.tree.grid import Level, ScoreMaps
from limbwise.models.tree.solver import solve_levels
from limbwise.runtime.device import select_device
from limbwise.trainers.svm import mining
from limbwise.trainers.svm.map_files import read_maps, write_maps
from tests.helpers import copy_environment_without, create_random_maps, create_random_tree

pytest.importorskip("triton")


def create_device_level(maps, bonus=None):
    tensors = ScoreMaps(*(torch.tensor(array, device=select_device()) for array in maps))
    return Level(tensors, np.eye(2, 3), bonus)


def assert_equal_to_cpu_solutions(rng, tree, shapes, spread=2.0):
    maps = [create_random_maps(rng, tree.relations, *shape, spread) for shape in shapes]
    bonuses = [None, *(rng.normal(size=m.parts.shape).astype(np.float32) for m in maps[1:])]
    solved = solve_levels(tree, map(create_device_level, maps, bonuses))
    for (_, actual), level_maps, bonus in zip(solved, maps, bonuses, strict=True):
        expected = tree.solve(level_maps, bonus)
        tolerances = {"rtol": 1e-5, "atol": 1e-5 * abs(expected.root_scores).max()}
        np.testing.assert_allclose(actual.root_scores, expected.root_scores, **tolerances)
        np.testing.assert_allclose(actual.max_marginals, expected.max_marginals, **tolerances)
        np.testing.assert_array_equal(actual.part_maps, level_maps.parts)
        roots = rng.integers(level_maps.parts[0].size, size=1).tolist()
        np.testing.assert_array_equal(actual.trace(roots), expected.trace(roots))
        (traced,), (expected_pose,) = actual.trace_features(), expected.trace_features()
        np.testing.assert_allclose(traced.features, expected_pose.features, atol=1e-4)


@pytest.mark.parametrize(
    ("stiffness", "reach", "shapes"),
    [
        (1, 2, [(5, 7), (1, 1), (13, 11)]),
        (30, 2, [(40, 3), (2, 37)]),  # The window is narrower than the map,
        (30, 25, [(30, 2), (1, 30)]),  # and its centre lies off the map.
        (0.001, 2, [(9, 15)]),
    ],
)
def test_a_batch_of_unequal_levels_is_solved_as_on_the_cpu(stiffness, reach, shapes):
    rng = np.random.default_rng([reach, *shapes[0]])
    assert_equal_to_cpu_solutions(rng, create_random_tree(rng, 4, 3, stiffness, reach), shapes)


@pytest.mark.parametrize("types", [1, 6, 13, 40])
@pytest.mark.parametrize("stiffness", [0.001, 0.3, 10])
def test_full_sized_models_are_solved_as_on_the_cpu(cuda, types, stiffness):
    rng = np.random.default_rng(types)
    shapes = [(48, 32), (24, 24), (7, 90), *[(130, 101)] * (types < 20 and stiffness > 0.01)]
    assert_equal_to_cpu_solutions(rng, create_random_tree(rng, 26, types, stiffness), shapes)


def test_mining_finds_the_same_constraints_on_either_kernel(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    tree = create_random_tree(rng, 2, 3)
    paths = [tmp_path / f"{index}.safetensors" for index in range(2)]
    for path, shape in zip(paths, ((2, 3), (3, 1)), strict=True):
        write_maps(path, create_random_maps(rng, tree.relations, *shape), np.zeros((2, 2)))
    negatives = [mining.NegativeLevel(path, np.empty(0, int), np.empty(0)) for path in paths]

    def mine():
        hard_negatives = mining.find_hard_negatives(tree, None, negatives)
        poses = mining.find_most_violating_poses(tree, None, paths)
        return np.vstack([features.toarray() for features, *_ in (*hard_negatives, *poses)])

    def read_device_maps(path, _):
        maps, cells = read_maps(path)
        return create_device_level(maps).maps, cells

    monkeypatch.setattr(mining, "read_maps", lambda path, _: read_maps(path))
    expected = mine()
    assert len(expected) > len(paths)
    monkeypatch.setattr(mining, "read_maps", read_device_maps)
    np.testing.assert_allclose(mine(), expected, atol=1e-4)


def test_decoding_finds_the_same_poses_on_either_kernel():
    rng = np.random.default_rng(0)
    tree = create_random_tree(rng, 3, 2)
    maps = [create_random_maps(rng, tree.relations, *shape) for shape in ((6, 20), (4, 5))]

    def decode(levels):
        levels = [
            constrain_level(level, np.array([2]), np.array([0, 0, 60, 12])) for level in levels
        ]
        poses = [
            *find_best_poses(solve_levels(tree, levels), 2),
            *find_distinct_poses(levels, tree, np.arange(3), 2),
        ]
        return [
            locate_parts_independently(levels),
            *(pose.parts + compute_confidences(pose)[:, None] for pose in poses),
        ]

    expected = decode([Level(level_maps, np.eye(2, 3)) for level_maps in maps])
    np.testing.assert_allclose(decode(map(create_device_level, maps)), expected, atol=1e-3)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_maps_that_are_not_finite_are_rejected():
    rng = np.random.default_rng(0)
    tree = create_random_tree(rng, 2, 1)
    maps = create_random_maps(rng, tree.relations, 3, 3)
    maps.parts[0, 1, 1] = np.nan
    with pytest.raises(LimbwiseError, match="not finite"):
        next(solve_levels(tree, [create_device_level(maps)]))[1].trace()


@pytest.mark.slow
def test_the_kernels_compile_for_ampere_and_hopper(tmp_path):
    environment = copy_environment_without("TRITON_INTERPRET")
    environment |= {"TRITON_CACHE_DIR": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, Path(__file__).with_name("compile_kernels.py"), "80", "90"]
    rows = map(str.split, check_output(command, env=environment, text=True).splitlines())
    assert [(name, arch) for name, arch, size in rows if int(size) > 1000] == [
        (name, arch)
        for arch in ("80", "90")
        for name in ("sweep_columns", "sweep_rows", "backtrack")
    ]
