"""The executor that runs stages on Ray."""

from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, field, replace

from limbwise.cluster.data_parallel import DataParallel
from limbwise.cluster.nodes import (
    Placement,
    count_expected_nodes,
    is_autoscaling,
    list_possible_nodes,
)
from limbwise.cluster.pool import ActorPool
from limbwise.cluster.resources import Allocation, Resources, allocate_resources
from limbwise.cluster.startup import get_start_timeout
from limbwise.cluster.waiting import request_workers, wait_for_cpus, wait_for_node_count
from limbwise.runtime.executor import Pool, Replica, ReportCallback
from limbwise.runtime.storage import StoredPath


@dataclass(frozen=True)
class RayExecutor:
    resources: Resources
    batch_size: int
    embedded: bool
    storage: StoredPath
    prepare: Callable[[], object] | None = None
    """Runs on each worker before its work."""
    concurrent_trials: int = 1
    """The number of executors that use the cluster concurrently."""
    workers: set[Placement] = field(default_factory=set, init=False)
    """Where training workers have run."""
    actors: set[Placement] = field(default_factory=set, init=False)
    """Where pool actors have run."""

    def wait_for_nodes(self, is_sweep: bool = False) -> None:
        """Before a run: nodes that joined later would miss the checks and the training.

        A sweep requests only the first trial's workers from an autoscaler.
        """
        timeout = get_start_timeout(self.embedded)
        if not self.embedded:
            wait_for_node_count(count_expected_nodes(), timeout)
        allocation = self.allocate()
        if is_autoscaling():
            workers = (self.resources.workers or 1) if is_sweep else allocation.workers
            request_workers(replace(allocation, workers=workers), timeout)

    def allocate(self) -> Allocation:
        """Called for each stage and restart, because nodes may join or leave the cluster."""
        wait_for_cpus(get_start_timeout(self.embedded))
        return allocate_resources(
            self.resources, list_possible_nodes(), self.batch_size, self.concurrent_trials
        )

    def open_pool[State](
        self, create_state: Callable[[], State]
    ) -> AbstractContextManager[Pool[State]]:
        timeout = get_start_timeout(self.embedded)
        return closing(ActorPool(create_state, self.prepare, self.allocate, self.actors, timeout))

    def run_data_parallel(self, loop: Callable[[Replica], None], report: ReportCallback) -> None:
        training = DataParallel(report, self.embedded, self.storage, self.workers)
        training.run(loop, self.prepare, self.allocate)
