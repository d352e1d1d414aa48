"""Reading JSON, and other parsed text, into a declared schema."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError, model_validator

from limbwise.data.parsing.limits import check_depth, create_depth_error, read_bytes
from limbwise.errors import LimbwiseError

_get_adapter: Any = cache(TypeAdapter)


class CaseInsensitiveModel(BaseModel):
    """Reads `BBox` as `bbox`. An optional key in another letter case would otherwise be ignored."""

    @model_validator(mode="before")
    @classmethod
    def _lower_keys(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        return {str(key).strip().lower(): value for key, value in values.items()} | values


def read_json[Shape](path: Path, shape: type[Shape], description: str) -> Shape:
    try:
        content = json.loads(read_bytes(path, "JSON"))
    except RecursionError:
        raise create_depth_error(path) from None
    except UnicodeDecodeError as error:
        raise LimbwiseError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except ValueError as error:
        raise LimbwiseError(f"{path} is not valid JSON: {error}.") from error
    if isinstance(content, dict | list):
        check_depth(content, _iterate_containers, path)
    return validate_shape(content, shape, f"{path} is not {description}")


def _iterate_containers(parents: list[Any]) -> Iterator[Any]:
    for parent in parents:
        for child in parent.values() if type(parent) is dict else parent:
            if type(child) is dict or type(child) is list:
                yield child


def validate_shape[Shape](value: Any, shape: type[Shape], origin: str) -> Shape:
    try:
        return _get_adapter(shape).validate_python(value)
    except ValidationError as error:
        first_error = error.errors()[0]
        steps = (
            str(step) for step in first_error["loc"] if "[" not in str(step)
        )  # Not union members.
        raise LimbwiseError(
            f"{origin}: at {'.'.join(steps) or 'the top level'}: {first_error['msg']}."
        ) from error
