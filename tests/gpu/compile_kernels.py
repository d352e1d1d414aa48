"""Compile each Triton kernel, as a solve launches it, for the GPUs named on the command line."""

import sys
from unittest import mock

import numpy as np
import torch
from triton.backends.compiler import GPUTarget
from triton.runtime import JITFunction, driver

from limbwise.models.tree.gpu_solver import SolvedBatch
from limbwise.models.tree.grid import ScoreMaps
from limbwise.models.tree.model import TreeModel
from limbwise.models.tree.relations import Relations
from limbwise.models.tree.weights import TreeWeights


def create_compiling_launcher(kernel, grid):
    def compile_kernel(*arguments, **options):
        compiled = kernel.warmup(*arguments, grid=grid, **options)
        print(compiled.name, compiled.metadata.target.arch, len(compiled.asm["cubin"]))

    return compile_kernel


relations = Relations(np.array([-1, 0]), np.array([13, 13]), np.zeros((2, 13, 2)))
tree = TreeModel(relations, TreeWeights.create_constant(relations, evidence=1, quadratic=1).vector)
maps = ScoreMaps(torch.zeros(2, 8, 8), torch.zeros(2, 13, 8, 8))
for capability in map(int, sys.argv[1:]):
    gpu = mock.Mock()
    gpu.get_current_device.return_value = capability
    gpu.get_current_target.return_value = GPUTarget("cuda", capability, 32)
    driver.set_active(gpu)
    with mock.patch.object(JITFunction, "__getitem__", create_compiling_launcher):
        SolvedBatch(tree, [maps], [None]).trace([(0, 0)])
