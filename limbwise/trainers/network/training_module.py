"""A network's forward and backward passes, in the form that is fastest on the device."""

import torch
import torch.distributed as dist
from torch import Tensor, nn

from limbwise.errors import LimbwiseError
from limbwise.runtime.device import Precision, autocast, can_use_triton
from limbwise.runtime.executor import Replica
from limbwise.trainers.network.schedule import TrainingConfig, list_blocks


class _SummedLosses(nn.Module):
    """Takes a batch's values in order, as CUDA graphs need, and gives each loss's sum."""

    def __init__(self, network: nn.Module, names: list[str], precision: Precision) -> None:
        super().__init__()
        self.network = network
        self._names = names
        self._precision = precision

    def forward(self, *values: Tensor) -> dict[str, Tensor]:
        # A graph would keep reading a cached bf16 weight after the parameter has changed.
        with autocast(values[0].device, self._precision, cache=not values[0].is_cuda):
            per_example = self.network(**dict(zip(self._names, values, strict=True)))
        return {name: losses.sum() for name, losses in per_example.items()}


def wrap_training_module(
    network: nn.Module, batch: dict[str, Tensor], config: TrainingConfig, replica: Replica
) -> nn.Module:
    """Call the result with the values of any batch that is shaped like this one.

    These networks' kernels are too short for Python to launch them in time, so on a GPU both
    passes are recorded once and replayed. Nothing in them may synchronise the device.
    """
    if config.compile and _can_all_replicas_compile(replica):
        # Equal blocks share one compilation, so this takes a fraction of the whole network's time.
        for block in list_blocks(network):
            block.compile(dynamic=False)
    module: nn.Module = _SummedLosses(network, list(batch), config.precision)
    if replica.device.type == "cuda" and config.cuda_graphs:
        sample = tuple(value.clone() for value in batch.values())
        try:
            torch.cuda.make_graphed_callables(module, sample, allow_unused_input=True)
        except RuntimeError as error:
            raise LimbwiseError(
                f"The network could not be recorded as a CUDA graph: {error}\nIf memory ran out, "
                "lower training.batch_size. Otherwise set training.cuda_graphs=false."
            ) from error
    if replica.world_size == 1:
        return module
    return nn.parallel.DistributedDataParallel(
        module, broadcast_buffers=False, gradient_as_bucket_view=True
    )


def _can_all_replicas_compile(replica: Replica) -> bool:
    """A replica that did not would delay the others at every step."""
    if replica.device.type != "cuda":
        return True
    can_compile = torch.tensor(int(can_use_triton()), device=replica.device)
    if replica.world_size > 1:
        dist.all_reduce(can_compile, dist.ReduceOp.MIN)
    return bool(can_compile)
