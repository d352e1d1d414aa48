"""Running a search on Ray Tune. A trial advances one rung at a time, and ASHA may end it."""

import logging
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, Self

import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import BasicVariantGenerator

from limbwise.cluster.environment import set_environment
from limbwise.cluster.executor import RayExecutor
from limbwise.cluster.nodes import list_live_nodes, list_possible_nodes
from limbwise.cluster.resources import count_concurrent_trials
from limbwise.cluster.search import Range, SearchConfig
from limbwise.cluster.startup import create_timeout_error, get_start_timeout
from limbwise.evaluation.metrics.base import Direction
from limbwise.runtime.device import set_thread_count
from limbwise.runtime.executor import Executor, LocalExecutor
from limbwise.runtime.progress import console

Point = dict[str, Any]
"""For each searched key, a number in its range or an index into its list."""

_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # A failed trial has no objective.
    "TUNE_WARN_SLOW_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S": "1000000",
    "RAY_AIR_NEW_OUTPUT": "0",
}
_NODE_RESOURCE_FRACTION = 0.001
_SECONDS_PER_MESSAGE = 30


class TrialRunner(Protocol):
    def advance_trial(self, point: Point, rung: int, executor: Executor) -> float | None:
        """The objective at this rung, or None if the trial failed."""


def run_search(
    config: SearchConfig,
    direction: Direction,
    integer_keys: Sequence[str],
    seed: int,
    trials: TrialRunner,
    earlier_points: Sequence[Point],
    executor: RayExecutor,
    on_rung: Callable[[Point, str | None], None],
    is_small: bool,
) -> None:
    """`earlier_points` resume an interrupted search. `on_rung` also gets a crash's message.

    With `is_small`, trials may share a GPU.
    """
    resources = executor.resources
    nodes = list_possible_nodes()
    space = {
        key: _create_domain(values, key in integer_keys, config)
        for key, values in config.space.items()
    }
    concurrency = count_concurrent_trials(resources, nodes, config.trial_count, is_small)
    trial_executor = replace(
        executor,
        resources=resources.model_copy(update={"workers": resources.workers or 1}),
        concurrent_trials=concurrency,
    )
    allocation = trial_executor.allocate()
    # A trial runs on the driver's node, to survive spot nodes and to reach the MLflow store.
    bundle = {f"node:{ray.util.get_node_ip_address()}": _NODE_RESOURCE_FRACTION}
    create_executor: Callable[[], Executor]
    if allocation.workers == 1 and len(nodes) == len(list_live_nodes()) == 1:
        # Starting Ray Train and actors would take longer than many trials do.
        thread_count = nodes[0].cpus // concurrency
        bundle |= allocation.worker_resources | {"CPU": thread_count}
        create_executor = partial(_create_local_executor, thread_count)
    else:
        create_executor = partial(replace, trial_executor)

    class RungCallback(tune.Callback):
        def on_trial_result(
            self, iteration: int, trials: Any, trial: Any, result: Any, **_: Any
        ) -> None:
            on_rung(trial.config, None)

        def on_trial_error(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
            on_rung(trial.config, "Its process died, perhaps for lack of memory.")

    trainable = tune.with_parameters(
        _TrialActor, trials=trials, create_executor=create_executor, search=config
    )
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        set_environment(_ENVIRONMENT),
        _StartTimeout(get_start_timeout(executor.embedded)) as start_timeout,
    ):
        logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
        tune.Tuner(
            tune.with_resources(trainable, tune.PlacementGroupFactory([bundle])),
            param_space=space,
            tune_config=tune.TuneConfig(
                metric="objective",
                mode=direction,
                search_alg=_create_searcher(config, seed, earlier_points, concurrency),
                scheduler=_create_scheduler(config),
                num_samples=1 if config.algorithm == "grid" else config.trials,
                max_concurrent_trials=concurrency if config.algorithm == "optuna" else None,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="sweep",
                storage_path=temporary_directory,
                verbose=0,
                callbacks=[RungCallback(), start_timeout],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()


class _StartTimeout(tune.Callback):
    """Tune would wait without limit for a trial's resources. It also wraps a callback's error."""

    def __init__(self, timeout: int) -> None:
        self._timeout = timeout
        self._active_at = self._printed_at = time.monotonic()
        self._has_expired = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._has_expired:
            raise create_timeout_error("The sweep's next trial", self._timeout) from None

    def on_step_end(self, iteration: int, trials: Any, **_: Any) -> None:
        now = time.monotonic()
        statuses = {trial.status for trial in trials}
        if "RUNNING" in statuses or "PENDING" not in statuses:
            self._active_at = self._printed_at = now
        elif now - self._active_at >= self._timeout:
            self._has_expired = True
            raise TimeoutError
        elif now - self._printed_at >= _SECONDS_PER_MESSAGE:
            self._printed_at = now
            console.print("Waiting for resources for the sweep's next trial")

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._active_at = self._printed_at = time.monotonic()

    on_trial_complete = on_trial_error = on_trial_start


def _create_local_executor(thread_count: int) -> Executor:
    set_thread_count(thread_count)
    return LocalExecutor()


class _TrialActor(tune.Trainable):
    def setup(self, config: Point, **parameters: Any) -> None:
        self._trials: TrialRunner = parameters["trials"]
        self._search: SearchConfig = parameters["search"]
        self._executor: Executor = parameters["create_executor"]()

    def reset_config(self, new_config: Point) -> bool:
        return True  # The actor is kept, with its imports and its data.

    def step(self) -> dict[str, Any]:
        rung = self.iteration
        objective = self._trials.advance_trial(self.config, rung, self._executor)
        if objective is None:
            return {"done": True}
        budget = self._search.reduction**rung
        return {"objective": objective, "budget": budget, "done": rung == self._search.early_rungs}


def _create_domain(values: list[Any] | Range, is_integer: bool, config: SearchConfig) -> Any:
    if isinstance(values, list):
        indices = list(range(len(values)))
        return tune.grid_search(indices) if config.algorithm == "grid" else tune.choice(indices)
    if is_integer:
        return (tune.lograndint if values.log else tune.randint)(
            int(values.low), int(values.high) + 1
        )
    return (tune.loguniform if values.log else tune.uniform)(values.low, values.high)


def _create_searcher(
    config: SearchConfig, seed: int, earlier_points: Sequence[Point], concurrency: int
) -> Any:
    if config.algorithm != "optuna":  # The seed reproduces the earlier points.
        return BasicVariantGenerator(max_concurrent=concurrency, random_state=seed)
    import optuna
    from ray.tune.search.optuna import OptunaSearch

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    # Its default of ten random trials would leave a short sweep no guided trials.
    startup_trial_count = min(10, max(2, config.trials // 3))
    sampler = optuna.samplers.TPESampler(
        n_startup_trials=startup_trial_count, seed=seed + len(earlier_points)
    )
    return OptunaSearch(points_to_evaluate=list(earlier_points), sampler=sampler)


def _create_scheduler(config: SearchConfig) -> ASHAScheduler | None:
    if not config.early_rungs:
        return None
    return ASHAScheduler(
        time_attr="budget",
        max_t=config.reduction**config.early_rungs,
        grace_period=1,
        reduction_factor=config.reduction,
    )
