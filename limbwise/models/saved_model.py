"""The saved-model format: a directory with one JSON file and one safetensors file."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import to_json
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from limbwise.errors import LimbwiseError
from limbwise.runtime.files import write_atomically, write_json

FORMAT_VERSION = 4  # Each version only added keys, so earlier ones need no migration.
_FIRST_VERSION_WITH_CHECKSUMS = 3
NETWORK_PREFIX = "network."
_DESCRIPTION_FILE = "model.json"
_TENSORS_FILE = "weights.safetensors"


def write_model(directory: Path, description: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    if directory.exists():
        raise LimbwiseError(f"{directory} already exists. Save the model to a new directory.")
    tensor_bytes = save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()})
    # The checksum is of the values as they will be parsed.
    content = json.loads(
        to_json({"format_version": FORMAT_VERSION, **description}, inf_nan_mode="null")
    )
    checksums = _compute_checksums(content, tensor_bytes)
    with write_atomically(directory) as temporary_directory:
        write_json(temporary_directory / _DESCRIPTION_FILE, {**content, "checksums": checksums})
        (temporary_directory / _TENSORS_FILE).write_bytes(tensor_bytes)


def is_model_directory(directory: Path) -> bool:
    return (directory / _DESCRIPTION_FILE).is_file()


def read_model(directory: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    if not is_model_directory(directory):
        raise LimbwiseError(
            f"{directory} is not a model: it has no {_DESCRIPTION_FILE}. "
            "Give a model directory, models:/NAME/VERSION or models:/NAME@ALIAS."
        )
    try:
        description = json.loads((directory / _DESCRIPTION_FILE).read_bytes())
        version = description["format_version"]
        if version > FORMAT_VERSION:
            raise LimbwiseError(
                f"{directory} has format version {version}, and this Limbwise reads up to "
                f"{FORMAT_VERSION}. Upgrade Limbwise."
            )
        tensor_bytes = (directory / _TENSORS_FILE).read_bytes()
        if version >= _FIRST_VERSION_WITH_CHECKSUMS or "checksums" in description:
            expected = description.pop("checksums")
            for name, checksum in _compute_checksums(description, tensor_bytes).items():
                if checksum != expected[name]:
                    raise ValueError(f"{name} does not match its checksum")
        tensors = load(tensor_bytes)
        for name, tensor in tensors.items():
            if not tensor.isfinite().all():
                raise ValueError(f"the tensor {name} in {_TENSORS_FILE} has non-finite values")
    except (OSError, ValueError, KeyError, TypeError, RecursionError, SafetensorError) as error:
        raise LimbwiseError(
            f"The model in {directory} is damaged ({error}). Copy it again."
        ) from error
    del description["format_version"]
    return description, tensors


def _compute_checksums(description: dict[str, Any], tensor_bytes: bytes) -> dict[str, str]:
    """SHA-256 by file name. The description's ignores whitespace, encoding and key order."""
    return {
        _DESCRIPTION_FILE: hashlib.sha256(
            json.dumps(description, sort_keys=True).encode()
        ).hexdigest(),
        _TENSORS_FILE: hashlib.sha256(tensor_bytes).hexdigest(),
    }


def split_tensors(tensors: dict[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, np.ndarray]]:
    """The network's state, and the other tensors as arrays."""
    network = {name: value for name, value in tensors.items() if name.startswith(NETWORK_PREFIX)}
    arrays = {name: value.numpy() for name, value in tensors.items() if name not in network}
    return {name.removeprefix(NETWORK_PREFIX): value for name, value in network.items()}, arrays
