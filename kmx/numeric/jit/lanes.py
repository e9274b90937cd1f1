"""SIMD vectors for kernels: 32 float32 or 8 float64 lanes that stay in registers.

Numba's loop vectorizer keeps its accumulators in memory, which is several times slower for distances. LLVM lowers these
vectors to the processor's instruction set. They support `+`, `-` and `*`, and broadcast a scalar operand. All
operations except `add_square` round identically on every processor.

Only this module and `integers` use Numba's undocumented interfaces.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

from kmx.numeric.jit.kernels import kernel

FLOAT32_LANES = 32
FLOAT64_LANES = 8

# For kernels that allocate no arrays. Reference counting is slow in a hot loop and slow to compile.
vector_kernel = kernel(_nrt=False)
# Likewise, for kernels that are called only by other kernels.
inner_kernel = kernel(_nrt=False, no_cpython_wrapper=True)


class Lanes(types.Type):
    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        self.count = FLOAT32_LANES if dtype.bitwidth == 32 else FLOAT64_LANES
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes_type: Lanes) -> None:
        element = manager.lookup(lanes_type.dtype).get_value_type()
        super().__init__(manager, lanes_type, ir.VectorType(element, lanes_type.count))


def _cast_to_lanes(context: Any, builder: Any, value: Any, source: Any, lanes_type: Lanes) -> Any:
    if source == lanes_type:
        return value
    undefined = context.get_value_type(lanes_type)(ir.Undefined)
    first = builder.insert_element(
        undefined, context.cast(builder, value, source, lanes_type.dtype), cgutils.int32_t(0)
    )
    return shuffle_lanes(builder, first, undefined, [0] * lanes_type.count)


def _get_vector_pointer(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    vector = context.get_value_type(Lanes(array_type.dtype))
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


@intrinsic
def load_lanes(_: Any, array: Any, offset: Any) -> Any:
    """Load a vector from flat `offset` of the contiguous `array`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_get_vector_pointer(context, builder, array, *args), align=4)

    return Lanes(array.dtype)(array, types.intp), generate_code


@intrinsic
def load_float64_lanes(_: Any, array: Any, offset: Any) -> Any:
    """Load a float64 vector from flat `offset` of the contiguous float32 or float64 `array`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
        vector = ir.VectorType(context.get_value_type(array.dtype), FLOAT64_LANES)
        lanes = builder.load(builder.bitcast(address, vector.as_pointer()), align=4)
        return builder.fpext(lanes, context.get_value_type(signature.return_type))

    return Lanes(types.float64)(array, types.intp), generate_code


@intrinsic
def gather_lanes(_: Any, array: Any, indices: Any, offset: Any) -> Any:
    """Load the vector whose lane i is `array[indices[offset + i]]`, for unsigned `indices`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values, index_data = (context.make_array(signature.args[i])(context, builder, args[i]).data for i in (0, 1))
        first, lanes = builder.gep(index_data, [args[2]]), context.get_value_type(signature.return_type)(None)
        for lane in map(cgutils.int32_t, range(lanes.type.count)):
            index = builder.zext(builder.load(builder.gep(first, [lane])), cgutils.intp_t)
            lanes = builder.insert_element(lanes, builder.load(builder.gep(values, [index])), lane)
        return lanes

    return Lanes(array.dtype)(array, indices, types.intp), generate_code


