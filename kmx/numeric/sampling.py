"""Deterministic sampling by row hash, which is invariant to permutations of rows and columns."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from kmx.records import Floats, Ints

_BLOCK_ROWS, _BLOCK_VALUES = 2**12, 2**17
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


def _iterate_bit_patterns(X: Floats, columns: Ints) -> Iterator[tuple[slice, Ints, NDArray[np.uint64]]]:
    """Yield cache-sized blocks of `columns` of `X`: their rows, their columns and their transposed bit patterns."""
    for start in range(0, len(X), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        step = _BLOCK_VALUES // len(X[rows])
        for first in range(0, len(columns), step):
            chosen = columns[first : first + step]
            # Zero and NaN each have several bit patterns.
            values = np.add(X[rows, chosen].T, 0.0, dtype=float, order="C")
            values[np.isnan(values)] = np.inf
            yield rows, chosen, values.view(np.uint64)


def compute_column_order(X: Floats) -> Ints:
    """Return the column indices of `X`, stably sorted by a checksum of their values."""
    checksums = np.zeros(X.shape[1], dtype=np.uint64)
    for _, chosen, bits in _iterate_bit_patterns(X, np.arange(X.shape[1])):
        # Round numbers differ only in their high bits, which would overflow.
        checksums[chosen] += (bits ^ (bits >> np.uint64(32))).sum(axis=1)
    return checksums.argsort(kind="stable")


def hash_rows(X: Floats, seed: int = 0, columns: Ints | None = None) -> NDArray[np.uint64]:
    """Return a 64-bit hash of `columns` in each row of `X`. Saved models store these, so they must not change."""
    hashes = np.full(len(X), seed, dtype=np.uint64)
    for rows, _, bits in _iterate_bit_patterns(X, np.arange(X.shape[1]) if columns is None else columns):
        block_hashes = hashes[rows]
        for column_bits in bits:
            block_hashes ^= column_bits
            block_hashes *= _GOLDEN_RATIO
            block_hashes ^= block_hashes >> np.uint64(29)
    return hashes


def compute_row_order(X: Floats, seed: int = 0) -> Ints:
    """Return the row indices of `X` sorted by hash: a pseudorandom order in which duplicates are adjacent."""
    return hash_rows(X, seed, compute_column_order(X)).argsort()


def sample_by_hash(X: Floats, max_rows: int, seed: int = 0) -> Ints:
    """Return up to `max_rows` shuffled row indices of `X`. `seed` has no effect if all rows are returned."""
    indices = sample_evenly(compute_row_order(X, seed if len(X) > max_rows else 0), max_rows)
    return indices[np.random.RandomState(0).permutation(len(indices))]


def sample_evenly(indices: Ints, max_rows: int) -> Ints:
    """Return a systematic sample of at most `max_rows` of `indices`; runs of duplicates keep their proportion."""
    return indices if len(indices) <= max_rows else indices[np.arange(max_rows) * len(indices) // max_rows]


def sample_stratified(strata: Sequence[Ints], n_rows: int, min_per_stratum: int) -> list[Ints]:
    """Return a systematic sample of the indices in each of `strata`.

    `n_rows` is allocated in proportion to stratum size, and each allocation is then raised to `min_per_stratum`.
    """
    total = max(1, sum(map(len, strata)))
    return [sample_evenly(indices, max(min_per_stratum, len(indices) * n_rows // total)) for indices in strata]


def group_by_cluster(indices: Ints, labels: Ints, n_clusters: int) -> list[Ints]:
    """Split `indices` by their entry in `labels`, preserving order and dropping outliers."""
    keys = labels[indices]
    # NumPy sorts short integers by radix, in linear time.
    order = np.argsort(keys.astype(np.min_scalar_type(-n_clusters - 1)), kind="stable")
    ends = np.bincount(keys + 1, minlength=n_clusters + 1).cumsum()
    return np.split(indices[order], ends[:-1])[1:]
