"""The exact quantile of the similarities between distinct rows, computed without storing them all."""

import numpy as np

from kmx.algorithms._ap.similarities import Similarities, SparseSimilarities
from kmx.records import Floats, Ints

_MAX_DIRECT_ROWS = 400
_NO_COUNTS = np.empty(0)


def compute_similarity_quantile(similarities: Similarities, quantile: float) -> float:
    """Return the `quantile` of the finite off-diagonal `similarities` as NumPy defines it; 0 if there are none."""
    if isinstance(similarities, SparseSimilarities):
        return _select_quantile(similarities.edge_values.copy(), quantile)
    if similarities.n <= _MAX_DIRECT_ROWS and similarities.weights is None:
        block = similarities.compute_block(np.arange(similarities.n), similarities.all_columns)
        block.flat[:: similarities.n + 1] = -np.inf
        return _select_quantile(block.ravel(), quantile)
    # A sample brackets the quantile and one pass collects the values inside. A miss widens the bracket.
    sample = _sample_similarities(similarities)
    margin = 4.5 / max(sample.size, 1) ** 0.5
    while True:
        first, last = int((quantile - margin) * sample.size), int((quantile + margin) * sample.size)
        low = sample[first] if first > 0 else -np.inf
        high = sample[last] if last < sample.size else np.inf
        if (value := _find_quantile_in_range(similarities, quantile, low, high)) is not None:
            return value
        margin *= 4


def _select_quantile(values: Floats, quantile: float) -> float:
    """Return the `quantile` of the finite `values`, which are partitioned in place."""
    n_finite = np.count_nonzero(values > -np.inf)
    if not n_finite:
        return 0.0
    position = quantile * (n_finite - 1)
    rank = values.size - n_finite + int(position)
    values.partition(rank)
    upper = values[min(rank + 1, values.size - 1) :].min()
    return float(values[rank] + (upper - values[rank]) * (position % 1))


def _sample_similarities(similarities: Similarities) -> Floats:
    """Return the sorted `similarities` of random pairs, drawn in small blocks so that rows are sampled evenly."""
    n, side = similarities.n, 16
    n_blocks = int(n ** (4 / 3) / side**2 / 2) + 8
    ends = np.cumsum(np.ones(n) if similarities.weights is None else similarities.weights)
    draws = np.random.PCG64(0).random_raw((n_blocks, 2, side)) % np.uint64(ends[-1])
    parts = []
    for rows, ids in np.searchsorted(ends, draws, side="right"):
        parts.append(similarities.compute_block(rows, similarities.select_columns(ids)))
    sample = np.sort(parts, axis=None)
    return sample[sample > -np.inf]


def _find_quantile_in_range(similarities: Similarities, quantile: float, low: float, high: float) -> float | None:
    """Return the `quantile` of `similarities` if it lies in [`low`, `high`], or else None."""
    all_columns, weights, is_matrix = similarities.all_columns, similarities.weights, similarities.is_matrix

    def count_block(rows: Ints) -> tuple[Floats, Floats, Floats]:
        # Similarities of points are symmetric, so the upper triangle is counted twice.
        start = 0 if is_matrix else int(rows[0])
        block = similarities.compute_block(rows, all_columns, start)
        if is_matrix:
            block[rows - rows[0], rows] = -np.inf
        else:
            block[:, : rows.size][rows[:, None] >= rows] = -np.inf
        counts = None if weights is None else weights[rows, None] * weights[start:]
        return _count_by_range(block, counts, low, high)

    parts = similarities.map_row_blocks(count_block, similarities.n)
    if weights is not None:
        parts.append(_count_by_range(np.zeros(1), np.array([(weights * (weights - 1) / 2).sum()]), low, high))
    repeats = 1 if is_matrix else 2
    total, from_low, above_low, from_high, above_high = repeats * np.sum([part[0] for part in parts], axis=0)
    if total == 0:
        return 0.0
    position = quantile * (total - 1)
    ranks = np.array([int(position), min(int(position) + 1, total - 1)])
    if ranks[0] < total - from_low or ranks[1] >= total - above_high:
        return None
    between = np.concatenate([part[1] for part in parts])
    offsets = (ranks - (total - above_low)) // repeats
    if weights is None:
        between.sort()
        indices = offsets.astype(np.int64)
    else:
        order = np.argsort(between)
        between, ends = between[order], np.cumsum(np.concatenate([part[2] for part in parts])[order])
        indices = np.searchsorted(ends, offsets, side="right")
    lower, upper = (
        low if offset < 0 else high if rank >= total - from_high else between[index]
        for rank, offset, index in zip(ranks, offsets, indices, strict=True)
    )
    return float(lower + (upper - lower) * (position - ranks[0]))


def _count_by_range(values: Floats, counts: Floats | None, low: float, high: float) -> tuple[Floats, Floats, Floats]:
    """Count the `values` that are finite, ≥ `low`, > `low`, ≥ `high` and > `high`, weighted by `counts`.

    Also return the values strictly between the bounds, and their weights.
    """
    finite = values > -np.inf
    masks = [finite, values >= low if low > -np.inf else finite, values > low, values >= high, values > high]
    between = masks[2] > masks[3]
    if counts is None:
        return np.array([np.count_nonzero(mask) for mask in masks]), values[between], _NO_COUNTS
    return np.array([counts[mask].sum() for mask in masks]), values[between], counts[between]
