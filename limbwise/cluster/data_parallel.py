"""Running a training loop on Ray Train, and restarting it when a worker is lost."""

import signal
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import ray
import ray.train
import torch
from ray import cloudpickle
from ray.train.torch import get_device
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError
from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig
from ray.train.v2.torch.torch_trainer import TorchTrainer
from ray.util.queue import Queue

from limbwise.cluster.nodes import Placement, create_node_affinity, get_current_placement
from limbwise.cluster.rendezvous import Rendezvous, has_usable_gpu
from limbwise.cluster.resources import Allocation
from limbwise.cluster.startup import create_timeout_error, get_start_timeout
from limbwise.errors import LimbwiseError
from limbwise.runtime.device import find_triton_problem, set_thread_count
from limbwise.runtime.executor import Replica, ReportCallback
from limbwise.runtime.progress import console, report_activity
from limbwise.runtime.storage import RemotePath, StoredPath

_MAX_RESTARTS_WITHOUT_PROGRESS = 2
_POLL_SECONDS = 0.25


class _Trainer(TorchTrainer):
    def _create_default_callbacks(self) -> list[Any]:
        """Ray frees a job's placement groups when it ends.

        Its cleaner is a detached actor, which never exits after a kill if there is no dashboard.
        """
        callbacks = super()._create_default_callbacks()
        return [each for each in callbacks if not isinstance(each, PlacementGroupCleanerCallback)]


class _RunStorageError(Exception):
    """The storage became unavailable while Ray Train wrote its marker files."""


@dataclass
class DataParallel:
    report: ReportCallback
    embedded: bool
    storage: StoredPath
    placements: set[Placement]
    """Receives the placement of each worker that starts."""
    _max_step: int = 0
    _restart_count: int = 0
    _user_error: LimbwiseError | None = None
    _startup_activity: ExitStack = field(default_factory=ExitStack)
    _pending_worker_count: int = 0

    def run(
        self,
        loop: Callable[[Replica], None],
        prepare: Callable[[], object] | None,
        allocate: Callable[[], Allocation],
    ) -> None:
        """Run `prepare` and `loop` on each worker, and call `allocate` before each attempt.

        Ray Train's built-in retries would repeat user errors, and wait for nodes that are gone.
        """
        timeout = get_start_timeout(self.embedded)
        deadline = time.monotonic() + timeout
        while True:
            allocation = allocate()
            self._pending_worker_count = allocation.workers
            self._report_startup_phase(f"Starting {allocation.workers} training workers")
            try:
                with self._startup_activity, _open_message_queue(self._handle_message) as queue:
                    replica = partial(_run_replica, loop, prepare, queue, allocation.worker_cpus)
                    self._fit(replica, allocation)
                return
            except (ray.train.TrainingFailedError, _RunStorageError) as error:
                if self._user_error:
                    raise self._user_error from None
                cause = getattr(error, "controller_failure", None)
                if isinstance(cause, WorkerGroupStartupTimeoutError):
                    if time.monotonic() >= deadline:
                        raise create_timeout_error("The training workers", timeout) from None
                    console.print(
                        f"Waiting for resources for {allocation.workers} training workers"
                    )
                    continue
                deadline = time.monotonic() + timeout
                self._restart_count += 1
                if self._restart_count > _MAX_RESTARTS_WITHOUT_PROGRESS:
                    raise LimbwiseError(f"Training workers keep failing. {error}") from error
                console.print("A training worker failed. Resuming from the last checkpoint.")

    def _report_startup_phase(self, description: str) -> None:
        self._startup_activity.close()
        self._startup_activity.enter_context(report_activity(description))

    def _handle_message(self, message: Any) -> None:
        if isinstance(message, LimbwiseError):
            self._user_error = self._user_error or message
        elif isinstance(message, Placement):
            self.placements.add(message)
            self._pending_worker_count -= 1
            if not self._pending_worker_count:
                self._report_startup_phase(
                    "Starting: building the network and running its first steps"
                )
        elif isinstance(message, str):
            console.print(message)
        else:
            self._startup_activity.close()
            step, metrics = message
            if step > self._max_step:
                self._max_step = step
                self._restart_count = 0
            self.report(step, metrics)

    def _fit(self, replica: Callable[[], None], allocation: Allocation) -> None:
        # Pickled here, so that Ray Train's controller does not import the networks.
        pickled_replica = cloudpickle.dumps(replica)
        interrupt_handler = signal.getsignal(signal.SIGINT)
        # The rendezvous file is part of a URL, and a user's directory may have any name.
        with (
            tempfile.TemporaryDirectory() as temporary_directory,
            self._open_run_storage(temporary_directory) as storage,
        ):
            trainer = _Trainer(
                lambda: cloudpickle.loads(pickled_replica)(),
                torch_config=Rendezvous(directory=temporary_directory if self.embedded else None),
                scaling_config=ScalingConfig(
                    num_workers=allocation.workers,
                    use_gpu=allocation.use_gpus,
                    resources_per_worker=allocation.worker_resources,
                ),
                run_config=RunConfig(
                    name="ray-train",
                    failure_config=FailureConfig(controller_failure_limit=0),
                    **storage,
                ),
            )
            try:
                trainer.fit()
            except OSError as error:
                raise _RunStorageError(f"Ray Train cannot use the storage: {error}") from error
            except SystemExit:  # Ray Train handles Ctrl-C by exiting with status 0.
                raise KeyboardInterrupt from None
            finally:
                if threading.current_thread() is threading.main_thread():
                    signal.signal(signal.SIGINT, interrupt_handler)

    @contextmanager
    def _open_run_storage(self, temporary_directory: str) -> Iterator[dict[str, Any]]:
        """Yield RunConfig's storage options. Every worker must see Ray Train's marker files."""
        if self.embedded:
            yield {"storage_path": temporary_directory}
        elif isinstance(self.storage, RemotePath):
            run_directory = self.storage / f"ray-{uuid.uuid4().hex}"
            run_directory.exists()  # Waits out an outage, which Ray Train would not.
            filesystem, key = run_directory.access(lambda *location: location)
            try:
                yield {"storage_filesystem": filesystem, "storage_path": key}
            finally:
                with suppress(OSError):
                    filesystem.delete_dir(key)
        else:
            self.storage.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(
                dir=self.storage, ignore_cleanup_errors=True
            ) as directory:
                yield {"storage_path": directory}


