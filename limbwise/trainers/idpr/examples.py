"""The infinite training sequences of the two part networks. Example n depends on n alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np
from torch.utils.data import Dataset

from limbwise.models.idpr.patch_network import BACKGROUND, JointLabels, PatchNetworkConfig
from limbwise.models.tree.grid import OFF_GRID, cells_to_pixels
from limbwise.models.tree.relations import Relations
from limbwise.structures.sample import Sample
from limbwise.structures.transforms import get_image_centre
from limbwise.trainers.idpr.auxiliary_data import AuxiliaryData
from limbwise.trainers.idpr.collage import Collage
from limbwise.trainers.idpr.crops import CropSampler

_PROBE_SIGMA_CELLS = 0.5


@lru_cache(maxsize=4)
def _get_epoch_order(seed: int, epoch: int, length: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(length)


@dataclass(frozen=True)
class _Examples(Dataset):
    sampler: CropSampler
    relations: Relations
    positives: Sequence[Sample]
    negatives: Sequence[Sample]
    background_fraction: float
    seed: int
    extra: AuxiliaryData | None = field(default=None, kw_only=True)

    def draw_sample(self, index: int) -> tuple[np.random.Generator, Sample | None]:
        """The generator of example `index`, and its sample, or None for a background example."""
        rng = np.random.default_rng([self.seed, 1, index])
        if rng.random() < self.background_fraction:
            return rng, None
        positives = self.positives
        if self.extra and rng.random() < self.extra.get_fraction(index):
            positives = self.extra.samples
        epoch, position = divmod(index, len(positives))
        return rng, positives[_get_epoch_order(self.seed, epoch, len(positives))[position]]


@dataclass(frozen=True)
class CropExamples(_Examples):
    """Whole instances, for the dense network."""

    collage: Collage = field(default_factory=Collage)

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        rng, sample = self.draw_sample(index)
        if sample is None:
            image = self.sampler.sample_background(rng, self.negatives)
            cells = np.full((len(self.sampler.tree), 2), OFF_GRID)
        else:
            matrix, cells = self.sampler.sample_transform(rng, sample)
            image = self.sampler.render(rng, sample, matrix)
            image, cells = self.collage.apply(
                rng, image, cells, self.sampler, self.positives, self.negatives
            )
        probes = np.rint(rng.normal(np.nan_to_num(cells), _PROBE_SIGMA_CELLS))
        return {
            "images": image,
            "cells": cells.astype(np.float32),
            "probes": probes.astype(np.int64),
        }


@dataclass(frozen=True)
class PatchExamples(_Examples):
    """One patch centred on one part, for the paper's network."""

    network: PatchNetworkConfig

    @cached_property
    def _labels(self) -> JointLabels:
        return JointLabels(self.relations)

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        rng, sample = self.draw_sample(index)
        usable = np.empty(0, int)
        if sample is not None:
            matrix, cells = self.sampler.sample_transform(rng, sample)
            is_labelled = np.isfinite(self.relations.compute_offsets(cells)).all(axis=1)
            usable = np.flatnonzero([is_labelled[edges].all() for edges in self._labels.edges])
        if sample is None or not len(usable):
            patch = self.sampler.sample_background(rng, self.negatives)
            label = BACKGROUND
        else:
            part = int(usable[rng.integers(len(usable))])
            side = self.sampler.crop_pixels
            matrix[:, 2] += get_image_centre(side, side) - cells_to_pixels(cells[part])
            patch = self.sampler.render(rng, sample, matrix)
            label = self._labels.get_label(
                part, self.relations.compute_distances(cells).argmin(axis=1)
            )
        # Drawn with the example, so that it is the same on whichever worker gets it.
        keep_mask = rng.random((2, self.network.hidden), np.float32) >= self.network.dropout
        return {
            "patches": patch,
            "labels": np.array(label),
            "dropout": keep_mask,
        }
