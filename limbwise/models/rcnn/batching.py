"""The host's part of inference: images to padded batches, and output tensors to people."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from limbwise.data.proposals import run_selective_search
from limbwise.media.warping import warp_image
from limbwise.models.rcnn.architecture import Architecture
from limbwise.models.rcnn.extractor import RegionExtractor
from limbwise.models.rcnn.padding import PaddedBoxes, pad_boxes
from limbwise.models.rcnn.scoring import Detections
from limbwise.runtime.image_batches import batch_images, copy_to_device
from limbwise.structures.person import Person
from limbwise.structures.transforms import create_similarity


class InputBatch(NamedTuple):
    """The arguments of `RcnnDetector.forward`."""

    images: Tensor
    sizes: Tensor
    proposals: PaddedBoxes | None
    boxes: PaddedBoxes | None
    extents: Tensor | None


def iterate_input_batches(
    extractor: RegionExtractor,
    images: Iterable[np.ndarray],
    boxes: Sequence[np.ndarray] | None = None,
    proposals: Sequence[np.ndarray] | None = None,
    needs_proposals: bool = True,
) -> Iterator[tuple[list[int], InputBatch]]:
    """Yield the indices and tensors of each batch.

    A network without a proposal head gets `proposals`, by default from selective search.
    """
    device = extractor.device
    config = extractor.network.architecture.proposals
    needs_proposals = needs_proposals and config.source != "learned"
    resized, sizes, proposal_boxes = [], [], []
    for index, image in enumerate(images):
        resized.append(_resize_image(image, extractor))
        sizes.append(image.shape[1::-1])
        if needs_proposals:
            candidates = run_selective_search(image) if proposals is None else proposals[index]
            proposal_boxes.append(candidates[: config.limit])
    for indices, pixels, extents in batch_images(resized, device, extractor.pads_images):
        batch = InputBatch(
            pixels,
            copy_to_device(np.array([sizes[index] for index in indices], np.float32), device),
            pad_boxes([proposal_boxes[i] for i in indices], device) if needs_proposals else None,
            None if boxes is None else pad_boxes([boxes[index] for index in indices], device),
            extents,
        )
        yield indices, batch


def copy_to_host(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Copy float32 and boolean tensors in one transfer."""
    packed = torch.cat([tensor.flatten().float() for tensor in tensors]).cpu()
    chunks = packed.split([tensor.numel() for tensor in tensors])
    return [
        chunk.view(tensor.shape).to(tensor.dtype)
        for chunk, tensor in zip(chunks, tensors, strict=True)
    ]


def create_people(
    detections: Detections,
    architecture: Architecture,
    min_score: float = -np.inf,
) -> list[list[Person]]:
    """Convert `detections` on the host to one list per image."""
    actions = architecture.vocabulary.actions if detections.action_scores.shape[-1] else ()
    valid, scores, boxes, keypoints, keypoint_scores, action_scores = (
        tensor.numpy().astype(float) for tensor in detections
    )

    def create_person(image: int, slot: int) -> Person:
        return Person(
            float(scores[image, slot]),
            boxes[image, slot],
            architecture.skeleton,
            keypoints[image, slot],
            keypoint_scores[image, slot],
            dict(zip(actions, action_scores[image, slot].tolist(), strict=True)),
        )

    return [
        [create_person(image, slot) for slot in np.flatnonzero(mask).tolist()]
        for image, mask in enumerate((valid > 0) & (scores >= min_score))
    ]


def compute_input_size(size: Sequence[int], extractor: RegionExtractor) -> tuple[float, list[int]]:
    """For an image's width and height: the network's scale, and its padded width and height."""
    scale = extractor.config.image_pixels / max(size)
    multiple = extractor.network.features.size_multiple
    return scale, [math.ceil(round(side * scale, 3) / multiple) * multiple for side in size]


def _resize_image(image: np.ndarray, extractor: RegionExtractor) -> np.ndarray:
    scale, size = compute_input_size(image.shape[1::-1], extractor)
    return warp_image(image, create_similarity(np.zeros(2), np.zeros(2), scale), *size)
