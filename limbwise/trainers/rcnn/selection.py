"""Comparing the options of `ScoringConfig` on a split's shards, to choose them on validation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Self, get_args

import numpy as np

from limbwise.evaluation.metrics import instances as metrics
from limbwise.models.rcnn.architecture import Architecture
from limbwise.models.rcnn.batching import create_people
from limbwise.models.rcnn.scoring import (
    CONTEXT_SVM,
    KEYPOINT_SVMS,
    PERSON_SVM,
    ActionSource,
    RegionScorer,
    ScoringConfig,
)
from limbwise.structures.boxes import compute_iou
from limbwise.structures.person import Person
from limbwise.structures.sample import Sample, stack_boxes
from limbwise.trainers.rcnn.shards import Extraction, Shard, read_shards
from limbwise.trainers.rcnn.task_svms import ObjectScorer
from limbwise.trainers.rcnn.threshold import choose_person_threshold

_OVERLAP_IOU = 0.1


def list_options(architecture: Architecture, scorer: RegionScorer, task: str) -> list[Any]:
    """The trained options for `task`, a field of `ScoringConfig`, simplest first."""
    svms = scorer.svms
    if task == "person":
        return ["network", "svm"] if PERSON_SVM in svms else ["network"]
    if task == "keypoints":
        if architecture.skeleton is None:
            return []
        if KEYPOINT_SVMS["heatmap"] not in svms:
            return ["network"]
        # The regression head predicts no confidence.
        return ["svm"] if architecture.network.keypoint_head == "regression" else ["network", "svm"]
    if task == "keypoint_decoding":
        return list(KEYPOINT_SVMS) if architecture.tree else []
    if task == "context":
        return [False, True] if CONTEXT_SVM in svms else []
    has_head = architecture.loss_weights.action and architecture.vocabulary.actions
    return [
        source
        for source in get_args(ActionSource)
        if source in svms or (source == "network" and has_head)
    ]


@dataclass(frozen=True)
class ExtractedSplit:
    architecture: Architecture
    samples: Sequence[Sample]
    extractions: Sequence[Extraction]
    score_objects: ObjectScorer

    @classmethod
    def from_shards(
        cls, architecture: Architecture, shards: Sequence[Shard], score_objects: ObjectScorer
    ) -> Self:
        samples, extractions = zip(*read_shards(shards), strict=True)
        return cls(architecture, samples, extractions, score_objects)

    def choose_option(self, scorer: RegionScorer, task: str) -> RegionScorer:
        """`scorer` with the best option for `task`. A tie goes to the simpler option."""
        options = list_options(self.architecture, scorer, task)
        if not options:
            return scorer
        scores = self._compare_options(scorer, task) if len(options) > 1 else {}
        best = max(options, key=lambda option: scores.get(option, 0))
        return _replace_choices(scorer, **{task: best})

    def choose_threshold(self, scorer: RegionScorer) -> float:
        """The person score with the best expected F1."""
        return choose_person_threshold(self._compute_curves(scorer, "person"))

    def compute_diagnostics(self, scorer: RegionScorer) -> dict[str, Any]:
        """The proposal recall, and under `stages` the score of every option for every task."""
        stages = {task: self._compare_options(scorer, task) for task in ScoringConfig.model_fields}
        stages["context"] = {
            "with" if used else "without": score for used, score in stages["context"].items()
        }
        stages["keypoint_head"] = self._compare_keypoint_heads(scorer)
        if self.architecture.tree:
            overlaps = np.array([_has_overlapping_people(sample) for sample in self.samples])
            for name, mask in (("overlapping", overlaps), ("apart", ~overlaps)):
                scores = self._filter_images(mask)._compare_options(scorer, "keypoint_decoding")
                stages[f"keypoint_decoding_{name}"] = scores
        proposals = (extraction.proposals.numpy() for extraction in self.extractions)
        return {
            "proposal_recall": round(metrics.compute_proposal_recall(self.samples, proposals), 2),
            "stages": {task: scores for task, scores in stages.items() if scores},
        }

    def _filter_images(self, mask: np.ndarray) -> Self:
        return replace(
            self,
            samples=list(compress(self.samples, mask)),
            extractions=list(compress(self.extractions, mask)),
        )

    def _detect_people(self, scorer: RegionScorer, regressed: bool = False) -> list[list[Person]]:
        """With `regressed`, the regression head's keypoints replace the heatmap head's."""
        people = []
        for extraction in self.extractions:
            regions = extraction.batch_detected()
            if regressed:
                regions = regions._replace(keypoints=regions.regressed_keypoints)
            people += create_people(scorer(regions), self.architecture)
        return people

    def _compare_options(self, scorer: RegionScorer, task: str) -> dict[Any, float]:
        """The task's metric for each option, with the other choices unchanged."""
        return _compute_mean_aps(
            {
                option: self._compute_curves(_replace_choices(scorer, **{task: option}), task)
                for option in list_options(self.architecture, scorer, task)
            }
        )

    def _compare_keypoint_heads(self, scorer: RegionScorer) -> dict[str, float]:
        """The APK of each keypoint head, with keypoints ranked by the person score."""
        skeleton = self.architecture.skeleton
        if skeleton is None or self.architecture.network.keypoint_head == "regression":
            return {}
        scorer = _replace_choices(scorer, keypoints="network", keypoint_decoding="heatmap")
        heads = {
            "regression": self._detect_people(scorer, regressed=True),
            "heatmap": self._detect_people(scorer),
        }
        if self.architecture.tree:
            heads["idpr"] = self._detect_people(_replace_choices(scorer, keypoint_decoding="idpr"))
        return _compute_mean_aps(
            {
                head: metrics.compute_keypoint_curves(
                    self.samples, _rank_by_person(people), skeleton
                )
                for head, people in heads.items()
            }
        )

    def _compute_curves(self, scorer: RegionScorer, task: str) -> metrics.Curves:
        actions = self.architecture.vocabulary.actions
        skeleton = self.architecture.skeleton
        if task in ("action", "context"):
            scores = []
            for sample, extraction in zip(self.samples, self.extractions, strict=True):
                objects = self.score_objects(sample, extraction) if scorer.choices.context else None
                scores.append(scorer.classify_actions(extraction.labelled, objects).numpy())
            return metrics.compute_action_curves(self.samples, scores, actions)
        people = self._detect_people(scorer)
        if task == "action_detection":
            return metrics.compute_action_detection_curves(self.samples, people, actions)
        if task.startswith("keypoint") and skeleton:
            return metrics.compute_keypoint_curves(self.samples, people, skeleton)
        return metrics.compute_person_curves(self.samples, people)


def _replace_choices(scorer: RegionScorer, **choices: object) -> RegionScorer:
    return RegionScorer(scorer.svms, scorer.choices.model_copy(update=choices))


def _compute_mean_aps[Key](curves: dict[Key, metrics.Curves]) -> dict[Key, float]:
    return {key: round(metrics.compute_mean_ap(each), 2) for key, each in curves.items() if each}


def _has_overlapping_people(sample: Sample) -> bool:
    boxes = stack_boxes([person for person in sample.people if not person.difficult])
    return bool((np.triu(compute_iou(boxes, boxes), 1) > _OVERLAP_IOU).any())


def _rank_by_person(people_by_image: metrics.PeopleByImage) -> metrics.PeopleByImage:
    return [
        [replace(p, keypoint_scores=np.full(len(p.keypoints), p.score)) for p in people]
        for people in people_by_image
    ]
