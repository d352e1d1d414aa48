"""Loading the images of an IDPR recipe, and assigning each to a use."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import Field

from limbwise.data.dataset import DatasetReader
from limbwise.data.loading import (
    SamplesByRole,
    create_scene_generator,
    hold_out_validation,
    limit_and_validate,
    read_roles,
    unify_bit_depth,
)
from limbwise.data.read_context import ReadContext
from limbwise.data.splits import SPLIT_SEED, DatasetConfig, split_by_group
from limbwise.data.synthetic.scenes import write_scenes
from limbwise.errors import LimbwiseError
from limbwise.media.images import list_images
from limbwise.media.sources import ImageFile
from limbwise.models.tree.structure import fit_tree
from limbwise.runtime.cache import Stage, StageCache
from limbwise.runtime.progress import console
from limbwise.structures.sample import (
    LabelConvention,
    Sample,
    split_by_pose,
    split_randomly,
    stack_poses,
)
from limbwise.structures.skeleton import Skeleton
from limbwise.trainers.idpr.auxiliary_data import AuxiliarySource, convert_auxiliary_poses
from limbwise.trainers.pipeline import PipelineInputs, describe_inputs

_SCENES_STAGE = Stage("scenes", version=1)
_MAX_MINED_BACKGROUNDS = 60


class IdprDataConfig(DatasetConfig):
    path: Path | None = Path("lsp")
    negatives: Path | None = Path("negatives")
    """A directory of images without the subject. Null takes the training images' backgrounds."""
    labels: LabelConvention = "observer"
    extra: dict[str, AuxiliarySource | None] = Field(default_factory=dict)
    """Further data sets, by any name, whose poses only the network learns from."""
    svm_negatives: float = Field(0.25, gt=0, lt=1)
    """The fraction of the person-free images that the SVM mines; the rest train the network."""


@dataclass(frozen=True)
class IdprData:
    """Samples by their use. Augmentation comes later, so no crop of an image crosses a split.

    The samples of `network` and `svm` have one pose each. The instances of a negative sample must
    be masked before use.
    """

    skeleton: Skeleton
    labels: LabelConvention
    network: list[Sample]
    network_negatives: list[Sample]
    svm: list[Sample]
    svm_negatives: list[Sample]
    validation: list[Sample]
    test: list[Sample]
    inputs: PipelineInputs
    extra: Sequence[Sample] = ()
    max_people: int = 1
    """The most instances in a training image."""
    label_format: str | None = None

    @property
    def samples_by_use(self) -> dict[str, Sequence[Sample]]:
        return {name: getattr(self, name) for name in self.inputs.fingerprints}


class _AuxiliarySplit(NamedTuple):
    path: Path
    samples: list[Sample]
    skeleton: Skeleton | None


def load_idpr_data(config: IdprDataConfig, cache: StageCache[Path]) -> IdprData:
    generate_scenes = create_scene_generator(cache, _SCENES_STAGE, _write_scenes, config.scenes)
    if generate_scenes:
        paths = {"root": generate_scenes(), "path": Path("people"), "negatives": Path("negatives")}
        config = config.model_copy(update=paths)
    if config.path is None:
        raise LimbwiseError("Name the labelled images with data.path=DIRECTORY.")
    reader = DatasetReader(config.resolve_path(config.path))
    context = ReadContext(config.labels, config.category)
    roles, skeleton = read_roles(reader, config.splits.resolve_roles(reader), context)
    if config.negatives is not None:
        roles["negatives"] = _list_negatives(config.resolve_path(config.negatives))
    auxiliary_splits = _read_auxiliary_splits(config, context)
    roles |= {role: split.samples for role, split in auxiliary_splits.items()}
    (roles,) = unify_bit_depth([limit_and_validate(roles, config.limit, context, cache)])

    if skeleton is None or not _select_with_poses(roles["train"]):
        raise LimbwiseError(f"{reader.path} has no labelled keypoints to train IDPR on.")
    uses = _assign_uses(config, roles, reader.format.one_pose)
    if not split_by_pose(uses["validation"]):
        raise LimbwiseError(
            f"{reader.path}: the validation split has no labelled keypoints to score."
        )
    max_people = 1
    if not reader.format.one_pose:
        max_people = max(len(sample.people) for sample in uses["network"] + uses["svm"])
    uses |= {use: split_by_pose(uses[use]) for use in ("network", "svm")}

    labels = reader.get_label_convention(context)
    if skeleton.links is not None:
        skeleton = _fit_skeleton_tree(skeleton, uses["network"])
    if auxiliary_splits:
        uses["extra"] = [
            sample
            for role, split in auxiliary_splits.items()
            for sample in convert_auxiliary_poses(
                roles[role], split.skeleton, skeleton, labels, split.path
            )
        ]
    inputs = describe_inputs(uses, generate_scenes)
    return IdprData(
        skeleton,
        labels,
        **uses,
        inputs=inputs,
        max_people=max_people,
        label_format=reader.format.name,
    )


