"""A two-dimensional neighbor embedding for plots.

It optimizes the objective of UMAP (McInnes, Healy and Melville 2018) with the Cauchy kernel (a = b = 1), by negative
sampling from a PCA initialization. One thread and a fixed random stream make it deterministic.
"""

import numpy as np

from kmx.numeric.blas import limit_blas_threads
from kmx.numeric.jit.kernels import kernel
from kmx.numeric.neighbors import find_nearest_neighbors
from kmx.numeric.pca import compute_principal_axes
from kmx.numeric.sampling import sample_evenly
from kmx.records import Floats, Ints

_N_NEIGHBORS = 15
_MAX_COMPONENTS = 50
_MAX_PCA_ROWS = 1_000
_N_EPOCHS = 200
_N_NEGATIVE_SAMPLES = 5
_MAX_GRADIENT = 4.0


def embed_neighbors(X: Floats) -> Floats:
    """Return 2-D points, of shape (n_rows, 2), in which neighboring rows of `X` stay close. `X` needs two rows."""
    centered = X - X.mean(axis=0)
    centered /= abs(centered).max() or 1
    fitted = centered[sample_evenly(np.arange(len(X)), _MAX_PCA_ROWS)]
    with limit_blas_threads():
        scores = centered @ compute_principal_axes(fitted, _MAX_COMPONENTS, "eigh")[0]
        distances, neighbors = find_nearest_neighbors(scores, scores, min(_N_NEIGHBORS + 1, len(X)))
    # The noise separates duplicate rows, whose gradient would be zero.
    points = np.random.RandomState(0).normal(0, 0.01, (len(X), 2))
    points[:, : scores.shape[1]] += np.clip(4 * scores[:, :2] / (scores[:, 0].std() or 1), -12, 12)
    _optimize_layout(points, np.ascontiguousarray(neighbors[:, 1:]), _compute_edge_weights(distances[:, 1:]))
    return points


def _compute_edge_weights(distances: Floats) -> Floats:
    """Return weights that decay exponentially in each row of the sorted `distances` and sum to log2 of their count."""
    offsets = distances - distances[:, :1]
    offsets /= np.maximum(offsets[:, -1:], 1e-30)
    low, high = np.zeros((len(offsets), 1)), np.full((len(offsets), 1), 4.0)
    for _ in range(16):
        bandwidths = (low + high) / 2
        weights = np.exp(-offsets / bandwidths)
        is_too_wide = weights.sum(axis=1, keepdims=True) > np.log2(offsets.shape[1] + 1)
        low, high = np.where(is_too_wide, low, bandwidths), np.where(is_too_wide, bandwidths, high)
    return weights


@kernel
def _optimize_layout(points: Floats, neighbors: Ints, weights: Floats) -> None:
    """Update `points` in place by stochastic gradient descent, visiting each edge in proportion to its weight."""
    n_rows, state = len(points), 1
    for epoch in range(_N_EPOCHS):
        learning_rate = 1 - epoch / _N_EPOCHS
        for i in range(n_rows):
            for edge in range(neighbors.shape[1]):
                if int((epoch + 1) * weights[i, edge]) == int(epoch * weights[i, edge]):
                    continue
                j = neighbors[i, edge]
                dx, dy = points[i, 0] - points[j, 0], points[i, 1] - points[j, 1]
                attraction = learning_rate * 2 / (1 + dx * dx + dy * dy)
                x, y = points[i, 0] - attraction * dx, points[i, 1] - attraction * dy
                points[j, 0] += attraction * dx
                points[j, 1] += attraction * dy
                step_x = step_y = 0.0
                for _ in range(_N_NEGATIVE_SAMPLES):
                    state = (state * 1664525 + 1013904223) & 0xFFFFFFFF
                    other = (state * n_rows) >> 32
                    dx, dy = x - points[other, 0], y - points[other, 1]
                    squared = dx * dx + dy * dy
                    repulsion = 2 / ((0.001 + squared) * (1 + squared)) if other != i else 0.0
                    step_x += min(_MAX_GRADIENT, max(-_MAX_GRADIENT, repulsion * dx))
                    step_y += min(_MAX_GRADIENT, max(-_MAX_GRADIENT, repulsion * dy))
                points[i, 0], points[i, 1] = x + learning_rate * step_x, y + learning_rate * step_y
