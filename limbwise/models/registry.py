"""The model class of each method, which is all that inference needs."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor

from limbwise.errors import LimbwiseError
from limbwise.models.base import Model
from limbwise.models.idpr.model import IdprModel
from limbwise.models.rcnn.model import RcnnModel
from limbwise.models.saved_model import read_model

MODELS: dict[str, type[Model]] = {"idpr": IdprModel, "rcnn": RcnnModel}


def create_model_builder(directory: Path) -> Callable[[], Model]:
    """Reads the files now. The call that it returns can be sent to another process."""
    return partial(_build_model, directory, *read_model(directory))


def _build_model(directory: Path, stored: dict[str, Any], tensors: dict[str, Tensor]) -> Model:
    try:
        return MODELS[stored["method"]].from_stored(stored, tensors)
    except (ValueError, KeyError, RuntimeError) as error:
        raise LimbwiseError(f"The files in {directory} do not make a model: {error}") from error
