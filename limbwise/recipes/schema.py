"""The schema of a recipe, and the messages for its validation errors."""

import difflib
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, Any, get_args, get_origin

from pydantic import BaseModel, Field, ValidationError, create_model
from pydantic_core import ErrorDetails

from limbwise.cluster.resources import Resources
from limbwise.cluster.search import SearchConfig
from limbwise.config import Config
from limbwise.data.splits import DatasetConfig
from limbwise.errors import LimbwiseError
from limbwise.recipes.foreign_keys import get_foreign_key_advice
from limbwise.trainers.network.schedule import TrainingConfig
from limbwise.trainers.registry import TRAINERS

_MIN_SIMILARITY = 0.75


class Recipe(Config):
    """The keys that every method has."""

    name: str = Field(pattern=r"^\w[\w-]*$", max_length=100)
    """The name of the run and of the registered model."""
    resources: Resources = Resources()
    search: SearchConfig | None = None
    estimate: bool = False
    """Whether sizes, mirroring and steps that the recipe omits are estimated from the data."""
    init_from: str | None = None
    """A model whose network training starts from."""
    if TYPE_CHECKING:  # Each method's config declares these.
        method: str
        seed: int
        data: DatasetConfig
        training: TrainingConfig

    def __reduce__(self) -> tuple[Any, ...]:
        """Ray pickles recipes, and their classes cannot be imported by name."""
        return _restore_recipe, (self.method, dict(self))


@cache
def get_recipe_schema(method: str) -> type[Recipe]:
    """The keys of every recipe, and those of the method's trainer."""
    bases = (TRAINERS[method].config, Recipe)
    return create_model(f"{method.title()}Recipe", __base__=bases)


def _restore_recipe(method: str, values: dict[str, Any]) -> Recipe:
    return get_recipe_schema(method).model_construct(**values)


def validate_recipe(schema: type[Recipe], values: dict[str, Any], origin: str) -> Recipe:
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        # A value that fits no member of a union is reported once per member.
        problems = dict(
            _format_problem(problem, set(list_keys(schema))) for problem in reversed(error.errors())
        )
        lines = [
            ": ".join(filter(None, (origin, *problem))) for problem in reversed(problems.items())
        ]
        raise LimbwiseError("\n".join(lines)) from error


def list_keys(annotation: Any, prefix: str = "") -> Iterator[str]:
    """Every dotted key that a recipe may have, with * for a name of the user's choice."""
    if get_origin(annotation) is dict:
        prefix += "*."
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield prefix + name
            yield from list_keys(field.annotation, f"{prefix}{name}.")
    for member in get_args(annotation):
        yield from list_keys(member, prefix)


def _format_problem(problem: ErrorDetails, known_keys: set[str]) -> tuple[str, str]:
    """The dotted key that `problem` concerns, and its message."""
    is_unknown_key = problem["type"] in ("extra_forbidden", "invalid_key")
    path: list[str] = []
    for component in map(str, problem["loc"][:-1] if is_unknown_key else problem["loc"]):
        prefix = ".".join([*path, component])
        wildcard_prefix = ".".join([*path, "*."])
        # Locations also name union members, which are not keys.
        if any(key == prefix or key.startswith(wildcard_prefix) for key in known_keys):
            known_keys = {
                f"{prefix}.{key.removeprefix(wildcard_prefix)}"
                if key.startswith(wildcard_prefix)
                else key
                for key in known_keys
            }
            path.append(component)
    if not is_unknown_key:
        return ".".join(path), _describe_invalid_value(problem)

    key = ".".join([*path, str(problem["loc"][-1])])
    if key in known_keys:
        return key, f"does not apply when {path[-1]}.kind is {problem['loc'][-2]}. Remove it."
    return key, f"unknown key. {_suggest_key(key, known_keys)}"


def _describe_invalid_value(problem: ErrorDetails) -> str:
    if problem["type"] == "value_error":
        return f"{problem['ctx']['error']}."
    if problem["type"] == "missing":
        return "this key is required."
    if problem["type"] == "string_pattern_mismatch":
        return f"use only letters, digits, - and _, not {problem['input']!r}."
    return f"{problem['msg']}, not {problem['input']!r}."


def _suggest_key(key: str, known_keys: set[str]) -> str:
    """Compare the last components first, so that a key in the wrong section also matches."""
    name = key.rpartition(".")[2]
    if advice := get_foreign_key_advice(name, known_keys):
        return advice
    scores = {
        candidate: similarity + _compute_similarity(key, candidate)
        for candidate in sorted(known_keys)
        if (similarity := _compute_similarity(name, candidate.rpartition(".")[2]))
        >= _MIN_SIMILARITY
    }
    if not scores:
        return "docs/recipes.md lists the keys."
    return f"Did you mean {max(scores, key=scores.__getitem__)}?"


def _compute_similarity(text: str, candidate: str) -> float:
    return difflib.SequenceMatcher(None, text.lower(), candidate).ratio()
