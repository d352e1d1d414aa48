"""The options of a reader, and the problems and notes that it collects."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from limbwise.data.parsing.limits import read_bytes
from limbwise.errors import LimbwiseError
from limbwise.structures.sample import LabelConvention
from limbwise.structures.skeleton import Skeleton

_MAX_LISTED_PROBLEMS = 50
_MAX_LISTED_RECORDS = 5

RecordNotes = defaultdict[str, list[str]]
"""The names of input records, by a description of what was assumed or left out for them."""


@dataclass
class ReadContext:
    labels: LabelConvention = "observer"
    """For LSP and FLIC, which have both conventions."""
    category: str | None = None
    """The category whose keypoints are read, if several have keypoints."""
    renames: Mapping[str, str] = field(default_factory=dict)
    """New action names, by their names in the labels."""
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What was assumed or left out."""

    @contextmanager
    def collect_errors(self) -> Iterator[None]:
        """Record a problem with one record and continue, so that all are reported at once."""
        try:
            yield
        except LimbwiseError as error:
            self.problems.append(str(error))

    def add_note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    @contextmanager
    def collect_notes(self, origin: object) -> Iterator[RecordNotes]:
        """Add one note per description, with its count of records and the first few names."""
        notes: RecordNotes = defaultdict(list)
        yield notes
        for description, records in notes.items():
            if records:
                names = list(dict.fromkeys(records))
                if len(names) > _MAX_LISTED_RECORDS:
                    names[_MAX_LISTED_RECORDS:] = ["..."]
                self.add_note(f"{origin}: {description}: {len(records)} ({', '.join(names)}).")

    def require_same_keypoints(
        self, expected: Skeleton | None, actual: Skeleton | None, origin: str
    ) -> None:
        if expected and actual and expected.keypoints != actual.keypoints:
            self.problems.append(
                f"{origin} names other keypoints than the data before it. All need the same, "
                f"in the same order: {', '.join(expected.keypoints)}."
            )

    def raise_problems(self) -> None:
        if self.problems:
            raise LimbwiseError(summarise_problems(self.problems))


def summarise_problems(problems: list[str]) -> str:
    omitted_count = len(problems) - _MAX_LISTED_PROBLEMS
    return "\n".join(
        [
            *problems[:_MAX_LISTED_PROBLEMS],
            *[f"... and {omitted_count} more."] * (omitted_count > 0),
        ]
    )


def read_lines(path: Path, keep_indentation: bool = False) -> list[str]:
    message = f"{path} is not UTF-8 text. Save it as UTF-8."
    try:
        text = read_bytes(path, "text").decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise LimbwiseError(message) from error
    if "\0" in text:
        raise LimbwiseError(message)
    return [line if keep_indentation else line.strip() for line in text.splitlines()]
