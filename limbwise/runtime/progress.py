"""Progress on stderr: live bars on a terminal, an occasional line in a log."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

_SECONDS_PER_LOG_LINE = 30
_SECONDS_PER_ACTIVITY_LINE = 15

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def report_activity(description: str) -> Iterator[None]:
    """For work of unknown length: print `description` now, and periodically until the exit."""
    finished = threading.Event()
    started_at = time.monotonic()

    def print_periodically() -> None:
        while not finished.wait(_SECONDS_PER_ACTIVITY_LINE):
            console.print(f"{description} ({time.monotonic() - started_at:.0f} s)")

    console.print(description)
    threading.Thread(target=print_periodically, daemon=True).start()
    try:
        yield
    finally:
        finished.set()


@contextmanager
def show_progress(title: str, total: int) -> Iterator[Callable[..., None]]:
    """Yield `update(completed, note="", total=None)`, which sets the bar's position."""
    progress = Progress(
        TextColumn("{task.description:<28}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("ETA"),
        TimeRemainingColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        console=console,
        refresh_per_second=2,
        redirect_stdout=False,
    )
    task = progress.add_task(title, total=total, note="")
    logged_at = time.monotonic()

    def update(completed: int, note: str = "", total: int | None = None) -> None:
        nonlocal logged_at
        progress.update(task, completed=completed, note=note, total=total)
        if not console.is_terminal and time.monotonic() - logged_at >= _SECONDS_PER_LOG_LINE:
            logged_at = time.monotonic()
            remaining_seconds = progress.tasks[0].time_remaining
            eta = "unknown" if remaining_seconds is None else timedelta(seconds=remaining_seconds)
            console.print(f"{title}: {completed}/{progress.tasks[0].total:.0f}, ETA {eta} {note}")

    with progress:
        yield update
