"""Fitting every linear SVM on its shards, and choosing among them on validation."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

from limbwise.evaluation.metrics.instances import has_poses
from limbwise.models.rcnn.scoring import (
    CONTEXT_SVM,
    KEYPOINT_SVMS,
    PERSON_SVM,
    ActionSource,
    RegionScorer,
    ScoringConfig,
)
from limbwise.runtime.executor import Pool
from limbwise.trainers.rcnn.config import LinearSvmConfig
from limbwise.trainers.rcnn.person_svm import fit_person_svm
from limbwise.trainers.rcnn.selection import ExtractedSplit, list_options
from limbwise.trainers.rcnn.shards import Shard
from limbwise.trainers.rcnn.task_svms import fit_action_svms, fit_context_svms, fit_keypoint_svms


def fit_scorer(
    pool: Pool[Any],
    config: LinearSvmConfig,
    shards: Mapping[str, Sequence[Shard]],
    validation: ExtractedSplit,
) -> RegionScorer:
    """`shards` holds the network's training images under `network`, and held-out ones in `svm`."""
    architecture = validation.architecture
    actions = architecture.vocabulary.actions
    # A labelled box has no proposal score, so it resembles a detection only if those have none.
    use_labelled_boxes = architecture.proposals.source != "learned"
    fitted = {PERSON_SVM: fit_person_svm(pool, shards["network"], config, use_labelled_boxes)}
    held_out_poses = any(has_poses(sample) for shard in shards["svm"] for sample in shard.samples)
    pose_shards = shards["svm" if held_out_poses else "network"]
    for decoding, name in KEYPOINT_SVMS.items():
        if architecture.skeleton and (decoding != "idpr" or architecture.tree):
            fitted[name] = fit_keypoint_svms(
                pose_shards, architecture.skeleton, decoding, config.keypoint_c
            )
    for source in get_args(ActionSource)[1:] if actions else ():
        fitted[source] = fit_action_svms(shards["network"], actions, source, config.action_c)

    svms = {name: weights for name, weights in fitted.items() if weights is not None}
    scorer = RegionScorer(svms, ScoringConfig())
    for task in ("person", "keypoints", "keypoint_decoding", "action", "action_detection"):
        scorer = validation.choose_option(scorer, task)
    if not list_options(architecture, scorer, "action"):
        return scorer
    context_weights = fit_context_svms(
        shards["svm"], actions, scorer, validation.score_objects, config.context_c
    )
    if context_weights is None:
        return scorer
    scorer = RegionScorer(svms | {CONTEXT_SVM: context_weights}, scorer.choices)
    return validation.choose_option(scorer, "context")
