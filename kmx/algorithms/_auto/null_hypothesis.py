"""The test against a single cluster."""

import numpy as np

from kmx.algorithms._auto.projection import Matrix
from kmx.algorithms._auto.sample import Sample
from kmx.algorithms._auto.settings import SETTINGS
from kmx.numeric.hypothesis_tests import (
    compute_independence_p_values,
    compute_normality_p_value,
    compute_unimodality_p_values,
)
from kmx.numeric.jitter import compute_jitter
from kmx.numeric.sampling import compute_column_order

_MAX_TESTED_ROWS, _MAX_TESTED_COLUMNS = 4000, 100
_TESTED_AXES = 3
_MIN_ROWS_PER_AXIS = 15


def is_unimodal(X: Matrix, sample: Sample) -> bool:
    """Return whether the rows `X`, from which `sample` was made, could be one unimodal distribution.

    No column, leading axis or radius may have two modes, and the columns must be jointly Gaussian or independent.
    Curves can have the moments of a Gaussian, so they are excluded first.
    """
    if sample.is_curved:
        return False
    X, level = X[sample.indices[:_MAX_TESTED_ROWS]], SETTINGS.significance_level
    is_wide = _MIN_ROWS_PER_AXIS * min(X.shape[1], SETTINGS.max_axes[0]) > X.shape[0]
    if isinstance(X, np.ndarray):
        X = sample.projection.scale(X).take(compute_column_order(X), axis=1)
        columns = X[:, np.argsort(-X.var(axis=0).round(12), kind="stable")[:_MAX_TESTED_COLUMNS]]
    else:
        columns = X[:, np.argsort(-(X != 0).sum(axis=0), kind="stable")[:_MAX_TESTED_COLUMNS]].toarray()
    columns = columns[:, np.ptp(columns, axis=0) > 0]
    dequantized, components = columns + compute_jitter(columns), sample.graph.rows[:_MAX_TESTED_ROWS]
    # With few rows for its principal axes, some Gaussian fits any table.
    is_gaussian = not is_wide and compute_normality_p_value(dequantized, components) > level
    if not is_gaussian and compute_independence_p_values(columns).min(initial=1) * columns.shape[1] < level:
        return False
    leading = components[:, :_TESTED_AXES]
    # Concentric rings have one mode in every direction, but several in the distance from their center.
    radii = np.linalg.norm(leading - leading.mean(axis=0), axis=1, keepdims=True)
    p_values = compute_unimodality_p_values(np.hstack([dequantized, leading, radii]))
    return bool(p_values.min() * len(p_values) > level)
