"""The interface of an output format."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

from limbwise.errors import LimbwiseError
from limbwise.inference.sources import Frame
from limbwise.models.people import People
from limbwise.structures.skeleton import Skeleton

type Encoder = Callable[[Frame, People], Any]
type WriteFunction = Callable[[Frame, Any], None]


class ResultInfo(NamedTuple):
    """What holds for every frame of a call."""

    skeleton: Skeleton | None
    max_instances: int | None
    selection: range
    """The indices of the selected frames of each video."""
    is_filtered: bool
    """Whether tracks are smoothed or interpolated."""

    def require_skeleton(self, format_name: str) -> Skeleton:
        if self.skeleton is None:
            raise LimbwiseError(
                f"--format {format_name} holds keypoints, and this model predicts none. "
                "Use --format coco."
            )
        return self.skeleton


class Writer(ABC):
    def __init__(self, output_directory: Path, input_paths: Sequence[Path]) -> None:
        self.output_directory = output_directory
        self.input_paths = input_paths

    @abstractmethod
    def list_output_paths(self) -> list[Path]:
        """The files that it will write. They are checked before the model is loaded."""

    @staticmethod
    def encode(frame: Frame, people: People) -> Any:
        """One frame's record. It is computed on a worker, so costly work belongs here."""
        return list(people)

    @abstractmethod
    def open(self, info: ResultInfo) -> AbstractContextManager[WriteFunction]:
        """Yield a function that appends a frame's record. Write through `stage_output`."""


def assign_output_stems(paths: Sequence[Path]) -> dict[Path, str]:
    """Each input's stem, with a 1-based prefix if two would collide."""
    are_unique = len({path.stem.casefold() for path in paths}) == len(paths)
    return {
        path: path.stem if are_unique else f"{number}-{path.stem}"
        for number, path in enumerate(paths, start=1)
    }
