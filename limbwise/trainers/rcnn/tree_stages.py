"""The IDPR head's stages: its tree and types before the network, and its weights after it."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from limbwise.models.rcnn.architecture import Architecture
from limbwise.models.rcnn.batching import iterate_input_batches
from limbwise.models.rcnn.config import PoseTree
from limbwise.models.rcnn.model import RcnnModel
from limbwise.models.tree.parts import PartTree
from limbwise.models.tree.structure import fit_tree
from limbwise.runtime.cache import Stage
from limbwise.runtime.executor import Pool
from limbwise.runtime.sharding import map_items
from limbwise.runtime.storage import StoredPath
from limbwise.structures.sample import Sample, split_by_pose, stack_boxes, stack_poses
from limbwise.structures.skeleton import Skeleton
from limbwise.trainers.rcnn.config import RcnnConfig
from limbwise.trainers.rcnn.data import DatasetMixture
from limbwise.trainers.run import Run
from limbwise.trainers.svm.map_files import list_map_files, write_maps
from limbwise.trainers.svm.structured import StructuredSvm, SvmConfig
from limbwise.trainers.svm.type_clustering import cluster_offsets, get_type_counts

_REGION_MAPS_STAGE = Stage("region-maps", version=1)
TREE_STIFFNESS = 0.03
"""A region may hold a face or a whole body, so offsets vary more than at IDPR's fixed scale."""
MAX_CLUSTERED_POSES = 4000
_BOX_JITTER = 0.05  # A detection's typical error, as a fraction of the box's size.


def learn_pose_tree(
    config: RcnnConfig, architecture: Architecture, samples: Sequence[Sample]
) -> PoseTree | None:
    """Return None if the network has no IDPR head, or `samples` have no poses."""
    skeleton = architecture.skeleton
    if skeleton is None or config.network.keypoint_head != "idpr":
        return None
    samples = split_by_pose(samples)
    if not samples:
        return None
    samples = samples[:: math.ceil(len(samples) / MAX_CLUSTERED_POSES)]
    people = [sample.people[0] for sample in samples]
    poses = stack_poses(samples)
    if skeleton.links is not None:
        sizes = np.array([person.size for person in people])
        skeleton = fit_tree(skeleton, poses, sizes, prefer_labelled_links=True)
    cells = _convert_to_cells(architecture, poses, stack_boxes(people))
    if config.augmentation.flip:  # Only offsets are clustered, so the mirror axis is arbitrary.
        cells = np.concatenate([cells, cells[:, skeleton.mirror] * [-1, 1]])
    return cluster_pose_tree(skeleton, cells, config.network.types, config.seed)


def cluster_pose_tree(
    skeleton: Skeleton, cells: np.ndarray, type_count: int, seed: int
) -> PoseTree:
    """`cells` is (poses, keypoints, 2)."""
    parts = PartTree(skeleton)
    counts = get_type_counts(type_count, len(parts))
    types = cluster_offsets(parts.locate(cells), parts.parents, counts, seed)
    return PoseTree(skeleton=skeleton, counts=types.counts.tolist(), means=types.means.tolist())


def fit_tree_weights(
    run: Run,
    pool: Pool[RcnnModel],
    config: RcnnConfig,
    architecture: Architecture,
    mixture: DatasetMixture,
    network_key: str,
) -> np.ndarray:
    """Fit the structured SVM, on held-out images if any of those has a pose."""
    tree = architecture.tree
    assert tree is not None
    split = "svm" if split_by_pose(mixture.svm) else "network"
    samples = split_by_pose(mixture.splits[split])
    view_count = config.svm.tree_views
    order = np.random.default_rng(config.seed).permutation(len(samples))[:view_count]
    items = list(enumerate(samples[index] for index in order))

    def write_map_files(directory: StoredPath) -> None:
        task = partial(_write_views, PartTree(tree.skeleton), view_count // len(items), directory)
        map_items(pool, task, items, "Computing the IDPR head's score maps")

    inputs = [network_key, config.inference, mixture.inputs.fingerprints[split], view_count]
    directory = run.cache.run(_REGION_MAPS_STAGE, inputs, write_map_files)
    svm_config = SvmConfig(ranking_c=config.svm.tree_c, latent_passes=1)
    files = list_map_files(directory)
    svm = StructuredSvm(svm_config, tree.relations, pool, files, [], TREE_STIFFNESS)
    return np.array(svm.fit_cached(run, [directory.name, TREE_STIFFNESS]).weights)


def _convert_to_cells(
    architecture: Architecture, points: np.ndarray, boxes: np.ndarray
) -> np.ndarray:
    grid = architecture.heads.heatmap_head.grid
    return grid.convert_to_cells(torch.tensor(points), torch.tensor(boxes)).numpy()


def _write_views(
    parts: PartTree, count: int, directory: StoredPath, model: RcnnModel, item: tuple[int, Sample]
) -> None:
    """Write the score maps and true cells for `count` jittered copies of one person's box."""
    index, sample = item
    box = sample.people[0].box
    errors = np.random.default_rng(index).normal(0, _BOX_JITTER, (count, 4))
    boxes = box + errors * np.tile(box[2:] - box[:2], 2)
    cells = _convert_to_cells(model.description.architecture, parts.locate(sample.pose), boxes)
    extractor = model.detector.extractor
    ((_, batch),) = iterate_input_batches(
        extractor, [sample.read_image()], [boxes], needs_proposals=False
    )
    assert batch.boxes is not None
    with torch.inference_mode():
        encoded = extractor.encode_images(batch.images, batch.sizes, batch.extents)
        score_maps = extractor.compute_tree_maps(encoded, batch.boxes)
    for view, maps in enumerate(score_maps):
        write_maps(directory / f"{index:07d}-{view:05d}.safetensors", maps, cells[view])
