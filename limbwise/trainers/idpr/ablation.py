"""The simpler variants that a trained model should outscore, on the same score maps."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import islice

import numpy as np

from limbwise.evaluation.model_evaluation import evaluate_variants
from limbwise.evaluation.scoring import Evaluation, LabelledSplit
from limbwise.models.idpr.extractor import Pyramids, ScoreMapExtractor
from limbwise.models.idpr.model import IdprModel
from limbwise.models.tree.decoding import locate_parts_independently
from limbwise.models.tree.grid import Level
from limbwise.models.tree.model import TreeModel
from limbwise.models.tree.pose_decoder import PoseDecoder
from limbwise.models.tree.weights import TreeWeights
from limbwise.runtime.executor import Pool
from limbwise.structures.person import Person, create_person_from_pose
from limbwise.trainers.svm.structured import create_hand_set_tree


def evaluate_ablations(
    model: IdprModel, split: LabelledSplit, pool: Pool[IdprModel]
) -> dict[str, Evaluation]:
    """The models of `pool` must have the network of `model`. Their trees are not used."""
    relations = model.tree.relations
    springs_only = TreeWeights(relations, model.tree.weights.vector.copy())
    springs_only.types[:] = 0
    trees = {
        "springs_only": TreeModel(relations, springs_only.vector),
        "hand_set": create_hand_set_tree(relations),
    }
    return evaluate_variants(model, split, pool, partial(create_ablations, trees))


def create_ablations(trees: Mapping[str, TreeModel], model: IdprModel) -> dict[str, IdprModel]:
    """`unary_only` and one variant per tree. On a CPU they run the network once per image."""
    cached = model
    if model.extractor.device.type == "cpu":
        cached = model.create_variant(extract_pyramids=_PyramidCache(model.extractor))
    return {
        "unary_only": cached.create_variant(decoder=_UnaryDecoder(**vars(model.decoder))),
        **{name: cached.create_variant(tree=tree) for name, tree in trees.items()},
    }


class _PyramidCache:
    """`extract_pyramids` for one image at a time, which keeps the latest image's levels."""

    def __init__(self, extractor: ScoreMapExtractor) -> None:
        self._extractor = extractor
        self._image = np.empty(0)
        self._levels: list[Level] = []

    def __call__(self, images: Sequence[np.ndarray]) -> Pyramids:
        (image,) = images
        if not np.array_equal(image, self._image):
            self._levels = list(self._extractor.extract_pyramids(images)[1])
            self._image = image
        return [len(self._levels)], iter(self._levels)


class _UnaryDecoder(PoseDecoder):
    """Ignores the tree, and returns one pose per image with the score 1."""

    def find_people(
        self,
        tree: TreeModel,
        level_counts: Sequence[int],
        levels: Iterable[Level],
        max_people: int = 1,
        min_score: float = -np.inf,
    ) -> list[list[Person]]:
        remaining = iter(levels)
        poses = (locate_parts_independently(islice(remaining, count)) for count in level_counts)
        return [
            [create_person_from_pose(self.skeleton, parts[self.keypoint_parts], score=1)]
            for parts in poses
        ]
