"""The rule that gives any row a cluster once the sample is partitioned."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from kmx.algorithms._auto.centroids import maximize_products
from kmx.algorithms._auto.mixture import expand_features
from kmx.algorithms._auto.partitions import Partition
from kmx.algorithms._auto.projection import Matrix, Projection
from kmx.algorithms._auto.sample import Sample
from kmx.numeric.bisection import compute_centroids
from kmx.numeric.blas import limit_blas_threads
from kmx.numeric.jit.kernels import run_tasks
from kmx.numeric.neighbors import find_nearest_neighbors
from kmx.numeric.outliers import compute_outer_fence
from kmx.numeric.sampling import group_by_cluster
from kmx.records import Floats, Ints

_BLOCK_VALUES = 2**18
_RADIUS_FACTOR = 2.0


@dataclass(eq=False)
class AutoPredictor:
    """Maps a row to a prototype: a cluster mean selected by `coefficients`, or else the nearest sampled row."""

    origin: Floats
    scale: Floats
    axes: Floats
    coefficients: Floats
    prototypes: Floats
    labels: Ints
    """The cluster of each prototype."""
    outlier_radii: Floats
    """A row at a greater distance from its prototype is an outlier."""

    def __post_init__(self) -> None:
        n_prototypes = len(self.prototypes)
        if self.coefficients.size:
            shape = n_prototypes, expand_features(self.prototypes[:1], self._quadratic_axes).shape[1]
            if self.coefficients.shape != shape:
                raise ValueError(f"'weights' has shape {self.coefficients.shape}; expected {shape}")
        if not (self.scale > 0 and 0 <= self.labels.min() <= self.labels.max() < n_prototypes):
            raise ValueError(f"'unit' must be positive and 'clusters' must be from 0 to {n_prototypes - 1}")

    @classmethod
    def from_partition(cls, sample: Sample, partition: Partition) -> Self:
        rows, labels, k = sample.rows, partition.labels, partition.k
        members = group_by_cluster(np.arange(len(rows)), labels, k)
        if partition.coefficients is None:
            core = sample.graph.core_distances
            radii = np.array([_RADIUS_FACTOR * _get_quantiles(core[indices], 0.9) for indices in members])
            return cls(*sample.projection, np.empty((0, 0)), rows, labels, radii[labels])
        centroids = compute_centroids(rows, labels, k)
        distances = np.linalg.norm(rows - centroids[labels], axis=1)
        low, high, extreme = np.array([_get_quantiles(distances[one], [0.25, 0.75, 0.99]) for one in members]).T
        # One quantization step does not make an outlier if other rows of the cluster take it.
        one_step = np.minimum(extreme, high + np.sqrt(12 * sample.jitter_covariance.diagonal().max()))
        radii = np.maximum(compute_outer_fence(low, high), one_step) + 1e-9
        return cls(*sample.projection, partition.coefficients, centroids, np.arange(k), radii)

    @property
    def _quadratic_axes(self) -> int:
        """The number of axes whose pairwise products `coefficients` covers."""
        return int(np.sqrt(2 * max(0, self.coefficients.shape[-1] - 1 - self.prototypes.shape[1])))

    def predict_validated(self, X: Matrix) -> Ints:
        with limit_blas_threads():
            return self.labels[self.find_prototypes(self._project_rows(X))]

    def is_unusual(self, X: Matrix) -> NDArray[np.bool_]:
        with limit_blas_threads():
            rows = self._project_rows(X)
            return self.find_outliers(rows, self.find_prototypes(rows))

    def _project_rows(self, X: Matrix) -> Floats:
        return Projection(self.origin, self.scale, self.axes).transform_blocks(X)

    def find_prototypes(self, rows: Floats) -> Ints:
        """Return the index of the prototype of each of the projected `rows`."""
        if not self.coefficients.size:
            return find_nearest_neighbors(rows, self.prototypes, 1)[1][:, 0]
        step, indices = max(64, _BLOCK_VALUES // max(*self.coefficients.shape, 16)), np.empty(len(rows), np.int64)

        def predict_block(index: int) -> None:
            block = slice(index * step, (index + 1) * step)
            indices[block] = maximize_products(expand_features(rows[block], self._quadratic_axes), self.coefficients)

        run_tasks(predict_block, -(-len(rows) // step), work=len(rows) * self.coefficients.size)
        return indices

    def find_outliers(self, rows: Floats, indices: Ints) -> NDArray[np.bool_]:
        """Return which projected `rows` lie beyond the radius of their prototype, whose `indices` are given."""
        offsets = self.prototypes[indices]
        offsets -= rows
        return np.einsum("ij,ij->i", offsets, offsets) > self.outlier_radii[indices] ** 2


def _get_quantiles(values: Floats, levels: float | list[float]) -> Floats:
    return np.sort(values)[(np.array(levels) * (len(values) - 1)).astype(int)]
