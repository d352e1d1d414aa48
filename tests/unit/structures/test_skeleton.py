"""Building and checking the tree of a skeleton."""

import pytest

from limbwise.structures.skeleton import Bone, Skeleton, create_skeleton


def test_bones_must_make_a_tree():
    with pytest.raises(ValueError, match="does not extend"):
        Skeleton(
            keypoints=("a", "b"), bones=(Bone("a", "b"), Bone("b", "a")), torso_diagonal=("a", "b")
        )


def test_cycles_and_unlinked_keypoints_still_give_a_tree():
    skeleton = create_skeleton(["a", "b", "c", "unlinked"], [("a", "b"), ("b", "c"), ("c", "a")])
    assert [bone.child for bone in skeleton.bones] == ["b", "c", "unlinked"]
    assert len(skeleton.drawn_links) == 3
