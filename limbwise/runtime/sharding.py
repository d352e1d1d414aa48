"""Running a per-item task over a pool, in shards large enough to amortise the call overhead."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import batched

from limbwise.runtime.executor import Pool
from limbwise.runtime.progress import show_progress

_ITEMS_PER_SHARD = 8


def map_items[State, Item, Result](
    pool: Pool[State],
    task: Callable[[State, Item], Result],
    items: Sequence[Item],
    title: str | None = None,
) -> list[Result]:
    """One result per item, in order. With a `title`, show progress."""
    return map_shards(pool, partial(_run_shard, task), items, title)


def map_shards[State, Item, Result](
    pool: Pool[State],
    task: Callable[[State, Sequence[Item]], Sequence[Result]],
    items: Sequence[Item],
    title: str | None = None,
    shard_size: int = _ITEMS_PER_SHARD,
) -> list[Result]:
    """As `map_items`, for a `task` that processes a whole shard as one batch."""
    results: list[Result] = []
    with show_progress(title, len(items)) if title else nullcontext(lambda _: None) as update:
        for shard_results in pool.map(task, list(batched(items, shard_size))):
            results += shard_results
            update(len(results))
    return results


def _run_shard[State, Item, Result](
    task: Callable[[State, Item], Result], state: State, shard: Sequence[Item]
) -> list[Result]:
    return [task(state, item) for item in shard]
