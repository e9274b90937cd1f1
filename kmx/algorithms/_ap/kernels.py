"""The message updates of affinity propagation, with no stored message for most pairs.

Write `x ← damp(v)` for `x = λx + (1-λ)v`, from 0. With T(k) = r(k,k) + Σ max(0, r(i,k)), the messages are

    r(i,k) = scale·s(i,k) - row_bias(i) + correction(i,k)        a(i,k) = column_bias(k) - deficit(i,k)

    scale ← damp(1)        row_bias(i) ← damp(max over k of a + s)        column_bias(k) ← damp(min(0, T(k)))
    correction(i,k) ← damp(best - second best, if k is the row's argmax, else 0)
    deficit(i,k) ← damp(max(0, r(i,k) - max(0, T(k))))

Few pairs have a correction, and those are tracked. A deficit is never negative, so it matters only where
s + column_bias could be among the row's top two. There it is recomputed from the history of row_bias and T.
"""

from typing import NamedTuple

import numpy as np

from kmx.algorithms._ap.arrays import (
    CANDIDATE_BATCH_SIZE,
    EUCLIDEAN,
    MANHATTAN,
    PRECOMPUTED,
    RESERVED_PAIRS,
    ROW_BATCH_SIZE,
    STRIDE,
    Columns,
    Indices,
    MessageState,
    NeighborLists,
    SimilaritySource,
)
from kmx.numeric.jit.lanes import inner_kernel, prefetch, vector_kernel
from kmx.records import Floats, Ints

_PRUNING_PERIOD = 32
"""Iterations between evictions of the tracked pairs that have no correction and cannot enter the top two."""

_TILE_SIZE = 512
"""The number of columns whose coordinates stay in the CPU cache while several rows are compared with them."""

# Numba compiles a helper again inside each kernel above it, so call chains are kept short.
_inlined = inner_kernel(forceinline=True)


class Iteration(NamedTuple):
    """The coefficients of iteration `t` and the buffers of one row block."""

    t: int
    slot: int
    damping: float
    scale: float
    last_damping: float
    last_scale: float
    max_bias: float
    max_rise: float
    """The largest increase of any column bias in the last iteration."""
    masked_biases: Floats
    """The column biases, with -inf for the columns that the current row has already ranked."""
    support: Floats


