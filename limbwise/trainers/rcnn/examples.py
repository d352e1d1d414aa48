"""An infinite sequence of training crops from weighted sources. Example n depends only on n."""

import numpy as np
from torch.utils.data import Dataset

from limbwise.media.warping import read_crop_region, warp_image
from limbwise.models.rcnn.network import TRAINING_PROPOSALS
from limbwise.models.rcnn.targets import IGNORED
from limbwise.structures.boxes import (
    compute_areas,
    compute_bounding_box,
    derive_box,
    rotate_boxes,
    transform_boxes,
)
from limbwise.structures.sample import Instance, Sample, stack_boxes
from limbwise.structures.transforms import get_image_centre, transform_points, transform_pose
from limbwise.trainers.rcnn.config import RcnnConfig
from limbwise.trainers.rcnn.data import DatasetMixture
from limbwise.trainers.rcnn.proposals import StoredProposals

_JITTERED_BOX_COUNT = 32
_MAX_JITTER = 0.18
_STORED_PROPOSAL_COUNT = 256
_MIN_VISIBLE_FRACTION = 0.3
_MIN_PIXELS = 10


class RcnnExamples(Dataset):
    def __init__(
        self, config: RcnnConfig, mixture: DatasetMixture, proposals: StoredProposals | None
    ) -> None:
        self._config = config
        self._vocabulary = mixture.vocabulary
        self._proposals = proposals
        self._sources = [samples for _, samples in mixture.sources]
        weights = np.array([weight for weight, _ in mixture.sources])
        self._probabilities = weights / weights.sum()
        self._slot_count = max(1, *(len(sample.instances) for sample in mixture.splits["network"]))

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        config = self._config
        side = config.crop_pixels
        rng = np.random.default_rng([config.seed, 1, index])
        source = self._sources[rng.choice(len(self._sources), p=self._probabilities)]
        sample = source[rng.integers(len(source))]
        matrix, frame = self._sample_crop(rng, sample)
        image, image_to_crop = read_crop_region(sample, matrix, side)

        labels = self._create_labels(sample, matrix, frame)
        regions = _jitter_boxes(rng, labels["boxes"][labels["classes"] > 0], frame)
        if self._proposals is not None:
            stored = np.vstack([rotate_boxes(matrix, self._proposals.read_boxes(sample)), frame])
            stored = stored[compute_areas(_clip_boxes(stored, frame)) >= compute_areas(stored) / 2]
            regions = np.vstack(
                [
                    regions,
                    rng.choice(
                        stored, _STORED_PROPOSAL_COUNT, replace=len(stored) < _STORED_PROPOSAL_COUNT
                    ),
                ]
            )
        example = {
            "images": warp_image(
                config.augmentation.distort_pixels(rng, image),
                image_to_crop,
                side,
                side,
            ),
            "frames": frame,
            "regions": _clip_boxes(regions, frame),
            "sampling_keys": rng.random(len(regions) + TRAINING_PROPOSALS),
            **labels,
        }
        return {
            name: value.astype(np.float32) if value.dtype == float else value
            for name, value in example.items()
        }

    def _sample_crop(
        self, rng: np.random.Generator, sample: Sample
    ) -> tuple[np.ndarray, np.ndarray]:
        """A transform to a crop around a random person, and the image's box within that crop."""
        width, height = sample.read_size()
        side = self._config.crop_pixels
        boxes = stack_boxes([person for person in sample.people if not person.difficult])
        centre = (
            rng.choice(boxes).reshape(2, 2).mean(axis=0)
            if len(boxes)
            else get_image_centre(width, height)
        )
        if self._config.background_share and rng.random() < self._config.background_share:
            centre = rng.uniform(0, (width, height))
        scale = self._config.inference.image_pixels / max(height, width)
        matrix = self._config.augmentation.sample_transform(rng, centre, scale, side)
        # Shift the image until it covers as much of the crop as it can.
        corners = np.array([[0, 0, width, height], [0, height, width, 0]])
        low, high = compute_bounding_box(transform_boxes(matrix, corners).reshape(4, 2)).reshape(
            2, 2
        )
        slack = side - (high - low)
        shift = low.clip(np.minimum(slack, 0), np.maximum(slack, 0)) - low
        matrix[:, 2] += shift
        return matrix, np.concatenate([low + shift, high + shift]).clip(0, side)

    def _create_labels(
        self, sample: Sample, matrix: np.ndarray, frame: np.ndarray
    ) -> dict[str, np.ndarray]:
        """The fields of `Targets`."""
        categories = self._vocabulary.categories
        actions = self._vocabulary.actions
        skeleton = self._vocabulary.skeleton
        boxes = np.zeros((self._slot_count, 4))
        classes = np.zeros(self._slot_count, np.int64)
        keypoint_count = len(skeleton.keypoints) if skeleton else 0
        keypoints = np.full((self._slot_count, keypoint_count, 2), np.nan)
        action_labels = np.zeros((self._slot_count, len(actions)))
        for slot, instance in enumerate(
            each for each in sample.instances if each.category in categories
        ):
            unclipped = _transform_instance_box(matrix, instance)
            box = boxes[slot] = _clip_boxes(unclipped, frame)
            usable = (
                compute_areas(box)
                > max(_MIN_VISIBLE_FRACTION * compute_areas(unclipped), _MIN_PIXELS**2)
                and not instance.crowd
            )
            classes[slot] = 1 + categories.index(instance.category) if usable else IGNORED
            if skeleton and instance.keypoints is not None:
                keypoints[slot] = transform_pose(matrix, instance.keypoints, skeleton)
            action_labels[slot] = [action in (instance.actions or ()) for action in actions]
        return {
            "boxes": boxes,
            "classes": classes,
            "keypoints": np.nan_to_num(keypoints),
            "labelled": ((keypoints + 0.5 >= frame[:2]) & (keypoints <= frame[2:])).all(axis=-1),
            "actions": action_labels / action_labels.sum(axis=1, keepdims=True).clip(min=1),
            "exhaustive_categories": np.array(
                [category in sample.exhaustive_categories for category in categories]
            ),
        }


def _transform_instance_box(matrix: np.ndarray, instance: Instance) -> np.ndarray:
    points = instance.keypoints
    if instance.has_derived_box and points is not None and np.isfinite(points).any():
        side = instance.size * float(np.hypot(*matrix[0, :2]))
        return derive_box(transform_points(matrix, points), side)
    return rotate_boxes(matrix, instance.box)


def _clip_boxes(boxes: np.ndarray, frame: np.ndarray) -> np.ndarray:
    return boxes.clip(np.tile(frame[:2], 2), np.tile(frame[2:], 2))


def _jitter_boxes(rng: np.random.Generator, boxes: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """Noisy copies of the labelled boxes, so that every head has positives from the first step."""
    copies = np.resize(boxes if len(boxes) else frame, (_JITTERED_BOX_COUNT, 4))
    sizes = np.tile(copies[:, 2:] - copies[:, :2], 2)
    spread = rng.uniform(0, _MAX_JITTER, (_JITTERED_BOX_COUNT, 1))
    return copies + sizes * rng.normal(0, spread, copies.shape).clip(-0.4, 0.4)
