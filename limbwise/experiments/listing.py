"""Listing the registered model versions with their aliases and scores."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import batched
from typing import Any

from mlflow.entities import ViewType
from mlflow.utils import get_results_from_paginated_fn

from limbwise.evaluation.metrics.registry import METRICS
from limbwise.experiments.registry import RegistryEntry
from limbwise.experiments.store import EXPERIMENT_NAME, TrackingStore

_PAGE_SIZE = 100
_SCORED_SPLITS = ("validation", "test")


@dataclass(frozen=True)
class ModelVersion:
    name: str
    version: int
    reference: str
    aliases: list[str]
    run_id: str
    scores: dict[str, dict[str, float]]
    """By split, then by metric."""


def list_versions(store: TrackingStore) -> list[ModelVersion]:
    """The versions that come from Limbwise's runs, ordered by name and version."""
    if not store.may_have_runs():
        return []
    with store.open_client() as client:
        experiment = client.get_experiment_by_name(EXPERIMENT_NAME)
        if experiment is None:
            return []
        aliases = {
            model.name: model.aliases for model in _fetch_all(client.search_registered_models)
        }
        versions = _fetch_all(client.search_model_versions)
        search_runs = partial(client.search_runs, [experiment.experiment_id])
        metrics = {
            run.info.run_id: run.data.metrics
            for run_ids in batched({entry.run_id for entry in versions if entry.run_id}, _PAGE_SIZE)
            for run in search_runs(f"run_id IN ({', '.join(map(repr, run_ids))})", ViewType.ALL)
        }
    return [
        ModelVersion(
            name=entry.name,
            version=int(entry.version),
            reference=RegistryEntry(store, entry.run_id, entry.name, str(entry.version)).reference,
            aliases=sorted(
                alias
                for alias, version in aliases.get(entry.name, {}).items()
                if int(version) == int(entry.version)
            ),
            run_id=entry.run_id,
            scores=_group_scores_by_split(metrics[entry.run_id]),
        )
        for entry in sorted(versions, key=lambda entry: (entry.name, int(entry.version)))
        if entry.run_id in metrics
    ]


def _fetch_all(search: Callable[..., Any]) -> list[Any]:
    def fetch_page(page_size: int, token: str | None) -> Any:
        return search(max_results=page_size, page_token=token)

    return get_results_from_paginated_fn(fetch_page, _PAGE_SIZE)


def _group_scores_by_split(metrics: Mapping[str, float]) -> dict[str, dict[str, float]]:
    scores = {
        split: {
            name: metrics[f"{split}/{name}"] for name in METRICS if f"{split}/{name}" in metrics
        }
        for split in _SCORED_SPLITS
    }
    return {split: values for split, values in scores.items() if values}
