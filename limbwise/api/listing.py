"""Listing the registered models."""

from limbwise.api.home import AnyPath, resolve_home
from limbwise.experiments.listing import ModelVersion, list_versions
from limbwise.experiments.store import TrackingStore


def list_models(*, home: AnyPath | None = None) -> list[ModelVersion]:
    """Every registered version with its aliases and scores, ordered by name and version."""
    return list_versions(TrackingStore(resolve_home(home)))
