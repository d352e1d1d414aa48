"""The context of a pipeline: an executor, a cache, a log and an output directory."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from limbwise.runtime.cache import StageCache
from limbwise.runtime.executor import Executor


class RunLog(Protocol):
    def log_metrics(self, values: Mapping[str, float], step: int = 0) -> None: ...

    def set_tags(self, values: Mapping[str, str]) -> None: ...


@dataclass
class MemoryLog:
    """An in-memory `RunLog`, for runs without a tracking server."""

    history: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    tags: dict[str, str] = field(default_factory=dict)

    def log_metrics(self, values: Mapping[str, float], step: int = 0) -> None:
        for name, value in values.items():
            self.history[name].append(value)

    def set_tags(self, values: Mapping[str, str]) -> None:
        self.tags.update(values)


@dataclass(frozen=True)
class Run:
    executor: Executor
    cache: StageCache[Any]
    log: RunLog
    directory: Path
    checkpoint_seconds: float = 60
    budgets: tuple[float, ...] = (1,)
    """Fractions of the training schedule: the earlier pauses, then the point where it stops."""

    @property
    def model_directory(self) -> Path:
        return self.directory / "model"

    @property
    def report_directory(self) -> Path:
        return self.directory / "report"

    @contextmanager
    def time_stage(self, stage: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        self.log.log_metrics({f"seconds/{stage}": time.monotonic() - start})
