"""The representation of the rows: their leading principal axes."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from kmx.numeric.jit.kernels import run_tasks
from kmx.numeric.pca import compute_principal_axes
from kmx.records import Floats

type Matrix = Floats | sparse.csr_array

# Values beyond this many units are clipped, so that their squares stay finite.
_MAX_SCALED_VALUE = 1e9
_MAX_EXACT_RANK = 500
_POWER_ITERATIONS = 4
_OVERSAMPLING = 20
_BLOCK_VALUES = 2**17


class Projection(NamedTuple):
    """The map `(X - origin) / unit @ axes`, which keeps the ratios of distances."""

    origin: Floats
    unit: Floats
    axes: Floats

    def scale(self, X: Floats) -> Floats:
        limit = _MAX_SCALED_VALUE * float(self.unit)
        scaled = np.subtract(X, self.origin)
        return np.divide(scaled.clip(-limit, limit, out=scaled), self.unit, out=scaled)

    def transform(self, X: Matrix) -> Floats:
        if isinstance(X, np.ndarray):
            return self.scale(X) @ self.axes
        return (X / self.unit) @ self.axes - self.origin / self.unit @ self.axes

    def transform_blocks(self, X: Matrix) -> Floats:
        """Return `transform(X)`, computed on several threads and without a full-size copy of `X`."""
        if not isinstance(X, np.ndarray):
            return self.transform(X)
        rows, step = np.empty((len(X), self.axes.shape[1])), max(16, _BLOCK_VALUES // X.shape[1])

        def transform_block(index: int) -> None:
            rows[index * step : (index + 1) * step] = self.transform(X[index * step : (index + 1) * step])

        run_tasks(transform_block, -(-len(X) // step), work=len(X) * self.axes.size)
        return rows


def fit_projection(X: Matrix, max_axes: int) -> Projection:
    """Return the projection of `X` onto at most `max_axes` principal axes."""
    if not isinstance(X, np.ndarray):
        unit = float(np.abs(X.data).max(initial=0)) or 1.0
        return Projection(X.mean(axis=0), np.array(unit), _find_axes(X / unit, max_axes))
    # A mean of the central values, since the median itself would disclose one row's value in a saved model.
    central = np.sort(X, axis=0)[max(0, len(X) // 2 - 2) : len(X) // 2 + 3]
    origin = central[0] + (central - central[0]).mean(axis=0)
    radii = np.abs(X - origin).max(axis=1)
    unit = float(np.quantile(radii[radii > 0], 0.9, method="lower")) if radii.any() else 1.0
    projection = Projection(origin, np.array(unit), np.eye(1))
    # Distant rows are shrunk, or they would determine the axes.
    shrunk = projection.scale(X) / (radii.clip(unit, _MAX_SCALED_VALUE * unit) / unit)[:, None]
    return projection._replace(axes=_find_axes(shrunk, max_axes))


def _find_axes(X: Matrix, max_axes: int) -> Floats:
    """Return at most `max_axes` principal axes of `X` as columns, exactly unless it is large or sparse."""
    mean = X.mean(axis=0)
    if isinstance(X, np.ndarray) and min(X.shape) <= _MAX_EXACT_RANK:
        return compute_principal_axes(X - mean, max_axes, "eigh")[0]
    # Subspace iteration (Halko, Martinsson and Tropp 2011). Centering is implicit, to keep `X` sparse.
    scores = np.random.RandomState(0).normal(size=(X.shape[0], max_axes + _OVERSAMPLING))
    for iteration in range(_POWER_ITERATIONS + 1):
        basis = X.T @ np.linalg.qr(scores - scores.mean(axis=0))[0]
        if iteration == _POWER_ITERATIONS:
            basis = np.linalg.qr(basis)[0]
        scores = X @ basis - mean @ basis
    return basis @ compute_principal_axes(scores, max_axes, "eigh")[0]
