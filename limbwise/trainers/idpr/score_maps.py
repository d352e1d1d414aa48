"""Score maps kept on disk for the SVM, which reads each many times."""

from collections.abc import Sequence
from functools import partial
from itertools import islice

import numpy as np

from limbwise.models.idpr.extractor import PyramidConfig
from limbwise.models.idpr.model import IdprModel
from limbwise.runtime.batching import iterate_image_batches
from limbwise.runtime.executor import Pool
from limbwise.runtime.sharding import map_shards
from limbwise.runtime.storage import StoredPath
from limbwise.structures.sample import Sample
from limbwise.trainers.idpr.crops import CropSampler, mask_people
from limbwise.trainers.svm.map_files import write_maps


def write_positive_maps(
    pool: Pool[IdprModel],
    sampler: CropSampler,
    samples: Sequence[Sample],
    count: int,
    seed: int,
    directory: StoredPath,
) -> None:
    """Score `count` augmented crops, cycling through `samples`."""
    items = [(index, samples[index % len(samples)]) for index in range(count)]
    task = partial(_write_crop_maps, sampler, seed, directory)
    map_shards(pool, task, items, "Scoring the SVM's people")


def write_negative_maps(
    pool: Pool[IdprModel], samples: Sequence[Sample], pyramid: PyramidConfig, directory: StoredPath
) -> None:
    task = partial(_write_pyramid_maps, pyramid, directory)
    map_shards(pool, task, list(enumerate(samples)), "Scoring background images")


def _write_crop_maps(
    sampler: CropSampler,
    seed: int,
    directory: StoredPath,
    model: IdprModel,
    items: Sequence[tuple[int, Sample]],
) -> list[None]:
    crops, labels = [], []
    for index, sample in items:
        rng = np.random.default_rng([seed, 2, index])
        matrix, cells = sampler.sample_transform(rng, sample)
        crops.append(sampler.render(rng, sample, matrix))
        labels.append((directory / f"{index:07d}.safetensors", cells))
    for maps, (path, cells) in zip(model.extractor.extract_maps(crops), labels, strict=True):
        write_maps(path, maps, cells)
    return [None] * len(items)


def _write_pyramid_maps(
    pyramid: PyramidConfig,
    directory: StoredPath,
    model: IdprModel,
    items: Sequence[tuple[int, Sample]],
) -> list[None]:
    images = (mask_people(sample.read_image(), sample) for _, sample in items)
    indices = (index for index, _ in items)
    for batch in iterate_image_batches(images):
        level_counts, levels = model.extractor.extract_pyramids(batch, pyramid)
        for level_count, index in zip(level_counts, indices, strict=False):
            for level_index, level in enumerate(islice(levels, level_count)):
                path = directory / f"{index:07d}-{level_index:03d}.safetensors"
                write_maps(path, level.maps, np.empty((0, 2)))
    return [None] * len(items)
