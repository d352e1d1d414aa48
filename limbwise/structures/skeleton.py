"""A skeleton: named keypoints, their flip pairs, and the tree that joins them."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from pydantic import model_validator

from limbwise.config import Config
from limbwise.errors import LimbwiseError
from limbwise.structures.flip_pairs import infer_flip_pairs

PERSON = "person"
DEFAULT_OKS_SIGMA = 0.07
"""For a keypoint that COCO lacks: about the mean of COCO's."""


class Bone(NamedTuple):
    """An edge of the tree, with `inner_parts` extra parts spread evenly along it."""

    parent: str
    child: str
    inner_parts: int = 0


class PcpSegment(NamedTuple):
    """A segment that PCP scores. Each end is the mean of the keypoints it names."""

    limb: str
    start: tuple[str, ...]
    end: tuple[str, ...]


class Skeleton(Config):
    keypoints: tuple[str, ...]
    flip_pairs: tuple[tuple[str, str], ...] = ()
    bones: tuple[Bone, ...]
    """The tree, from the root outwards."""
    links: tuple[tuple[str, str], ...] | None = None
    """The edges in the label file, which need not form a tree. None means the bones."""
    sticks: tuple[PcpSegment, ...] = ()
    torso_diagonal: tuple[str, ...] = ()
    """The distance that PCK and PDJ thresholds are fractions of."""
    subject: str = PERSON
    category_id: int | str = 1
    """In COCO results."""
    category_ids: tuple[int | str, ...] = ()
    """The ids of all categories that were merged into the subject. Empty if there is only one."""

    @model_validator(mode="after")
    def _check_tree(self) -> Self:
        reached = [self.root]
        for bone in self.bones:
            if bone.parent not in reached or bone.child in reached:
                raise ValueError(f"bone {bone.parent}-{bone.child} does not extend the tree")
            reached.append(bone.child)
        if sorted(reached) != sorted(self.keypoints):
            raise ValueError("the bones must join exactly the skeleton's keypoints")
        return self

    @property
    def root(self) -> str:
        return self.bones[0].parent if self.bones else self.keypoints[0]

    @property
    def drawn_links(self) -> Sequence[tuple[str, str]]:
        return [bone[:2] for bone in self.bones] if self.links is None else self.links

    @property
    def has_upright_torso(self) -> bool:
        """Whether the subject is a person with shoulders and hips, which a quadruped also has."""
        return self.subject == PERSON and bool(
            self.find_indices("shoulder") and self.find_indices("hip")
        )

    def get_indices(self, *names: str) -> list[int]:
        return [self.keypoints.index(name) for name in names]

    def find_indices(self, joint: str) -> list[int]:
        """The keypoints whose names contain `joint`."""
        return [index for index, name in enumerate(self.keypoints) if joint in name.lower()]

    @property
    def mirror(self) -> np.ndarray:
        """For each keypoint, the index of its counterpart in a mirrored image."""
        order = np.arange(len(self.keypoints))
        for pair in self.flip_pairs:
            left, right = self.get_indices(*pair)
            order[[left, right]] = right, left
        return order

    def compute_bone_lengths(self, keypoints: np.ndarray) -> np.ndarray:
        """(..., keypoints, 2) to (..., bones)."""
        ends = np.array([self.get_indices(bone.parent, bone.child) for bone in self.bones])
        return np.linalg.norm(
            keypoints[..., ends[:, 0], :] - keypoints[..., ends[:, 1], :], axis=-1
        )


def grow_tree(keypoints: Sequence[str], links: Sequence[tuple[str, str]]) -> tuple[Bone, ...]:
    """The breadth-first spanning tree of `links`, rooted at the first keypoint."""
    reached = [keypoints[0]]
    bones = []
    for parent in reached:  # The list is also the search queue.
        neighbours = {name for link in links if parent in link for name in link}
        unreached = set(keypoints).difference(reached)
        children = [name for name in keypoints if name in neighbours and name in unreached]
        if not children and parent == reached[-1]:  # Attach a disconnected keypoint.
            children = [name for name in keypoints if name in unreached][:1]
        bones += [Bone(parent, child) for child in children]
        reached += children
    return tuple(bones)


def create_skeleton(
    keypoints: Sequence[str],
    links: Sequence[tuple[str, str]],
    flip_pairs: Sequence[tuple[str, str]] | None = None,
    subject: str = PERSON,
    category_id: int | str = 1,
    category_ids: Sequence[int | str] = (),
) -> Skeleton:
    """Without `flip_pairs`, left and right are paired by name."""
    return Skeleton(
        keypoints=tuple(keypoints),
        flip_pairs=tuple(infer_flip_pairs(keypoints) if flip_pairs is None else flip_pairs),
        bones=grow_tree(keypoints, links),
        links=tuple(link for link in links if link[0] != link[1]),
        subject=subject,
        category_id=category_id,
        category_ids=tuple(category_ids) if len(category_ids) > 1 else (),
    )


def parse_flip_indices(
    order: Sequence[int], names: Sequence[str], origin: object
) -> list[tuple[str, str]]:
    """From a file's `flip_idx`: for each keypoint, the index of its mirror image."""
    if sorted(order) != list(range(len(names))) or any(order[b] != a for a, b in enumerate(order)):
        raise LimbwiseError(
            f"{origin}: flip_idx must swap pairs among the indices 0 to {len(names) - 1}."
        )
    return [(names[a], names[b]) for a, b in enumerate(order) if a < b]
