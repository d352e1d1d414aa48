"""Initialising a network from a trained model's, which may have another skeleton."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from limbwise.config import Config
from limbwise.errors import LimbwiseError
from limbwise.models.base import Model
from limbwise.models.saved_model import split_tensors

type RowMapping = dict[str, Sequence[int | None]]
"""By head: for each of its outputs or groups of them, the index of the matching old one."""

_SHAPING_KEYS = ("kind", "backbone", "channels", "hidden", "regions")


class PretrainedWeights:
    """A model as plain data, which can be pickled for workers."""

    def __init__(self, model: Model) -> None:
        self.description: Any = model.description
        self._config = model.description.get_network_config()
        tensors = {name: value.cpu().contiguous() for name, value in model.get_tensors().items()}
        network_state, self.arrays = split_tensors(tensors)
        self.serialised_state = safetensors.torch.save(network_state)
        self.key = hashlib.sha256(self.serialised_state).hexdigest()

    @property
    def settings(self) -> dict[str, Any]:
        """The recipe's defaults from the model. Those under `network` may not be changed."""
        return {
            "network": self._config.model_dump(include=set(_SHAPING_KEYS))
        } | self.description.get_inherited_settings()

    def require_compatible(self, network: Config) -> None:
        for key, value in self.settings["network"].items():
            if getattr(network, key, None) != value:
                raise LimbwiseError(
                    f"init_from: that model has network.{key}={value}, and the recipe has "
                    f"{getattr(network, key, None)}. Set the same, or leave the key out."
                )


@dataclass(frozen=True)
class WarmStartFactory:
    """Builds the network. Outputs that the old model lacks keep their random values."""

    build_network: Callable[[], nn.Module]
    serialised_state: bytes
    rows: RowMapping

    def __call__(self) -> nn.Module:
        network = self.build_network()
        old = safetensors.torch.load(self.serialised_state)
        with torch.no_grad():
            for name, value in network.state_dict().items():
                rows = next(
                    (rows for head, rows in self.rows.items() if name.startswith(head)), None
                )
                if name in old and rows is None:
                    value.copy_(old[name])
                elif name in old and rows:
                    _copy_rows(value, old[name], rows)
        return network


def _copy_rows(new: Tensor, old: Tensor, rows: Sequence[int | None]) -> None:
    size = len(new) // len(rows)
    for index, source in enumerate(rows):
        if source is not None:
            new[index * size : (index + 1) * size] = old[source * size : (source + 1) * size]


def match_names(new: Sequence[Any], old: Sequence[Any]) -> list[int | None]:
    """For each name in `new`, its index in `old`, or None."""
    indices = {name: index for index, name in enumerate(old)}
    return [indices.get(name) for name in new]
