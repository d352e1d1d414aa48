"""The smallest Triton kernel. Its launcher needs a C compiler and Python's headers."""

import torch
import triton
import triton.language as tl


@triton.jit
def _store_one(output: tl.tensor) -> None:
    tl.store(output, 1)


def run_probe_kernel() -> None:
    output = torch.zeros(1, device="cuda")
    _store_one[1,](output)
    output.item()  # Raises if the kernel failed.
