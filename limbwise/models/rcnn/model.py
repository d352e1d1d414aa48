"""A multi-task R-CNN that can be loaded, run and saved."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from limbwise.config import Config
from limbwise.media.images import ImageInput
from limbwise.models.base import Model, ModelDescription
from limbwise.models.people import People
from limbwise.models.rcnn.architecture import Architecture
from limbwise.models.rcnn.batching import (
    InputBatch,
    copy_to_host,
    create_people,
    iterate_input_batches,
)
from limbwise.models.rcnn.config import RcnnInferenceConfig
from limbwise.models.rcnn.detector import RcnnDetector
from limbwise.models.rcnn.extractor import RegionExtractor
from limbwise.models.rcnn.network import Rcnn
from limbwise.models.rcnn.scoring import (
    KEYPOINT_SVMS,
    TREE_SVM,
    Detections,
    RegionScorer,
    ScoringConfig,
)
from limbwise.models.rcnn.second_stage.following import continue_following, start_following
from limbwise.models.rcnn.second_stage.network import CROP_FRAMING_KEYS
from limbwise.models.rcnn.second_stage.refiner import (
    PoseRefiner,
    SecondStageDescription,
)
from limbwise.models.rcnn.second_stage.rescoring import (
    MeasuredImage,
    RefinedInstance,
    apply_measurement,
    refine_detections,
)
from limbwise.models.saved_model import NETWORK_PREFIX, split_tensors
from limbwise.models.tree.model import TreeModel
from limbwise.models.tree.search import PoseSearch
from limbwise.runtime.device import select_device
from limbwise.runtime.graphs import GraphedFunction
from limbwise.structures.person import Person

DEFAULT_THRESHOLD = 0.5
SECOND_STAGE_PREFIX = "second_stage."
MIN_REFINED_SCORE = 0.05
_LEARNING_RATE_KEYS = ("lr", "backbone_lr", "layer_decay")


class RcnnDescription(ModelDescription):
    method: Literal["rcnn"] = "rcnn"
    threshold: float = DEFAULT_THRESHOLD
    architecture: Architecture
    inference: RcnnInferenceConfig
    choices: ScoringConfig = ScoringConfig()
    second_stage: SecondStageDescription | None = None
    boxes_are_edges: bool = False
    """Models of formats 1 and 2 were trained on boxes that were transformed as pixel centres."""
    external_objects: bool = False
    """Whether context rescoring was fitted on another detector's objects."""
    action_renames: dict[str, str]
    """From the names in the training data to the model's."""

    def get_network_config(self) -> Config:
        return self.architecture.network

    def get_inherited_settings(self) -> dict[str, Any]:
        if self.second_stage is None:
            return {"second_stage": {"enabled": False}}
        # A transformer is damaged by the learning rates that suit a ConvNeXt.
        training = self.recipe.get("second_stage", {}).get("training", {})
        rates = {key: training[key] for key in _LEARNING_RATE_KEYS if key in training}
        network = self.second_stage.network.model_dump(exclude=CROP_FRAMING_KEYS)
        return {"second_stage": {"enabled": True, "network": network, "training": rates}}


