"""Running inference on a GPU with few shapes, as replayed CUDA graphs.

cuDNN plans each convolution once per shape and per thread, which takes ten times as long as a
forward pass, and Python launches these networks' kernels more slowly than a GPU runs them.
"""

import atexit
import gc
import threading
from collections.abc import Callable, Hashable
from functools import cache
from multiprocessing.pool import ThreadPool
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import _pytree as pytree

from limbwise.runtime.progress import console

_MAX_GRAPHS = 32
# cuDNN's attention also plans once per shape.
_ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_THREAD_LOCK = threading.Lock()


def round_up_to_power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: Any
    outputs: Any


class GraphedFunction[Output]:
    """Calls `function` in inference mode. Any thread may call it.

    Every input and output tensor must have the batch as its first dimension, with independent
    rows. On a GPU the batch is padded to a power of two, and a shape's second call is recorded.
    """

    def __init__(self, function: Callable[..., Output], is_recordable: bool = True) -> None:
        """`is_recordable` must be False if `function` synchronises with the host."""
        self._function = function
        self._is_recordable = is_recordable
        self._seen_signatures: set[Hashable] = set()
        self._recordings: dict[Hashable, _Recording] = {}
        self._last_stream: torch.cuda.Stream | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return GraphedFunction, (self._function, self._is_recordable)

    def __call__(self, batch: Tensor, *others: Any) -> Output:
        if batch.is_cuda:
            stream = torch.cuda.current_stream(batch.device)
            with _THREAD_LOCK:
                thread = _get_gpu_thread()
            return thread.apply(self._run_on_gpu, (stream, (batch, *others)))
        with torch.inference_mode():
            return self._function(batch, *others)

    def _run_on_gpu(self, stream: torch.cuda.Stream, inputs: tuple[Any, ...]) -> Output:
        row_count = len(inputs[0])
        padded_count = round_up_to_power_of_two(row_count)
        leaves = pytree.tree_leaves(inputs)
        signature = padded_count, *(None if t is None else (t.shape[1:], t.dtype) for t in leaves)
        with (
            torch.inference_mode(),
            torch.cuda.device(stream.device),
            torch.cuda.stream(stream),
            sdpa_kernel(_ATTENTION_KERNELS),
        ):
            if self._last_stream not in (None, stream):  # The graphs share their memory.
                stream.wait_stream(self._last_stream)
            self._last_stream = stream
            if not (recording := self._recordings.get(signature)):
                rows = torch.arange(padded_count, device=inputs[0].device).clamp(max=row_count - 1)
                padded = pytree.tree_map_only(Tensor, lambda tensor: tensor[rows], inputs)
                outputs = self._function(*padded)
                if self._should_record(signature):
                    self._try_recording(signature, padded, outputs)
                return pytree.tree_map_only(Tensor, lambda tensor: tensor[:row_count], outputs)
            for target, source in zip(pytree.tree_leaves(recording.inputs), leaves, strict=True):
                if source is not None:
                    target[:row_count] = source
            recording.graph.replay()
            return pytree.tree_map_only(Tensor, lambda t: t[:row_count].clone(), recording.outputs)

    def _should_record(self, signature: Hashable) -> bool:
        is_repeated = signature in self._seen_signatures
        self._seen_signatures.add(signature)
        return self._is_recordable and is_repeated and len(self._recordings) < _MAX_GRAPHS

    def _try_recording(self, signature: Hashable, inputs: tuple[Any, ...], expected: Any) -> None:
        """A graph is kept only if its first replay gives the `expected` outputs."""
        try:
            recording = self._record(pytree.tree_map_only(Tensor, Tensor.clone, inputs))
            recording.graph.replay()
            torch.testing.assert_close(recording.outputs, expected, equal_nan=True)
        except (RuntimeError, AssertionError) as error:
            self._is_recordable = False
            cause = str(error).strip().partition("\n")[0]
            console.print(f"Inference continues without further CUDA graphs: {cause}")
        else:
            self._recordings[signature] = recording

    def _record(self, inputs: tuple[Any, ...]) -> _Recording:
        stream = torch.cuda.current_stream()
        capture_stream = _get_capture_stream(stream.device)
        capture_stream.wait_stream(stream)
        with torch.cuda.stream(capture_stream):
            self._function(*inputs)  # Libraries allocate a workspace for each stream.
        pool = next((recording.graph.pool() for recording in self._recordings.values()), None)
        graph = torch.cuda.CUDAGraph()
        was_collecting = gc.isenabled()
        gc.disable()  # Destroying another graph in this thread would invalidate the recording.
        try:
            with (
                torch.cuda.stream(stream),  # A failed recording does not restore it.
                torch.cuda.graph(graph, pool, capture_stream, capture_error_mode="thread_local"),
            ):
                outputs = self._function(*inputs)
        finally:
            if was_collecting:
                gc.enable()
        return _Recording(graph, inputs, outputs)


@cache
def _get_gpu_thread() -> ThreadPool:
    """Unlike a ThreadPoolExecutor, it still serves a camera's thread after the main one ends."""
    thread = ThreadPool(1)
    atexit.register(thread.close)
    return thread


@cache
def _get_capture_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
