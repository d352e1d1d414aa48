"""From a pyramid of score maps to poses in the image."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
import torch

from limbwise.models.tree.grid import PART_BOX_CELLS, STRIDE, Level, pixels_to_cells
from limbwise.models.tree.model import TreeModel
from limbwise.models.tree.solver import TreeSolution, solve_levels
from limbwise.structures.transforms import invert_transform, transform_points

_MAX_OVERLAP = 0.3
_OUTSIDE_PENALTY = 1e4
_CONFIDENCE_RADIUS_CELLS = 2
_CANDIDATES_PER_PERSON = 8
_SMOOTHING_RADIUS_CELLS = 3
_SMOOTHING_TEMPERATURE = 2


@dataclass(frozen=True, eq=False)
class PoseCandidate:
    level: Level
    solution: TreeSolution
    cells: np.ndarray
    """(parts, 2), on `level`."""
    score: float

    @cached_property
    def parts(self) -> np.ndarray:
        return self.refine_parts(radius=1)

    def refine_parts(self, radius: int) -> np.ndarray:
        """(parts, 2), in the image's pixels, refined on the part maps."""
        part_maps = _add_bonus(self.level, self.solution.part_maps)
        return self.level.map_to_image(refine_cells(part_maps, self.cells, radius))

    @property
    def box_pixels(self) -> float:
        """The side of each part's box."""
        return PART_BOX_CELLS * STRIDE * self.level.to_image[0, 0]


def constrain_level(level: Level, parts: np.ndarray, box: np.ndarray) -> Level:
    """A copy of `level` that penalises `parts` outside `box`, which is in the image's pixels."""
    bonus = _copy_bonus(level)
    bonus[parts] -= _OUTSIDE_PENALTY * _compute_outside_mask(level, box)
    return level._replace(bonus=bonus)


def find_best_poses(
    solutions: Iterable[tuple[Level, TreeSolution]], count: int = 1, threshold: float = -np.inf
) -> list[PoseCandidate]:
    """The best pose, then up to `count` - 1 distinct others that score at least `threshold`."""
    if count == 1:  # Only the best level is traced, and no other is kept.
        level, solution = max(solutions, key=lambda pair: pair[1].root_scores.max())
        score = float(solution.root_scores.max())
        return [PoseCandidate(level, solution, solution.trace()[0], score)]
    candidates = []
    for level, solution in solutions:
        scores = solution.root_scores
        peaks = np.flatnonzero(scores >= cv2.dilate(scores, np.ones((3, 3), np.uint8)))
        peaks = peaks[np.argsort(-scores.flat[peaks], kind="stable")]
        other_roots = peaks[1 : 1 + _CANDIDATES_PER_PERSON * (count - 1)]
        other_roots = other_roots[scores.flat[other_roots] >= threshold].tolist()
        for root, cells in zip((peaks[0], *other_roots), solution.trace(other_roots), strict=True):
            candidates.append(PoseCandidate(level, solution, cells, float(scores.flat[root])))
    best, *rest = suppress_overlaps(candidates)
    return [best, *(pose for pose in rest if pose.score >= threshold)][:count]


def find_distinct_poses(
    levels: Sequence[Level], tree: TreeModel, parts: np.ndarray, count: int
) -> list[PoseCandidate]:
    """The best pose, then each time the best with one of `parts` outside its box in all so far.

    Max-marginals give that pose's score and that part's cell at once (Park and Ramanan, 2011).
    """
    solutions = list(solve_levels(tree, levels))
    poses = find_best_poses(solutions)
    if count == 1 or not len(parts):
        return poses
    remaining = [solution.max_marginals[parts] for _, solution in solutions]
    while len(poses) < count:
        lows, highs = (corners[parts] for corners in _compute_part_boxes(poses[-1]))
        for level, scores in zip(levels, remaining, strict=True):
            for part_scores, low, high in zip(scores, lows, highs, strict=True):
                part_scores[~_compute_outside_mask(level, np.r_[low, high])] = -np.inf
        index = int(np.argmax([scores.max() for scores in remaining]))
        level, solution = solutions[index]
        scores = remaining[index]
        if scores.max() == -np.inf:
            break
        row, y, x = np.unravel_index(scores.argmax(), scores.shape)
        bonus = _copy_bonus(level)
        bonus[parts[row]] = -_OUTSIDE_PENALTY
        bonus[parts[row], y, x] = 0
        ((_, pinned),) = solve_levels(tree, [level._replace(bonus=bonus)])
        poses.append(PoseCandidate(level, solution, pinned.trace()[0], float(scores.max())))
    return poses


