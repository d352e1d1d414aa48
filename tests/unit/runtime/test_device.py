import os
from unittest import mock

import torch

from limbwise.runtime import device


def test_a_container_quota_limits_the_cpu_count(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    with (
        mock.patch("os.path.exists", lambda path: path == "/sys/fs/cgroup/cpu.max"),
        mock.patch("builtins.open", mock.mock_open(read_data="300000 100000\n")),
    ):
        cpu_count = device.count_usable_cpus()
    assert cpu_count == 3


def test_a_gpu_that_cannot_run_a_kernel_is_not_selected(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", mock.Mock(side_effect=RuntimeError("no kernel image")))
    monkeypatch.setattr(device, "is_gpu_usable", device.is_gpu_usable.__wrapped__)
    assert device.select_device().type == "cpu"
