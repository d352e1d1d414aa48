"""Training the crop network on jittered boxes of labelled instances."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import safetensors.numpy
from torch import nn
from torch.utils.data import Dataset

from limbwise.errors import LimbwiseError
from limbwise.media.warping import read_crop_region, warp_image
from limbwise.models.layers.backbones import check_dense_backbone
from limbwise.models.rcnn.architecture import Architecture
from limbwise.models.rcnn.config import PoseTree
from limbwise.models.rcnn.model import SECOND_STAGE_PREFIX
from limbwise.models.rcnn.second_stage.network import CROP_FRAMING_KEYS, CropNetwork
from limbwise.models.rcnn.second_stage.refiner import SecondStageDescription
from limbwise.models.tree.grid import STRIDE, pixels_to_cells
from limbwise.runtime.storage import StoredPath
from limbwise.structures.sample import Sample, compute_content_digest
from limbwise.structures.skeleton import Skeleton
from limbwise.structures.transforms import transform_pose
from limbwise.trainers.network.stage import train_network
from limbwise.trainers.network.warm_start import PretrainedWeights, WarmStartFactory, match_names
from limbwise.trainers.rcnn.config import SecondStageConfig
from limbwise.trainers.rcnn.tree_stages import (
    MAX_CLUSTERED_POSES,
    TREE_STIFFNESS,
    cluster_pose_tree,
)
from limbwise.trainers.run import Run
from limbwise.trainers.svm.structured import create_hand_set_tree


@dataclass(frozen=True)
class InstanceCrops(Dataset):
    """An endless sequence. Example n depends on the seed and n alone."""

    config: SecondStageConfig
    skeleton: Skeleton
    samples: Sequence[Sample]
    """One pose each."""
    seed: int

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        rng, sample, matrix = self._sample_transform(index)
        side, augmentation = self.config.network.crop_pixels, self.config.augmentation
        crop = warp_image(*read_crop_region(sample, matrix, side), side, side)
        keypoints = transform_pose(matrix, sample.pose, self.skeleton)
        return {
            "images": augmentation.distort_pixels(rng, crop),
            "keypoints": np.nan_to_num(keypoints).astype(np.float32),
            "present": ((keypoints >= -0.5) & (keypoints <= side - 0.5)).all(axis=1),
        }

    def sample_poses(self, count: int) -> np.ndarray:
        """(count, keypoints, 2): the labels of the first examples, in their crops' pixels."""
        transforms = map(self._sample_transform, range(count))
        return np.stack([transform_pose(m, s.pose, self.skeleton) for _, s, m in transforms])

    def _sample_transform(self, index: int) -> tuple[np.random.Generator, Sample, np.ndarray]:
        rng = np.random.default_rng([self.seed, 3, index])
        sample = self.samples[int(rng.integers(len(self.samples)))]
        network = self.config.network
        image_box = np.array([0, 0, *sample.read_size()])
        centre, scale = network.locate_crop(sample.people[0].box, image_box)
        matrix = self.config.augmentation.sample_transform(
            rng, centre, float(scale), network.crop_pixels
        )
        return rng, sample, matrix


def describe_second_stage(
    examples: InstanceCrops, architecture: Architecture
) -> SecondStageDescription:
    """It has an IDPR head if the first network has one, with the same parts."""
    config = examples.config
    try:
        check_dense_backbone(config.network.backbone)
    except LimbwiseError as error:  # Its message starts with the key network.backbone.
        raise LimbwiseError(f"second_stage.{error}") from error
    flip = config.flip_test and config.augmentation.flip
    if architecture.tree is None:
        return SecondStageDescription(network=config.network, flip=flip)
    cells = pixels_to_cells(examples.sample_poses(MAX_CLUSTERED_POSES))
    tree = cluster_pose_tree(
        architecture.tree.skeleton, cells, architecture.network.types, examples.seed
    )
    cell_ratio = architecture.heads.heatmap_head.grid.cells * STRIDE / config.network.crop_pixels
    weights = create_hand_set_tree(tree.relations, TREE_STIFFNESS * cell_ratio**2).weights
    return SecondStageDescription(
        network=config.network, flip=flip, tree=tree, tree_weights=weights.vector.tolist()
    )


def train_second_stage(
    run: Run,
    examples: InstanceCrops,
    tree: PoseTree | None,
    fingerprint: str,
    pretrained: PretrainedWeights | None,
) -> StoredPath:
    """`fingerprint` is that of the images from which `examples` are drawn."""
    config, skeleton = examples.config, examples.skeleton
    inputs = ["second stage", fingerprint, skeleton, config.network, config.augmentation, tree]
    parent = pretrained.description.second_stage if pretrained else None
    is_warm = parent is not None and (
        parent.network.model_dump(exclude=CROP_FRAMING_KEYS)
        == config.network.model_dump(exclude=CROP_FRAMING_KEYS)
    )
    factory: Callable[[], nn.Module] = partial(
        CropNetwork,
        config.network,
        len(skeleton.keypoints),
        tree,
        config.network.pretrained and not is_warm,
    )
    if pretrained and is_warm:
        state = {
            name.removeprefix(SECOND_STAGE_PREFIX): array
            for name, array in pretrained.arrays.items()
            if name.startswith(SECOND_STAGE_PREFIX)
        }
        rows = match_names(
            skeleton.keypoints, pretrained.description.architecture.skeleton.keypoints
        )
        packed = safetensors.numpy.save(state)
        factory = WarmStartFactory(
            factory, packed, {"heatmap_head.": rows, "presence_head.": rows, "tree_head.": []}
        )
        inputs.append(compute_content_digest(packed))
    with run.time_stage("second_stage"):
        return train_network(
            run, factory, examples, config.training, examples.seed, inputs, "second_stage"
        )
