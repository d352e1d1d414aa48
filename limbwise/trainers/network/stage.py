"""Training a network as a cached, resumable stage, with its curves in the run's log."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import nn
from torch.utils.data import Dataset

from limbwise.evaluation.reports.plots import plot_losses
from limbwise.runtime.cache import Stage
from limbwise.runtime.progress import show_progress
from limbwise.runtime.storage import StoredPath
from limbwise.trainers.network.checkpoints import WEIGHTS_FILE, Checkpoints, read_history
from limbwise.trainers.network.loop import TrainingLoop
from limbwise.trainers.network.schedule import TrainingConfig
from limbwise.trainers.run import Run

_NETWORK_STAGE = Stage("network", version=3)


def train_network(
    run: Run,
    build_network: Callable[[], nn.Module],
    examples: Dataset,
    config: TrainingConfig,
    seed: int,
    inputs: Sequence[Any],
    name: str = "network",
) -> StoredPath:
    """The weights at the run's last budget. `inputs` must determine network and examples."""
    *pause_steps, stop_step = (max(1, round(fraction * config.steps)) for fraction in run.budgets)
    logged_steps: set[int] = set()

    def get_cache_inputs(steps: int) -> list[Any]:
        return [config, seed, *inputs, *([steps] if steps < config.steps else [])]

    def log_once(step: int, metrics: dict[str, float]) -> None:
        if step not in logged_steps:
            logged_steps.add(step)
            run.log.log_metrics({f"{name}/{key}": value for key, value in metrics.items()}, step)

    def write_network(directory: StoredPath) -> None:
        earlier_directories = [
            run.cache.get_directory(_NETWORK_STAGE, get_cache_inputs(steps))
            for steps in reversed(pause_steps)
        ]
        checkpoints = Checkpoints(directory, earlier_directories, run.checkpoint_seconds)
        with show_progress(f"Training the {name.replace('_', ' ')}", stop_step) as update_progress:

            def report_metrics(step: int, metrics: dict[str, float]) -> None:
                log_once(step, metrics)
                update_progress(step, f"loss {metrics['loss']:.3f}")

            loop = TrainingLoop(build_network, examples, config, seed, checkpoints, stop_step)
            run.executor.run_data_parallel(loop, report_metrics)

    directory = run.cache.run(_NETWORK_STAGE, get_cache_inputs(stop_step), write_network)
    # Discarded only now: a run killed before the stage was marked done resumes from it.
    if stop_step == config.steps:
        Checkpoints(directory).discard()
    history = read_history(directory)
    for step, metrics in history.items():  # A run that reuses a network still shows its curves.
        log_once(step, metrics)
    plot_name = "loss.png" if name == "network" else f"loss_{name}.png"
    plot_losses(run.report_directory / plot_name, history)
    return directory / WEIGHTS_FILE
