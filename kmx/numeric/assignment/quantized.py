"""Rows quantized to int16, on which distances cost half as much as in float32.

Integer dot products are exact, so the error of a distance is bounded by the quantization error of its two rows.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kmx.numeric.assignment.state import Float32Array, FloatMatrix
from kmx.numeric.jit.integers import INT16_LANES, compute_dot_products
from kmx.numeric.jit.kernels import run_ranges
from kmx.numeric.jit.lanes import FLOAT64_LANES, broadcast_scalar, load_lanes, select_max, store_lanes, vector_kernel
from kmx.records import Floats, Ints

# The norm of a row of codes. It leaves headroom for rounding below 2**15.
_CODE_NORM = 32_000.0
# The norm of a typical row after scaling, chosen so that distances fit in uint16.
_TYPICAL_NORM = 4096
# `compute_quantized_distances` keeps about this many bytes of rows in the CPU cache.
_CACHED_BYTES = 200_000


class QuantizedRows(NamedTuple):
    """Row i of `(X - origin) * scale` is `codes[i] * steps[i]`, to within half a step in each feature."""

    codes: NDArray[np.int16]
    steps: Float32Array
    squared_norms: Float32Array
    """The squared norms of the quantized rows."""


def choose_quantization_scale(sample: FloatMatrix, origin: Floats) -> float:
    """Return the factor that scales the third-quartile norm of `sample - origin` to `_TYPICAL_NORM`."""
    norms = np.sort(np.sqrt(np.square(np.clip(sample - origin, -1e140, 1e140)).sum(axis=1)))
    typical = norms[len(norms) * 3 // 4] or norms[-1] or 1.0
    return float(_TYPICAL_NORM / max(typical, 1e-140))


def allocate_aligned[T: (np.int16, np.uint16)](n_rows: int, n_columns: int, dtype: type[T]) -> NDArray[T]:
    """Return an uninitialized 16-bit matrix whose rows are padded to whole vectors and aligned to cache lines."""
    width = INT16_LANES * math.ceil(n_columns / INT16_LANES)
    # Loads that straddle a cache line take twice as long.
    buffer = np.empty(n_rows * width + 32, dtype)
    return buffer[-buffer.ctypes.data % 64 // 2 :][: n_rows * width].reshape(n_rows, width)


def allocate_quantized(n_rows: int, n_features: int) -> QuantizedRows:
    """Return uninitialized storage for `n_rows` rows of `n_features` features."""
    codes = allocate_aligned(n_rows, n_features, np.int16)
    return QuantizedRows(codes, np.empty(n_rows, np.float32), np.empty(n_rows, np.float32))


def quantize_rows(X: FloatMatrix, rows: Ints, origin: Floats, scale: float, quantized: QuantizedRows) -> float:
    """Quantize `X[rows]` into the same rows of `quantized`, and return the largest absolute offset from `origin`."""
    X, width = X.view(), quantized.codes.shape[1]
    X.flags.writeable = False

    def quantize_range(start: int, stop: int) -> float:
        scratch = np.zeros(width), np.zeros(FLOAT64_LANES), np.zeros(1, np.float32)
        return _quantize_range(X, rows[start:stop], origin, scale, quantized, *scratch)

    return max(run_ranges(quantize_range, len(rows), work=2 * len(rows) * width))


@vector_kernel
def _quantize_range(
    X: FloatMatrix,
    rows: Ints,
    origin: Floats,
    scale: float,
    quantized: QuantizedRows,
    row: Floats,
    lanes: Floats,
    dot: Float32Array,
) -> float:
    codes, max_offsets = quantized.codes, broadcast_scalar(0.0)
    for i in rows:
        for c in range(len(origin)):
            row[c] = X[i, c] - origin[c]
        squared_norms = broadcast_scalar(0.0)
        for c in range(0, len(row), FLOAT64_LANES):
            values = load_lanes(row, c)
            max_offsets = select_max(max_offsets, select_max(values, values * -1.0))
            squared_norms = squared_norms + (values * scale) * (values * scale)
        store_lanes(lanes, 0, squared_norms)
        # A positive initial value keeps the step of a row at the origin within float32 range.
        squared_norm = 1e-6
        for lane in range(FLOAT64_LANES):
            squared_norm += lanes[lane]
        step = math.sqrt(squared_norm) / _CODE_NORM
        ratio = scale / step
        for c in range(len(row)):
            codes[i, c] = np.int32(np.rint(row[c] * ratio))
        compute_dot_products(codes, (i,), codes, (i,), dot, (np.int64(0),))
        quantized.steps[i], quantized.squared_norms[i] = step, dot[0] * step * step
    store_lanes(lanes, 0, max_offsets)
    max_offset = 0.0
    for lane in range(FLOAT64_LANES):
        max_offset = max(max_offset, lanes[lane])
    return max_offset


@vector_kernel
def compute_quantized_distances(
    A: QuantizedRows, rows: Ints, B: QuantizedRows, start: int, stop: int, out: Float32Array, out_rows: Ints
) -> None:
    """Set `out[out_rows[r], j]` to the squared distance from `A[rows[r]]` to `B[j]`, for j in `start:stop`.

    It may write up to column `stop + 2`. The float32 rounding error is below 1e-6 times the sum of the two squared
    norms. NaN indicates an overflow.
    """
    width, n_cached = out.shape[1], 2 * (_CACHED_BYTES // (4 * A.codes.shape[1]) + 1)
    for first in range(0, len(rows), n_cached):
        last = min(first + n_cached, len(rows)) - 1
        for j in range(start, stop, 4):
            b_rows = j, min(j + 1, stop - 1), min(j + 2, stop - 1), min(j + 3, stop - 1)
            for r in range(first, last + 1, 2):
                s = min(r + 1, last)
                offsets = out_rows[r] * width + j, out_rows[s] * width + j
                compute_dot_products(A.codes, (rows[r], rows[s]), B.codes, b_rows, out, offsets)
        for r in range(first, last + 1):
            squared_norm, double_step = A.squared_norms[rows[r]], np.float32(2) * A.steps[rows[r]]
            out_row = np.uint64(out_rows[r])
            for j in range(np.uint64(start), np.uint64(stop)):
                out[out_row, j] = squared_norm + B.squared_norms[j] - double_step * B.steps[j] * out[out_row, j]