@_inlined
def _prefetch_row(state: MessageState, neighbors: NeighborLists, i: int) -> None:
    """Prefetch the data of row `i`, whose reads are too short for the hardware prefetcher."""
    start = neighbors.starts[i]
    prefetch(neighbors.upper_bounds, start // STRIDE)
    for line in range(4):
        prefetch(state.pairs, i * state.pairs.shape[1] + 2 * line)
        prefetch(neighbors.columns, start + 16 * line)
        prefetch(neighbors.similarities, start + 16 * line)
        prefetch(neighbors.similarities, start + 16 * line + 8)


@vector_kernel
def fill_similarities(
    source: SimilaritySource, rows: Ints, columns: Columns, start: int, stop: int, out: Floats
) -> None:
    """Write the similarities of `rows` to `columns[start:stop]` into the leading block of `out`.

    Distances are summed feature by feature, in order. Unsigned indices need no check for a negative value.
    """
    values, coordinates, shift = source.values, columns.coordinates, np.uint64(start)
    is_manhattan, n_features = source.kind == MANHATTAN, values.shape[1]
    for tile in range(start, stop, _TILE_SIZE):
        first, last = np.uint64(tile), np.uint64(min(tile + _TILE_SIZE, stop))
        for r in range(rows.size):
            i, f = rows[r], 0
            factor = source.factors[i]
            if source.kind == PRECOMPUTED:
                for j in range(first, last):
                    out[r, j - shift] = factor * values[i, columns.ids[j]]
                continue
            for j in range(first, last):
                out[r, j - shift] = 0.0
            while f + 4 <= n_features and not is_manhattan:
                p0, p1, p2, p3 = values[i, f], values[i, f + 1], values[i, f + 2], values[i, f + 3]
                for j in range(first, last):
                    d0, d1 = coordinates[f, j] - p0, coordinates[f + 1, j] - p1
                    d2, d3 = coordinates[f + 2, j] - p2, coordinates[f + 3, j] - p3
                    out[r, j - shift] = out[r, j - shift] + d0 * d0 + d1 * d1 + d2 * d2 + d3 * d3
                f += 4
            for g in range(f, n_features):
                p0 = values[i, g]
                for j in range(first, last):
                    d0 = coordinates[g, j] - p0
                    out[r, j - shift] += abs(d0) if is_manhattan else d0 * d0
            if source.kind == EUCLIDEAN:
                for j in range(first, last):
                    out[r, j - shift] = np.sqrt(out[r, j - shift])
            for j in range(first, last):
                out[r, j - shift] *= factor


@_inlined
def _begin_iteration(state: MessageState, block: int, masked_biases: Floats) -> Iteration:
    """Return the next iteration's context for `block`, and copy the column biases into `masked_biases`."""
    status = state.status[0]
    for k in range(masked_biases.size):
        masked_biases[k] = state.column_biases[k]
    t, last = status.n_iter, max(status.n_iter - 1, 0)
    return Iteration(
        t,
        t % len(state.past_row_biases),
        state.dampings[t],
        state.similarity_scales[t],
        state.dampings[last],
        state.similarity_scales[last],
        status.max_bias,
        status.max_rise,
        masked_biases,
        state.support[block],
    )


@_inlined
def _track_pair(state: MessageState, i: int, k: int, similarity: float, deficit: float) -> None:
    row = state.rows[i]
    pair = state.pairs[i, np.uint32(row.n_tracked)]
    pair.column, pair.similarity, pair.deficit, pair.correction, pair.chosen_at = k, similarity, deficit, 0.0, -1
    row.n_tracked += 1


@_inlined
def _rank_untracked_pair(state: MessageState, step: Iteration, i: int, k: int, similarity: float) -> None:
    """Recompute the deficit of pair (`i`, `k`), update the row's top two, and track the pair if capacity allows."""
    row, value = state.rows[i], similarity + step.masked_biases[k]
    margin, deficit, slot = value - row.second, 0.0, step.slot
    has_capacity = row.n_tracked < state.pairs.shape[1] - RESERVED_PAIRS
    for _ in range(min(step.t, len(state.past_row_biases))):
        slot = (slot if slot else len(state.past_row_biases)) - 1
        past = np.uint64(slot)
        excess = state.past_scales[past] * similarity - state.past_row_biases[past, i] - state.past_surpluses[past, k]
        deficit += state.past_weights[past] * max(excess, 0.0)
        if deficit >= margin and not has_capacity:
            break
    upper_bound, value = value, value - deficit
    if deficit < margin and value > row.best:
        row.best, row.second, row.argmax = value, row.best, k
        # The last slot holds the best untracked pair, which must be tracked if it stays the best.
        pair = state.pairs[i, state.pairs.shape[1] - 1]
        pair.similarity, pair.deficit = similarity, deficit
    elif deficit < margin and k != row.argmax:
        row.second = max(row.second, value)
    if has_capacity:
        _track_pair(state, i, k, similarity, deficit)
        step.masked_biases[k] = -np.inf
    else:
        row.untracked_bound, row.n_overflowed = max(row.untracked_bound, upper_bound), row.n_overflowed + 1


@_inlined
def _rank_tracked(state: MessageState, step: Iteration, i: int) -> None:
    """Update the tracked deficits of row `i`, and initialize its top two from them and the diagonal."""
    row = state.rows[i]
    best, second, argmax, row_bias = state.preferences[i] + row.availability, -np.inf, np.uint32(i), row.row_bias
    for j in range(row.n_tracked):
        pair = state.pairs[i, j]
        k = pair.column
        excess = step.last_scale * pair.similarity - row_bias + pair.correction - state.surpluses[k]
        deficit = step.last_damping * pair.deficit + (1.0 - step.last_damping) * max(excess, 0.0)
        pair.deficit, value = deficit, pair.similarity + state.column_biases[k] - deficit
        second = max(second, min(value, best))
        argmax = k if value > best else argmax
        best = max(best, value)
    row.best, row.second, row.argmax = best, second, argmax
    row.untracked_bound += step.max_rise
    row.is_ranked = step.t > 0 and row.untracked_bound <= second


@_inlined
def _mask_tracked(state: MessageState, step: Iteration, i: int) -> None:
    """Mask the tracked columns and the diagonal of row `i` in `step.masked_biases`, before a search."""
    for j in range(state.rows[i].n_tracked):
        step.masked_biases[state.pairs[i, j].column] = -np.inf
    step.masked_biases[i] = state.rows[i].untracked_bound = -np.inf


@_inlined
def _unmask_tracked(state: MessageState, step: Iteration, i: int) -> None:
    """Track the argmax of row `i` if it is untracked, then undo `_mask_tracked`."""
    argmax = state.rows[i].argmax
    if step.masked_biases[argmax] > -np.inf:
        pair = state.pairs[i, state.pairs.shape[1] - 1]
        _track_pair(state, i, argmax, pair.similarity, pair.deficit)
    for j in range(state.rows[i].n_tracked):
        k = state.pairs[i, j].column
        step.masked_biases[k] = state.column_biases[k]
    step.masked_biases[i] = state.column_biases[i]


@_inlined
def _rank_stride(
    state: MessageState, step: Iteration, i: int, ids: Indices, similarities: Floats, first: int, count: int
) -> None:
    """Update the top two of row `i` with the `count` entries of `ids` and `similarities` from index `first`."""
    row = state.rows[i]
    second, max_value = row.second, -np.inf
    for lane in range(count):
        j = np.uint64(first + lane)
        max_value = max(max_value, similarities[j] + step.masked_biases[ids[j]])
    if max_value > second:
        max_value = -np.inf
        for lane in range(count):
            j = np.uint64(first + lane)
            value = similarities[j] + step.masked_biases[ids[j]]
            if value > row.second:
                _rank_untracked_pair(state, step, i, ids[j], similarities[j])
            else:
                max_value = max(max_value, value)
    row.untracked_bound = max(row.untracked_bound, max_value)


@_inlined
def _compute_search_margin(state: MessageState, step: Iteration, i: int) -> float:
    """Return the extra search depth for row `i` that lets later iterations skip the search once biases rise slowly."""
    return 8 * step.max_rise if 32 * step.max_rise < state.rows[i].best - state.rows[i].second else 0.0


@_inlined
def _rank_untracked(
    state: MessageState,
    step: Iteration,
    i: int,
    neighbors: NeighborLists,
    source: SimilaritySource,
    candidates: Columns,
    row_index: Ints,
    scratch: Floats,
) -> bool:
    """Scan `neighbors` by descending similarity, then `candidates` by descending bias, for the top two of row `i`.

    Return whether the bounds exclude every other column. `row_index` is the array `[i]`.
    """
    row, column_biases, margin = state.rows[i], state.column_biases, _compute_search_margin(state, step, i)
    bias, n_scanned, count = step.max_bias, np.int64(0), np.int64(STRIDE)
    first, stop = neighbors.starts[i], neighbors.starts[i + 1]
    # The neighbor scan stops early if a candidate scan of no greater cost can complete the search.
    budget = CANDIDATE_BATCH_SIZE * (1 + len(candidates.coordinates) // 8)
    budget_end, n_allowed, allowed_bias = first + budget, 0, bias
    while True:
        upper_bound = neighbors.upper_bounds[np.uint64(first // STRIDE)] if first < stop else neighbors.cutoffs[i]
        if first == budget_end and n_allowed + CANDIDATE_BATCH_SIZE < candidates.ids.size:
            budget_end, n_allowed = budget_end + budget, n_allowed + CANDIDATE_BATCH_SIZE
            allowed_bias = column_biases[candidates.ids[n_allowed]]
        if upper_bound + allowed_bias <= row.second - margin or first == stop:
            break
        _rank_stride(state, step, i, neighbors.columns, neighbors.similarities, first, count)
        first += STRIDE
    while upper_bound + bias > row.second - margin and n_scanned + CANDIDATE_BATCH_SIZE < candidates.ids.size:
        fill_similarities(source, row_index, candidates, n_scanned, n_scanned + CANDIDATE_BATCH_SIZE, scratch)
        for first in range(0, CANDIDATE_BATCH_SIZE, STRIDE):
            _rank_stride(state, step, i, candidates.ids[n_scanned:], scratch[0], first, count)
        n_scanned += CANDIDATE_BATCH_SIZE
        bias = column_biases[candidates.ids[n_scanned]]
    row.untracked_bound = max(row.untracked_bound, upper_bound + bias)
    return upper_bound + bias <= row.second


@_inlined
def _update_responsibilities(state: MessageState, step: Iteration, i: int) -> None:
    """Update the responsibilities of row `i`, and add the contribution of its corrections to `step.support`."""
    row, damping = state.rows[i], step.damping
    best, second, argmax, n_tracked = row.best, row.second, row.argmax, row.n_tracked
    row_bias = row.row_bias = state.past_row_biases[step.slot, i] = damping * row.row_bias + (1.0 - damping) * best
    competitor = second if argmax == i else best
    row.responsibility = damping * row.responsibility + (1.0 - damping) * (state.preferences[i] - competitor)
    gain, oldest = (1.0 - damping) * (best - second), max(step.t - len(state.past_row_biases), 0)
    for j in range(n_tracked):
        pair = state.pairs[i, j]
        is_chosen = pair.column == argmax
        pair.correction = correction = damping * pair.correction + (gain if is_chosen else 0.0)
        pair.chosen_at = step.t if is_chosen else pair.chosen_at
        uncorrected = step.scale * pair.similarity - row_bias
        step.support[pair.column] += max(uncorrected + correction, 0.0) - max(uncorrected, 0.0)
    if step.t % _PRUNING_PERIOD == _PRUNING_PERIOD - 1:
        for j in range(n_tracked - 1, -1, -1):
            pair = state.pairs[i, j]
            upper_bound = pair.similarity + state.column_biases[pair.column]
            if pair.chosen_at < oldest and upper_bound < second:
                row.untracked_bound, row.n_tracked = max(row.untracked_bound, upper_bound), row.n_tracked - 1
                state.pairs[i, j] = state.pairs[i, row.n_tracked]


@_inlined
def _add_neighbor_support(neighbors: NeighborLists, step: Iteration, i: int, row_bias: float) -> None:
    """Add the positive responsibilities of row `i` for its `neighbors`, without corrections, to `step.support`."""
    for stride in range(neighbors.starts[i] // STRIDE, neighbors.starts[i + 1] // STRIDE):
        if step.scale * neighbors.upper_bounds[np.uint64(stride)] <= row_bias:
            break
        for lane in range(STRIDE):
            j = np.uint64(stride * STRIDE + lane)
            step.support[neighbors.columns[j]] += max(step.scale * neighbors.similarities[j] - row_bias, 0.0)


@vector_kernel
def update_rows(
    block: int,
    state: MessageState,
    neighbors: NeighborLists,
    source: SimilaritySource,
    candidates: Columns,
    pending: Ints,
    scratch: Floats,
) -> int:
    """Run one iteration on the rows of `block`, and return the number written to `pending` for a dense update.

    `candidates` holds the columns with the highest bias, in descending order.
    """
    n, n_blocks, n_pending = state.rows.size, len(state.support), 0
    step = _begin_iteration(state, block, scratch[-1])
    for position in range(n * block // n_blocks, n * (block + 1) // n_blocks):
        i, row, pending[n_pending] = np.uint64(position), state.rows[position], position
        _prefetch_row(state, neighbors, min(position + 2, n - 1))
        _rank_tracked(state, step, i)
        if not row.is_ranked:
            _mask_tracked(state, step, i)
            row_index = pending[n_pending : n_pending + 1]
            row.is_ranked = _rank_untracked(state, step, i, neighbors, source, candidates, row_index, scratch)
            _unmask_tracked(state, step, i)
        if row.is_ranked:
            _update_responsibilities(state, step, i)
        if row.is_ranked and step.scale * neighbors.cutoffs[i] <= row.row_bias:
            _add_neighbor_support(neighbors, step, i, row.row_bias)
        else:
            n_pending += 1
    return n_pending


@vector_kernel
def update_dense_rows(
    block: int, state: MessageState, source: SimilaritySource, all_columns: Columns, pending: Ints, scratch: Floats
) -> None:
    """Update the `pending` rows of `block`, whose neighbor lists were too short, from all their similarities."""
    n, step = state.rows.size, _begin_iteration(state, block, scratch[-1])
    for r in range(pending.size):
        if r % ROW_BATCH_SIZE == 0:
            fill_similarities(source, pending[r : r + ROW_BATCH_SIZE], all_columns, np.int64(0), n, scratch)
        i, row, similarities = np.uint64(pending[r]), state.rows[pending[r]], scratch[r % ROW_BATCH_SIZE]
        similarities[i] = -np.inf
        if not row.is_ranked:
            _mask_tracked(state, step, i)
            for first in range(0, n, STRIDE):
                _rank_stride(state, step, i, all_columns.ids, similarities, first, min(STRIDE, n - first))
            _unmask_tracked(state, step, i)
            _update_responsibilities(state, step, i)
        row_bias = row.row_bias
        for k in range(n):
            step.support[k] += max(step.scale * similarities[k] - row_bias, 0.0)


@vector_kernel
def update_columns(state: MessageState, window: int) -> bool:
    """Update availabilities and exemplars; return whether they are stable for `window` or the pair table must grow."""
    status, n, support = state.status[0], state.rows.size, state.support[0]
    t, horizon = status.n_iter, len(state.past_row_biases)
    damping, slot = state.dampings[t], t % horizon
    for past in range(min(t, horizon)):
        state.past_weights[past] *= damping
    state.past_weights[slot], state.past_scales[slot] = 1.0 - damping, state.similarity_scales[t]
    for block in range(1, len(state.support)):
        part = state.support[block]
        for k in range(n):
            support[k] += part[k]
            part[k] = 0.0
    count, max_tracked, n_overflowed, max_bias, max_rise = 0, 0, 0, -np.inf, -np.inf
    for k in range(n):
        row, support_sum, last_bias = state.rows[k], support[k], state.column_biases[k]
        total = row.responsibility + support_sum
        bias = state.column_biases[k] = damping * last_bias + (1.0 - damping) * min(total, 0.0)
        max_bias, max_rise = max(max_bias, bias), max(max_rise, bias - last_bias)
        state.surpluses[k] = state.past_surpluses[slot, k] = max(total, 0.0)
        row.availability = damping * row.availability + (1.0 - damping) * support_sum
        is_exemplar = row.availability + row.responsibility > 0.0
        if is_exemplar != row.is_exemplar:
            row.is_exemplar, row.changed_at, status.last_change = is_exemplar, t + 1, t + 1
        count += is_exemplar
        row.is_favored = state.preferences[k] + support_sum > row.best
        max_tracked, n_overflowed = max(max_tracked, row.n_tracked), n_overflowed + row.n_overflowed
        row.n_overflowed, support[k] = 0, 0.0
    state.counts[t], status.n_iter = count, t + 1
    status.max_bias, status.max_rise = max_bias, max(max_rise, 0.0)
    # An iteration may need two slots for the row's argmax, and the last slot is scratch.
    status.is_full, status.is_overflowing = max_tracked >= state.pairs.shape[1] - 2, n_overflowed > 8 * n
    status.is_stable = count > 0 and status.n_iter - max(status.last_change - 1, 1) >= window
    return status.is_stable or status.is_full or status.is_overflowing


@vector_kernel
def run_iterations(
    state: MessageState, neighbors: NeighborLists, masked_biases: Floats, window: int, stop: int
) -> None:
    """Iterate on complete `neighbors` lists until iteration `stop`, or until `update_columns` returns True.

    An iteration on a small input takes less time than a call from Python.
    """
    while state.status[0].n_iter < stop:
        step = _begin_iteration(state, np.int64(0), masked_biases)
        for i in range(np.uint64(state.rows.size)):
            _rank_tracked(state, step, i)
            row = state.rows[i]
            if not row.is_ranked:
                margin = _compute_search_margin(state, step, i)
                _mask_tracked(state, step, i)
                for first in range(neighbors.starts[i], neighbors.starts[i + 1], STRIDE):
                    upper_bound = neighbors.upper_bounds[np.uint64(first // STRIDE)] + step.max_bias
                    if upper_bound <= row.second - margin:
                        row.untracked_bound = max(row.untracked_bound, upper_bound)
                        break
                    _rank_stride(state, step, i, neighbors.columns, neighbors.similarities, first, np.int64(STRIDE))
                _unmask_tracked(state, step, i)
            _update_responsibilities(state, step, i)
            _add_neighbor_support(neighbors, step, i, row.row_bias)
        if update_columns(state, window):
            break
