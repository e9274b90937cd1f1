"""Iterated nearest-center assignment for high-dimensional rows, such as embeddings.

With hundreds of features all centers are about equally distant, so the single bound per row in `iteration` prunes
nothing. Here each row stores a lower bound on its distance to every center (Elkan 2003), and is compared only with the
centers that may have come nearer than its own. Distances are computed in int16 (see `quantized`), and float64 decides
ambiguous rows as in `iteration`, so the labels are identical.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kmx.numeric.assignment.quantized import (
    QuantizedRows,
    allocate_aligned,
    allocate_quantized,
    compute_quantized_distances,
    quantize_rows,
)
from kmx.numeric.assignment.state import Float32Array, FloatMatrix, LloydState
from kmx.numeric.jit.integers import (
    INT16_LANES,
    compare_at_most,
    compute_dot_products,
    find_lowest_bit,
    subtract_saturating,
)
from kmx.numeric.jit.kernels import choose_thread_count, run_tasks
from kmx.numeric.jit.lanes import inner_kernel, prefetch, vector_kernel
from kmx.records import Floats, Ints
from kmx.system.memory import get_available_memory

Float32 = np.float32
UInt16Array = NDArray[np.uint16]

_MAX_UINT16 = 2**16 - 1
# The float32 error of a squared distance, relative to the sum of the two squared norms.
_ROUNDING_RTOL = np.float32(1e-6)
# A row with more than this fraction of the centers as candidates is faster to evaluate against all, in a batch.
_MAX_CANDIDATE_FRACTION = 0.15
# Rows are prefetched this many iterations before their use.
_PREFETCH_ROWS = 4
_BATCH_ROWS = 256
# The maximum number of multiplications to compare a block of rows with all centers.
_MAX_BLOCK_WORK = 250_000_000


class _Workspace(NamedTuple):
    X: FloatMatrix
    quantized: QuantizedRows
    centers: Floats
    quantized_centers: QuantizedRows
    atol: Float32
    """The maximum quantization error of a row, in quantization steps."""
    max_candidates: int
    nearest: Ints
    upper: Float32Array
    """Each row's nearest center, and an upper bound on the distance to it."""
    shifts: UInt16Array
    """Each center's displacement since the last iteration, rounded up."""
    moved_masks: Ints
    """Per vector of centers, a bitmask of those with a nonzero shift."""


