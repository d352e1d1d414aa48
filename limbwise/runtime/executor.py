"""The interface through which stages run in parallel, and its in-process implementation."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Protocol

import torch

from limbwise.runtime.device import count_usable_cpus, select_device

_MAX_THREADS = 8

ReportCallback = Callable[[int, dict[str, float]], None]
"""Takes the number of completed steps and the metrics at that step."""


@dataclass(frozen=True)
class Replica:
    """One worker of a data-parallel loop. If `world_size` > 1, the process group is initialised."""

    rank: int
    world_size: int
    device: torch.device
    report: ReportCallback


class Pool[State](Protocol):
    def map[Item, Result](
        self,
        task: Callable[[State, Item], Result],
        items: Iterable[Item],
        window: int | None = None,
    ) -> Iterator[Result]:
        """Run `task(worker state, item)` once per item, and yield the results in item order.

        With `window`, at most that many items are taken from `items` before their results are due.
        """


class Executor(Protocol):
    def open_pool[State](
        self, create_state: Callable[[], State]
    ) -> AbstractContextManager[Pool[State]]:
        """Start workers that each call `create_state` once and hold their resources until exit."""

    def run_data_parallel(self, loop: Callable[[Replica], None], report: ReportCallback) -> None:
        """Run `loop` on every replica. Their metrics are passed to `report` in this process."""


@dataclass(frozen=True)
class ThreadPool[State]:
    """Threads with one shared state. Torch, OpenCV and the kernels all release the GIL."""

    state: State

    @property
    def thread_count(self) -> int:
        return min(torch.get_num_threads(), count_usable_cpus(), _MAX_THREADS)

    def map[Item, Result](
        self,
        task: Callable[[State, Item], Result],
        items: Iterable[Item],
        window: int | None = None,
    ) -> Iterator[Result]:
        torch_thread_count = torch.get_num_threads()
        # Intra-op parallelism does not speed up small images, so each thread uses one core.
        threads = ThreadPoolExecutor(
            self.thread_count, initializer=torch.set_num_threads, initargs=(1,)
        )
        try:
            futures: deque[Future[Result]] = deque()
            for item in items:
                futures.append(threads.submit(task, self.state, item))
                if len(futures) == window:
                    yield futures.popleft().result()
            while futures:
                yield futures.popleft().result()
        finally:
            threads.shutdown(cancel_futures=True)
            torch.set_num_threads(torch_thread_count)


class LocalExecutor:
    """Runs everything in the calling process."""

    @contextmanager
    def open_pool[State](self, create_state: Callable[[], State]) -> Iterator[Pool[State]]:
        yield ThreadPool(create_state())

    def run_data_parallel(self, loop: Callable[[Replica], None], report: ReportCallback) -> None:
        loop(Replica(rank=0, world_size=1, device=select_device(), report=report))
