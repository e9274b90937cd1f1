"""SIMD operations on 16-bit integers, for kernels. They are exact, so results are identical on every processor."""

from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from kmx.numeric.jit.lanes import call_llvm, shuffle_lanes

INT16_LANES = 32

_INT16, _INT32 = ir.IntType(16), ir.IntType(32)
# By CPU feature: the lane count and the multiply-add instruction, which has twice the float32 throughput.
_MULTIPLY_ADD_INSTRUCTIONS = {"+avx512bw": (32, "x86.avx512.pmaddw.d.512"), "+avx2": (16, "x86.avx2.pmadd.wd")}


def _get_vector_pointer(builder: Any, data: Any, offset: Any, element: Any, count: int) -> Any:
    return builder.bitcast(builder.gep(data, [offset]), ir.VectorType(element, count).as_pointer())


def _add_interleaved(builder: Any, a: Any, b: Any, pattern: tuple[int, ...]) -> Any:
    """In each group of 4 lanes, add lane i + 2 to lane i, for each i of `pattern`. Indices from 4 refer to `b`."""
    count = a.type.count
    indices = [group + i % 4 + i // 4 * count for group in range(0, count, 4) for i in pattern]
    return builder.add(*(shuffle_lanes(builder, a, b, [i + step for i in indices]) for step in (0, 2)))


def _sum_lanes(builder: Any, vectors: list[Any]) -> Any:
    """Return one lane for each of up to 4 `vectors`, with its sum. Shuffles within 128 bits are the fastest."""
    a, b, c, d = vectors + [vectors[0].type(None)] * (4 - len(vectors))
    pairs = _add_interleaved(builder, a, b, (0, 4, 1, 5)), _add_interleaved(builder, c, d, (0, 4, 1, 5))
    sums = _add_interleaved(builder, *pairs, (0, 1, 4, 5))
    groups = (range(first, first + len(vectors)) for first in range(0, sums.type.count, 4))
    return reduce(builder.add, [shuffle_lanes(builder, sums, sums, group) for group in groups])


def _multiply_add_pairs(builder: Any, instruction: str, a: Any, b: Any) -> Any:
    """Return half as many int32 lanes, whose sum is the dot product of `a` and `b`."""
    count = a.type.count
    if instruction:
        return call_llvm(builder, instruction, ir.VectorType(_INT32, count // 2), a, b)
    products = builder.mul(*(builder.sext(operand, ir.VectorType(_INT32, count)) for operand in (a, b)))
    halves = range(count // 2), range(count // 2, count)
    return builder.add(*(shuffle_lanes(builder, products, products, half) for half in halves))


@intrinsic
def compute_dot_products(_: Any, A: Any, a_rows: Any, B: Any, b_rows: Any, out: Any, offsets: Any) -> Any:
    """Set `out.flat[offsets[r] + s] = A[a_rows[r]] @ B[b_rows[s]]`, from int16 to float32.

    `a_rows`, `b_rows` and `offsets` are tuples of 1, 2 or 4 int64. The width must be a multiple of INT16_LANES, and row
    norms must not exceed 2**15, so that no sum overflows.
    """

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        features = context.codegen().magic_tuple()[2].split(",")
        count, instruction = next(
            (variant for key, variant in _MULTIPLY_ADD_INSTRUCTIONS.items() if key in features), (8, "")
        )
        a, b, results = (context.make_array(signature.args[i])(context, builder, args[i]) for i in (0, 2, 4))
        width = builder.extract_value(a.shape, 1)
        a_starts, b_starts = (
            [builder.gep(data, [builder.mul(row, width)]) for row in cgutils.unpack_tuple(builder, rows)]
            for data, rows in ((a.data, args[1]), (b.data, args[3]))
        )
        zero = ir.VectorType(_INT32, count // 2)(None)
        totals = [[cgutils.alloca_once_value(builder, zero) for _ in b_starts] for _ in a_starts]
        with cgutils.for_range_slice(builder, width.type(0), width, width.type(INT16_LANES)) as (first, _):
            for column in (builder.add(first, width.type(step)) for step in range(0, INT16_LANES, count)):
                a_parts, b_parts = (
                    [builder.load(_get_vector_pointer(builder, row, column, _INT16, count), align=2) for row in starts]
                    for starts in (a_starts, b_starts)
                )
                for a_part, row_totals in zip(a_parts, totals, strict=True):
                    for b_part, total in zip(b_parts, row_totals, strict=True):
                        product = _multiply_add_pairs(builder, instruction, a_part, b_part)
                        builder.store(builder.add(builder.load(total), product), total)

        for offset, row_totals in zip(cgutils.unpack_tuple(builder, args[5]), totals, strict=True):
            dots = _sum_lanes(builder, [builder.load(total) for total in row_totals])
            address = _get_vector_pointer(builder, results.data, offset, ir.FloatType(), len(b_starts))
            builder.store(builder.sitofp(dots, ir.VectorType(ir.FloatType(), len(b_starts))), address, 4)

    return types.void(A, a_rows, B, b_rows, out, offsets), generate_code


def _get_int16_pointer(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return _get_vector_pointer(builder, data, offset, _INT16, INT16_LANES)


@intrinsic
def subtract_saturating(_: Any, values: Any, offset: Any, amounts: Any, amounts_offset: Any) -> Any:
    """Subtract 32 uint16 `amounts` in place from `values` at flat `offset`, saturating at zero."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _get_int16_pointer(context, builder, values, *args[:2])
        minuend = builder.load(address, align=2)
        subtrahend = builder.load(_get_int16_pointer(context, builder, amounts, *args[2:]), align=2)
        builder.store(call_llvm(builder, f"usub.sat.v{INT16_LANES}i16", minuend.type, minuend, subtrahend), address, 2)

    return types.void(values, types.intp, amounts, types.intp), generate_code


@intrinsic
def compare_at_most(_: Any, values: Any, offset: Any, limit: Any) -> Any:
    """Return a bitmask with bit i set where `values.flat[offset + i] <= limit`, for 32 uint16 values."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = builder.load(_get_int16_pointer(context, builder, values, *args[:2]), align=2)
        first = builder.insert_element(lanes.type(None), args[2], _INT32(0))
        is_within = builder.icmp_unsigned("<=", lanes, shuffle_lanes(builder, first, first, [0] * INT16_LANES))
        return builder.zext(builder.bitcast(is_within, ir.IntType(INT16_LANES)), ir.IntType(64))

    return types.int64(values, types.intp, types.uint16), generate_code


@intrinsic
def find_lowest_bit(_: Any, bits: Any) -> Any:
    """Return the index of the lowest set bit of `bits`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.int64(types.int64), generate_code
