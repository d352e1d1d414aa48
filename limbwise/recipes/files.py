"""Reading a recipe's YAML by name or path, with what it extends."""

import re
from pathlib import Path
from typing import Any

from limbwise.config import merge_values
from limbwise.data.parsing.limits import MAX_DEPTH
from limbwise.data.parsing.yaml_files import read_yaml
from limbwise.errors import LimbwiseError

_BUILT_IN_RECIPES = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}


def read_recipe_file(
    source: str, directory: Path = Path(), visited: tuple[Path, ...] = ()
) -> dict[str, Any]:
    """Read the built-in name or path `source`, merged over the recipe that it extends.

    A relative path is resolved against `directory`. `visited` holds the files that extend this one.
    """
    path = _BUILT_IN_RECIPES.get(source, directory / Path(source).expanduser())
    if not path.is_file():
        raise LimbwiseError(
            f"{path} is neither a file nor a built-in recipe ({', '.join(_BUILT_IN_RECIPES)})."
        )
    if path.resolve() in visited:
        raise LimbwiseError(f"{path} extends itself. Remove one of the `extends` lines.")
    if len(visited) > MAX_DEPTH:
        raise LimbwiseError(
            f"{visited[0]} extends a chain of more than {MAX_DEPTH} recipes, which is the limit. "
            "Merge some of them."
        )
    values = read_yaml(path)
    if not isinstance(values, dict):
        raise LimbwiseError(f"{path} must hold `key: value` lines, such as `extends: idpr-lsp`.")
    base = values.pop("extends", None)
    inherited = {}
    if base is not None:
        if not isinstance(base, str) or not base:
            raise LimbwiseError(f"{path}: extends takes one name or path, such as idpr-lsp.")
        inherited = read_recipe_file(base, path.parent, (*visited, path.resolve()))
    return merge_values(inherited, {"name": derive_name(path), **values})


def find_large_recipe(source: str) -> str | None:
    """The GPU counterpart of the built-in recipe `source`, if it has one."""
    return name if (name := f"{source}-large") in _BUILT_IN_RECIPES else None


def derive_name(path: Path) -> str:
    return "-".join(re.findall(r"\w+", path.stem))
