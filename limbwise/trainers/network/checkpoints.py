"""What a training loop stores: periodic checkpoints, then its weights and metric history."""

import io
import json
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from limbwise.runtime.manifest import CHECKPOINT_FILE
from limbwise.runtime.progress import console
from limbwise.runtime.storage import StoredPath, get_local_file, write_file

WEIGHTS_FILE = "network.safetensors"
_HISTORY_FILE = "history.json"

type History = dict[int, dict[str, float]]
"""The metrics by the number of steps done."""


@dataclass(frozen=True)
class Checkpoints:
    """The learning rate and the examples depend on the step alone, so no RNG state is saved."""

    directory: StoredPath
    earlier: Sequence[StoredPath] = ()
    """The directories of earlier pauses of the same schedule, the latest first."""
    seconds: float = 60
    """The interval between checkpoints."""

    def save(self, network: nn.Module, optimizer: torch.optim.Optimizer, history: History) -> None:
        state = {"network": network.state_dict(), "optimizer": optimizer.state_dict()}
        torch.save({**state, "history": history}, content := io.BytesIO())
        write_file(self.directory / CHECKPOINT_FILE, content.getvalue())

    def restore(self, network: nn.Module, optimizer: torch.optim.Optimizer) -> History:
        for directory in (self.directory, *self.earlier):
            if state := _read_checkpoint(directory / CHECKPOINT_FILE):
                network.load_state_dict(state["network"])
                optimizer.load_state_dict(state["optimizer"])
                return dict(state["history"])
        return {}

    def publish(self, network: nn.Module, history: History) -> None:
        write_file(self.directory / _HISTORY_FILE, json.dumps(history).encode())
        write_weights(self.directory, network.state_dict())

    def discard(self) -> None:
        (self.directory / CHECKPOINT_FILE).unlink(missing_ok=True)


def _read_checkpoint(path: StoredPath) -> dict[str, Any] | None:
    """None if the file is missing or damaged."""
    if not path.exists():
        return None
    content = path.read_bytes()
    try:
        # The file is a ZIP archive, whose CRCs torch.load does not verify.
        if zipfile.ZipFile(io.BytesIO(content)).testzip() is None:
            return dict(torch.load(io.BytesIO(content), "cpu", weights_only=True))
    except MemoryError:
        raise
    except Exception:  # zipfile and torch raise many types for a damaged file.
        pass
    console.print(f"Ignoring the damaged checkpoint {path}", markup=False)
    return None


def write_weights(directory: StoredPath, state: dict[str, Tensor]) -> None:
    content = safetensors.torch.save({name: value.contiguous() for name, value in state.items()})
    write_file(directory / WEIGHTS_FILE, content)


def read_weights(path: StoredPath) -> dict[str, Tensor]:
    return safetensors.torch.load_file(get_local_file(path))


def read_history(directory: StoredPath) -> History:
    stored = json.loads((directory / _HISTORY_FILE).read_bytes())
    return {int(step): metrics for step, metrics in stored.items()}
