"""The k-nearest-neighbor graph of the sample."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from kmx.numeric.neighbors import find_nearest_neighbors
from kmx.records import Floats, Ints

CORE_NEIGHBOR = 5
"""The neighbor whose distance is a row's core distance, as in HDBSCAN."""
_FULL_DEGREE_ROWS = 460
_MIN_DISTANCE = 1e-12
_NEGLIGIBLE_VARIANCE = 0.01


@dataclass(frozen=True, eq=False)
class Graph:
    """At least three `rows`, with the ascending `distances` to their `neighbors`."""

    rows: Floats
    distances: Floats
    neighbors: Ints

    @classmethod
    def build(cls, rows: Floats, max_neighbors: int) -> Self:
        # The neighborhood must be smaller than a cluster, and small tables have small clusters.
        count = min(max(2, int(max_neighbors * min(1, np.sqrt(len(rows) / _FULL_DEGREE_ROWS)))), len(rows) - 1)
        return cls(rows, *_find_other_rows(rows, rows, count))

    def select_rows(self, is_selected: NDArray[np.bool_]) -> Self:
        """Return the graph of the rows in `is_selected`, searching again only for rows that lose a neighbor."""
        rows, distances, neighbors = self.rows[is_selected], self.distances[is_selected], self.neighbors[is_selected]
        is_stale = ~is_selected[neighbors].all(axis=1)
        neighbors = (is_selected.cumsum() - 1)[neighbors]
        distances[is_stale], neighbors[is_stale] = _find_other_rows(rows[is_stale], rows, neighbors.shape[1])
        return type(self)(rows, distances, neighbors)

    @cached_property
    def core_distances(self) -> Floats:
        return self.distances[:, :CORE_NEIGHBOR][:, -1].copy()

    @cached_property
    def radii(self) -> Floats:
        """The distance from each row to its last neighbor."""
        return self.distances[:, -1].copy()

    @cached_property
    def dimension(self) -> float:
        """The effective dimension, from the growth of neighbor distances (Levina and Bickel 2004)."""
        # The median is robust to near-duplicates, whose first distances are far too small.
        estimate = 1 / max(float(np.median(np.log(self.distances[:, -1:] / self.distances[:, :-1]).mean(axis=1))), 1e-3)
        # Small noise in further axes raises the estimate, but not the count of axes that hold nearly all the variance.
        variances = np.sort(self.rows.var(axis=0))
        return min(estimate, max(2, int((variances.cumsum() > _NEGLIGIBLE_VARIANCE * variances.sum()).sum())))

    @cached_property
    def affinities(self) -> Floats:
        """UMAP's edge weights (McInnes, Healy and Melville 2018), which favor the nearest neighbors."""
        excess = self.distances - self.distances[:, :1]
        floors, target = 1e-3 * self.radii[:, None], np.log2(excess.shape[1] + 1)
        bandwidths = excess.mean(axis=1, keepdims=True) + floors
        for _ in range(6):
            affinities = np.exp(-excess / bandwidths)
            bandwidths = np.maximum(bandwidths * target / affinities.sum(axis=1, keepdims=True), floors)
        return affinities + 1e-9

    @cached_property
    def adjacency(self) -> csr_array:
        """The symmetric matrix of `affinities`."""
        row_count, count = self.neighbors.shape
        parts = self.affinities.ravel(), self.neighbors.ravel(), np.arange(row_count + 1) * count
        directed = csr_array(parts, (row_count, row_count))
        return directed + directed.T

    @cached_property
    def density_weights(self) -> Floats:
        """Edge weights that grow with the density and vanish for an edge that is long for either end."""
        scales = self.distances[:, :10].mean(axis=1)
        own, other = scales[:, None], scales[self.neighbors]
        lengths = np.minimum(self.distances / np.minimum(own, other), 10)
        return np.exp(-lengths * lengths) / np.maximum(own, other) ** 2


def _find_other_rows(queries: Floats, rows: Floats, count: int) -> tuple[Floats, Ints]:
    """Return the `count` nearest neighbors of `queries`, which are among `rows`, without the query itself."""
    distances, neighbors = find_nearest_neighbors(queries, rows, count + 1)
    return distances[:, 1:] + _MIN_DISTANCE, neighbors[:, 1:].astype(np.int64)
