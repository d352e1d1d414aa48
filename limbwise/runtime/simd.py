"""SIMD vectors of float32 for Numba kernels.

Numba keeps neither accumulators nor maxima in vector registers by itself. These intrinsics emit
LLVM's generic vector operations, which compile to AVX-512, AVX2 or NEON alike. Loads and stores
index a contiguous array as if it were flat, and check no bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, codegen, types
from numba.extending import intrinsic, models, overload, register_model

from limbwise.runtime.kernel_cache import KernelCache

_FEATURES = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
LANES = (
    16 if "+avx512f" in (codegen.get_host_cpu_features() if _FEATURES is None else _FEATURES) else 8
)

_VECTOR_TYPE = ir.VectorType(ir.FloatType(), LANES)
_INDEX_TYPE = ir.IntType(32)


class _FloatVector(types.Type):
    def __init__(self) -> None:
        super().__init__("FloatVector")


_float_vector = _FloatVector()


@register_model(_FloatVector)
class _FloatVectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR_TYPE)


def _emit_address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), _VECTOR_TYPE.as_pointer())


def _is_flat_float32(array: Any) -> bool:
    return isinstance(array, types.Array) and array.dtype == types.float32 and array.layout == "C"


@intrinsic
def _load(_: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(
            _emit_address(context, builder, array, *args), align=4, typ=_VECTOR_TYPE
        )

    return (_float_vector(array, types.intp), emit) if _is_flat_float32(array) else None


@intrinsic
def _store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _emit_address(context, builder, array, *args[:2]), align=4)

    return (types.void(array, types.intp, _float_vector), emit) if _is_flat_float32(array) else None


@intrinsic
def _splat(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(_VECTOR_TYPE(ir.Undefined), args[0], _INDEX_TYPE(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_INDEX_TYPE, LANES)(None))

    return _float_vector(types.float32), emit


@intrinsic
def _reduce_max(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function_type = ir.FunctionType(ir.FloatType(), [_VECTOR_TYPE])
        name = f"llvm.vector.reduce.fmax.v{LANES}f32"
        reduce = cgutils.get_or_insert_function(builder.module, function_type, name)
        return builder.call(reduce, args, fastmath=("nnan",))

    return types.float32(_float_vector), emit


def _define_elementwise(build: Callable[[Any, Any, Any], Any]) -> Any:
    @intrinsic
    def operation(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return build(builder, *args)

        return _float_vector(_float_vector, _float_vector), emit

    return operation


def _define_operator(symbol: Any, instruction: str) -> None:
    # "contract" lets a multiply and an add fuse.
    operation = _define_elementwise(
        lambda builder, *args: getattr(builder, instruction)(*args, flags=["contract"])
    )

    @overload(symbol)
    def _(left, right):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        if left == right == _float_vector:
            return lambda left, right: operation(left, right)


_define_operator(operator.add, "fadd")
_define_operator(operator.iadd, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")

load: Any = _load
"""load(array, index): the `LANES` values that start at `index`."""
store: Any = _store
"""store(array, index, vector): write `LANES` values, starting at `index`."""
splat: Any = _splat
"""splat(number): that number in every lane."""
reduce_max: Any = _reduce_max
"""reduce_max(vector): the maximum over all lanes."""
maximum: Any = _define_elementwise(
    lambda builder, a, b: builder.select(
        builder.fcmp_ordered(">", a, b), a, b, flags=["nnan", "nsz"]
    )
)
"""maximum(left, right): the element-wise maximum. Neither vector may contain NaN."""


def compile_kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, and cache the machine code on disk."""
    dispatcher: Any = numba.njit(nogil=True, error_model="numpy")(function)
    dispatcher._cache = KernelCache(function)  # What `cache=True` does, with another class.
    return dispatcher


@compile_kernel
def allocate_aligned(length: int, value: float) -> np.ndarray:
    """A flat float32 array that starts on a vector boundary, where loads are fastest."""
    buffer = np.full(length + LANES, value, np.float32)
    offset = -np.intp(buffer.ctypes.data // 4) % LANES
    return buffer[offset : offset + length]
