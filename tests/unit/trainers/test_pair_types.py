"""Clustering the offsets between parts into pair types."""

import numpy as np
import pytest

from limbwise.data.augmentation import Augmentation
from limbwise.data.formats.lsp import SKELETON
from limbwise.data.read_context import ReadContext
from limbwise.errors import LimbwiseError
from limbwise.trainers.idpr.clustering import cluster_types
from limbwise.trainers.idpr.crops import CropSampler, PersonScale
from limbwise.trainers.svm.type_clustering import get_type_counts
from tests.helpers import read_split

NO_AUGMENTATION = Augmentation(flip=False, rotation=0, any_angle=0, scale=0, shift=0)


def test_types_may_differ_by_edge_and_never_outnumber_the_offsets(scenes):
    samples = read_split(scenes / "lsp", "train", ReadContext("person")).samples
    sampler = CropSampler(SKELETON, PersonScale(SKELETON, samples, 64), NO_AUGMENTATION, 96)
    relations = cluster_types(sampler, samples[:3], get_type_counts([1, 2, *[13] * 23], 26), seed=0)
    assert relations.counts.tolist() == [1, 1, 2, 2, *[3] * 46]
    cells = sampler.sample_transform(np.random.default_rng(0), samples[1])[1]
    assert relations.compute_distances(cells)[4:].min(axis=1).max() < 0.01
    with pytest.raises(LimbwiseError, match="25 edges"):
        get_type_counts([3, 4], 26)