def compute_confidences(pose: PoseCandidate) -> np.ndarray:
    """For each part, the fraction of its max-marginal mass around the pose that is near its cell.

    The SVM's scale is arbitrary. In units of the mean part weight, scores are log-probabilities.
    """
    solution = pose.solution
    cells = pose.cells
    margin = np.ptp(cells, axis=0).max() // 2 + PART_BOX_CELLS
    left, top = (cells.min(axis=0) - margin).clip(min=0)
    right, bottom = cells.max(axis=0) + margin
    scores = solution.max_marginals[:, top : bottom + 1, left : right + 1]
    mass = np.exp(
        (scores - scores.max(axis=(1, 2), keepdims=True)) / solution.model.weights.parts.mean()
    )
    y, x = np.ogrid[: mass.shape[1], : mass.shape[2]]
    part_x, part_y = (cells - (left, top)).T[..., None, None]
    is_near = (abs(x - part_x) <= _CONFIDENCE_RADIUS_CELLS) & (
        abs(y - part_y) <= _CONFIDENCE_RADIUS_CELLS
    )
    return (mass * is_near).sum(axis=(1, 2)) / mass.sum(axis=(1, 2))


def smooth_parts(pose: PoseCandidate) -> np.ndarray:
    """Each part's position in the image, as the local soft-argmax of its max-marginals."""
    temperature = _SMOOTHING_TEMPERATURE * pose.solution.model.weights.parts.mean()
    return pose.level.map_to_image(
        refine_cells(pose.solution.max_marginals / temperature, pose.cells, _SMOOTHING_RADIUS_CELLS)
    )


def locate_parts_independently(levels: Iterable[Level]) -> np.ndarray:
    """Each part at the maximum of its map, with no graphical model: the unary-only ablation."""
    pairs = ((level, torch.as_tensor(level.maps.parts).cpu().numpy()) for level in levels)
    level, maps = max(
        ((level, _add_bonus(level, maps)) for level, maps in pairs),
        key=lambda pair: pair[1].max(axis=(1, 2)).sum(),
    )
    y, x = np.unravel_index(maps.reshape(len(maps), -1).argmax(axis=1), maps.shape[1:])
    return level.map_to_image(refine_cells(maps, np.column_stack([x, y])))


def refine_cells(part_maps: np.ndarray, cells: np.ndarray, radius: int = 1) -> np.ndarray:
    """Move each part to the mean of the cells within `radius`, weighted by their probability."""
    steps = np.indices((2 * radius + 1,) * 2).reshape(2, -1).T - radius
    neighbours = np.clip(cells[:, None] + steps, 0, np.array(part_maps.shape[:0:-1]) - 1)
    scores = part_maps[np.arange(len(cells))[:, None], neighbours[..., 1], neighbours[..., 0]]
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))[..., None]
    return (weights * neighbours).sum(axis=1) / weights.sum(axis=1)


def suppress_overlaps(candidates: Iterable[PoseCandidate]) -> list[PoseCandidate]:
    """Greedy NMS. Overlap is the largest covered fraction of a kept pose's part boxes or hull."""
    kept: list[PoseCandidate] = []
    for candidate in sorted(candidates, key=lambda candidate: -candidate.score):
        if all(
            _compute_coverage(_compute_part_boxes(other), _compute_part_boxes(candidate))
            <= _MAX_OVERLAP
            for other in kept
        ):
            kept.append(candidate)
    return kept


def _add_bonus(level: Level, part_maps: np.ndarray) -> np.ndarray:
    return part_maps if level.bonus is None else part_maps + level.bonus


def _copy_bonus(level: Level) -> np.ndarray:
    return _add_bonus(level, np.zeros(level.maps.parts.shape, np.float32))


def _compute_outside_mask(level: Level, box: np.ndarray) -> np.ndarray:
    """A mask of the cells that lie entirely outside `box`, which is in the image's pixels."""
    low, high = pixels_to_cells(
        transform_points(invert_transform(level.to_image), box.reshape(2, 2))
    )
    y, x = np.ogrid[: level.maps.parts.shape[1], : level.maps.parts.shape[2]]
    return (x < low[0] - 0.5) | (x > high[0] + 0.5) | (y < low[1] - 0.5) | (y > high[1] + 0.5)


def _compute_part_boxes(pose: PoseCandidate) -> tuple[np.ndarray, np.ndarray]:
    """The low and high corners of each part's box, and last of the box around them all."""
    low = pose.parts - pose.box_pixels / 2
    high = pose.parts + pose.box_pixels / 2
    return np.vstack([low, low.min(axis=0)]), np.vstack([high, high.max(axis=0)])


def _compute_coverage(
    kept: tuple[np.ndarray, np.ndarray], other: tuple[np.ndarray, np.ndarray]
) -> float:
    intersection = (np.minimum(kept[1], other[1]) - np.maximum(kept[0], other[0])).clip(min=0)
    return float((intersection.prod(axis=1) / (kept[1] - kept[0]).prod(axis=1)).max())
