"""The data-parallel training loop, for any network whose forward pass returns losses by name."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.utils.data import Dataset

from limbwise.errors import LimbwiseError
from limbwise.runtime.executor import Replica
from limbwise.trainers.network.checkpoints import Checkpoints
from limbwise.trainers.network.data_loading import iterate_training_batches, load_example_batch
from limbwise.trainers.network.schedule import (
    TrainingConfig,
    build_optimizer,
    freeze_blocks,
    set_learning_rate,
)
from limbwise.trainers.network.training_module import wrap_training_module

_STEPS_PER_REPORT = {"cpu": 10, "cuda": 100}  # Only a report synchronises the device.


@dataclass(frozen=True)
class TrainingLoop:
    """Call it on every replica. It resumes from its last checkpoint."""

    build_network: Callable[[], nn.Module]
    examples: Dataset
    """An infinite, fixed sequence: example n must depend on n alone. Each is the keyword arguments
    of the network's forward pass, which returns one loss per example under each name."""
    config: TrainingConfig
    seed: int
    checkpoints: Checkpoints
    stop_step: int
    """If it is below `config.steps`, the loop ends with a checkpoint to resume from."""

    def __call__(self, replica: Replica) -> None:
        if replica.device.index is not None:
            torch.cuda.set_device(replica.device)
        torch.manual_seed(self.seed)
        network = self.build_network().to(replica.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        freeze_blocks(network, self.config.frozen_blocks)
        optimizer = build_optimizer(network.train(), self.config)
        history = self.checkpoints.restore(network, optimizer)
        first_step = max(history, default=0)
        for entry in history.items() if replica.rank == 0 else ():
            replica.report(*entry)

        steps = range(first_step, self.stop_step)
        batch_size = self.config.batch_size
        # Before the loaders start, since their thread would break a CUDA graph's recording.
        example_batch = load_example_batch(self.examples, batch_size, replica)
        module = wrap_training_module(network, example_batch, self.config, replica)

        recent_losses: list[Tensor] = []
        saved_at = reported_at = time.monotonic()
        for step, batch in zip(
            steps, iterate_training_batches(self.examples, batch_size, steps, replica), strict=True
        ):
            set_learning_rate(optimizer, self.config, step)
            names, losses = self._run_step(module, optimizer, batch, replica)
            recent_losses.append(losses)
            steps_done = step + 1
            if steps_done % _STEPS_PER_REPORT[replica.device.type] and steps_done < self.stop_step:
                continue

            means = _average_over_replicas(torch.stack(recent_losses).mean(dim=0), replica)
            _require_finite(means, network, steps_done)
            now = time.monotonic()
            if replica.rank == 0:
                metrics = {
                    f"loss_{name}": mean for name, mean in zip(names, means.tolist(), strict=True)
                }
                throughput = len(recent_losses) * batch_size / (now - reported_at)
                history[steps_done] = {
                    "loss": sum(metrics.values()),
                    **metrics,
                    "examples_per_second": throughput,
                }
                replica.report(steps_done, history[steps_done])
                if now - saved_at >= self.checkpoints.seconds:
                    self.checkpoints.save(network, optimizer, history)
                    saved_at = time.monotonic()
            recent_losses = []
            reported_at = now

        if replica.rank == 0:
            self.checkpoints.publish(network, history)
            if self.stop_step < self.config.steps:
                self.checkpoints.save(network, optimizer, history)

    def _run_step(
        self,
        module: nn.Module,
        optimizer: torch.optim.Optimizer,
        batch: dict[str, Tensor],
        replica: Replica,
    ) -> tuple[list[str], Tensor]:
        """One optimiser step. Returns the losses' names and values."""
        sums = module(*batch.values())
        # DDP averages over replicas. This makes that the batch's mean, for unequal shards too.
        losses = torch.stack(list(sums.values())) * (replica.world_size / self.config.batch_size)
        optimizer.zero_grad()
        losses.sum().backward()
        if self.config.max_gradient_norm is not None:
            parameters = [
                parameter for group in optimizer.param_groups for parameter in group["params"]
            ]
            nn.utils.clip_grad_norm_(parameters, self.config.max_gradient_norm, foreach=True)
        optimizer.step()
        return list(sums), losses.detach()


def _average_over_replicas(values: Tensor, replica: Replica) -> Tensor:
    if replica.world_size > 1:
        dist.all_reduce(values)
    return values / replica.world_size


def _require_finite(losses: Tensor, network: nn.Module, steps_done: int) -> None:
    """Every replica sees the same values here, so all of them stop and none waits for another."""
    total_norm = nn.utils.get_total_norm([parameter.detach() for parameter in network.parameters()])
    if not (losses.sum() + total_norm).isfinite():
        raise LimbwiseError(
            f"The loss stopped being finite by step {steps_done}. "
            "Lower training.lr and training.backbone_lr, or set training.precision=fp32."
        )
