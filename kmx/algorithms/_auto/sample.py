"""The sample on which `AutoCluster` decides: its projection and its neighbor graphs."""

from functools import cached_property

import numpy as np

from kmx.algorithms._auto.graph import Graph
from kmx.algorithms._auto.projection import Matrix, fit_projection
from kmx.algorithms._auto.sampling import hash_matrix_rows
from kmx.algorithms._auto.settings import SETTINGS
from kmx.numeric.jitter import compute_jitter
from kmx.numeric.sampling import compute_column_order
from kmx.records import Floats, Ints

# In more columns, the sum of their quantization errors has no empty intervals.
_MAX_DEQUANTIZED_COLUMNS = 200
_LEADING_AXES = 16
_MAX_PROJECTION_ROWS = 5_000
_MAX_TWO_VIEW_ROWS = 10_000
_MIN_PLANAR_DIMENSION, _MIN_CURVE_ROWS = 1.7, 150
_OUTLIER_NEIGHBOR = 7
"""In a group too small to be a cluster, this neighbor lies outside the group."""


class Sample:
    """At least three shuffled rows of `X`, without outliers unless fewer than `min_distinct` would remain.

    `rows` holds their projections, `graph.rows` those after dequantization, and `indices` their rows in `X`.
    """

    def __init__(self, X: Matrix, min_distinct: int = 1, max_axes: int = SETTINGS.max_axes[0]) -> None:
        jitter = None
        if isinstance(X, np.ndarray):
            # Rounding errors and the jitter must not depend on the order of the columns.
            order = compute_column_order(X)
            X, inverse = X.take(order, axis=1), order.argsort()
            projection = fit_projection(X[:_MAX_PROJECTION_ROWS], max_axes)
            self.projection = projection._replace(origin=projection.origin[inverse], axes=projection.axes[inverse])
            if X.shape[1] <= _MAX_DEQUANTIZED_COLUMNS:
                jitter = compute_jitter(projection.scale(X))
        else:
            projection = self.projection = fit_projection(X, max_axes)
        rows, axes = projection.transform(X), projection.axes
        _, firsts, copies = np.unique(hash_matrix_rows(X), return_index=True, return_inverse=True)
        # Distances are divided by each other, so duplicates that get no jitter must differ too.
        offsets = 1e-7 * np.random.RandomState(0).normal(size=rows.shape) * (np.bincount(copies)[copies, None] > 1)
        self.jitter_covariance = np.zeros((axes.shape[1],) * 2)
        if jitter is not None:
            offsets += jitter @ axes
            self.jitter_covariance = (axes.T * jitter.var(axis=0)) @ axes
        graph = Graph.build(rows + offsets, SETTINGS.max_neighbors[0])
        self.graph, self.indices = _remove_outliers(graph, copies, min_distinct)
        self.rows = rows[firsts[copies[self.indices]]]
        _, firsts, copies = np.unique(copies[self.indices], return_index=True, return_inverse=True)
        self.first_copies: Ints = firsts[copies]
        """For each row, the index of the first that equals it."""
        self.distinct_count = len(firsts)
        self.leading_rows = np.ascontiguousarray(self.graph.rows[:, :_LEADING_AXES])
        self._blend = float(np.interp(self.graph.dimension, SETTINGS.dimension_range, (0, 1)))

    def interpolate[T: (float, Floats)](self, pair: tuple[T, T]) -> T:
        """Return the value of `pair`, which is (low dimension, high dimension), at the effective dimension."""
        return pair[0] + self._blend * (pair[1] - pair[0])

    @property
    def is_low_dimensional(self) -> bool:
        return self._blend < 0.5

    @property
    def is_thin(self) -> bool:
        """Whether the rows lie along lines or curves."""
        return self.graph.dimension < _MIN_PLANAR_DIMENSION

    @property
    def is_curved(self) -> bool:
        """Whether the rows are thin and yet spread over a second axis, as no unimodal distribution is."""
        deviations = np.append(self.graph.rows.std(axis=0), 0)
        return self.is_thin and len(self.rows) >= _MIN_CURVE_ROWS and bool(deviations[1] > deviations[0] / 2)

    @cached_property
    def graphs(self) -> list[Graph]:
        """`graph` and, in many dimensions, the graph of a second view in which no few axes dominate."""
        if self.is_low_dimensional or len(self.rows) > _MAX_TWO_VIEW_ROWS:
            return [self.graph]
        deviations = self.graph.rows.std(axis=0)
        rows = (self.graph.rows - self.graph.rows.mean(axis=0)) / np.sqrt(deviations + 0.02 * deviations.max())
        return [self.graph, Graph.build(rows, SETTINGS.max_neighbors[1])]

    def count_prior_rows(self, axis_count: int) -> float:
        """Return the weight, in rows, of the pooled covariance in a cluster's covariance along `axis_count` axes."""
        return self.interpolate((0.1, float(axis_count**2)))

    def regularize_covariances(self, scatters: Floats, sizes: Floats, floor: float) -> tuple[Floats, float]:
        """Return covariances from the `scatters` of clusters of these `sizes`, and their pooled mean variance.

        Each is shrunk toward the pooled covariance, the more so the more parameters it has, and gains the
        variance that quantization hides and the variance `floor`.
        """
        count = scatters.shape[1]
        pooled = scatters.sum(axis=0) / sizes.sum()
        prior_rows, variance = self.count_prior_rows(count), float(pooled.trace()) / count
        floor += self.interpolate((0, 0.03)) * variance
        ridge = self.jitter_covariance[:count, :count] + floor * np.eye(count)
        return (scatters + prior_rows * pooled) / (sizes + prior_rows)[:, None, None] + ridge, variance


def _remove_outliers(graph: Graph, copies: Ints, min_distinct: int) -> tuple[Graph, Ints]:
    """Return `graph` without the rows that lie far more sparsely than their neighbors, and the indices of the rest.

    Equal rows have equal `copies`, and at least `min_distinct` different ones are kept. The second pass finds the
    outliers whose neighbors were outliers too.
    """
    indices = np.arange(len(copies))
    for _ in range(2):
        radii = graph.distances[:, :_OUTLIER_NEIGHBOR][:, -1]
        is_inlier = radii <= SETTINGS.outlier_factor * np.median(radii[graph.neighbors], axis=1)
        distinct_count = len(np.unique(copies[indices[is_inlier]]))
        if is_inlier.all() or distinct_count < max(min_distinct, graph.neighbors.shape[1] + 1):
            break
        graph, indices = graph.select_rows(is_inlier), indices[is_inlier]
    return graph, indices
