"""The order of the stages that train and score a multi-task R-CNN."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from limbwise.data.proposals import find_proposal_file
from limbwise.errors import LimbwiseError
from limbwise.evaluation.model_evaluation import evaluate_model
from limbwise.evaluation.reports.calibration import report_calibration
from limbwise.evaluation.scoring import LabelledSplit
from limbwise.models.layers.backbones import check_backbone_name
from limbwise.models.rcnn.architecture import Architecture
from limbwise.models.rcnn.model import RcnnDescription, RcnnModel
from limbwise.models.rcnn.network import Rcnn
from limbwise.models.rcnn.scoring import TREE_SVM, RegionScorer, score_detected_objects
from limbwise.runtime.cache import Stage
from limbwise.runtime.executor import Pool
from limbwise.runtime.storage import StoredPath
from limbwise.structures.sample import Sample, split_by_pose
from limbwise.trainers.network.checkpoints import read_weights
from limbwise.trainers.network.stage import train_network
from limbwise.trainers.network.warm_start import PretrainedWeights
from limbwise.trainers.pipeline import (
    combine_split_scores,
    find_common_size,
    record_provenance,
    report_evaluation,
)
from limbwise.trainers.rcnn.config import RcnnConfig
from limbwise.trainers.rcnn.data import DatasetMixture
from limbwise.trainers.rcnn.examples import RcnnExamples
from limbwise.trainers.rcnn.objects import read_object_scores
from limbwise.trainers.rcnn.proposals import StoredProposals, find_proposals, search_proposals
from limbwise.trainers.rcnn.scorer_fitting import fit_scorer
from limbwise.trainers.rcnn.second_stage.calibration import calibrate_second_stage
from limbwise.trainers.rcnn.second_stage.training import (
    InstanceCrops,
    describe_second_stage,
    train_second_stage,
)
from limbwise.trainers.rcnn.selection import ExtractedSplit
from limbwise.trainers.rcnn.shards import Extraction, Shard, extract_shards, list_shards
from limbwise.trainers.rcnn.tree_stages import TREE_STIFFNESS, fit_tree_weights, learn_pose_tree
from limbwise.trainers.rcnn.warm_start import create_warm_start
from limbwise.trainers.run import Run
from limbwise.trainers.svm.structured import create_hand_set_tree

_FEATURES_STAGE = Stage("features", version=2)
type _Svms = Mapping[str, np.ndarray]


class RcnnPipeline:
    def __init__(
        self,
        config: RcnnConfig,
        mixture: DatasetMixture,
        pretrained: PretrainedWeights | None = None,
    ) -> None:
        if pretrained:
            pretrained.require_compatible(config.network)
        _validate_recipe(config, mixture)
        self._config = config
        self._mixture = mixture
        self._pretrained = pretrained
        self._splits = mixture.splits
        self._samples = [sample for samples in self._splits.values() for sample in samples]
        self._architecture = _create_architecture(config, mixture, pretrained)
        self.inputs = mixture.inputs
        self.score_names = self._get_split("validation").score_names

        self._proposals = self._external_objects = None
        if config.proposals.source == "files":
            directory = config.data.resolve_path(config.proposals.folder)
            self._proposals = find_proposals(directory, config.proposals.format, self._samples)
            files = [find_proposal_file(directory, sample.path) for sample in self._samples]
            self.inputs = replace(self.inputs, files=[*self.inputs.files, *files])
        if config.svm.object_results is not None:
            path = config.data.resolve_path(config.svm.object_results)
            self._external_objects = read_object_scores(path, config.svm.object_ids, self._samples)

        self._crops = _create_instance_crops(config, mixture, self._architecture)
        self._second_stage_file: StoredPath | None = None

        parent = pretrained.description.provenance if pretrained else None
        self._description = RcnnDescription(
            architecture=self._architecture,
            inference=config.inference,
            second_stage=describe_second_stage(self._crops, self._architecture)
            if self._crops
            else None,
            external_objects=self._external_objects is not None,
            boxes_are_edges=True,
            max_people=config.inference.max_instances,
            image_size=find_common_size(self._splits["network"]),
            label_format=mixture.label_format,
            bit_depth=self._splits["network"][0].bit_depth,
            provenance=record_provenance(self._splits, parent),
            action_renames=config.data.action_renames,
            recipe=config.model_dump(mode="json"),
        )

    def changes_network(self, key: str) -> bool:
        return not key.startswith(
            ("svm.", "inference.regions", "inference.max_instances", "inference.precision")
        )

    def train_network(self, run: Run) -> StoredPath:
        config = self._config
        proposals = self._prepare_proposals(run)
        inputs = [
            self.inputs.fingerprints["network"],
            [(weight, len(samples)) for weight, samples in self._mixture.sources],
            config.crop_pixels,
            config.inference.image_pixels,
            config.augmentation,
            config.background_share,
            config.regions_per_image,
            config.network,
            config.loss_weights,
            self._architecture.vocabulary,
            self._architecture.pooling,
            self._architecture.heads,
            proposals and proposals.key,
        ]
        pretrained_backbone = config.network.pretrained and not self._pretrained
        factory: Callable[[], Any] = partial(
            Rcnn, self._architecture, pretrained_backbone, config.regions_per_image
        )
        if self._pretrained:
            factory = create_warm_start(self._pretrained, factory, self._architecture.vocabulary)
            inputs.append(self._pretrained.key)
        examples = RcnnExamples(config, self._mixture, proposals)
        with run.time_stage("network"):
            path = train_network(run, factory, examples, config.training, config.seed, inputs)
        if self._crops and (second_stage := self._description.second_stage):
            fingerprint = self.inputs.fingerprints["network"]
            self._second_stage_file = train_second_stage(
                run, self._crops, second_stage.tree, fingerprint, self._pretrained
            )
        return path

    def preview(self, run: Run) -> dict[str, Any]:
        network_file = self.train_network(run)
        tree = self._create_default_tree()
        with self._open_pool(run, network_file, tree) as pool:
            model = _load_model(self._description, network_file, tree, self._second_stage_file)
            return evaluate_model(model, self._get_split("validation"), pool).summarise()

    def run(self, run: Run, test: bool = True) -> dict[str, Any]:
        run.log.set_tags({"data.fingerprint": self.inputs.fingerprint})
        network_file = self.train_network(run)
        scored_splits = ["validation", "test"] if test and self._mixture.test else ["validation"]
        tree = self._fit_tree(run, network_file)
        with self._open_pool(run, network_file, tree) as pool:
            with run.time_stage("features"):
                shards = {
                    name: self._extract_shards(run, pool, name, network_file, tree)
                    for name in ("network", "svm", *scored_splits)
                }
            with run.time_stage("svms"):
                validation = self._read_split(shards["validation"])
                scorer = fit_scorer(pool, self._config.svm, shards, validation)
            update = {"choices": scorer.choices, "threshold": validation.choose_threshold(scorer)}
            description = self._description.model_copy(update=update)
            model = _load_model(
                description, network_file, {**tree, **scorer.svms}, self._second_stage_file
            )
            if description.second_stage:
                adapt = partial(_configure_model, description, scorer.svms)
                split = self._get_split("validation")
                calibration, threshold = calibrate_second_stage(model, split, pool, adapt)
                second_stage = description.second_stage.model_copy(
                    update={"calibration": calibration}
                )
                update = {"second_stage": second_stage, "threshold": threshold}
                model.description = description.model_copy(update=update)
            model.save(run.model_directory)
            scores = {
                name: self._evaluate_split(run, pool, model, scorer, name, shards[name])
                for name in scored_splits
            }
        choices = scorer.choices.model_dump()
        return combine_split_scores(scores["validation"], scores.get("test")) | {"choices": choices}

    def _get_split(self, name: str) -> LabelledSplit:
        return LabelledSplit(name, self._splits[name], self._mixture.vocabulary.skeleton)

    def _read_split(self, shards: list[Shard]) -> ExtractedSplit:
        return ExtractedSplit.from_shards(self._architecture, shards, self._score_objects)

    def _open_pool(
        self, run: Run, network_file: StoredPath, tree: _Svms
    ) -> AbstractContextManager[Pool[RcnnModel]]:
        return run.executor.open_pool(
            partial(_load_model, self._description, network_file, tree, self._second_stage_file)
        )

    def _create_default_tree(self) -> _Svms:
        if (tree := self._architecture.tree) is None:
            return {}
        return {TREE_SVM: create_hand_set_tree(tree.relations, TREE_STIFFNESS).weights.vector}

    def _fit_tree(self, run: Run, network_file: StoredPath) -> _Svms:
        if self._architecture.tree is None:
            return {}
        default_tree = self._create_default_tree()
        with self._open_pool(run, network_file, default_tree) as pool, run.time_stage("tree"):
            weights = fit_tree_weights(
                run, pool, self._config, self._architecture, self._mixture, network_file.parent.name
            )
        return {TREE_SVM: weights}

    def _prepare_proposals(self, run: Run) -> StoredProposals | None:
        if self._proposals is None and self._config.proposals.source == "selective_search":
            with run.time_stage("proposals"):
                self._proposals = search_proposals(run, self._samples)
        return self._proposals

    def _extract_shards(
        self, run: Run, pool: Pool[RcnnModel], split: str, network_file: StoredPath, tree: _Svms
    ) -> list[Shard]:
        samples = self._splits[split]
        inputs = [
            network_file.parent.name,
            self._config.inference,
            self._config.proposals.limit,
            *(weights.tolist() for weights in tree.values()),
            self.inputs.fingerprints[split],
        ]
        title = f"Features: {split} shards"
        extract = partial(extract_shards, pool, samples, self._prepare_proposals(run), title)
        return list_shards(run.cache.run(_FEATURES_STAGE, inputs, extract), samples)

    def _score_objects(self, sample: Sample, extraction: Extraction) -> Tensor:
        if self._external_objects is None:
            return score_detected_objects(extraction.labelled, extraction.detected)
        return torch.tensor(self._external_objects[sample.source], dtype=torch.float32)

    def _evaluate_split(
        self,
        run: Run,
        pool: Pool[RcnnModel],
        model: RcnnModel,
        scorer: RegionScorer,
        name: str,
        shards: list[Shard],
    ) -> dict[str, Any]:
        with run.time_stage(name):
            adapt = partial(_configure_model, model.description, scorer.svms)
            evaluation = evaluate_model(model, self._get_split(name), pool, adapt)
            diagnostics = self._read_split(shards).compute_diagnostics(scorer)
            if model.description.second_stage:
                path = run.report_directory / name / "calibration.png"
                diagnostics |= report_calibration(path, evaluation)
            return report_evaluation(run, evaluation, model.description.provenance, diagnostics)


def _validate_recipe(config: RcnnConfig, mixture: DatasetMixture) -> None:
    if config.network.regions == "warp":
        check_backbone_name(config.network.backbone, input_pixels=config.network.warp_pixels)
    else:
        check_backbone_name(config.network.backbone)
    weights = config.loss_weights
    if not (
        weights.detection
        or (weights.pose and mixture.vocabulary.skeleton)
        or (weights.action and mixture.vocabulary.actions)
    ):
        raise LimbwiseError(
            "loss_weights: no task has both a weight above 0 and labels in the data."
        )
    validation = LabelledSplit("validation", mixture.validation, mixture.vocabulary.skeleton)
    if validation.is_single_pose or not validation.score_names:
        raise LimbwiseError(
            "Nothing in the validation images can be scored: the R-CNN needs actions, or "
            "images in which every person has a box. Raise data.validation; or, for LSP and FLIC, "
            "train IDPR."
        )


def _create_architecture(
    config: RcnnConfig, mixture: DatasetMixture, pretrained: PretrainedWeights | None
) -> Architecture:
    architecture = Architecture(
        network=config.network,
        proposals=config.proposals,
        loss_weights=config.loss_weights,
        vocabulary=mixture.vocabulary,
    )
    if pretrained:  # Its tensors have these shapes.
        source = pretrained.description.architecture
        update = {"pooling": source.pooling, "heads": source.heads}
        architecture = architecture.model_copy(update=update)
    tree = learn_pose_tree(config, architecture, mixture.splits["network"])
    return architecture.model_copy(update={"tree": tree})


def _create_instance_crops(
    config: RcnnConfig, mixture: DatasetMixture, architecture: Architecture
) -> InstanceCrops | None:
    """None unless the second stage is enabled and has keypoints to learn."""
    if not (config.second_stage.enabled and architecture.skeleton):
        return None
    if not (samples := split_by_pose(mixture.splits["network"])):
        raise LimbwiseError("second_stage.enabled: no training image has labelled keypoints.")
    if config.second_stage.network.region == "image" and any(s.constraint for s in samples):
        raise LimbwiseError(
            "second_stage.network.region: image needs at most one instance per training image."
        )
    return InstanceCrops(config.second_stage, architecture.skeleton, samples, config.seed)


def _load_model(
    description: RcnnDescription,
    network_file: StoredPath,
    svms: _Svms,
    second_stage_file: StoredPath | None,
) -> RcnnModel:
    second_stage_state = read_weights(second_stage_file) if second_stage_file else None
    return RcnnModel(description, read_weights(network_file), svms, second_stage_state)


def _configure_model(description: RcnnDescription, svms: _Svms, draft: RcnnModel) -> RcnnModel:
    """A worker's model, with the SVMs and settings that were fitted after it was loaded."""
    model = draft.replace_svms(svms, description.choices)
    model.description = description
    return model
