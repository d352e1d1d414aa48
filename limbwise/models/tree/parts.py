"""The tree of parts of a skeleton."""

import numpy as np

from limbwise.structures.skeleton import Skeleton


class PartTree:
    """The keypoints plus each bone's inner parts, numbered so that parents come first."""

    def __init__(self, skeleton: Skeleton) -> None:
        root = skeleton.root
        part_indices = {root: 0}
        parents = [-1]
        self.names = [root]
        spans = [skeleton.get_indices(root, root)]
        fractions = [1.0]
        for bone in skeleton.bones:
            parent = part_indices[bone.parent]
            for step in range(1, bone.inner_parts + 2):
                fraction = step / (bone.inner_parts + 1)
                start = bone.parent if fraction < 1 else bone.child
                spans.append(skeleton.get_indices(start, bone.child))
                fractions.append(fraction)
                parents.append(parent)
                self.names.append(
                    bone.child if fraction == 1 else f"{start}-{bone.child} {fraction:.2f}"
                )
                parent = len(parents) - 1
            part_indices[bone.child] = parent
        if not skeleton.bones:  # A single keypoint is duplicated, so that the tree has an edge.
            parents = [-1, 0]
            spans = 2 * spans
            fractions = 2 * fractions
            self.names = [root, ""]

        self.parents = np.array(parents)
        self.keypoint_parts = np.array([part_indices[name] for name in skeleton.keypoints])
        self._spans = np.array(spans)
        self._fractions = np.array(fractions)[:, None]

        mixture = self.locate(np.eye(len(skeleton.keypoints)))
        # One part at a time: all pairs at once would take parts x parts x keypoints of memory.
        self.mirror = np.array(
            [np.abs(part - mixture).sum(axis=-1).argmin() for part in mixture[:, skeleton.mirror]]
        )

    def __len__(self) -> int:
        return len(self.parents)

    def locate(self, keypoints: np.ndarray) -> np.ndarray:
        """(..., keypoints, 2) to (..., parts, 2)."""
        start = keypoints[..., self._spans[:, 0], :]
        end = keypoints[..., self._spans[:, 1], :]
        return start + self._fractions * (end - start)