class ElkanBounds:
    """Bounds on the distances from the rows of `state` to its centers."""

    def __init__(self, state: LloydState, quantized: QuantizedRows, *, store_bounds: bool = True) -> None:
        n, (k, d) = len(state.X), state.centers.shape
        self._state, self._is_first = state, True
        self._workspace = _Workspace(
            *(state.X, quantized, state.centers, allocate_quantized(k, d)),
            # Slightly more than half a step per feature, to cover floating-point rounding.
            atol=np.float32(0.51 * math.sqrt(d) + 0.1),
            max_candidates=int(_MAX_CANDIDATE_FRACTION * k) + 4,
            nearest=np.zeros(n, np.int64),
            upper=np.zeros(n, np.float32),
            shifts=np.zeros(INT16_LANES * math.ceil(k / INT16_LANES), np.uint16),
            moved_masks=np.zeros(math.ceil(k / INT16_LANES), np.int64),
        )
        # Each block costs several calls that hold the GIL, so there are only enough to balance the threads' load.
        n_blocks = max(8 * choose_thread_count(n * d), n * k * d / _MAX_BLOCK_WORK)
        self._block_rows = max(math.ceil(n / n_blocks), _BATCH_ROWS)
        # Rows whose bounds do not fit in memory are fully re-evaluated in each iteration.
        width = len(self._workspace.shifts)
        n_stored = min(n, get_available_memory() // 4 // (2 * width)) if store_bounds else 0
        self._lower = allocate_aligned(n_stored, k, np.uint16)

    def find_moves(self) -> int:
        """Queue the rows whose nearest center differs from their label, and return their number."""
        state, workspace = self._state, self._workspace
        shifts = state.shifts[: len(state.centers)]
        workspace.shifts[: len(shifts)] = np.minimum(np.ceil(shifts), _MAX_UINT16)
        workspace.moved_masks[:] = np.packbits(workspace.shifts > 0, bitorder="little").view("<u4")
        moved = np.arange(len(shifts)) if self._is_first else np.flatnonzero(shifts)
        quantize_rows(state.centers, moved, state.origin, state.scale, workspace.quantized_centers)
        run_tasks(self._assign_block, math.ceil(len(workspace.X) / self._block_rows), work=workspace.X.size)
        self._is_first = False
        moved_rows = np.flatnonzero(workspace.nearest != state.labels)
        state.moved_rows[: len(moved_rows)], state.new_labels[: len(moved_rows)] = (
            moved_rows,
            workspace.nearest[moved_rows],
        )
        return len(moved_rows)

    def _assign_block(self, block: int) -> None:
        workspace, k, first = self._workspace, len(self._workspace.centers), block * self._block_rows
        stop = min(first + self._block_rows, len(workspace.X))
        rows, lower = np.arange(first, stop), self._lower[first:stop]
        scratch = np.empty(k + 4, np.int64), np.empty(k + 4, np.float32)
        if len(lower) < len(rows):
            lower = np.empty((len(rows), lower.shape[1]), np.uint16)
        elif not self._is_first:
            rows = rows[: _update_bounds(workspace, lower, first, rows)]
            rows = rows[: _assign_rows(workspace, rows, lower, first, False, *scratch)]
        for start in range(0, len(rows), _BATCH_ROWS):
            batch = rows[start : start + _BATCH_ROWS]
            squared = np.empty((len(batch), k + 3), np.float32)
            compute_quantized_distances(
                workspace.quantized, batch, workspace.quantized_centers, 0, k, squared, np.arange(len(batch))
            )
            _set_bounds(workspace, batch, squared, lower, first)
            _assign_rows(workspace, batch, lower, first, True, *scratch)


@inner_kernel
def _compute_lower_bound(squared: Float32, squared_norms: Float32, atol: Float32) -> Float32:
    """Return a lower bound on a distance from its quantized square `squared`, or 0 after an overflow."""
    squared -= _ROUNDING_RTOL * squared_norms
    return np.sqrt(squared) - atol if squared > atol * atol else np.float32(0)


@inner_kernel
def _compute_upper_bound(squared: Float32, squared_norms: Float32, atol: Float32) -> Float32:
    """Return an upper bound on a distance from its quantized square `squared`, or infinity after an overflow."""
    squared += _ROUNDING_RTOL * squared_norms
    return np.sqrt(squared) + atol if squared >= 0 else np.float32(np.inf)


@inner_kernel
def _truncate_to_uint16(distance: Float32) -> np.uint16:
    return np.uint16(np.int32(distance if distance < np.float32(_MAX_UINT16) else np.float32(_MAX_UINT16)))


@vector_kernel
def _set_bounds(workspace: _Workspace, rows: Ints, squared: Float32Array, lower: UInt16Array, first: int) -> None:
    """Reset `lower` for `rows` from `squared`, and set `work.nearest` to the center with the smallest bound."""
    k, centers = len(workspace.centers), workspace.quantized_centers
    for r in range(len(rows)):
        i = rows[r]
        row, squared_norm, step = (
            np.uint64(i - first),
            workspace.quantized.squared_norms[i],
            workspace.quantized.steps[i],
        )
        for j in range(k):
            atol = workspace.atol * (step + centers.steps[j])
            lower[row, j] = _truncate_to_uint16(
                _compute_lower_bound(squared[r, j], squared_norm + centers.squared_norms[j], atol)
            )
        for j in range(k, lower.shape[1]):
            lower[row, j] = _MAX_UINT16
        minimum = np.uint16(_MAX_UINT16)
        for j in range(k):
            minimum = lower[row, j] if lower[row, j] < minimum else minimum
        for start in range(0, k, INT16_LANES):
            bits = compare_at_most(lower, (i - first) * lower.shape[1] + start, minimum)
            if bits:
                workspace.nearest[i] = start + find_lowest_bit(bits)
                break


@vector_kernel
def _update_bounds(workspace: _Workspace, lower: UInt16Array, first: int, rows: Ints) -> int:
    """Adjust the bounds of the rows from `first` on for the center shifts.

    Write the rows that may have a nearer center to `rows`, and return their number.
    """
    width, n_stale = lower.shape[1], 0
    for row in range(len(lower)):
        i = np.uint64(first + row)
        own_shift = workspace.shifts[np.uint64(workspace.nearest[i])]
        workspace.upper[i] += own_shift
        limit, bits = _truncate_to_uint16(workspace.upper[i]), 0
        for vector in range(len(workspace.moved_masks)):
            # If neither of two centers moved, the assigned one is still the nearer.
            mask = -1 if own_shift else workspace.moved_masks[vector]
            if mask:
                offset = row * width + vector * INT16_LANES
                prefetch(lower, offset + _PREFETCH_ROWS * width)
                subtract_saturating(lower, offset, workspace.shifts, vector * INT16_LANES)
                bits |= compare_at_most(lower, offset, limit) & mask
        rows[np.uint64(n_stale)] = i
        n_stale += bits != 0
    return n_stale


@inner_kernel
def _expand_squared_distance(
    rows: QuantizedRows, i: int, centers: QuantizedRows, j: int, dot: Float32, atol: Float32
) -> tuple[Float32, Float32, Float32]:
    """Return the arguments of the bound functions, given the product `dot` of the codes of row `i` and center `j`."""
    step, center_step = rows.steps[np.uint64(i)], centers.steps[np.uint64(j)]
    squared_norms = rows.squared_norms[np.uint64(i)] + centers.squared_norms[np.uint64(j)]
    return squared_norms - np.float32(2) * step * center_step * dot, squared_norms, atol * (step + center_step)


@vector_kernel
def _assign_rows(
    workspace: _Workspace,
    rows: Ints,
    lower: UInt16Array,
    first: int,
    is_fresh: bool,
    candidates: Ints,
    dots: Float32Array,
) -> int:
    """Find the nearest center of each of `rows`, whose bounds are `lower[row - first]`.

    Unless the bounds are freshly set (`is_fresh`), rows with too many candidate centers are deferred. Move those to the
    front of `rows` and return their number.
    """
    k, width, quantized = len(workspace.centers), lower.shape[1], workspace.quantized
    centers, n_deferred = workspace.quantized_centers, 0
    max_candidates = k if is_fresh else workspace.max_candidates
    for r in range(len(rows)):
        i, later_row = rows[r], rows[min(r + _PREFETCH_ROWS, len(rows) - 1)]
        for c in range(0, quantized.codes.shape[1], INT16_LANES):
            prefetch(quantized.codes, later_row * quantized.codes.shape[1] + c)
        label, row, offset = workspace.nearest[i], np.uint64(i - first), (i - first) * width
        checks_all = is_fresh or workspace.shifts[label] > 0
        compute_dot_products(quantized.codes, (i,), centers.codes, (label,), dots, (np.int64(0),))
        upper = _compute_upper_bound(*_expand_squared_distance(quantized, i, centers, label, dots[0], workspace.atol))
        candidates[0], n_candidates, limit = label, 1, _truncate_to_uint16(upper)
        for vector in range(len(workspace.moved_masks)):
            start = vector * INT16_LANES
            bits = compare_at_most(lower, offset + start, limit) & (-1 if checks_all else workspace.moved_masks[vector])
            while bits:
                j, bits = start + find_lowest_bit(bits), bits & (bits - 1)
                candidates[np.uint64(n_candidates)] = j
                n_candidates += (j != label) & (j < k)
            if n_candidates > max_candidates:
                break
        if n_candidates > max_candidates:
            rows[n_deferred] = i
            n_deferred += 1
            continue

        candidates[n_candidates] = candidates[n_candidates + 1] = candidates[n_candidates + 2] = label
        for m in range(1, n_candidates, 4):
            group = candidates[m], candidates[m + 1], candidates[m + 2], candidates[m + 3]
            compute_dot_products(quantized.codes, (i,), centers.codes, group, dots, (m,))
        n_close = 0
        for m in range(n_candidates):
            j = candidates[m]
            terms = _expand_squared_distance(quantized, i, centers, j, dots[m], workspace.atol)
            lower_bound = _compute_lower_bound(*terms)
            lower[row, np.uint64(j)] = _truncate_to_uint16(lower_bound)
            if lower_bound <= upper:
                upper_bound = _compute_upper_bound(*terms)
                if upper_bound < upper:
                    upper = upper_bound
                candidates[n_close], dots[n_close] = j, lower_bound
                n_close += 1

        n_candidates = 0
        for m in range(n_close):
            candidates[n_candidates] = candidates[m]
            n_candidates += dots[m] <= upper
        best, minimum = candidates[0], np.inf
        for m in range(n_candidates if n_candidates > 1 else 0):
            j, squared = candidates[m], 0.0
            for c in range(workspace.X.shape[1]):
                difference = workspace.X[i, c] - workspace.centers[j, c]
                squared += difference * difference
            if squared < minimum or (squared == minimum and j < best):
                best, minimum = j, squared
        workspace.nearest[i], workspace.upper[i] = best, upper
        # Exclude the assigned center from the candidates. Its bound is restored before the label can change.
        lower[row, np.uint64(best)] = _MAX_UINT16
    return n_deferred
