"""Fitting only the type heads on a trained trunk, so that another T needs no new network."""

from functools import partial

import numpy as np
import safetensors.numpy
import torch
from pydantic import Field
from torch import Tensor

from limbwise.config import Config
from limbwise.models.idpr.model import IdprModel
from limbwise.models.layers.type_head import TypeHead
from limbwise.models.tree.relations import Relations
from limbwise.runtime.executor import Pool
from limbwise.runtime.sharding import map_items
from limbwise.runtime.storage import StoredPath, write_file
from limbwise.trainers.idpr.examples import CropExamples

_PROBES_FILE = "probes.safetensors"
_WEIGHT_DECAY = 1e-3
_ITERATIONS = 40


class RefitConfig(Config):
    trunk_types: int | None = Field(None, ge=1, le=64)
    """If set, the network is trained with this T, and its type heads are refitted for `types`."""
    views: int = Field(4000, ge=2)


def write_probes(
    pool: Pool[IdprModel], examples: CropExamples, count: int, directory: StoredPath
) -> None:
    """The trunk's features at each part of `count` crops. They do not depend on T."""
    results = map_items(pool, partial(_probe_features, examples), range(count), "Reading the trunk")
    features, cells, present = map(np.stack, zip(*results, strict=True))
    arrays = {"features": features, "cells": cells, "present": present}
    write_file(directory / _PROBES_FILE, safetensors.numpy.save(arrays))


def fit_type_heads(probe_directory: StoredPath, relations: Relations) -> dict[str, Tensor]:
    """One softmax regression per directed edge, as entries of the network's state."""
    arrays = safetensors.numpy.load((probe_directory / _PROBES_FILE).read_bytes())
    sources = relations.edges[:, 0]
    features = torch.tensor(arrays["features"]).float().transpose(0, 1)  # (parts, crops, channels)
    mean = features.mean(dim=1, keepdim=True)
    std = features.std(dim=1).mean()
    # Edge-major in memory, so that the head's batched matrix product needs no copy.
    inputs = ((features - mean) / std)[sources].contiguous().transpose(0, 1)

    head = TypeHead(features.shape[2], relations)
    for parameter in head.parameters():
        torch.nn.init.zeros_(parameter)
    present = torch.tensor(arrays["present"][:, sources, None])
    targets = present * head.compute_targets(torch.tensor(arrays["cells"]))
    targets = targets.permute(1, 2, 0).contiguous().permute(2, 0, 1)  # The layout of the logits.
    optimizer = torch.optim.LBFGS(
        head.parameters(), max_iter=_ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
    )

    def compute_objective() -> Tensor:
        optimizer.zero_grad()
        loss = head.compute_loss(inputs, targets).sum() / len(inputs)
        loss = loss + _WEIGHT_DECAY / 2 * head.weight.square().sum()
        loss.backward()
        return loss.detach()

    optimizer.step(compute_objective)
    with torch.no_grad():  # Fold the standardisation into the parameters.
        head.weight /= std
        head.bias.sub_(
            (head.weight.unflatten(0, head.mask.shape) * mean[sources]).sum(-1).flatten()
        )
    return head.state_dict(prefix="type_head.")


def _probe_features(examples: CropExamples, model: IdprModel, index: int) -> tuple[np.ndarray, ...]:
    example = examples[index]
    features = model.extractor.extract_features(example["images"])
    last_cell = np.array(features.shape[1::-1]) - 1
    x, y = example["probes"].clip(0, last_cell).T
    present = ((example["cells"] >= -0.5) & (example["cells"] < last_cell + 0.5)).all(axis=1)
    return features[y, x].astype(np.float16), example["cells"], present
