"""Proposals and region outputs, extracted by workers into memory-mapped shard files."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from limbwise.models.rcnn.batching import InputBatch, copy_to_host, iterate_input_batches
from limbwise.models.rcnn.extractor import RegionExtractor, Regions
from limbwise.models.rcnn.model import RcnnModel
from limbwise.models.rcnn.padding import PaddedBoxes
from limbwise.runtime.executor import Pool
from limbwise.runtime.graphs import GraphedFunction
from limbwise.runtime.progress import show_progress
from limbwise.runtime.storage import StoredPath, get_local_file, list_names, write_file
from limbwise.structures.sample import Sample, stack_boxes
from limbwise.trainers.rcnn.proposals import StoredProposals

_IMAGES_PER_SHARD = 16


class Extraction(NamedTuple):
    """One image's outputs on the host, without the batch dimension and without padding."""

    proposals: Tensor
    detected: Regions
    labelled: Regions
    """The outputs for the labelled people's boxes, without the heatmap and IDPR heads."""

    def batch_detected(self) -> Regions:
        """`detected` as a batch of one image, which has at least one slot."""
        if len(self.detected.valid):
            return self.detected.map_fields(itemgetter(None))
        return self.detected.map_fields(lambda field: field.new_zeros(1, 1, *field.shape[1:]))


class Shard(NamedTuple):
    path: StoredPath
    samples: Sequence[Sample]

    def read(self) -> Iterator[tuple[Sample, Extraction]]:
        """The tensors are views of the mapped file."""
        tensors = safetensors.torch.load_file(get_local_file(self.path))
        regions = Regions._make(tensors[name] for name in Regions._fields)
        groups = [
            regions.map_fields(itemgetter(slice(*bounds)))
            for bounds in pairwise(tensors["region_starts"].tolist())
        ]
        proposals = tensors["proposals"].split(tensors["proposal_counts"].tolist())
        extractions = map(Extraction, proposals, groups[0::2], groups[1::2])
        return zip(self.samples, extractions, strict=True)


def list_shards(directory: StoredPath, samples: Sequence[Sample]) -> list[Shard]:
    return [
        Shard(directory / f"{start:07d}.safetensors", samples[start : start + _IMAGES_PER_SHARD])
        for start in range(0, len(samples), _IMAGES_PER_SHARD)
    ]


def read_shards(shards: Sequence[Shard]) -> Iterator[tuple[Sample, Extraction]]:
    return (pair for shard in shards for pair in shard.read())


def extract_shards(
    pool: Pool[RcnnModel],
    samples: Sequence[Sample],
    proposals: StoredProposals | None,
    title: str,
    directory: StoredPath,
) -> None:
    """Write the shards that are not yet in `directory`."""
    existing = list_names(directory)
    missing = [each for each in list_shards(directory, samples) if each.path.name not in existing]
    with show_progress(title, len(missing)) as update_progress:
        for count, _ in enumerate(pool.map(partial(_write_shard, proposals), missing), start=1):
            update_progress(count)


@torch.inference_mode()
def extract_regions(
    extractor: RegionExtractor,
    images: Iterable[np.ndarray],
    boxes: Sequence[np.ndarray],
    proposals: Sequence[np.ndarray] | None = None,
) -> list[Extraction]:
    """Run every keypoint decoding on the detected regions, so that validation can compare them."""
    extractions = {}
    extract = GraphedFunction(partial(_extract_batch, extractor), is_recordable=False)
    for indices, batch in iterate_input_batches(extractor, images, boxes, proposals):
        candidates, detected, labelled = extract(*batch)
        candidate_boxes, valid, *fields = copy_to_host([*candidates, *detected, *labelled])
        detected = Regions._make(fields[: len(detected)])
        labelled = Regions._make(fields[len(detected) :])
        for image, index in enumerate(indices):
            extractions[index] = Extraction(
                candidate_boxes[image, valid[image]],
                remove_padding(detected, image),
                remove_padding(labelled, image),
            )
    return [extractions[index] for index in range(len(extractions))]


def _extract_batch(
    extractor: RegionExtractor, *inputs: Any
) -> tuple[PaddedBoxes, Regions, Regions]:
    batch = InputBatch(*inputs)
    assert batch.boxes is not None
    encoded = extractor.encode_images(batch.images, batch.sizes, batch.extents)
    candidates, detected = extractor.detect_regions(encoded, batch.proposals, "idpr")
    return candidates, detected, extractor.describe_boxes(encoded, batch.boxes, decoding=None)


def remove_padding(regions: Regions, image_index: int) -> Regions:
    """One image's valid regions, without the batch dimension."""
    return regions.map_fields(itemgetter((image_index, regions.valid[image_index])))


def _write_shard(proposals: StoredProposals | None, model: RcnnModel, shard: Shard) -> None:
    extractions = extract_regions(
        model.detector.extractor,
        (sample.read_image() for sample in shard.samples),
        [stack_boxes(sample.people) for sample in shard.samples],
        [proposals.read_boxes(sample) for sample in shard.samples] if proposals else None,
    )
    groups = [group for each in extractions for group in (each.detected, each.labelled)]
    tensors = Regions._make(map(torch.cat, zip(*groups, strict=True)))._asdict()
    tensors["region_starts"] = torch.tensor([0, *(len(group.boxes) for group in groups)]).cumsum(0)
    tensors["proposals"] = torch.cat([each.proposals for each in extractions])
    tensors["proposal_counts"] = torch.tensor([len(each.proposals) for each in extractions])
    write_file(shard.path, safetensors.torch.save(tensors))
