"""Deriving each trial's recipe from the base recipe of a sweep."""

import re
from collections.abc import Mapping
from functools import reduce
from typing import Any

from limbwise.cluster.search import Range, SearchConfig
from limbwise.config import flatten_keys, merge_values
from limbwise.errors import LimbwiseError
from limbwise.models.layers.backbones import count_backbone_parameters
from limbwise.recipes.loading import nest_value
from limbwise.recipes.schema import Recipe, validate_recipe

_FIXED_SECTIONS = ("method", "name", "search", "resources", "estimate")
# Trials that were scored on different images cannot be ranked.
_SEARCHABLE_DATA = re.compile(
    r"data\.(svm_photos|svm_negatives|negatives|objects|extra(\..+)?|sources\.[^.]+\.weight)"
)
_SIGNIFICANT_DIGITS = 3
_SIZE_KEYS = (
    *("backbone", "batch_size", "enabled", "kind", "network", "pixels", "regions"),
    *("second_stage", "training"),
)
_MAX_SMALL_BATCH_PIXELS = 2**21
_MAX_SMALL_PARAMETERS = 10_000_000


def create_trial_recipe(base: Recipe, search: SearchConfig, point: Mapping[str, Any]) -> Recipe:
    """`point` gives each searched key a number in its range, or an index into its list."""
    changes = [nest_value(key, value) for key, value in _select_values(search, point).items()]
    values = reduce(merge_values, changes, base.model_dump(mode="json") | {"search": None})
    return validate_recipe(type(base), values, "search.space")


def get_trial_values(
    base: Recipe, search: SearchConfig, point: Mapping[str, Any]
) -> dict[str, Any]:
    """The searched keys' values with their validated types, or unconverted if they are invalid."""
    try:
        resolved = create_trial_recipe(base, search, point).model_dump(mode="json")
    except LimbwiseError:
        return _select_values(search, point)
    return {key: reduce(dict.get, key.split("."), resolved) for key in search.space}  # type: ignore[arg-type]


def validate_search_space(base: Recipe, search: SearchConfig) -> tuple[Recipe, list[str]]:
    """Validate each listed value and range bound. Return a trial's recipe and the integer keys."""
    coordinates_by_key: dict[str, list[Any]] = {}
    for key, values in search.space.items():
        section = key.partition(".")[0]
        if section in _FIXED_SECTIONS or (
            section == "data" and not _SEARCHABLE_DATA.fullmatch(key)
        ):
            raise LimbwiseError(f"search.space: {key} must be the same in every trial.")
        coordinates_by_key[key] = (
            [values.high, values.low] if isinstance(values, Range) else [*range(len(values))]
        )
    first_point = {key: coordinates[0] for key, coordinates in coordinates_by_key.items()}
    for key, coordinates in coordinates_by_key.items():
        for value in coordinates:
            create_trial_recipe(base, search, first_point | {key: value})
    integer_keys = [
        key
        for key, value in get_trial_values(base, search, first_point).items()
        if type(value) is int
    ]
    return create_trial_recipe(base, search, first_point), integer_keys


def are_trials_small(first_trial: Recipe, search: SearchConfig) -> bool:
    """Whether every trial's networks leave most of a GPU's time and memory unused."""
    if any(key.endswith(_SIZE_KEYS) for key in search.space):
        return False
    values = flatten_keys(first_trial.model_dump(mode="json"))
    networks = [("", values.get("crop_pixels", 0))]
    if values.get("second_stage.enabled"):
        networks.append(("second_stage.", values["second_stage.network.crop_pixels"]))
    return values.get("network.regions") != "warp" and all(
        (backbone := values.get(f"{prefix}network.backbone"))
        and values[f"{prefix}training.batch_size"] * side**2 <= _MAX_SMALL_BATCH_PIXELS
        and count_backbone_parameters(backbone) <= _MAX_SMALL_PARAMETERS
        for prefix, side in networks
    )


def _select_values(search: SearchConfig, point: Mapping[str, Any]) -> dict[str, Any]:
    def select_value(values: list[Any] | Range, coordinate: Any) -> Any:
        if isinstance(values, list):
            return values[coordinate]
        rounded = (
            coordinate
            if coordinate == int(coordinate)
            else float(f"{coordinate:.{_SIGNIFICANT_DIGITS}g}")
        )
        return min(max(rounded, values.low), values.high)

    return {key: select_value(values, point[key]) for key, values in search.space.items()}
