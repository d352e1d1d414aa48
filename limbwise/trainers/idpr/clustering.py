"""Clustering the part offsets of augmented training crops into types."""

import math
from collections.abc import Sequence

import numpy as np

from limbwise.models.tree.relations import Relations
from limbwise.structures.sample import Sample
from limbwise.trainers.idpr.crops import CropSampler
from limbwise.trainers.svm.type_clustering import cluster_offsets

_MIN_CROPS = 4000
_MAX_SAMPLES = 20_000


def cluster_types(
    sampler: CropSampler, samples: Sequence[Sample], counts: np.ndarray, seed: int
) -> Relations:
    rng = np.random.default_rng(seed)
    samples = samples[:: math.ceil(len(samples) / _MAX_SAMPLES)]
    repeats = math.ceil(_MIN_CROPS / len(samples))
    cells = np.stack(
        [sampler.sample_transform(rng, sample)[1] for sample in samples for _ in range(repeats)]
    )
    return cluster_offsets(cells, sampler.tree.parents, counts, seed)
