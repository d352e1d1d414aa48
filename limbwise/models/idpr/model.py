"""The IDPR model: a part network, a tree of parts and a decoder."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from functools import partial
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor

from limbwise.config import Config
from limbwise.media.images import ImageInput
from limbwise.models.base import Model, ModelDescription
from limbwise.models.idpr.extractor import InferenceConfig, Pyramids, ScoreMapExtractor
from limbwise.models.idpr.networks import NetworkConfig, build_network
from limbwise.models.saved_model import NETWORK_PREFIX, split_tensors
from limbwise.models.tree.decoding import constrain_level
from limbwise.models.tree.grid import Level
from limbwise.models.tree.model import TreeModel
from limbwise.models.tree.parts import PartTree
from limbwise.models.tree.pose_decoder import PoseDecoder
from limbwise.models.tree.relations import Relations
from limbwise.models.tree.search import PoseSearch
from limbwise.structures.person import Person
from limbwise.structures.sample import RegionConstraint
from limbwise.structures.skeleton import Skeleton

type _PyramidFunction = Callable[[Sequence[np.ndarray]], Pyramids]


class IdprDescription(ModelDescription):
    method: Literal["idpr"] = "idpr"
    threshold: float = 0
    max_people: int = 1
    skeleton: Skeleton
    network: NetworkConfig
    inference: InferenceConfig
    person_pixels: float
    base_scale: float
    """The scale factor that makes the median training instance `person_pixels` long."""

    def get_network_config(self) -> Config:
        return self.network


class IdprModel(Model):
    draws_boxes = False
    description: IdprDescription
    skeleton: Skeleton

    def __init__(
        self, description: IdprDescription, network_state: dict[str, Tensor], tree: TreeModel
    ) -> None:
        self.description = description
        self.tree = tree
        self.skeleton = description.skeleton
        self.parts = PartTree(self.skeleton)
        refines_by_marginals = description.inference.refinement == "marginals"
        self.decoder = PoseDecoder(self.skeleton, self.parts.keypoint_parts, refines_by_marginals)
        network = build_network(description.network, tree.relations, for_training=False)
        network.load_state_dict(network_state)
        self.extractor = ScoreMapExtractor(
            network,
            description.inference,
            self.parts.mirror,
            description.base_scale,
            description.person_pixels,
        )
        self._extract_pyramids: _PyramidFunction = self.extractor.extract_pyramids

    def create_variant(
        self,
        *,
        tree: TreeModel | None = None,
        decoder: PoseDecoder | None = None,
        extract_pyramids: _PyramidFunction | None = None,
    ) -> Self:
        """A shallow copy with the given components replaced. It uses the same network."""
        variant = copy(self)
        variant.tree = tree or self.tree
        variant.decoder = decoder or self.decoder
        variant._extract_pyramids = extract_pyramids or self._extract_pyramids
        return variant

    def predict_within(self, image: np.ndarray, constraint: RegionConstraint) -> list[Person]:
        """The best pose that `constraint` allows, whatever it scores."""
        (level_count,), levels = self._extract_pyramids([image])
        return [self._find_constrained_person(level_count, levels, constraint)]

    def search(self, image: ImageInput) -> PoseSearch:
        """Run the network once, for any number of n-best or pinned-keypoint queries."""
        decoded = self.decode_image(image)
        _, levels = self._extract_pyramids([decoded])
        return PoseSearch(self.decoder, self.tree, decoded, levels)

    def _detect(
        self, images: Sequence[np.ndarray], max_people: int | None, min_score: float
    ) -> list[list[Person]]:
        level_counts, levels = self._extract_pyramids(images)
        return self.decoder.find_people(self.tree, level_counts, levels, max_people or 1, min_score)

    def _describe(
        self, images: Sequence[np.ndarray], boxes: Sequence[np.ndarray]
    ) -> list[list[Person]]:
        results = []
        for image, image_boxes in zip(images, boxes, strict=True):
            levels = list(self._extract_pyramids([image])[1]) if len(image_boxes) else []
            constraints = (RegionConstraint(None, box) for box in image_boxes)
            find_person = partial(self._find_constrained_person, len(levels), levels)
            results.append(list(map(find_person, constraints)))
        return results

    def _find_constrained_person(
        self, level_count: int, levels: Iterable[Level], constraint: RegionConstraint
    ) -> Person:
        parts = self.parts.keypoint_parts
        if constraint.keypoint is not None:
            parts = parts[self.skeleton.get_indices(constraint.keypoint)]
        constrained = (constrain_level(level, parts, constraint.box) for level in levels)
        return self.decoder.find_people(self.tree, [level_count], constrained)[0][0]

    def get_tensors(self) -> dict[str, Tensor]:
        tensors = self.extractor.network.state_dict(prefix=NETWORK_PREFIX)
        tensors["type_counts"] = torch.from_numpy(self.tree.relations.counts)
        tensors["type_means"] = torch.from_numpy(self.tree.relations.means)
        tensors["tree_weights"] = torch.from_numpy(self.tree.weights.vector)
        return tensors

    @classmethod
    def from_stored(cls, stored: dict[str, Any], tensors: dict[str, Tensor]) -> Self:
        description = IdprDescription.model_validate(stored)
        state, arrays = split_tensors(tensors)
        parents = PartTree(description.skeleton).parents
        relations = Relations(parents, arrays["type_counts"], arrays["type_means"])
        return cls(description, state, TreeModel(relations, arrays["tree_weights"]))