def _list_negatives(directory: Path) -> list[Sample]:
    if not directory.is_dir():
        raise LimbwiseError(
            f"{directory} does not exist. Point data.negatives to a directory of person-free "
            "images, or set it to null to use the training images' backgrounds."
        )
    return [Sample(index, ImageFile(path)) for index, path in enumerate(list_images(directory))]


def _read_auxiliary_splits(
    config: IdprDataConfig, context: ReadContext
) -> dict[str, _AuxiliarySplit]:
    """The splits of `config.extra`, by the role that messages give them."""
    person_centric = replace(context, labels="person")  # It appends to the lists of `context`.
    splits = {}
    for name, source in config.extra.items():
        if source is not None:
            reader = DatasetReader(config.resolve_path(source.path))
            for split in source.splits:
                role = f"data.extra.{name} ({split})"
                splits[role] = _AuxiliarySplit(reader.path, *reader.read(split, person_centric))
    return splits


def _select_with_poses(samples: Sequence[Sample]) -> list[Sample]:
    return [sample for sample in samples if split_by_pose([sample])]


def _assign_uses(config: IdprDataConfig, roles: SamplesByRole, one_pose: bool) -> SamplesByRole:
    """Whole images, by the sample fields of `IdprData`."""
    with_poses = _select_with_poses(roles["train"])
    if one_pose:  # These formats are benchmarks, which never grow.
        train, validation = hold_out_validation(
            roles | {"train": with_poses}, config.validation, "permutation"
        )
    else:
        train, validation = hold_out_validation(roles, config.validation, "hash")
    if not (positives := _select_with_poses(train)):
        raise LimbwiseError("data.validation takes every image with keypoints. Lower it.")
    network = svm = positives
    if config.svm_photos:
        network, svm = split_by_group(
            positives, config.svm_photos * len(with_poses), "data.svm_photos"
        )
    if negatives := roles.get("negatives"):
        network_negatives, svm_negatives = split_by_group(
            negatives, config.svm_negatives * len(negatives), "data.svm_negatives"
        )
    else:
        network_negatives = [*positives, *(sample for sample in train if not sample.people)]
        count = max(1, round(config.svm_negatives * len(network_negatives)))
        count = min(count, _MAX_MINED_BACKGROUNDS)
        svm_negatives = split_randomly(network_negatives, count, SPLIT_SEED)[1]
    return {
        "network": network,
        "network_negatives": network_negatives,
        "svm": svm,
        "svm_negatives": svm_negatives,
        "validation": validation,
        "test": roles.get("test", []),
    }


def _fit_skeleton_tree(skeleton: Skeleton, samples: list[Sample]) -> Skeleton:
    sizes = np.array([sample.people[0].size for sample in samples])
    fitted = fit_tree(skeleton, stack_poses(samples), sizes)
    if {frozenset(bone[:2]) for bone in fitted.bones} != set(map(frozenset, skeleton.links or ())):
        edges = ", ".join(f"{bone.parent}-{bone.child}" for bone in fitted.bones)
        console.print(
            f"The skeleton's links do not form a tree, so one was learned from the data: {edges}"
        )
    return fitted


def _write_scenes(directory: Path, count: int, seed: int) -> None:
    write_scenes(directory / "people", directory / "negatives", count, seed)
