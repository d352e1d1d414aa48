"""Opening a model by its directory, version, alias or run."""

import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from limbwise.api.home import AnyPath, resolve_home
from limbwise.models.base import Model
from limbwise.models.registry import create_model_builder
from limbwise.models.saved_model import is_model_directory
from limbwise.runtime.device import limit_threads_to_usable_cpus

if TYPE_CHECKING:
    from limbwise.experiments.registry import RegistryEntry


def is_tracked_reference(reference: str) -> bool:
    is_run_id = re.fullmatch(r"[0-9a-f]{32}", reference) and not Path(reference).exists()
    return bool(is_run_id) or reference.startswith(("models:/", "runs:/"))


def is_model_reference(reference: str) -> bool:
    return is_tracked_reference(reference) or is_model_directory(Path(reference).expanduser())


def load(model: AnyPath, *, home: AnyPath | None = None) -> Model:
    """Load a model directory, `models:/NAME/VERSION`, `models:/NAME@ALIAS` or `runs:/RUN_ID`.

    `VERSION` is a number or `latest`.
    """
    return create_model_factory(model, home)()


def create_model_factory(model: AnyPath, home: AnyPath | None) -> Callable[[], Model]:
    """A picklable function that builds the model on any node."""
    limit_threads_to_usable_cpus()
    if not is_tracked_reference(str(model)):
        return create_model_builder(Path(model).expanduser())
    with tempfile.TemporaryDirectory() as directory:
        return create_model_builder(_find_entry(str(model), home).fetch_model(Path(directory)))


def resolve_reference(reference: str, home: AnyPath | None) -> str:
    """Replace an alias or `latest` with its current version, and make a path absolute."""
    if not is_tracked_reference(reference):
        return str(Path(reference).expanduser().absolute())
    return _find_entry(reference, home).reference


def _find_entry(reference: str, home: AnyPath | None) -> "RegistryEntry":
    # Imported here, so that a model directory loads without MLflow.
    from limbwise.experiments.registry import find_entry
    from limbwise.experiments.store import TrackingStore

    return find_entry(TrackingStore(resolve_home(home)), reference)
