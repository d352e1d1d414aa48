"""The training and inference passes can be recorded as CUDA graphs. These tests need no GPU."""

from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import limbwise
from limbwise.runtime.device import restrict_to_cpu
from limbwise.runtime.executor import Replica
from limbwise.trainers.network.data_loading import load_example_batch
from tests.helpers import TINY, TINY_PATCH, TINY_RCNN, create_training_loop

WITH_TREE = [*TINY_RCNN, "network.keypoint_head=idpr"]


class HostTensorRecorder(TorchDispatchMode):
    """Records the operations that read a non-scalar CPU tensor."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        if any(tensor.is_cpu and tensor.ndim for tensor in tensors):
            self.operations.append(str(operation))
        return operation(*args, **(kwargs or {}))


def reject_host_copy(*_, **__):
    raise AssertionError("this would copy from the host")


@contextmanager
def record_host_operations():
    with (
        mock.patch.multiple(
            torch, autocast=lambda *_, **__: nullcontext(), tensor=reject_host_copy
        ),
        mock.patch.object(torch.Tensor, "new_tensor", reject_host_copy),
        HostTensorRecorder() as recorder,
    ):
        yield recorder.operations


@pytest.mark.parametrize(
    ("recipe", "overrides"),
    [("demo-idpr", TINY), ("demo-idpr", TINY_PATCH), ("demo-rcnn", WITH_TREE)],
)
def test_no_pass_needs_a_value_on_the_host(tmp_path, recipe, overrides):
    """The meta device has no values, so any data-dependent branch or shape raises."""
    loop = create_training_loop(tmp_path, recipe, overrides)
    meta = torch.device("meta")
    network = loop.build_network().to(meta)
    batch = load_example_batch(loop.examples, 2, Replica(0, 1, meta, print))
    with record_host_operations() as operations:
        sum(losses.sum() for losses in network(**batch).values()).backward()
    assert operations == []
    assert all(parameter.grad is not None for parameter in network.parameters())


@pytest.mark.parametrize("directory", ["rcnn-arena-v4", "rcnn-v2", "idpr-dense-v2"])
def test_no_recorded_inference_needs_a_value_on_the_host(directory):
    with restrict_to_cpu():
        model = limbwise.load(Path(__file__).parents[1] / "stored" / directory)
    images = torch.empty(2, 256, 256, 3, dtype=torch.uint8, device="meta")
    sizes = torch.empty(2, 2, device="meta")
    calls = []
    if detector := getattr(model, "detector", None):
        detector.extractor._tree = None  # With one, the detector is not recorded.
        calls.append(partial(detector.to("meta"), images, sizes, extents=sizes.long()))
    else:
        model.extractor.network.to("meta")
        calls.append(partial(model.extractor._encode, images, sizes.long()))
    if refiner := getattr(model, "refiner", None):
        refiner.network.to("meta")
        refiner.mirror = torch.empty(len(model.skeleton.keypoints), dtype=int, device="meta")
        side = model.description.second_stage.network.crop_pixels
        calls.append(partial(refiner._measure_crops, images[:, :side, :side]))
    with record_host_operations() as operations:
        outputs = [call() for call in calls]
    assert operations == []
    assert all(len(tensor) == 2 and tensor.is_meta for tensor in tree_leaves(outputs))


def test_the_rcnns_static_shapes_give_the_losses_of_its_dynamic_ones(tmp_path):
    loop = create_training_loop(tmp_path, "demo-rcnn", WITH_TREE)
    network = loop.build_network()
    batch = load_example_batch(loop.examples, 3, Replica(0, 1, torch.device("cpu"), print))
    batch["labelled"][1] = False
    losses = network(**batch)
    with mock.patch.object(torch.Tensor, "is_cpu", False):
        torch.testing.assert_close(network(**batch), losses)
    assert (losses["tree"] > 0).tolist() == [True, False, True]
