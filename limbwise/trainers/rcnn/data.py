"""Loading a mixture of data sets that each label only some tasks."""

from dataclasses import dataclass, field
from pathlib import Path

from pydantic import Field

from limbwise.config import Config
from limbwise.data.dataset import DatasetReader, Role
from limbwise.data.formats.berkeley import add_berkeley_keypoints
from limbwise.data.loading import (
    Holdout,
    create_scene_generator,
    hold_out_validation,
    limit_and_validate,
    read_roles,
    unify_bit_depth,
)
from limbwise.data.read_context import ReadContext
from limbwise.data.splits import DatasetConfig, split_by_group
from limbwise.data.synthetic.scenes import write_group_scenes
from limbwise.errors import LimbwiseError
from limbwise.models.rcnn.config import Vocabulary
from limbwise.runtime.cache import Stage, StageCache
from limbwise.runtime.progress import console
from limbwise.structures.sample import Sample, Split
from limbwise.trainers.pipeline import PipelineInputs, describe_inputs

_GROUPS_STAGE = Stage("groups", version=1)


class SourceConfig(Config):
    path: Path
    """A data set, relative to `data.root`."""
    weight: float = Field(1, gt=0)
    """Its sampling weight, relative to the other sources."""
    train: str = "train"
    test: str | None = "val"
    """Without one, the source is only trained on."""
    keypoints: Path | None = None
    """For VOC: a directory of Berkeley's keypoint files, relative to `data.root`."""
    holdout: Holdout = "hash"
    """How validation images are chosen. `permutation` is for a benchmark that never grows."""


class RcnnDataConfig(DatasetConfig):
    sources: dict[str, SourceConfig | None] = Field(default_factory=dict)
    """By any name. Set one to null to leave it out."""
    objects: tuple[str, ...] = ()
    """Categories to detect besides people, as context for actions."""
    action_renames: dict[str, str] = Field(default_factory=dict)
    validation: float = Field(0.08, gt=0, lt=1)
    svm_photos: float = Field(0.06, gt=0, lt=1)
    limit: int | None = Field(None, ge=3)
    scenes: int | None = Field(None, ge=16, le=100_000)


@dataclass
class DatasetMixture:
    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    sources: list[tuple[float, list[Sample]]] = field(default_factory=list)
    """The network's images, by source, with each source's weight."""
    svm: list[Sample] = field(default_factory=list)
    validation: list[Sample] = field(default_factory=list)
    test: list[Sample] = field(default_factory=list)
    inputs: PipelineInputs = field(init=False)
    label_format: str | None = None
    """The first source's."""

    @property
    def splits(self) -> dict[str, list[Sample]]:
        network = [sample for _, samples in self.sources for sample in samples]
        return {
            "network": network,
            "svm": self.svm,
            "validation": self.validation,
            "test": self.test,
        }


def load_rcnn_data(config: RcnnDataConfig, cache: StageCache[Path]) -> DatasetMixture:
    generate_scenes = create_scene_generator(
        cache, _GROUPS_STAGE, write_group_scenes, config.scenes
    )
    sources = _open_sources(config, generate_scenes() if generate_scenes else None)
    skeleton = None
    data_sets = []
    for source, reader, names in sources:
        context = ReadContext("person", config.category, config.action_renames)
        roles, source_skeleton = read_roles(reader, names, context)
        if source.keypoints is not None:
            directory = config.resolve_path(source.keypoints)
            for role, samples in roles.items():
                roles[role], source_skeleton = add_berkeley_keypoints(
                    Split(samples), directory, context
                )
        context.require_same_keypoints(skeleton, source_skeleton, str(source.path))
        skeleton = skeleton or source_skeleton
        roles = limit_and_validate(roles, config.limit, context, cache)
        if not any(sample.instances for sample in roles["train"]):
            raise LimbwiseError(
                f"{reader.path}: nothing is labelled in the {names['train']} split."
            )
        data_sets.append(roles)

    mixture = DatasetMixture(label_format=sources[0][1].format.name)
    for (source, _, _), roles in zip(sources, unify_bit_depth(data_sets), strict=True):
        train = roles["train"]
        if source.test is not None:
            train, validation = hold_out_validation(roles, config.validation, source.holdout)
            svm_count = config.svm_photos * len(roles["train"])
            train, svm = split_by_group(train, svm_count, "data.svm_photos")
            mixture.test += roles.get("test", [])
            mixture.validation += validation
            mixture.svm += svm
        mixture.sources.append((source.weight, train))
    _exclude_held_out(mixture)

    instances = [instance for sample in mixture.splits["network"] for instance in sample.instances]
    categories = {instance.category for instance in instances}
    if missing := [name for name in config.objects if name not in categories]:
        raise LimbwiseError(
            f"data.objects: no training image has a {missing[0]}. "
            f"They have: {', '.join(sorted(categories))}."
        )
    actions = sorted({action for instance in instances for action in instance.actions or ()})
    mixture.vocabulary = Vocabulary(
        objects=config.objects, actions=tuple(actions), skeleton=skeleton
    )
    mixture.inputs = describe_inputs(mixture.splits, generate_scenes)
    return mixture


def _exclude_held_out(mixture: DatasetMixture) -> None:
    """Remove the images that any source holds out from the other sources' splits."""
    held_out: set[str] = set()
    uses = [("test", mixture.test), ("validation", mixture.validation), ("training", mixture.svm)]
    for role, samples in (*uses, *(("training", samples) for _, samples in mixture.sources)):
        if duplicates := [sample for sample in samples if sample.digest in held_out]:
            console.print(
                f"{len(duplicates)} images, such as {duplicates[0].path}, are left out of {role}, "
                "because another source holds them out."
            )
            samples[:] = [sample for sample in samples if sample.digest not in held_out]
        if role != "training":
            held_out.update(sample.digest for sample in samples)
    if not (mixture.validation and all(samples for _, samples in mixture.sources)):
        raise LimbwiseError(
            "data.sources: all of one source's training images, or all validation images, are in "
            "another source's held-out splits. Give the sources the same splits."
        )


def _open_sources(
    config: RcnnDataConfig, scene_directory: Path | None
) -> list[tuple[SourceConfig, DatasetReader, dict[Role, str]]]:
    sources = (
        [SourceConfig(path=scene_directory, holdout="permutation")]
        if scene_directory
        else list(filter(None, config.sources.values()))
    )
    if config.path is not None and not scene_directory:
        if sources:
            raise LimbwiseError(
                "Set data.path or data.sources, not both. The recipe rcnn has no sources."
            )
        reader = DatasetReader(config.resolve_path(config.path))
        return [(SourceConfig(path=config.path), reader, config.splits.resolve_roles(reader))]
    if not any(source.test for source in sources):
        raise LimbwiseError(
            "Name the labelled images with data.path=DIRECTORY, or give data.sources a source "
            "with a test split, such as coco: {path: coco}."
        )
    return [
        (
            source,
            DatasetReader(config.resolve_path(source.path)),
            {"train": source.train, "test": source.test}
            if source.test
            else {"train": source.train},
        )
        for source in sources
    ]
