"""A validated recipe, from a name or a path and `key=value` overrides."""

from collections.abc import Sequence
from functools import reduce
from os import PathLike
from typing import Any

from limbwise.config import merge_values
from limbwise.data.parsing.limits import MAX_DEPTH, create_depth_error
from limbwise.data.parsing.yaml_files import parse_yaml
from limbwise.errors import LimbwiseError
from limbwise.recipes.files import read_recipe_file
from limbwise.recipes.schema import Recipe, get_recipe_schema, validate_recipe
from limbwise.trainers.registry import TRAINERS


def load_recipe(source: str | PathLike[str], overrides: Sequence[str] = ()) -> Recipe:
    return create_recipe(read_recipe_values(source, overrides), str(source))


def read_recipe_values(source: str | PathLike[str], overrides: Sequence[str]) -> dict[str, Any]:
    """The unvalidated values that `source` and `overrides` set, without defaults."""
    values = read_recipe_file(str(source))
    changes: dict[str, Any] = reduce(merge_values, map(_parse_override, overrides), {})
    return merge_values(values, changes)


def create_recipe(
    values: dict[str, Any], origin: str, implied: dict[str, Any] | None = None
) -> Recipe:
    """Merge `values` over `implied` over the defaults. Error messages start with `origin`."""
    method = str(values.get("method", "idpr"))
    if method not in TRAINERS:
        raise LimbwiseError(
            f"{origin}: method must be {' or '.join(TRAINERS)}, not {values['method']!r}."
        )
    schema = get_recipe_schema(method)
    # Merging over the defaults keeps a section's other values when one of its keys is changed.
    defaults = schema.model_validate({"name": "recipe"}).model_dump()
    return validate_recipe(schema, reduce(merge_values, [implied or {}, values], defaults), origin)


def _parse_override(override: str) -> dict[str, Any]:
    key, equals, text = (part.strip() for part in override.partition("="))
    if not key or not equals:
        raise LimbwiseError(f"'{override}' is not an override. Write key=value, such as seed=1.")
    # Other values stay strings, because a path may contain `#` or `: `.
    value: Any = (
        parse_yaml(text, f"The override of {key}")
        if text.startswith(("[", "{")) or text == "null"
        else text
    )
    return nest_value(key, value)


def nest_value(key: str, value: Any) -> dict[str, Any]:
    names = key.split(".")
    if len(names) > MAX_DEPTH:
        raise create_depth_error(f"The key that starts with {names[0]}")
    for name in reversed(names):
        value = {name: value}
    return value