class RcnnModel(Model):
    description: RcnnDescription

    def __init__(
        self,
        description: RcnnDescription,
        network_state: dict[str, Tensor],
        svms: Mapping[str, np.ndarray],
        second_stage_state: dict[str, Tensor] | None = None,
    ) -> None:
        architecture = description.architecture
        self.description = description
        self.skeleton = architecture.skeleton
        network = Rcnn(architecture, pretrained=False)
        network.load_state_dict(network_state)
        device = select_device()
        pads_images = device.type == "cuda" and network.eval().features.supports_extents()
        network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        tree = TreeModel(architecture.tree.relations, svms[TREE_SVM]) if architecture.tree else None
        extractor = RegionExtractor(
            network, description.inference, tree, description.boxes_are_edges, pads_images
        )
        self._build_detector(extractor, svms)
        self.refiner = None
        if description.second_stage and self.skeleton:
            precision = description.inference.precision
            state = second_stage_state or {}
            self.refiner = PoseRefiner(description.second_stage, self.skeleton, state, precision)

    def replace_svms(self, svms: Mapping[str, np.ndarray], choices: ScoringConfig) -> Self:
        """A copy with the same network and tree model, and other linear SVMs."""
        model = copy(self)
        model.description = self.description.model_copy(update={"choices": choices})
        model._build_detector(self.detector.extractor, {**self.detector.scorer.svms, **svms})
        return model

    def measure_detections(
        self, images: Sequence[np.ndarray], min_score: float = -np.inf
    ) -> list[MeasuredImage]:
        """Each image's detections, and the second stage's outputs for them.

        Crops are expensive, so only an image's best detection may score below 0.05.
        """
        assert self.refiner
        batches = iterate_input_batches(self.detector.extractor, images)
        detections = [
            people[:1] + [person for person in people[1:] if person.score >= MIN_REFINED_SCORE]
            for people in self._run_detector(batches, min_score)
        ]
        return list(
            zip(detections, self.refiner.measure_keypoints(images, detections), strict=True)
        )

    def can_follow(self, max_people: int | None) -> bool:
        """Actions come from the first network, so a model that scores them runs it every time."""
        return bool(
            self.refiner and (max_people or self.description.max_people) and not self.actions
        )

    def predict_next(
        self,
        images: Sequence[np.ndarray],
        states: Sequence[Any],
        max_people: int | None = None,
        min_score: float | None = None,
    ) -> list[tuple[People, Any]]:
        limit, threshold = self._resolve_limits(max_people, min_score)
        if not (self.refiner and self.can_follow(limit)):
            return super().predict_next(images, states, max_people, min_score)
        results: dict[int, tuple[list[Person], Any]] = {}
        followed = {index: state for index, state in enumerate(states) if state}
        detections = [[each.detection for each in state] for state in followed.values()]
        measurements = self.refiner.measure_keypoints([images[i] for i in followed], detections)
        refined = self._refine(list(zip(detections, measurements, strict=True)), threshold)
        for index, instances in zip(followed, refined, strict=True):
            if result := continue_following(states[index], instances):
                results[index] = result

        others = [index for index in range(len(images)) if index not in results]
        measured = self.measure_detections([images[index] for index in others], threshold)
        for index, instances in zip(others, self._refine(measured, threshold), strict=True):
            # Only the detector can find an instance that is still missing.
            state = start_following(instances[:limit]) if len(instances) >= (limit or 0) else None
            results[index] = [instance.person for instance in instances], state
        return [
            (People(results[index][0], image, self.draws_boxes, limit), results[index][1])
            for index, image in enumerate(images)
        ]

    def search(self, image: ImageInput) -> PoseSearch:
        """Alternative poses in the crops of the reported instances, or else of the best one."""
        second_stage = self.description.second_stage
        if not (self.refiner and second_stage and second_stage.tree):
            return super().search(image)
        decoded = self.decode_image(image)
        people = self.predict(decoded) or self.predict(decoded, 1, -np.inf)
        return self.refiner.search(decoded, people)

    def classify_actions(self, image: ImageInput, boxes: ArrayLike) -> list[dict[str, float]]:
        """Score the actions of people whose boxes, rows of x1, y1, x2, y2, are known."""
        return [person.actions for person in self.predict_batch([image], boxes=[boxes])[0]]

    def get_tensors(self) -> dict[str, Tensor]:
        svms = {name: torch.from_numpy(array) for name, array in self.detector.scorer.svms.items()}
        tensors = self.detector.extractor.network.state_dict(prefix=NETWORK_PREFIX) | svms
        if self.refiner:
            tensors |= self.refiner.network.state_dict(prefix=SECOND_STAGE_PREFIX)
        return tensors

    @classmethod
    def from_stored(cls, stored: dict[str, Any], tensors: dict[str, Tensor]) -> Self:
        choices = stored.get("choices", {})
        if choices.get("keypoints") == "person_score":  # Formats 1 and 2 allowed it.
            regresses = stored["architecture"]["network"]["keypoint_head"] == "regression"
            source = "svm" if regresses and KEYPOINT_SVMS["heatmap"] in tensors else "network"
            stored = stored | {"choices": choices | {"keypoints": source}}
        first_stage = {k: v for k, v in tensors.items() if not k.startswith(SECOND_STAGE_PREFIX)}
        second_stage = {
            name.removeprefix(SECOND_STAGE_PREFIX): tensor
            for name, tensor in tensors.items()
            if name not in first_stage
        }
        return cls(
            RcnnDescription.model_validate(stored), *split_tensors(first_stage), second_stage
        )

    def _build_detector(self, extractor: RegionExtractor, svms: Mapping[str, np.ndarray]) -> None:
        description = self.description
        scorer = RegionScorer(svms, description.choices).to(extractor.device)
        self.detector = RcnnDetector(
            extractor, scorer, description.external_objects, description.second_stage is None
        ).eval()
        self._run_batch = GraphedFunction(self.detector, extractor.is_recordable)
        if description.architecture.loss_weights.action or description.choices.action != "network":
            self.actions = description.architecture.vocabulary.actions

    def _detect(
        self, images: Sequence[np.ndarray], max_people: int | None, min_score: float
    ) -> list[list[Person]]:
        """Without a limit, so that the caller can count those that `max_people` omits."""
        if self.refiner is None:
            batches = iterate_input_batches(self.detector.extractor, images)
            return self._run_detector(batches, min_score)
        # Rescoring only lowers scores, so the detections below `min_score` need no crop.
        measured = self.measure_detections(images, min_score)
        return [[each.person for each in image] for image in self._refine(measured, min_score)]

    def _refine(
        self, measured: Sequence[MeasuredImage], min_score: float
    ) -> list[list[RefinedInstance]]:
        assert self.description.second_stage
        return [
            [instance for instance in instances if instance.person.score >= min_score]
            for instances in refine_detections(measured, self.description.second_stage.calibration)
        ]

    def _describe(
        self, images: Sequence[np.ndarray], boxes: Sequence[np.ndarray]
    ) -> list[list[Person]]:
        batches = iterate_input_batches(
            self.detector.extractor, images, boxes, needs_proposals=self.detector.uses_context
        )
        described = [  # The detector's boxes are rounded to float32 and clipped to the image.
            [replace(person, box=box) for person, box in zip(people, image_boxes, strict=True)]
            for people, image_boxes in zip(self._run_detector(batches), boxes, strict=True)
        ]
        if not (self.refiner and self.description.second_stage):
            return described
        calibration = self.description.second_stage.calibration
        measurements = self.refiner.measure_keypoints(images, described)
        return [
            [apply_measurement(*pair, calibration) for pair in zip(people, rows, strict=True)]
            for people, rows in zip(described, measurements, strict=True)
        ]

    @torch.inference_mode()
    def _run_detector(
        self,
        batches: Iterable[tuple[list[int], InputBatch]],
        min_score: float = -np.inf,
    ) -> list[list[Person]]:
        results: dict[int, list[Person]] = {}
        for indices, batch in batches:
            detections = Detections._make(copy_to_host(self._run_batch(*batch)))
            people = create_people(detections, self.description.architecture, min_score)
            results.update(zip(indices, people, strict=True))
        return [results[index] for index in range(len(results))]
