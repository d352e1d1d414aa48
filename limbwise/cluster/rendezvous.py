"""How Ray Train's workers form torch's process group."""

import os
import uuid
from dataclasses import dataclass, replace
from typing import Any

import psutil
import ray
import torch
from ray.train.torch import TorchConfig, get_device
from ray.train.torch import config as torch_backend

from limbwise.runtime.device import is_gpu_usable


@dataclass
class Rendezvous(TorchConfig):
    directory: str | None = None
    """For a file store on one machine, because torch's TCP store listens on every interface."""

    @property
    def backend_cls(self) -> type:
        return _Backend


class _Backend(torch_backend._TorchBackend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        worker_group.execute(select_network_interface)
        backend = "nccl" if all(worker_group.execute(has_usable_gpu)) else "gloo"
        if backend_config.directory is None:
            super().on_start(worker_group, replace(backend_config, backend=backend))
            return
        worker_group.execute(torch_backend._set_torch_distributed_env_vars)
        url = f"file://{backend_config.directory}/{uuid.uuid4().hex}"
        world_size = len(worker_group)
        join_group = torch_backend._setup_torch_process_group
        ray.get(
            [
                worker_group.execute_single_async(
                    rank, join_group, backend, rank, world_size, url, backend_config.timeout_s
                )
                for rank in range(world_size)
            ]
        )


def select_network_interface() -> None:
    """Make Gloo and NCCL use the interface of Ray's node address, unless the user chose one.

    Gloo would advertise the host name's address, which is 127.0.1.1 on Debian and Ubuntu.
    """
    address = ray.util.get_node_ip_address()
    for name, entries in psutil.net_if_addrs().items():
        if any(entry.address == address for entry in entries):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={name}")  # Not as a prefix.


def has_usable_gpu() -> bool:
    """A node may declare GPUs that torch cannot use."""
    return bool(ray.get_gpu_ids()) and torch.cuda.is_available() and is_gpu_usable(get_device())
