"""Input rows prepared once for any number of k-means runs, and their distances to centers."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmx.errors import KmxError
from kmx.numeric.assignment.iteration import allocate_tile, reassign_rows, shift_centers
from kmx.numeric.assignment.quantized import QuantizedRows, allocate_quantized, choose_quantization_scale, quantize_rows
from kmx.numeric.assignment.state import N_EVALUATED, Float32Array, FloatMatrix, Indices, LloydState, create_state
from kmx.numeric.assignment.wide import ElkanBounds
from kmx.numeric.jit.kernels import run_ranges
from kmx.numeric.jit.lanes import vector_kernel
from kmx.numeric.validation import MIN_FEATURE_RANGE, build_too_few_distinct_error, build_underflow_error
from kmx.records import Floats, Ints

# Beyond this magnitude, squared distances and their sums overflow float64.
MAX_MAGNITUDE = 1e140
# Smaller inputs are fast either way, so they reuse the compiled kernels for low-dimensional float64.
_MIN_LARGE_SIZE = 500_000
# Below either of these, `ElkanBounds` costs more than it saves.
_MIN_WIDE_FEATURES, _MIN_WIDE_CENTER_SIZE = 96, 10_000


class Points:
    """Finite rows with positive weights, and the low-precision copy on which most distances are computed."""

    def __init__(
        self, X: FloatMatrix, weights: Floats | None = None, *, k: int = 0, is_spherical: bool = False
    ) -> None:
        """Prepare `X`. Pass the cluster count `k`, if known, to enable Elkan's bounds for high-dimensional rows."""
        is_large = X.size >= _MIN_LARGE_SIZE
        # A single array type, whether or not `X` is writable, avoids a second compilation.
        dtype: Any = np.float32 if is_large and X.dtype == np.float32 else np.float64
        X = np.ascontiguousarray(X, dtype).view()
        X.flags.writeable = False
        self.X: NDArray[Any] = X
        self.weights = None if weights is None else np.array(weights, dtype=float)
        self.is_spherical = is_spherical
        # A median, because one extreme row would shift a mean and leave no float32 precision for the other rows.
        sample = np.sort(X[:: len(X) // 16 + 1], axis=0)
        self._origin = sample[len(sample) // 2].astype(float)
        self.quantized: QuantizedRows | None = None
        """The int16 copy of high-dimensional rows, whose float32 copy is then made on demand."""
        self._scaled: Float32Array | None = None
        if is_large and _is_wide(X.shape[1], k):
            self.quantized = allocate_quantized(*X.shape)
            self._quantization_scale = choose_quantization_scale(X[:: len(X) // 64 + 1], self._origin)
            self._max_offset = quantize_rows(
                X, np.arange(len(X)), self._origin, self._quantization_scale, self.quantized
            )
        else:
            self._scaled, self._scale, self._max_offset = self._convert_to_float32()
        if self._max_offset + np.abs(self._origin).max() > MAX_MAGNITUDE:
            problem = f"X has values of magnitude {np.abs(X).max():.3g}, too large to square"
            raise KmxError(f"{problem}; expected well below {MAX_MAGNITUDE:g}.", "Scale the columns.")

    def _convert_to_float32(self) -> tuple[Float32Array, float, float]:
        """Return the float32 copy of the rows, its scale, and the largest absolute offset from the origin."""
        X, scaled, scale = self.X, np.empty(self.X.shape, np.float32), 1.0
        max_offset = max(run_ranges(_scale_rows, len(X), X, self._origin, scale, scaled, work=2 * X.size))
        if MIN_FEATURE_RANGE < max_offset <= MAX_MAGNITUDE and not 1e-6 < max_offset < 1e12:
            scale = 2.0 ** -math.frexp(max_offset)[1]
            run_ranges(_scale_rows, len(X), X, self._origin, scale, scaled, work=2 * X.size)
        return scaled, scale, max_offset

    def take_rows(self, indices: Ints | list[int]) -> Floats:
        """Return the rows at `indices` in float64."""
        return self.X.take(indices, axis=0).astype(float, copy=False)

    def validate_distinct_rows(self, k: int) -> None:
        """Raise KmxError unless there are at least `k` rows at nonzero squared distances from each other."""
        is_tiny = k > 1 and 0 < self._max_offset <= MIN_FEATURE_RANGE
        if not is_tiny and self._count_distinct_rows(k, MIN_FEATURE_RANGE) >= k:
            return
        n_distinct = self._count_distinct_rows(k, 0)
        if is_tiny or n_distinct >= k:
            raise build_underflow_error()
        raise build_too_few_distinct_error(k, n_distinct, len(self.X))

    def _count_distinct_rows(self, limit: int, zero_threshold: float) -> int:
        """Count distinct rows, stopping at `limit`. Magnitudes up to `zero_threshold`, and -0.0, count as zero."""
        seen: set[bytes] = set()
        start, block_rows = 0, limit
        while len(seen) < limit and start < len(self.X):
            rows = self.X[start : start + block_rows]
            rows = np.where(np.abs(rows) > zero_threshold, rows, 0)
            seen.update(rows.view(f"V{rows[0].nbytes}").ravel().tolist())
            start, block_rows = start + block_rows, min(2 * block_rows, 4096)
        return len(seen)

    def initialize_state(self, centers: Floats) -> LloydState:
        """Return the state before the first iteration from `centers`."""
        if self._scaled is None:
            self._scaled, self._scale, _ = self._convert_to_float32()
        state = self._create_state(self._scaled, self._scale, centers)
        shift_centers(state)
        return state

    def initialize_with_bounds(
        self, centers: Floats, *, single_use: bool = False
    ) -> tuple[LloydState, ElkanBounds | None]:
        """Return the initial state and, for high-dimensional rows, Elkan's bounds, which cannot be checkpointed."""
        if self.quantized is None:
            return self.initialize_state(centers), None
        state = self._create_state(np.empty((0, self.X.shape[1]), np.float32), self._quantization_scale, centers)
        return state, ElkanBounds(state, self.quantized, store_bounds=not single_use)

    def _create_state(self, scaled: Float32Array, scale: float, centers: Floats) -> LloydState:
        return create_state(self.X, self.weights, self.is_spherical, scaled, self._origin, scale, centers)


def _is_wide(n_features: int, k: int) -> bool:
    return n_features >= _MIN_WIDE_FEATURES and k * n_features >= _MIN_WIDE_CENTER_SIZE


def estimate_iteration_work(n_rows: int, n_features: int, k: int, n_evaluated: float) -> float:
    """Estimate the CPU cycles of an iteration that computes distances for `n_evaluated` of `n_rows` rows."""
    return n_rows + n_evaluated * (k * (n_features + 3) / 40 + n_features / 2 + 6)


def estimate_next_work(state: LloydState) -> float:
    """Estimate the CPU cycles of the next iteration on `state` from its last one."""
    n_rows, n_features = state.X.shape
    return estimate_iteration_work(n_rows, n_features, len(state.centers), state.statistics.item(N_EVALUATED))


def find_moves(state: LloydState) -> int:
    """Run `reassign_rows` on all rows of `state` in parallel, and return the number of queued moves."""

    def reassign_range(start: int, stop: int) -> tuple[slice, int, Float32Array]:
        influence_radii = state.influence_radii.copy()
        n_queued, n_evaluated = reassign_rows(start, stop, state, influence_radii, allocate_tile(state))
        return slice(start, start + n_queued), n_evaluated, influence_radii

    ranges = run_ranges(reassign_range, len(state.labels), work=estimate_next_work(state), split=2)
    n_moves = state.statistics[N_EVALUATED] = 0
    for queued, n_evaluated, influence_radii in ranges:
        state.statistics[N_EVALUATED] += n_evaluated
        start, n_moves = n_moves, n_moves + queued.stop - queued.start
        state.moved_rows[start:n_moves] = state.moved_rows[queued]
        state.new_labels[start:n_moves] = state.new_labels[queued]
        np.maximum(state.influence_radii, influence_radii, out=state.influence_radii)
    state.slack_losses[:] = 0
    return n_moves


def compute_squared_errors(state: LloydState) -> Floats:
    """Return the squared distance from each row of `state` to its assigned center."""
    errors = np.empty(len(state.X))
    run_ranges(_fill_squared_errors, len(errors), state.X, state.centers, state.labels, errors, work=2 * state.X.size)
    return errors


def compute_weighted_errors(state: LloydState) -> Floats:
    """Return each row's contribution to the inertia of `state`."""
    errors = compute_squared_errors(state)
    return errors if state.weights is None else errors * state.weights


def find_nearest_centers(X: FloatMatrix, centers: Floats) -> tuple[Ints, Floats]:
    """Return each row's nearest index into `centers` (the lowest on a tie), and its squared distance."""
    state, bounds = Points(X, k=len(centers)).initialize_with_bounds(centers, single_use=True)
    if bounds:
        bounds.find_moves()
    else:
        find_moves(state)
    state.labels[:] = state.new_labels
    return state.labels.astype(np.int64), compute_squared_errors(state)


@vector_kernel
def _scale_rows(start: int, stop: int, X: FloatMatrix, origin: Floats, scale: float, scaled: Float32Array) -> float:
    """Fill `scaled[start:stop]`, and return the largest absolute offset from `origin`."""
    max_bits = 0
    for i in range(np.uint64(start), np.uint64(stop)):
        for c in range(len(origin)):
            offset = X[i, c] - origin[c]
            scaled[i, c] = offset * scale
            # Non-negative floats have the same order as their bit patterns, and an integer maximum vectorizes.
            max_bits = max(max_bits, np.float64(abs(offset)).view(np.int64))  # type: ignore[assignment]
    return np.int64(max_bits).view(np.float64)


@vector_kernel
def _fill_squared_errors(
    start: int, stop: int, X: FloatMatrix, centers: Floats, labels: Indices, errors: Floats
) -> None:
    # Four rows at a time, because each sum is a serial chain of additions whose order must not change. They are a
    # quarter of the range apart, so that the processor prefetches four sequential streams.
    last, stride = stop - 1, (stop - start + 3) // 4
    for first in range(start, start + stride):
        i0, i1 = np.uint64(first), np.uint64(min(first + stride, last))
        i2, i3 = np.uint64(min(first + 2 * stride, last)), np.uint64(min(first + 3 * stride, last))
        j0, j1, j2, j3 = labels[i0], labels[i1], labels[i2], labels[i3]
        sum0 = sum1 = sum2 = sum3 = 0.0
        for c in range(X.shape[1]):
            sum0 += (X[i0, c] - centers[j0, c]) * (X[i0, c] - centers[j0, c])
            sum1 += (X[i1, c] - centers[j1, c]) * (X[i1, c] - centers[j1, c])
            sum2 += (X[i2, c] - centers[j2, c]) * (X[i2, c] - centers[j2, c])
            sum3 += (X[i3, c] - centers[j3, c]) * (X[i3, c] - centers[j3, c])
        errors[i0], errors[i1], errors[i2], errors[i3] = sum0, sum1, sum2, sum3
