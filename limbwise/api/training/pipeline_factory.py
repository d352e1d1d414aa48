"""From a recipe's source to its data, its resolved settings and its pipeline."""

import json
from collections.abc import Sequence
from pathlib import Path

from limbwise.api.home import AnyPath
from limbwise.api.references import load, resolve_reference
from limbwise.config import flatten_keys, merge_values
from limbwise.errors import LimbwiseError
from limbwise.recipes.loading import create_recipe, read_recipe_values
from limbwise.recipes.schema import Recipe
from limbwise.runtime.cache import StageCache
from limbwise.runtime.device import restrict_to_cpu
from limbwise.runtime.progress import console
from limbwise.trainers.network.warm_start import PretrainedWeights
from limbwise.trainers.pipeline import Pipeline
from limbwise.trainers.registry import TRAINERS


class PipelineFactory:
    """Reads the data again only when a recipe's `data` differs from the last one's."""

    def __init__(self, scene_directory: Path, home: Path | None = None) -> None:
        self._scene_cache = StageCache(scene_directory)
        self._home = home
        self._data_config: object = None
        self._data: object = None
        self._pretrained: dict[str, PretrainedWeights] = {}

    def resolve(self, source: AnyPath, overrides: Sequence[str] = ()) -> Recipe:
        """Keys that the recipe omits are taken from the `init_from` model, then from the data."""
        values = read_recipe_values(source, overrides)
        recipe = create_recipe(values, str(source))
        data = self._load_data(recipe)
        inherited = {}
        if recipe.init_from:
            values["init_from"] = resolve_reference(recipe.init_from, self._home)
            inherited = self._load_weights(values["init_from"], recipe).settings
            recipe = create_recipe(values, str(source), inherited)
        estimate = TRAINERS[recipe.method].estimate
        implied = estimate(recipe, data, recipe.estimate, merge_values(inherited, values))
        resolved = create_recipe(values, str(source), merge_values(implied, inherited))
        if recipe.estimate:
            _print_estimates(recipe, resolved)
        return resolved

    def build(self, recipe: Recipe) -> Pipeline:
        weights = self._load_weights(recipe.init_from, recipe) if recipe.init_from else None
        return TRAINERS[recipe.method].create_pipeline(recipe, self._load_data(recipe), weights)

    def _load_data(self, recipe: Recipe) -> object:
        if self._data_config != recipe.data:
            self._data = TRAINERS[recipe.method].load_data(recipe.data, self._scene_cache)
            self._data_config = recipe.data
        return self._data

    def _load_weights(self, reference: str, recipe: Recipe) -> PretrainedWeights:
        if reference not in self._pretrained:
            with restrict_to_cpu():
                self._pretrained[reference] = PretrainedWeights(load(reference, home=self._home))
        if (method := self._pretrained[reference].description.method) != recipe.method:
            raise LimbwiseError(
                f"init_from: {reference} is {method}, and the recipe is {recipe.method}."
            )
        return self._pretrained[reference]


def _print_estimates(stated: Recipe, resolved: Recipe) -> None:
    before, after = (flatten_keys(recipe.model_dump(mode="json")) for recipe in (stated, resolved))
    changes = [
        f"{key}={value if isinstance(value, str) else json.dumps(value)}"
        for key, value in after.items()
        if value != before.get(key)
    ]
    if changes:
        console.print(f"Estimated settings: {' '.join(changes)}")
