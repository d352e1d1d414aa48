"""Score maps on disk, which the structured SVM reads many times."""

import numpy as np
import torch
from safetensors.torch import load_file, save

from limbwise.models.tree.grid import ScoreMaps, require_finite
from limbwise.runtime.storage import StoredPath, get_local_file, list_names, write_file

_CPU = torch.device("cpu")
_HALF_MIN = torch.finfo(torch.float16).min


def list_map_files(directory: StoredPath) -> list[StoredPath]:
    """One file per crop, or per level of each pyramid."""
    return [directory / name for name in sorted(list_names(directory)) if name[0].isdigit()]


def read_maps(path: StoredPath, device: torch.device = _CPU) -> tuple[ScoreMaps, np.ndarray]:
    """The maps, and the true cells of their parts (none for a background image)."""
    stored = load_file(get_local_file(path))
    parts, types = stored["parts"].to(device), stored["types"].to(device).float()
    maps = ScoreMaps(parts.numpy(), types.numpy()) if device == _CPU else ScoreMaps(parts, types)
    return maps, stored["cells"].numpy()


def write_maps(path: StoredPath, maps: ScoreMaps, cells: np.ndarray) -> None:
    parts, types = map(torch.as_tensor, maps)
    require_finite(parts.sum() + types.sum())
    tensors = {
        "parts": parts,
        "types": types.clamp(min=_HALF_MIN).half(),
        "cells": torch.from_numpy(cells),
    }
    write_file(path, save({name: tensor.contiguous().cpu() for name, tensor in tensors.items()}))
