"""The three searches that give the structured SVM its constraints."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse

from limbwise.models.tree.grid import PART_BOX_CELLS, Level, ScoreMaps
from limbwise.models.tree.model import TracedPose, TreeModel
from limbwise.models.tree.solver import solve_levels
from limbwise.runtime.device import can_use_triton, select_device
from limbwise.runtime.storage import StoredPath
from limbwise.trainers.svm.map_files import read_maps

NEGATIVE_MARGIN = -1.0
_MIN_PART_IOU = 0.6
_MAX_TYPE_DISTANCE_RATIO = 3.0
_FORBIDDEN_SCORE = -1e6
_NEGATIVES_PER_LEVEL = 100
_MIN_LOSS_INCREASE = 1e-4
_ZERO_LOSS_CELLS = 2.0
_MAX_LOSS_CELLS = 4.0
_MAX_LOSS = 4.0


class NegativeLevel(NamedTuple):
    path: StoredPath
    known_roots: np.ndarray
    known_slacks: np.ndarray


class HardNegatives(NamedTuple):
    features: sparse.csr_array
    roots: np.ndarray
    loss: float
    """The hinge loss of every root cell, including those that were not returned."""


def find_latent_positive(tree: TreeModel, _: object, path: StoredPath) -> sparse.csr_array:
    """The features of the best pose whose parts and types all lie close to the labels."""
    maps, true_cells = read_maps(path)
    dx, dy = _compute_cell_errors(maps, true_cells)
    intersection = (PART_BOX_CELLS - dx).clip(min=0) * (PART_BOX_CELLS - dy).clip(min=0)
    is_close = intersection / (2 * PART_BOX_CELLS**2 - intersection) > _MIN_PART_IOU
    distances = tree.relations.compute_distances(true_cells)
    allowed = tree.relations.used & ~(
        distances > _MAX_TYPE_DISTANCE_RATIO * distances.min(axis=1, keepdims=True)
    )
    solution = tree.solve(maps, np.where(is_close, 0, _FORBIDDEN_SCORE), allowed)
    return _stack_features(tree, solution.trace_features())


def find_most_violating_poses(
    tree: TreeModel, _: object, paths: Sequence[StoredPath]
) -> list[tuple[sparse.csr_array, float]]:
    """For each file, the features and loss of the pose with the highest score plus loss.

    A part's loss rises with its distance from its label, up to a limit; a pose's is their mean.
    """

    def read_level(path: StoredPath) -> Level:
        maps, true_cells = read_maps(path, _select_solver_device())
        distance = np.hypot(*_compute_cell_errors(maps, true_cells))
        fractions = (distance - _ZERO_LOSS_CELLS) / (_MAX_LOSS_CELLS - _ZERO_LOSS_CELLS)
        return Level(maps, np.eye(2, 3), fractions.clip(0, 1) * _MAX_LOSS / len(true_cells))

    results = []
    for level, solution in solve_levels(tree, map(read_level, paths)):
        assert level.bonus is not None
        (pose,) = solution.trace_features()
        x, y = pose.cells.T
        loss = level.bonus[np.arange(len(x)), y, x].sum()
        results.append((_stack_features(tree, [pose]), float(loss)))
    return results


def find_hard_negatives(
    tree: TreeModel, _: object, negatives: Sequence[NegativeLevel]
) -> list[HardNegatives]:
    """The poses on each background level whose hinge loss most exceeds their cached slack."""
    device = _select_solver_device()
    levels = (Level(read_maps(each.path, device)[0], np.eye(2, 3)) for each in negatives)
    results = []
    for negative, (_, solution) in zip(negatives, solve_levels(tree, levels), strict=True):
        excess = solution.root_scores.ravel() - NEGATIVE_MARGIN
        increase = excess.copy()
        increase[negative.known_roots] -= negative.known_slacks
        roots = np.flatnonzero(increase > _MIN_LOSS_INCREASE)
        roots = roots[np.argsort(-increase[roots], kind="stable")[:_NEGATIVES_PER_LEVEL]]
        features = _stack_features(tree, solution.trace_features(roots.tolist()))
        results.append(HardNegatives(features, roots, float(excess.clip(min=0).sum())))
    return results


def _select_solver_device() -> torch.device:
    device = select_device()
    return device if device.type == "cuda" and can_use_triton() else torch.device("cpu")


def _compute_cell_errors(maps: ScoreMaps, true_cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's distance from each true part, as (parts, 1, width) and (parts, height, 1).

    A part that is unlabelled or off the grid has the error 0 at every cell.
    """
    _, height, width = maps.parts.shape
    is_on_grid = ((true_cells >= -0.5) & (true_cells < np.array([width, height]) - 0.5)).all(
        axis=1
    )[:, None, None]
    x, y = true_cells.T[:, :, None, None]
    dx = np.abs(np.arange(width) - x)
    dy = np.abs(np.arange(height)[:, None] - y)
    return np.where(is_on_grid, dx, 0), np.where(is_on_grid, dy, 0)


def _stack_features(tree: TreeModel, poses: Sequence[TracedPose]) -> sparse.csr_array:
    rows = [pose.features for pose in poses]
    return sparse.csr_array(np.reshape(rows, (len(poses), len(tree.weights.vector))))
