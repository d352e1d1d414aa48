"""Inference through CUDA graphs. Without a GPU, a trace of the operations replaces the graph."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import limbwise
from limbwise.media.images import read_image
from limbwise.runtime import device
from limbwise.runtime.graphs import GraphedFunction, _get_gpu_thread

STORED = Path(__file__).parents[1] / "stored"
call_without_graph = GraphedFunction.__call__


class TracedGraph(TorchDispatchMode):
    """Like a CUDA graph, it repeats the recorded operations on the same memory."""

    def __init__(self):
        super().__init__()
        self._operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        outputs = operation(*args, **(kwargs or {}))
        self._operations.append((operation, args, kwargs or {}, outputs))
        return outputs

    def replay(self):
        for operation, args, kwargs, outputs in self._operations:
            results = tree_leaves(operation(*args, **kwargs))
            for target, source in zip(tree_leaves(outputs), results, strict=True):
                if isinstance(target, torch.Tensor) and target.data_ptr() != source.data_ptr():
                    target.copy_(source)

    def pool(self):
        return None


@pytest.fixture
def graph_device(monkeypatch):
    if torch.cuda.is_available():
        return torch.device("cuda")
    stream = mock.Mock()
    thread = _get_gpu_thread()
    for name in ("device", "stream"):
        monkeypatch.setattr(torch.cuda, name, nullcontext)
    for name in ("Stream", "current_stream"):
        monkeypatch.setattr(torch.cuda, name, lambda *_: stream)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", TracedGraph)
    monkeypatch.setattr(torch.cuda, "graph", lambda graph, *_, **__: graph)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)  # Selects the static shapes.
    monkeypatch.setattr(
        GraphedFunction,
        "__call__",
        lambda self, *inputs: thread.apply(self._run_on_gpu, (stream, inputs)),
    )
    return torch.device("cpu")


def test_concurrent_calls_of_any_batch_size_get_their_own_results(graph_device):
    function = mock.Mock(side_effect=lambda rows, _: (rows.cumsum(dim=1), rows.sum(dim=1)))
    graphed = GraphedFunction(function)
    batches = [torch.randint(9, (1 + index % 7, 5)) for index in range(200)]
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda rows: graphed(rows.to(graph_device), None), batches))
    expected = [(rows.cumsum(dim=1), rows.sum(dim=1)) for rows in batches]
    torch.testing.assert_close(results, expected, check_device=False)
    # Per padded batch size: two plain calls, the warm-up and the recording.
    assert function.call_count == 4 * len((1, 2, 4, 8))


def test_a_graph_with_other_results_is_not_used(graph_device, capsys):
    offsets = iter(range(100))
    graphed = GraphedFunction(lambda rows: rows + next(offsets))
    results = [graphed(torch.zeros(1, device=graph_device)).item() for _ in range(4)]
    assert results == [0, 1, 4, 5]
    assert capsys.readouterr().err.count("without further CUDA graphs") == 1


@pytest.mark.parametrize("directory", ["rcnn-arena-v4", "rcnn-v2", "idpr-dense-v2"])
def test_replayed_batches_of_mixed_sizes_give_the_cpus_results(graph_device, directory, capsys):
    image = read_image(STORED / "scene.png")
    images = [np.ascontiguousarray(crop) for crop in (image, image[:-20], image[:, :-30])]

    def predict_keypoints(model, batch):
        results = model.predict_batch(batch, 1, -np.inf)
        return np.stack([people[0].keypoints for people in results])

    with device.restrict_to_cpu():
        cpu_model = limbwise.load(STORED / directory)
    model = limbwise.load(STORED / directory)
    getattr(model, "detector", model).extractor.pads_images = True
    with (
        mock.patch("torch.cuda.is_bf16_supported", return_value=False),
        mock.patch("torch.cpu._is_avx512_bf16_supported", return_value=False),
        torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
    ):
        for order in ((0, 1, 2), (1, 2, 0), (2, 1, 0), (0, 2, 1, 0)):
            batch = [images[index] for index in order]
            with mock.patch.object(GraphedFunction, "__call__", call_without_graph):
                expected = predict_keypoints(cpu_model, batch)
            np.testing.assert_allclose(predict_keypoints(model, batch), expected, atol=0.1)
    assert "CUDA graphs" not in capsys.readouterr().err


def test_without_a_compiler_idpr_solves_on_the_cpu(cuda, monkeypatch, capsys):
    model = limbwise.load(STORED / "idpr-dense-v2")
    (expected,) = model.predict(STORED / "scene.png", min_score=-np.inf)
    failure = mock.Mock(side_effect=RuntimeError("Failed to find C compiler."))
    monkeypatch.setattr("limbwise.runtime.triton_probe.run_probe_kernel", failure)
    monkeypatch.setattr("limbwise.models.tree.gpu_solver.SolvedBatch", failure)
    checks = (device.find_triton_problem, device.can_use_triton)
    try:
        for check in checks:
            check.cache_clear()
        (person,) = model.predict(STORED / "scene.png", min_score=-np.inf)
    finally:
        for check in checks:
            check.cache_clear()
    np.testing.assert_allclose(person.keypoints, expected.keypoints, atol=0.01)
    assert "Install gcc" in capsys.readouterr().err