@intrinsic
def store_lanes(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """Store `lanes` at flat `offset` of the contiguous `array`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _get_vector_pointer(context, builder, array, *args[:2]), align=4)

    return types.void(array, types.intp, lanes), generate_code


def shuffle_lanes(builder: Any, a: Any, b: Any, indices: Sequence[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(cgutils.int32_t, len(indices))(list(indices)))


@intrinsic
def transpose_block(_: Any, matrix: Any, rows: Any, column: Any, tile: Any, offset: Any) -> Any:
    """Set `tile[offset + 32 * c + r] = matrix[rows[r], column + c]` for r and c below 8, on float32 arrays."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer_type, count = ir.VectorType(ir.FloatType(), 8).as_pointer(), args[2].type
        width = builder.extract_value(context.make_array(matrix)(context, builder, args[0]).shape, 1)
        row_indices = context.make_array(rows)(context, builder, args[1]).data
        parts = []
        for r in range(8):
            row = builder.zext(builder.load(builder.gep(row_indices, [count(r)])), count)
            address = _get_vector_pointer(
                context, builder, matrix, args[0], builder.add(builder.mul(row, width), args[2])
            )
            parts.append(builder.load(builder.bitcast(address, pointer_type), align=4))
        for size in (16, 32, 64):
            parts = [shuffle_lanes(builder, a, b, range(size)) for a, b in zip(parts[::2], parts[1::2], strict=True)]
        transposed = shuffle_lanes(builder, parts[0], parts[0], [8 * r + c for c in range(8) for r in range(8)])
        for c in range(8):
            address = _get_vector_pointer(
                context, builder, tile, args[3], builder.add(args[4], count(c * FLOAT32_LANES))
            )
            part = shuffle_lanes(builder, transposed, transposed, range(8 * c, 8 * c + 8))
            builder.store(part, builder.bitcast(address, pointer_type), align=4)

    return types.void(matrix, rows, types.intp, tile, types.intp), generate_code


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Prefetch the cache line at flat `offset` of the contiguous `array`. An out-of-bounds `offset` is safe."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        # Arguments: read access, highest locality, data cache.
        call_llvm(builder, "prefetch.p0", ir.VoidType(), address, *map(cgutils.int32_t, (0, 3, 1)))

    return types.void(array, types.intp), generate_code


@intrinsic
def broadcast_scalar(_: Any, value: Any) -> Any:
    """Return a vector with the float `value` in every lane."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _cast_to_lanes(context, builder, args[0], value, signature.return_type)

    return Lanes(value)(value), generate_code


def _register_operation(function: Any, generate_code: Callable[..., Any], result: Any = None) -> None:
    """Register typing and lowering of `function` for a first operand of type `Lanes`."""

    class Typing(AbstractTemplate):
        def generic(self, args: Any, _: Any) -> Any:
            return (result or args[0])(*args) if isinstance(args[0], Lanes) else None

    def lower_call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = zip(args, signature.args, strict=True)
        return generate_code(
            builder, *(_cast_to_lanes(context, builder, *operand, signature.args[0]) for operand in operands)
        )

    infer_global(function)(Typing)
    lower_builtin(function, Lanes, types.VarArg(types.Any))(lower_call)


def call_llvm(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}"), args)


def _call_math_intrinsic(builder: Any, name: str, *args: Any) -> Any:
    vector = args[0].type
    return call_llvm(builder, f"{name}.v{vector.count}{vector.element.intrinsic_name}", vector, *args)


def _build_select(builder: Any, a: Any, b: Any, if_less: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), if_less, otherwise)


def _build_less_mask(builder: Any, a: Any, b: Any) -> Any:
    packed = builder.bitcast(builder.fcmp_ordered("<", a, b), ir.IntType(a.type.count))
    return builder.zext(packed, ir.IntType(64))


def compute_sqrt(a: Any) -> Any:
    """Return the square root of each lane of `a`."""


def add_square(total: Any, a: Any) -> Any:
    """Return `total + a * a`, with a fused multiply-add where the processor has one."""


def select_min(a: Any, b: Any) -> Any:
    """Return `a if a < b else b` in each lane."""


def select_max(a: Any, b: Any) -> Any:
    """Return `a if a > b else b` in each lane."""


def select_if_less(a: Any, b: Any, if_less: Any, otherwise: Any) -> Any:
    """Return `if_less if a < b else otherwise` in each lane."""


def compare_less(a: Any, b: Any) -> Any:
    """Return a bitmask with bit i set where `a < b` in lane i."""


_register_operation(operator.add, ir.IRBuilder.fadd)
_register_operation(operator.sub, ir.IRBuilder.fsub)
_register_operation(operator.mul, ir.IRBuilder.fmul)
_register_operation(compute_sqrt, lambda builder, a: _call_math_intrinsic(builder, "sqrt", a))
_register_operation(add_square, lambda builder, total, a: _call_math_intrinsic(builder, "fmuladd", a, a, total))
_register_operation(select_min, lambda builder, a, b: _build_select(builder, a, b, a, b))
_register_operation(select_max, lambda builder, a, b: _build_select(builder, b, a, a, b))
_register_operation(select_if_less, _build_select)
_register_operation(compare_less, _build_less_mask, types.int64)
