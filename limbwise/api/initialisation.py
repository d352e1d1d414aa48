"""Writing out the whole recipe for a data set, to be edited."""

from collections.abc import Sequence
from pathlib import Path

import yaml

from limbwise.api.home import AnyPath, resolve_output_path
from limbwise.api.training.train import resolve_locations
from limbwise.data.dataset import DatasetReader
from limbwise.data.read_context import ReadContext
from limbwise.errors import LimbwiseError
from limbwise.recipes.files import derive_name
from limbwise.runtime.storage import write_file
from limbwise.structures.sample import Sample
from limbwise.trainers.registry import TRAINERS


def init(
    path: AnyPath,
    overrides: Sequence[str] = (),
    *,
    method: str | None = None,
    out: AnyPath | None = None,
    home: AnyPath | None = None,
) -> Path:
    """By default the method is IDPR for images of one boxed instance, and else the R-CNN."""
    reader = DatasetReader(Path(path).expanduser().resolve())
    name = derive_name(reader.path)[:100] or "recipe"
    file = resolve_output_path(out or f"{name}.yaml")
    if file.exists():
        raise LimbwiseError(f"{file} already exists. Name another file with --out.")
    if method is None:
        override_values = dict(override.partition("=")[::2] for override in overrides)
        samples, skeleton = reader.read(
            override_values.get("data.splits.train", "train"),
            ReadContext(category=override_values.get("data.category")),
        )
        method = "idpr" if skeleton and all(map(_suits_idpr, samples)) else "rcnn"
    if method not in TRAINERS:
        raise LimbwiseError(f"The method is {' or '.join(TRAINERS)}, not '{method}'.")
    pipelines = resolve_locations(home, None)[2]
    recipe = pipelines.resolve(method, [f"name={name}", f"data.path={reader.path}", *overrides])
    pipelines.build(recipe)
    values = recipe.model_dump(mode="json") | {"estimate": False}
    header = "# Train it with `limbwise train THIS_FILE`. docs/recipes.md explains every key.\n"
    write_file(
        file, (header + yaml.safe_dump(values, sort_keys=False, allow_unicode=True)).encode()
    )
    return file


def _suits_idpr(sample: Sample) -> bool:
    """Labels without boxes are mostly for video, on which the R-CNN is much faster."""
    return len(sample.people) < 2 and not any(person.has_derived_box for person in sample.people)
