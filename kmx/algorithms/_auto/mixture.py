"""Gaussian mixtures, fitted by EM from the partitions of other generators."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property

import numpy as np

from kmx.algorithms._auto.centroids import maximize_products
from kmx.algorithms._auto.partitions import Generator, Partition
from kmx.algorithms._auto.sample import Sample
from kmx.numeric.jit.kernels import kernel
from kmx.records import Floats, Ints

QUADRATIC_AXES = 12
"""Along further axes all components share one variance."""
_MAX_COMPONENTS = 40
_FIT_ROWS, _FIT_ROWS_PER_COMPONENT = 2000, 200
_TOLERANCE = 3e-4


class MixtureGenerator:
    """Mixtures of Gaussians with full covariances, one from each partition of `initializers`."""

    def __init__(self, sample: Sample, initializers: Sequence[Generator]) -> None:
        self._sample, self._initializers = sample, initializers

    @cached_property
    def _features(self) -> Floats:
        return expand_features(self._sample.rows, QUADRATIC_AXES)

    def suggest_counts(self) -> Iterable[int]:
        return ()

    def generate(self, k: int) -> Iterator[Partition]:
        if k <= _MAX_COMPONENTS:
            for initializer in self._initializers:
                for start in initializer.generate(k):
                    coefficients = self._run_em(start.labels, start.k)
                    yield Partition("mixture", maximize_products(self._features, coefficients), coefficients)

    def _run_em(self, labels: Ints, k: int) -> Floats:
        """Return the coefficients of each component's log density, starting from the `k` groups in `labels`."""
        sample, row_count = self._sample, max(_FIT_ROWS, _FIT_ROWS_PER_COMPONENT * k)
        if not np.bincount(labels[:row_count], minlength=k).all():
            row_count = len(labels)
        features, previous = self._features[:row_count], -np.inf
        squares = (sample.rows[:row_count, QUADRATIC_AXES:] ** 2).sum(axis=0)
        responsibilities = np.eye(k)[labels[:row_count]]
        # In many dimensions EM drifts from clusters to a density estimate, so it stops early.
        for _ in range(round(sample.interpolate((30, 7)))):
            coefficients = _estimate_coefficients(responsibilities.T @ features, squares, sample)
            responsibilities = features @ coefficients.T
            likelihood = _apply_softmax(responsibilities)
            if abs(likelihood - previous) < _TOLERANCE:
                break
            previous = likelihood
        return coefficients


def expand_features(rows: Floats, quadratic_axes: int) -> Floats:
    """Return for each of `rows` 1, its values, and the pairwise products of its first `quadratic_axes`."""
    first, second = _list_axis_pairs(min(rows.shape[1], quadratic_axes))
    return np.hstack([np.ones((len(rows), 1)), rows, rows[:, first] * rows[:, second]])


@cache
def _list_axis_pairs(count: int) -> tuple[Ints, Ints]:
    return np.triu_indices(count)


def _estimate_coefficients(sums: Floats, squares: Floats, sample: Sample) -> Floats:
    """Run the M step from each component's `sums` of features and the total `squares` of the further axes."""
    width = sample.rows.shape[1]
    count, sizes = min(width, QUADRATIC_AXES), sums[:, 0] + 1e-9
    centroids = sums[:, 1 : 1 + width] / sizes[:, None]
    means, further = centroids[:, :count], centroids[:, count:]
    first, second = _list_axis_pairs(count)
    scatters = np.empty((len(sums), count, count))
    scatters[:, first, second] = scatters[:, second, first] = sums[:, 1 + width :]
    scatters -= sizes[:, None, None] * means[:, :, None] * means[:, None, :]
    covariances, variance = sample.regularize_covariances(scatters, sizes, 1e-11 * (1 + (means * means).max()))
    precisions = np.linalg.inv(covariances)
    further_variances = np.abs(squares - sizes @ (further * further)) / sizes.sum() + variance + 1e-11
    linear = np.hstack([(precisions @ means[:, :, None])[:, :, 0], further / further_variances])
    constant = np.log(sizes) - ((linear * centroids).sum(axis=1) + np.linalg.slogdet(covariances)[1]) / 2
    return np.hstack([constant[:, None], linear, precisions[:, first, second] * ((first == second) / 2 - 1)])


@kernel
def _apply_softmax(values: Floats) -> float:
    """Normalize the exponentials of each row of `values` in place, and return the mean log of their sums."""
    likelihood = 0.0
    for i in range(len(values)):
        peak, total = -np.inf, 0.0
        for j in range(values.shape[1]):
            peak = max(peak, values[i, j])
        for j in range(values.shape[1]):
            excess = values[i, j] - peak
            values[i, j] = 1.0 if excess == 0 else np.exp(excess) if excess > -10 else 0.0
            total += values[i, j]
        likelihood += peak
        if total > 1:
            likelihood += np.log(total)
            for j in range(values.shape[1]):
                values[i, j] *= 1 / total
    return likelihood / len(values)
