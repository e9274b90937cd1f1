"""Estimation of each feature's quantization step. Only ratios of differences are used, so units and offsets cancel."""

import numpy as np
from numpy.typing import NDArray

from kmx.records import Floats, Ints

_MIN_ROWS_PER_LEVEL = 4
"""A feature counts as quantized if it has at least this many rows per distinct value."""
STEP_RTOL = 0.05
"""The relative tolerance for equal steps, because thirds or z-scores are often stored with few digits."""
_N_CANDIDATE_STEPS = 5
_MIN_CONSECUTIVE_SPIKES = 4
_MIN_HEAPING_Z = 2.5
"""The z-score by which round values must be more frequent than their neighbors."""
_MAX_INDICATOR_LEVELS = 3
_UNIFORM_WIDTH = 12**0.5
"""The width of a uniform distribution, in standard deviations."""
_MIN_CORRELATION_Z = 8.0
"""The z-score above which features count as correlated."""
_MAX_TESTED_FEATURES = 100


def estimate_quantization_steps(X: Floats, distinct_rows: Floats | None) -> Floats:
    """Return the width of the uniform noise that dequantizes each feature of `X`; 0 for a continuous feature.

    `distinct_rows` holds the distinct rows of `X` if they are so few that each may be a cluster, and is otherwise None.
    """
    sorted_values = np.sort(X.T, axis=1)
    differences = np.diff(sorted_values, axis=1)
    n_levels = 1 + np.count_nonzero(differences, axis=1)
    steps, varying = np.zeros(X.shape[1]), n_levels > 1
    for column in np.flatnonzero(varying & (_MIN_ROWS_PER_LEVEL * n_levels <= len(X))):
        steps[column] = np.quantile(differences[column, differences[column] > 0], 0.5, method="lower")
    for column in np.flatnonzero((n_levels > _MIN_CONSECUTIVE_SPIKES) & (n_levels < len(X))):
        steps[column] = max(
            steps[column], _estimate_heaping_step(*np.unique(sorted_values[column], return_counts=True))
        )
    if not steps.any():
        return steps
    deviations = (X - X[0]).std(axis=0)
    # The noise must not exceed the standard deviation of a nearly constant feature.
    capped = np.minimum(steps, _UNIFORM_WIDTH * deviations)
    if varying.sum() > 1:
        # Two or three levels that are further apart than any other feature's range are clusters, not a lattice.
        second_widest = np.sort(np.maximum(capped, 2 * deviations))[-2]
        capped[n_levels <= _MAX_INDICATOR_LEVELS] = np.minimum(capped[n_levels <= _MAX_INDICATOR_LEVELS], second_widest)
    if distinct_rows is not None and not _is_lattice(distinct_rows, steps):
        capped[:] = 0.0
    # The cap preserves gaps between clusters, and uncorrelated features have no clusters.
    if (capped < steps).any() and _are_features_uncorrelated(X[:, varying], steps[varying]):
        return steps
    return capped


def _estimate_heaping_step(values: Floats, counts: Ints) -> float:
    """Return the coarser step to which some `values` were rounded, such as ages to multiples of 5, or 0."""
    mode, *others = values[np.argsort(-counts, kind="stable")[: 1 + _N_CANDIDATE_STEPS]]
    for step in np.unique(np.abs(np.array(others) - mode)).tolist():
        positions = (values - mode) / step
        if _has_heaping(positions, counts, np.abs(positions - positions.round()) < STEP_RTOL / 5):
            return step
    return 0.0


def _has_heaping(positions: Floats, counts: Ints, is_round: NDArray[np.bool_]) -> bool:
    """Return whether several consecutive `is_round` values have higher `counts` than the adjacent other values."""
    others = counts[~is_round]
    # Equally spaced tight clusters have no values midway. The limit is below 0.25 so that rounding cannot decide.
    if not (np.abs(positions[~is_round] % 1 - 0.5) < 0.24).any():
        return False
    padded, n_preceding = np.concatenate([[0], others, [0]]), np.cumsum(~is_round)[is_round]
    round_counts, adjacent_counts = counts[is_round], np.maximum(padded[n_preceding], padded[n_preceding + 1])
    spikes = positions[is_round][round_counts - adjacent_counts > np.sqrt(round_counts + adjacent_counts) / 2].round()
    last = _MIN_CONSECUTIVE_SPIKES - 1
    is_consecutive = spikes[last:] - spikes[: max(0, len(spikes) - last)] == last
    # Exclude the mode, which is a spike in any distribution.
    excess = (round_counts - adjacent_counts).sum() - (round_counts - adjacent_counts).max()
    total = (round_counts + adjacent_counts).sum() - round_counts.max()
    return bool(is_consecutive.any() and excess > _MIN_HEAPING_Z * np.sqrt(total))


def _is_lattice(distinct: Floats, steps: Floats) -> bool:
    """Return whether `distinct` has over three rows, most of them one step in one feature from another row."""
    offsets = np.abs(distinct[:, None] - distinct)
    is_step = np.abs(offsets - steps) < STEP_RTOL * steps
    adjacent = is_step.any(axis=2) & (np.count_nonzero(offsets, axis=2) == 1)
    return len(distinct) > _MAX_INDICATOR_LEVELS and bool(2 * adjacent.any(axis=1).sum() > len(distinct))


def _are_features_uncorrelated(X: Floats, steps: Floats) -> bool:
    """Return whether `X` has several features, all with nonzero `steps` and jointly not significantly correlated."""
    if len(steps) < 2 or not steps.all():
        return False
    positions = ((X - X[0]) / steps)[:, np.argsort(-steps, kind="stable")[:_MAX_TESTED_FEATURES]]
    # Each term is approximately chi-squared with one degree of freedom.
    terms = len(X) * np.corrcoef(positions.T)[np.triu_indices(positions.shape[1], 1)] ** 2
    return bool(terms.sum() < len(terms) + _MIN_CORRELATION_Z * np.sqrt(2 * len(terms)))
