"""The base of every recipe section."""

from collections.abc import Callable, Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict


class Config(BaseModel):
    """Immutable, validated settings that reject unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def flatten_keys(
    nested: Mapping[str, Any],
    separator: str = ".",
    is_leaf: Callable[[Mapping[str, Any]], bool] = lambda _: False,
) -> dict[str, Any]:
    """Convert {"a": {"b": 1}} to {"a.b": 1}. Mappings that satisfy `is_leaf` stay nested."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        if isinstance(value, Mapping) and not is_leaf(value):
            inner = flatten_keys(value, separator, is_leaf)
            flat |= {key + separator + suffix: leaf for suffix, leaf in inner.items()}
        else:
            flat[key] = value
    return flat


def merge_values(base: Any, changes: Any) -> Any:
    if isinstance(base, dict) and changes == "":  # A section whose lines are commented out.
        return base
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    if changes.get("kind", base.get("kind")) != base.get("kind", changes.get("kind")):
        return changes  # Another kind has other keys.
    return base | {key: merge_values(base.get(key), value) for key, value in changes.items()}
