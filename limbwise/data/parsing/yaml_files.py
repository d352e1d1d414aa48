"""Reading YAML within limits: recipes, their overrides, and YOLO's settings."""

from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from limbwise.data.parsing.limits import MAX_DEPTH, MAX_FILE_BYTES, create_depth_error, read_bytes
from limbwise.errors import LimbwiseError

_MAX_EXPANDED_SIZE = MAX_FILE_BYTES["YAML"]


class _Loader(yaml.BaseLoader):
    """Leaves scalars as text for the schema to read, so that `no` or `007` can be a name."""

    def construct_scalar(self, node: Any) -> Any:
        is_null = node.style is None and node.value.lower() in ("~", "null")
        return None if is_null else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"{key.value} is set twice", problem_mark=key.start_mark
                )
            seen.add(str(key.value))
        mapping = super().construct_mapping(node, deep)
        merged = mapping.pop("<<", [])
        for defaults in merged if isinstance(merged, list) else [merged]:
            if not isinstance(defaults, dict):
                raise yaml.MarkedYAMLError(
                    problem="the merge key << takes mappings", problem_mark=node.start_mark
                )
            mapping = defaults | mapping
        return mapping


def read_yaml(path: Path) -> Any:
    return parse_yaml(read_bytes(path, "YAML"), str(path))


def parse_yaml(text: str | bytes, origin: str) -> Any:
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        if root is None:
            return None
        _check_expansion(root, origin)
        return loader.construct_document(root)
    except RecursionError:
        raise create_depth_error(origin) from None
    except yaml.reader.ReaderError as error:
        raise LimbwiseError(
            f"{origin} is not UTF-8 text, or has a control character, at position "
            f"{error.position}. Save it as UTF-8."
        ) from error
    except yaml.YAMLError as error:
        raise LimbwiseError(f"{origin} is not valid YAML: {error}") from error


def _check_expansion(root: yaml.Node, origin: str) -> None:
    """Check the depth and size that the document has with every alias replaced by its value."""
    pending = [(root, 0)]
    size = 0
    while pending:
        node, depth = pending.pop()
        size += len(node.value)
        if depth > MAX_DEPTH:
            raise create_depth_error(origin)
        if size > _MAX_EXPANDED_SIZE:
            raise LimbwiseError(
                f"{origin} exceeds the limit of {_MAX_EXPANDED_SIZE:,} characters once its "
                "aliases (*name) are expanded. Remove the nested aliases."
            )
        if isinstance(node, yaml.MappingNode):
            pending += [(child, depth + 1) for child in chain.from_iterable(node.value)]
        elif isinstance(node, yaml.SequenceNode):
            pending += [(child, depth + 1) for child in node.value]
