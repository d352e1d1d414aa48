"""Fitting the structure of the part tree to labelled poses."""

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree

from limbwise.structures.skeleton import Bone, Skeleton, grow_tree

_MAX_POSES = 2000
_PART_SPACING = 0.16
_MAX_INNER_PARTS = 2
_MAX_KEYPOINTS_FOR_INNER_PARTS = 40
_MAX_LENGTH = 10  # Also the length between keypoints that are never labelled together.
_UNLINKED_COST = 100


def fit_tree(
    skeleton: Skeleton, poses: np.ndarray, sizes: np.ndarray, prefer_labelled_links: bool = False
) -> Skeleton:
    """The minimum spanning tree that prefers `skeleton.links`, with inner parts on long bones.

    `poses` (instances, keypoints, 2) may hold NaN, and `sizes` are the instances' lengths. With
    `prefer_labelled_links`, a link counts as longer the more rarely both its ends are labelled.
    """
    step = -(-len(poses) // _MAX_POSES)
    names = skeleton.keypoints
    scaled = (poses[::step] / sizes[::step, None, None]).astype(np.float32)
    lengths = np.stack([_compute_mean_distances(scaled, index) for index in range(len(names))])
    # Mirrored views are trained on too, and this favours a tree that mirrors onto itself.
    mirror = skeleton.mirror
    lengths = np.fmin(lengths, _MAX_LENGTH)
    lengths = (lengths + lengths[np.ix_(mirror, mirror)]) / 2
    weighted_lengths = lengths
    if prefer_labelled_links:
        labelled = np.isfinite(scaled[..., 0]).astype(float)
        joint_frequency = (labelled.T @ labelled + 1) / (len(scaled) + 1)
        weighted_lengths = np.fmin(lengths / joint_frequency**2, _MAX_LENGTH)
    costs = weighted_lengths + _UNLINKED_COST
    for link in skeleton.links or ():
        first, second = skeleton.get_indices(*link)
        costs[first, second] = costs[second, first] = 1 + weighted_lengths[first, second]
    edges = [
        (names[a], names[b]) for a, b in zip(*minimum_spanning_tree(costs).nonzero(), strict=True)
    ]
    tree_edges = set(map(frozenset, edges))

    def add_inner_parts(bone: Bone) -> Bone:
        ends = skeleton.get_indices(bone.parent, bone.child)
        # An inner part needs a counterpart in the mirrored image.
        has_mirror_bone = frozenset(names[end] for end in mirror[ends]) in tree_edges
        length = lengths[ends[0], ends[1]]
        if (
            not has_mirror_bone
            or len(names) > _MAX_KEYPOINTS_FOR_INNER_PARTS
            or length >= _MAX_LENGTH / 2
        ):
            return bone
        return bone._replace(
            inner_parts=int(np.clip(round(length / _PART_SPACING) - 1, 0, _MAX_INNER_PARTS))
        )

    bones = tuple(map(add_inner_parts, grow_tree(names, edges)))
    return skeleton.model_copy(update={"bones": bones, "links": skeleton.links or None})


def _compute_mean_distances(poses: np.ndarray, keypoint: int) -> np.ndarray:
    distances = np.linalg.norm(poses - poses[:, [keypoint]], axis=-1)
    counts = np.isfinite(distances).sum(axis=0)
    return np.where(counts, np.nansum(distances, axis=0) / counts.clip(min=1), np.nan)
