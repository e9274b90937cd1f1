"""The data structures of affinity propagation. `kernels` defines the terms that they store."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kmx.records import Floats, Ints

SQUARED_EUCLIDEAN, EUCLIDEAN, MANHATTAN, PRECOMPUTED = range(4)
STRIDE = 8
"""The number of neighbors read at a time."""
ROW_BATCH_SIZE = 8
"""The number of dense similarity rows computed at a time, to amortize loading the columns."""
CANDIDATE_BATCH_SIZE = 32
"""The number of candidates, the columns with the highest column bias, scanned at a time."""
RESERVED_PAIRS = 6
"""The number of slots per row reserved for pairs with a correction, which must be tracked."""

ROW_DTYPE = np.dtype(
    [
        *[(name, "f8") for name in ("row_bias", "responsibility", "availability", "best", "second")],
        ("untracked_bound", "f8"),  # Upper bound of similarity + column bias over the untracked pairs.
        ("argmax", "u4"),
        ("n_tracked", "i4"),
        ("n_overflowed", "i4"),
        ("changed_at", "i4"),  # The last iteration at which `is_exemplar` changed.
        *[(name, "?") for name in ("is_ranked", "is_exemplar", "is_favored")],
    ],
    align=True,
)
PAIR_DTYPE = np.dtype(
    [("similarity", "f8"), ("correction", "f8"), ("deficit", "f8"), ("column", "u4"), ("chosen_at", "i4")]
)
STATUS_DTYPE = np.dtype(
    [
        ("n_iter", "i8"),
        ("last_change", "i8"),
        ("max_bias", "f8"),
        ("max_rise", "f8"),
        ("is_stable", "?"),
        ("is_full", "?"),
        ("is_overflowing", "?"),
    ],
    align=True,
)
Indices = NDArray[np.uint32]


class SimilaritySource(NamedTuple):
    """The points in `values`, or the similarity matrix if `kind` is PRECOMPUTED."""

    kind: int
    values: Floats
    factors: Floats
    """The factor per row that converts distances to similarities."""


class Columns(NamedTuple):
    """The rows `ids`, laid out as columns of the similarity matrix."""

    ids: Indices
    coordinates: Floats
    """Shape (features, len(ids)); empty for PRECOMPUTED."""


class NeighborLists(NamedTuple):
    """Each row's most similar columns, in approximately descending order, padded to a multiple of STRIDE."""

    starts: Ints
    columns: Indices
    similarities: Floats
    upper_bounds: Floats
    """For each stride, the maximum similarity from that stride to the end of the row."""
    cutoffs: Floats
    """For each row, an upper bound on the similarity of the unlisted columns."""


class MessageState(NamedTuple):
    """The state from which every responsibility and availability can be reconstructed."""

    status: NDArray[Any]
    dampings: Floats
    similarity_scales: Floats
    counts: Ints
    preferences: Floats
    rows: NDArray[Any]
    pairs: NDArray[Any]
    column_biases: Floats
    surpluses: Floats
    """max(0, T(k)) at the last iteration."""
    past_row_biases: Floats
    """Shape (horizon, rows). A ring buffer, since older iterations have decayed below rounding error."""
    past_surpluses: Floats
    past_scales: Floats
    past_weights: Floats
    """The weight of each past iteration in a damped value."""
    support: Floats
    """Shape (blocks, rows): each fixed block's partial sum of Σ max(0, r(i,k))."""
