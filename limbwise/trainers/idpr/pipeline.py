"""The stages of IDPR, from labelled images to a scored model."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import safetensors.numpy
from torch.utils.data import Dataset

from limbwise.data.splits import split_by_group
from limbwise.evaluation.model_evaluation import evaluate_model
from limbwise.evaluation.scoring import LabelledSplit, score_predictions
from limbwise.models.idpr.dense_network import DenseNetworkConfig
from limbwise.models.idpr.model import IdprDescription, IdprModel
from limbwise.models.idpr.networks import build_network
from limbwise.models.idpr.patch_network import PATCH_PIXELS, PatchNetworkConfig
from limbwise.models.layers.backbones import check_dense_backbone
from limbwise.models.tree.model import TreeModel
from limbwise.models.tree.relations import Relations
from limbwise.runtime.cache import Stage
from limbwise.runtime.executor import Pool
from limbwise.runtime.storage import StoredPath, write_file
from limbwise.structures.sample import Sample, compute_fingerprint
from limbwise.trainers.idpr.ablation import evaluate_ablations
from limbwise.trainers.idpr.auxiliary_data import AuxiliaryData
from limbwise.trainers.idpr.clustering import cluster_types
from limbwise.trainers.idpr.config import IdprConfig
from limbwise.trainers.idpr.crops import CropSampler, PersonScale
from limbwise.trainers.idpr.data import IdprData
from limbwise.trainers.idpr.examples import CropExamples, PatchExamples
from limbwise.trainers.idpr.score_maps import write_negative_maps, write_positive_maps
from limbwise.trainers.idpr.threshold import fit_threshold
from limbwise.trainers.idpr.type_heads import fit_type_heads, write_probes
from limbwise.trainers.idpr.warm_start import create_warm_start
from limbwise.trainers.network.checkpoints import WEIGHTS_FILE, read_weights, write_weights
from limbwise.trainers.network.schedule import TrainingConfig
from limbwise.trainers.network.stage import train_network
from limbwise.trainers.network.warm_start import PretrainedWeights
from limbwise.trainers.pipeline import (
    combine_split_scores,
    find_common_size,
    record_provenance,
    report_evaluation,
)
from limbwise.trainers.run import Run
from limbwise.trainers.svm.map_files import list_map_files
from limbwise.trainers.svm.structured import StructuredSvm, create_hand_set_tree
from limbwise.trainers.svm.type_clustering import get_type_counts

_TYPES_STAGE = Stage("types", version=1)
_PROBES_STAGE = Stage("probes", version=1)
_TYPE_HEADS_STAGE = Stage("type-heads", version=1)
_PEOPLE_MAPS_STAGE = Stage("people-maps", version=1)
_NEGATIVE_MAPS_STAGE = Stage("negative-maps", version=1)
_NO_THRESHOLD = -1e9


class IdprPipeline:
    def __init__(
        self, config: IdprConfig, splits: IdprData, pretrained: PretrainedWeights | None = None
    ) -> None:
        self._pretrained = pretrained
        if pretrained:
            pretrained.require_compatible(config.network)
        self._config = config
        self._splits = splits
        self.inputs = splits.inputs
        self.score_names = [
            name for name in self._get_split("validation").score_names if "action" not in name
        ]
        self._fingerprints = splits.inputs.fingerprints
        self._scale = PersonScale(splits.skeleton, splits.network, config.person_pixels)
        self._sampler = CropSampler(
            splits.skeleton, self._scale, config.augmentation, config.crop_pixels
        )
        get_type_counts(config.types, len(self._sampler.tree))
        if isinstance(config.network, DenseNetworkConfig):
            check_dense_backbone(config.network.backbone)
        self._description = IdprDescription(
            skeleton=splits.skeleton,
            labels=splits.labels,
            network=config.network,
            inference=config.inference,
            person_pixels=config.person_pixels,
            base_scale=self._scale.median,
            threshold=_NO_THRESHOLD,
            max_people=splits.max_people,
            image_size=find_common_size(splits.network),
            label_format=splits.label_format,
            bit_depth=splits.network[0].bit_depth,
            provenance=record_provenance(
                splits.samples_by_use, pretrained.description.provenance if pretrained else None
            ),
            recipe=config.model_dump(mode="json"),
        )

    def changes_network(self, key: str) -> bool:
        if key == "types":
            return self._config.refit.trunk_types is None
        return not key.startswith(("svm.", "inference.", "refit.views"))

    def train_network(self, run: Run) -> StoredPath:
        relations, types_key = self._cluster_types(run, self._config.refit.trunk_types)
        with run.time_stage("network"):
            network_file = self._train_network(
                run, "network", relations, types_key, self._splits.network, self._config.training
            )
        if self._config.refit.trunk_types is None:
            return network_file
        with run.time_stage("type_heads"):
            return self._refit_type_heads(run, network_file, relations)

    def preview(self, run: Run) -> dict[str, Any]:
        network_file = self.train_network(run)
        tree = create_hand_set_tree(self._cluster_types(run)[0])
        create_model = partial(_create_model, self._description, network_file, tree)
        with run.executor.open_pool(create_model) as pool:
            return evaluate_model(create_model(), self._get_split("validation"), pool).summarise()

    def run(self, run: Run, test: bool = True) -> dict[str, Any]:
        splits = self._splits
        run.log.set_tags(
            {"data.fingerprint": self.inputs.fingerprint, "data.labels": splits.labels}
        )
        with run.time_stage("types"):
            relations, _ = self._cluster_types(run)
        network_file = self.train_network(run)
        map_directories = self._cross_fit_score_maps(run)

        create_draft_model = partial(
            _create_model, self._description, network_file, create_hand_set_tree(relations)
        )
        with run.executor.open_pool(create_draft_model) as pool:
            if map_directories is None:
                map_directories = self._write_score_maps(run, pool, network_file, splits.svm)
            with run.time_stage("svm"):
                positives, negatives = map(list_map_files, map_directories)
                svm = StructuredSvm(self._config.svm, relations, pool, positives, negatives)
                fit = svm.fit_cached(run, [directory.name for directory in map_directories])
            tree = TreeModel(relations, np.array(fit.weights))
            replace_tree = partial(IdprModel.create_variant, tree=tree)
            with run.time_stage("threshold"):
                model = _create_model(self._description, network_file, tree)
                validation = evaluate_model(
                    model, self._get_split("validation"), pool, replace_tree
                )
                backgrounds = dict.fromkeys([*splits.svm_negatives, *splits.network_negatives])
                threshold = fit_threshold(pool, tree, validation, list(backgrounds))
            model.description = model.description.model_copy(update={"threshold": threshold})
            model.save(run.model_directory)

            scores = {}
            for name in ("validation", "test") if test and splits.test else ("validation",):
                with run.time_stage(name):
                    split = self._get_split(name)
                    if name == "validation":
                        predictions = replace(validation.predictions, threshold=threshold)
                        evaluation = score_predictions(split, predictions)
                    else:
                        evaluation = evaluate_model(model, split, pool, replace_tree)
                    variants = evaluate_ablations(model, split, pool)
                    totals = {key: variant.totals for key, variant in variants.items()}
                    provenance = model.description.provenance
                    scores[name] = report_evaluation(
                        run, evaluation, provenance, {"ablation": totals}, variants
                    )
        return combine_split_scores(scores["validation"], scores.get("test"))

    def _get_split(self, name: str) -> LabelledSplit:
        splits = self._splits
        return LabelledSplit(name, splits.samples_by_use[name], splits.skeleton, splits.labels)

    def _cluster_types(self, run: Run, type_count: int | None = None) -> tuple[Relations, str]:
        """The relations and their cache key. `type_count` replaces the recipe's `types`."""
        config = self._config
        tree = self._sampler.tree
        types = type_count or config.types

        def write_types(directory: StoredPath) -> None:
            counts = get_type_counts(types, len(tree))
            relations = cluster_types(self._sampler, self._splits.network, counts, config.seed)
            arrays = {"counts": relations.counts, "means": relations.means}
            write_file(directory / "types.safetensors", safetensors.numpy.save(arrays))

        crop_settings = [
            self._splits.skeleton,
            config.augmentation,
            config.person_pixels,
            config.crop_pixels,
        ]
        inputs = [self._fingerprints["network"], *crop_settings, types, config.seed]
        directory = run.cache.run(_TYPES_STAGE, inputs, write_types)
        arrays = safetensors.numpy.load((directory / "types.safetensors").read_bytes())
        return Relations(tree.parents, **arrays), directory.name

    def _refit_type_heads(
        self, run: Run, trunk_file: StoredPath, trunk_relations: Relations
    ) -> StoredPath:
        config = self._config
        relations, types_key = self._cluster_types(run)
        examples = CropExamples(
            self._sampler, trunk_relations, self._splits.network, [], 0, config.seed + 1
        )

        def write_probe_features(directory: StoredPath) -> None:
            create_model = partial(
                _create_model, self._description, trunk_file, create_hand_set_tree(trunk_relations)
            )
            with run.executor.open_pool(create_model) as pool:
                write_probes(pool, examples, config.refit.views, directory)

        def write_refitted_weights(directory: StoredPath) -> None:
            write_weights(directory, read_weights(trunk_file) | fit_type_heads(probes, relations))

        inputs = [trunk_file.parent.name, config.refit.views, config.inference.precision]
        probes = run.cache.run(_PROBES_STAGE, inputs, write_probe_features)
        inputs = [probes.name, types_key]
        return run.cache.run(_TYPE_HEADS_STAGE, inputs, write_refitted_weights) / WEIGHTS_FILE

    def _cross_fit_score_maps(self, run: Run) -> tuple[StoredPath, StoredPath] | None:
        """On its own training images a network hardly errs, so they teach the SVM little."""
        settings, training = self._config.svm.cross_fit, self._config.training
        if not settings.images:
            return None
        samples = self._splits.network
        retained, held_out = split_by_group(
            samples, settings.images * len(samples), "svm.cross_fit.images"
        )
        training = training.model_copy(update={"steps": math.ceil(settings.steps * training.steps)})
        relations, types_key = self._cluster_types(run)
        with run.time_stage("cross_fit"):
            network_file = self._train_network(
                run, "cross_fit_network", relations, types_key, retained, training
            )
        tree = create_hand_set_tree(relations)
        create_model = partial(_create_model, self._description, network_file, tree)
        with run.executor.open_pool(create_model) as pool:
            return self._write_score_maps(run, pool, network_file, held_out)

    def _train_network(
        self,
        run: Run,
        name: str,
        relations: Relations,
        types_key: str,
        samples: Sequence[Sample],
        training: TrainingConfig,
    ) -> StoredPath:
        config = self._config
        splits = self._splits
        sources = (
            relations,
            samples,
            splits.network_negatives,
            config.background_share,
            config.seed,
        )
        example_count = training.steps * training.batch_size
        extra = (
            AuxiliaryData(splits.extra, config.extra_share, example_count) if splits.extra else None
        )
        examples: Dataset
        if isinstance(config.network, PatchNetworkConfig):
            patch_sampler = CropSampler(
                splits.skeleton, self._scale, config.augmentation, PATCH_PIXELS
            )
            examples = PatchExamples(patch_sampler, *sources, config.network, extra=extra)
        else:
            examples = CropExamples(self._sampler, *sources, config.collage, extra=extra)
        inputs = [
            types_key,
            compute_fingerprint(samples),
            self._fingerprints["network_negatives"],
            config.background_share,
            config.network,
            *([self._fingerprints["extra"], config.extra_share] if extra else ()),
            config.collage,
        ]
        create_network: Callable[[], Any] = partial(
            build_network, config.network, relations, for_training=not self._pretrained
        )
        if self._pretrained:
            create_network = create_warm_start(
                self._pretrained, create_network, splits.skeleton, relations
            )
            inputs.append(self._pretrained.key)
        return train_network(run, create_network, examples, training, config.seed, inputs, name)

    def _write_score_maps(
        self, run: Run, pool: Pool[IdprModel], network_file: StoredPath, samples: Sequence[Sample]
    ) -> tuple[StoredPath, StoredPath]:
        config = self._config
        splits = self._splits
        extractor_inputs = [
            network_file.parent.name,
            config.inference.flip,
            config.inference.precision,
        ]
        sampler = CropSampler(
            splits.skeleton, self._scale, config.svm.augmentation, config.crop_pixels
        )
        svm = config.svm
        with run.time_stage("score_maps"):
            positives = run.cache.run(
                _PEOPLE_MAPS_STAGE,
                [*extractor_inputs, compute_fingerprint(samples), svm.views, svm.augmentation],
                partial(write_positive_maps, pool, sampler, samples, svm.views, config.seed),
            )
            negatives = run.cache.run(
                _NEGATIVE_MAPS_STAGE,
                [*extractor_inputs, self._fingerprints["svm_negatives"], svm.pyramid],
                partial(write_negative_maps, pool, splits.svm_negatives, svm.pyramid),
            )
        return positives, negatives


def _create_model(
    description: IdprDescription, network_file: StoredPath, tree: TreeModel
) -> IdprModel:
    return IdprModel(description, read_weights(network_file), tree)
