"""Input validation and duplicate merging for affinity propagation."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kmx.algorithms._ap.messages import MAX_COMPLETE_ROWS
from kmx.algorithms._ap.quantile import compute_similarity_quantile
from kmx.algorithms._ap.similarities import Similarities, prepare_points, wrap_similarity_matrix
from kmx.errors import KmxError
from kmx.numeric.validation import validate_feature_range
from kmx.records import Floats, Ints

Preference = float | Floats
"""A scalar shared by all rows, or one value per row."""

_MIN_CACHED_FEATURES = 24
"""From this many features, a small input's similarities are faster to cache than to recompute."""
_MAX_DUPLICATE_FRACTION = 0.1
"""Duplicate rows are merged if they exceed this fraction of the rows."""


@dataclass(frozen=True)
class Problem:
    """The similarities of the `representatives`: all rows, or one weighted row per group of duplicates."""

    similarities: Similarities
    input_preference: Preference | None
    representatives: Ints
    positions: Ints
    """For each input row, the index of its representative in `representatives`."""
    first_duplicates: Ints
    """For each representative, the index of the first representative equal to it."""

    @property
    def preference(self) -> Preference | None:
        """The input preference, restricted to the representatives."""
        supplied = self.input_preference
        return supplied[self.representatives] if isinstance(supplied, np.ndarray) else supplied

    def compute_quantile(self, quantile: float) -> float:
        """Return the `quantile` of the off-diagonal similarities."""
        value = compute_similarity_quantile(self.similarities, quantile)
        if value == 0 and self.similarities.weights is not None:
            # Most pairs are duplicates, and with a preference of 0 every other row would be a singleton.
            return compute_similarity_quantile(self.similarities.drop_weights(), quantile)
        return value

    def expand_preference(self, preference_used: Preference) -> Preference:
        """Expand `preference_used` from the representatives to all input rows."""
        if not isinstance(preference_used, np.ndarray):
            return preference_used
        supplied = self.input_preference
        if isinstance(supplied, np.ndarray):
            return supplied + (preference_used - supplied[self.representatives])[self.positions]
        return preference_used[self.positions]


def build_problem(X: Any, affinity: str, preference: object) -> Problem:
    """Validate `preference` and `X` (a dense or CSR matrix if `affinity` is "precomputed"), and merge duplicates."""
    rows = np.arange(X.shape[0])
    supplied = _validate_preference(preference, rows.size)
    if affinity == "precomputed":
        return Problem(wrap_similarity_matrix(X), supplied, rows, rows, rows)
    points = prepare_points(X, affinity)
    if affinity != "manhattan":
        validate_feature_range(points)
    first_duplicates = _find_first_duplicates(points)
    if np.count_nonzero(first_duplicates != rows) <= _MAX_DUPLICATE_FRACTION * rows.size:
        return Problem(_build_point_similarities(points, affinity, None), supplied, rows, rows, first_duplicates)
    # Each group of duplicates is represented by its member with the highest preference.
    order = np.argsort(-supplied, kind="stable") if isinstance(supplied, np.ndarray) else rows
    representatives = np.sort(order[np.unique(first_duplicates[order], return_index=True)[1]])
    positions = np.empty(rows.size, np.int64)
    positions[first_duplicates[representatives]] = np.arange(representatives.size)
    positions = positions[first_duplicates]
    similarities = _build_point_similarities(
        points[representatives], affinity, np.bincount(positions).astype(np.float64)
    )
    return Problem(similarities, supplied, representatives, positions, np.arange(representatives.size))


def _build_point_similarities(points: Floats, affinity: str, weights: Floats | None) -> Similarities:
    similarities = Similarities(points, affinity, weights)
    if len(points) <= MAX_COMPLETE_ROWS and points.shape[1] >= _MIN_CACHED_FEATURES:
        similarities.cache_matrix()
    return similarities


def _validate_preference(preference: object, n: int) -> Preference | None:
    if preference is None:
        return None
    try:
        values = np.array(preference, np.float64)
    except TypeError, ValueError:
        values = np.array(np.nan)
    if not np.isfinite(values).all():
        raise KmxError(f"preference must contain only finite numbers; got {preference!r:.60}.", "Replace other values.")
    if values.shape not in ((), (n,)):
        raise KmxError(
            f"preference must be a scalar or have shape ({n},); got {values.size} values with shape {values.shape}.",
            "Give one number, or one for each row.",
        )
    return values if values.ndim else float(values)


def _find_first_duplicates(points: Floats) -> Ints:
    """Return, for each row of `points`, the index of the first row equal to it."""
    # Adding 0 turns -0 into 0, so that equal rows have equal bytes.
    keys = np.ascontiguousarray(points + 0.0).view(f"V{points.itemsize * points.shape[1]}").ravel()
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first[inverse]