def _run_replica(
    loop: Callable[[Replica], None],
    prepare: Callable[[], object] | None,
    queue: Queue,
    thread_count: int,
) -> None:
    set_thread_count(thread_count)
    context = ray.train.get_context()
    placement = get_current_placement()
    queue.put(placement)
    if placement.gpus and not has_usable_gpu():
        queue.put(f"Torch cannot use {placement}, so all workers train on the CPU.")
    # NCCL is the backend only if every worker has a usable GPU. Replicas must not mix devices.
    device = get_device() if torch.distributed.get_backend() == "nccl" else torch.device("cpu")
    if device.type == "cuda" and (problem := find_triton_problem()):
        queue.put(f"{placement}: {problem}")

    def report(step: int, metrics: dict[str, float]) -> None:
        queue.put((step, metrics))

    try:
        if prepare:
            prepare()
        loop(Replica(context.get_world_rank(), context.get_world_size(), device, report))
    except LimbwiseError as error:
        queue.put(error)
        raise  # Ray Train then stops the other workers, which would otherwise block forever.


@contextmanager
def _open_message_queue(handle_message: Callable[[Any], None]) -> Iterator[Queue]:
    """Yield a queue whose messages a background thread passes to `handle_message`."""
    queue = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": create_node_affinity()})
    closed = threading.Event()

    def forward_messages() -> None:
        is_closed = False
        while not is_closed:
            is_closed = closed.wait(_POLL_SECONDS)
            for message in queue.get_nowait_batch(queue.size()):
                handle_message(message)

    with ThreadPoolExecutor(1) as executor:
        forwarding = executor.submit(forward_messages)
        try:
            yield queue
        finally:
            closed.set()
            forwarding_error = forwarding.exception()
            queue.shutdown(force=True)
    if forwarding_error:
        raise forwarding_error
