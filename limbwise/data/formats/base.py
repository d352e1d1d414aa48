"""The record that describes a label format."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from limbwise.data.read_context import ReadContext
from limbwise.structures.sample import Split


class Format(NamedTuple):
    name: str
    expected_files: str
    """What identifies the format, for the message about a path that matches no format."""
    list_splits: Callable[[Path], list[str]]
    """The names of the splits at a path. Empty if the path is not in this format."""
    read_split: Callable[[Path, str, ReadContext], Split]
    one_pose: bool = False
    """Whether each sample has one pose, and other people in its image are unlabelled."""
    partition_splits: Callable[[list[str]], list[list[str]]] = lambda splits: [splits]
    """Groups the split names. No image may be in two splits of one group."""
    resolve_path: Callable[[Path], Path] = lambda path: path
    """Maps the path of a settings file to the path of its data set, before detection."""
