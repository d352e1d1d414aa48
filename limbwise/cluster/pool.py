"""A pool of Ray actors that each hold one state and process shards."""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import count, islice
from typing import Any

import ray
from ray.exceptions import OutOfMemoryError, RayActorError, RayTaskError

from limbwise.cluster.nodes import Placement, get_current_placement
from limbwise.cluster.resources import Allocation
from limbwise.cluster.startup import create_timeout_error
from limbwise.errors import LimbwiseError
from limbwise.runtime.device import set_thread_count
from limbwise.runtime.progress import console

_MAX_RETRIES = 3
_MAX_TASKS_PER_ACTOR = 2
_WAIT_TIMEOUT_SECONDS = 30


class _Worker:
    def __init__(
        self, create_state: Callable[[], Any], prepare: Callable[[], object] | None
    ) -> None:
        # Always one thread, so that the number of actors cannot change how sums are rounded.
        set_thread_count(1)
        self._create_state = create_state
        self._prepare = prepare

    @cached_property
    def _state(self) -> Any:
        # Built in the first task: an error here would otherwise look like a dead actor.
        if self._prepare:
            self._prepare()
        return self._create_state()

    def get_placement(self) -> Placement:
        return get_current_placement()

    def run(self, task: Callable[[Any, Any], Any], item: Any) -> Any:
        return task(self._state, item)


class ActorPool[State]:
    """Only started actors receive items, so an actor that waits for a node blocks nothing."""

    def __init__(
        self,
        create_state: Callable[[], State],
        prepare: Callable[[], object] | None,
        allocate: Callable[[], Allocation],
        placements: set[Placement],
        start_timeout: int,
    ) -> None:
        self._start_timeout = start_timeout
        self._allocate = allocate
        self._placements = placements
        allocation = allocate()
        # An explicit strategy keeps a sweep's actors out of their trial's placement group.
        actor_class: Any = ray.remote(_Worker).options(
            num_cpus=1, num_gpus=allocation.actor_gpus, scheduling_strategy="DEFAULT"
        )
        self._create_actor = lambda: actor_class.remote(create_state, prepare)
        self._starting_actors: dict[ray.ObjectRef, Any] = {}
        self._ready_actors: dict[Any, Placement] = {}
        self._remaining_start_retries = _MAX_RETRIES * allocation.actors
        for _ in range(allocation.actors):
            self._start_actor()

    def close(self) -> None:
        for actor in (*self._starting_actors.values(), *self._ready_actors):
            ray.kill(actor)

    def map[Item, Result](
        self,
        task: Callable[[State, Item], Result],
        items: Iterable[Item],
        window: int | None = None,
    ) -> Iterator[Result]:
        """If an actor dies, it is replaced and its items are resubmitted."""
        last_active_at = time.monotonic()
        poll_seconds = min(_WAIT_TIMEOUT_SECONDS, self._start_timeout)
        task_reference = ray.put(task)
        numbered_items = enumerate(items)
        unfinished: dict[int, Item] = {}
        pending_indices: deque[int] = deque()
        running: dict[Any, tuple[int, Any]] = {}
        results: dict[int, Result] = {}
        failure_counts: Counter[int] = Counter()
        for next_index in count():
            for index, item in islice(numbered_items, window and window - len(unfinished)):
                unfinished[index] = item
                pending_indices.append(index)
            if not unfinished:
                return
            # Wait for all actors, or the first one would run the whole of a short stage.
            if not (next_index or self._ready_actors):
                starting = list(self._starting_actors)
                ray.wait(starting, num_returns=len(starting), timeout=poll_seconds)
            while next_index not in results:
                self._register_started_actors()
                task_counts = Counter(actor for _, actor in running.values())
                for depth in range(_MAX_TASKS_PER_ACTOR):
                    for actor in self._ready_actors:
                        if pending_indices and task_counts[actor] <= depth:
                            index = pending_indices.popleft()
                            reference = actor.run.remote(task_reference, unfinished[index])
                            running[reference] = index, actor
                ready, _ = ray.wait([*running, *self._starting_actors], timeout=poll_seconds)
                if ready or running:
                    last_active_at = time.monotonic()
                else:
                    self._allocate()  # Raises if no actor can ever start.
                    if time.monotonic() - last_active_at >= self._start_timeout:
                        raise create_timeout_error("The actors", self._start_timeout)
                    console.print("Waiting for an actor to start")
                if not ready or ready[0] not in running:
                    continue
                index, actor = running.pop(ready[0])
                try:
                    results[index] = _get_result(ready[0])
                    if actor in self._ready_actors:
                        self._placements.add(self._ready_actors[actor])
                except (RayActorError, OutOfMemoryError) as error:
                    failure_counts[index] += 1
                    if failure_counts[index] > _MAX_RETRIES:
                        raise _create_actor_failure_error(error) from error
                    pending_indices.appendleft(index)
                    self._replace_actor(actor)
            del unfinished[next_index]
            yield results.pop(next_index)

    def _start_actor(self) -> None:
        actor = self._create_actor()
        self._starting_actors[actor.get_placement.remote()] = actor

    def _register_started_actors(self) -> None:
        if not self._starting_actors:
            return
        ready, _ = ray.wait(
            list(self._starting_actors), num_returns=len(self._starting_actors), timeout=0
        )
        for reference in ready:
            actor = self._starting_actors.pop(reference)
            try:
                self._ready_actors[actor] = ray.get(reference)
            except (RayActorError, OutOfMemoryError) as error:
                self._remaining_start_retries -= 1
                if self._remaining_start_retries < 0:
                    raise _create_actor_failure_error(error) from error
                self._start_actor()

    def _replace_actor(self, actor: Any) -> None:
        if self._ready_actors.pop(actor, None):
            console.print("An actor died. Its tasks will be retried.")
            ray.kill(actor)
            self._start_actor()


def _get_result(reference: Any) -> Any:
    try:
        return ray.get(reference)
    except RayTaskError as error:
        if isinstance(error.cause, LimbwiseError | OSError):
            raise error.cause from None
        raise


def _create_actor_failure_error(error: Exception) -> LimbwiseError:
    return LimbwiseError(
        "Actors keep dying. If memory is exhausted, lower resources.actors. "
        f"Ray reports: {str(error).strip().splitlines()[-1]}"
    )
