"""Decoding pyramids of score maps into `Person` results."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from limbwise.models.tree.decoding import (
    PoseCandidate,
    compute_confidences,
    find_best_poses,
    smooth_parts,
)
from limbwise.models.tree.grid import Level
from limbwise.models.tree.model import TreeModel
from limbwise.models.tree.solver import solve_levels
from limbwise.structures.person import Person, create_person_from_pose
from limbwise.structures.skeleton import Skeleton


@dataclass(frozen=True)
class PoseDecoder:
    skeleton: Skeleton
    keypoint_parts: np.ndarray
    """The part index of each keypoint."""
    refines_by_marginals: bool
    window_radius: int = 1
    """Otherwise a part is the mean of its map within this many cells."""

    def find_people(
        self,
        tree: TreeModel,
        level_counts: Sequence[int],
        levels: Iterable[Level],
        max_people: int = 1,
        min_score: float = -np.inf,
    ) -> list[list[Person]]:
        """Each image's instances, best first. Image i has the next `level_counts[i]` levels."""
        solutions = solve_levels(tree, levels)
        results = []
        for level_count in level_counts:
            poses = find_best_poses(islice(solutions, level_count), max_people, min_score)
            results.append([self.create_person(pose) for pose in poses if pose.score >= min_score])
        return results

    def create_person(self, pose: PoseCandidate) -> Person:
        parts = (
            smooth_parts(pose)
            if self.refines_by_marginals
            else pose.refine_parts(self.window_radius)
        )
        keypoints = parts[self.keypoint_parts]
        confidences = compute_confidences(pose)[self.keypoint_parts]
        return create_person_from_pose(self.skeleton, keypoints, pose.score, confidences)
