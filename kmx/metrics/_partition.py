"""Points and their clusters, with the statistics that the internal metrics share."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kmx.metrics._silhouette import compute_cosine_silhouettes, compute_euclidean_silhouettes
from kmx.metrics._validation import UndefinedMetricError, renumber_labels, validate_finite
from kmx.numeric.jit.kernels import kernel, run_ranges
from kmx.records import Floats, Ints

# Differences between rows within these bounds can be squared and summed in float64.
_MIN_DIFFERENCE, _MAX_DIFFERENCE = 2.0**-440, 2.0**440


def rescale_points(X: Floats) -> tuple[Floats, int]:
    """Return `X` times a power of two at which squared distances fit in float64, and the exponent of that power."""
    sample = X[:: len(X) // 16 + 1]
    with np.errstate(over="ignore", invalid="ignore"):
        differences = abs(sample[1:] - sample[:-1]).max(axis=1)
        min_difference = min(filter(None, differences.tolist()), default=np.inf)
        if _MIN_DIFFERENCE < min_difference < np.inf and np.vdot(X, X) < _MAX_DIFFERENCE**2:
            return X, 0
    # On the fast path above, the finite sum of squares already implies this.
    validate_finite(X)
    # A constant column adds nothing to any distance, and could overflow.
    varying = np.where(X.min(axis=0) < X.max(axis=0), X, 0.0)
    exponent = math.frexp(_MAX_DIFFERENCE)[1] - math.frexp(abs(varying).max())[1]
    if math.log2(min_difference) + exponent < math.log2(_MIN_DIFFERENCE):
        raise UndefinedMetricError("The values span too many orders of magnitude to square.")
    # Constant columns are kept unless they would overflow, since the cosine distance depends on them.
    is_representable = np.frexp(X[0])[1] + exponent <= math.frexp(_MAX_DIFFERENCE)[1]
    return np.ldexp(np.where(is_representable, X, varying), exponent), exponent


class Moments(NamedTuple):
    """Per-cluster moments. The mean is `anchors + offsets`, stored separately to keep precision far from zero."""

    anchors: Floats
    """One row of the cluster."""
    offsets: Floats
    squares: Floats
    """The sum of squared distances to the mean."""
    distances: Floats
    """The sum of Euclidean distances to the mean."""


class Separation(NamedTuple):
    """Per-cluster statistics of the distances between cluster means."""

    distance_sums: Floats
    """The sum of distances to the other means."""
    max_ratios: Floats
    """The maximum Davies-Bouldin ratio: the scatter of two clusters, summed, over the distance between their means."""


class Partition:
    """Points and their `labels`, without outliers. `X` is the data times 2 to the power `exponent`."""

    def __init__(self, X: Floats, labels: Ints, exponent: int = 0) -> None:
        # Read-only, so that one compiled kernel serves writable and read-only input.
        self.X = X.view()
        self.X.flags.writeable = False
        self.labels, self.exponent = labels, exponent
        self.codes, self.sizes = renumber_labels(labels)

    def validate_cluster_count(self, *, allow_singletons: bool = False) -> None:
        if len(self.sizes) == 1:
            raise UndefinedMetricError("There is only one cluster.")
        if len(self.sizes) == len(self.X) and not allow_singletons:
            raise UndefinedMetricError("Every row is a cluster of its own.")

    def sample_rows(self, n_rows: int, seed: int = 0) -> Partition:
        if n_rows >= len(self.X):
            return self
        rows = np.random.RandomState(seed).permutation(len(self.X))[:n_rows]
        return Partition(self.X[rows], self.labels[rows], self.exponent)

    def compute_silhouettes(self, metric: str = "euclidean") -> Floats:
        self.validate_cluster_count()
        compute = compute_cosine_silhouettes if metric == "cosine" else compute_euclidean_silhouettes
        return compute(self.X, self.codes, self.sizes)

    @cached_property
    def moments(self) -> Moments:
        k, n_features = len(self.sizes), self.X.shape[1]
        moments = Moments(np.empty((k, n_features)), np.zeros((k, n_features)), np.zeros(k), np.zeros(k))
        _accumulate_moments(self.X, self.codes, self.sizes, *moments)
        return moments

    @cached_property
    def separation(self) -> Separation:
        k, (anchors, offsets, _, distances) = len(self.sizes), self.moments
        separation = Separation(np.empty(k), np.empty(k))
        means = anchors.T.copy(), offsets.T.copy()
        run_ranges(_compare_means, k, *means, distances / self.sizes, *separation, work=k * anchors.size)
        return separation

    @property
    def origin(self) -> Floats:
        """The point of the anchors' bounding box that is nearest to zero. Subtracting it loses no precision."""
        anchors = self.moments.anchors
        return np.minimum(np.maximum(anchors.min(axis=0), 0.0), anchors.max(axis=0))

    def compute_means(self, origin: Floats) -> Floats:
        return (self.moments.anchors - origin) + self.moments.offsets

    def _find_nearest_codes(self, rows: Floats) -> Ints:
        """Return the code of the nearest cluster mean for each of `rows`, which are relative to `origin`."""
        from kmx.numeric.assignment.points import find_nearest_centers

        return find_nearest_centers(rows, self.compute_means(self.origin))[0]

    def predict_labels(self, rows: Floats) -> Ints:
        """Return the label of the nearest cluster mean for each of `rows`."""
        return np.unique(self.labels)[self._find_nearest_codes(rows - self.origin)]

    def count_orphans(self, other: Partition) -> int:
        """Count the cluster means that are not the nearest to any cluster mean of `other`."""
        return len(self.sizes) - len(np.unique(self._find_nearest_codes(other.compute_means(self.origin))))


@kernel
def _accumulate_moments(
    X: Floats, codes: Ints, sizes: Ints, anchors: Floats, offsets: Floats, squares: Floats, distances: Floats
) -> None:
    """Set `anchors` to each cluster's last row, and accumulate into the zeroed `offsets`, `squares` and `distances`."""
    n_rows, n_features = X.shape
    last_rows = np.empty(len(sizes), np.int64)
    for i in range(n_rows):
        last_rows[codes[i]] = i
    for c in range(len(sizes)):
        for f in range(n_features):
            anchors[c, f] = X[last_rows[c], f]
    for i in range(n_rows):
        c = codes[i]
        for f in range(n_features):
            offsets[c, f] += X[i, f] - anchors[c, f]
    for c in range(len(sizes)):
        for f in range(n_features):
            offsets[c, f] /= sizes[c]
    for i in range(n_rows):
        c = codes[i]
        square = 0.0
        for f in range(n_features):
            difference = X[i, f] - anchors[c, f] - offsets[c, f]
            square += difference * difference
        squares[c] += square
        distances[c] += math.sqrt(square)


@kernel
def _compare_means(
    start: int,
    stop: int,
    anchors: Floats,
    offsets: Floats,
    scatters: Floats,
    distance_sums: Floats,
    max_ratios: Floats,
) -> None:
    """Fill `distance_sums` and `max_ratios` from `start` to `stop`. The means are transposed for vectorization."""
    n_features, k = anchors.shape
    squares = np.empty(k)
    for a in range(start, stop):
        for b in range(k):
            squares[b] = 0.0
        for f in range(n_features):
            anchor, offset = anchors[f, a], offsets[f, a]
            for b in range(k):
                difference = (anchor - anchors[f, b]) + (offset - offsets[f, b])
                squares[b] += difference * difference
        total = max_ratio = 0.0
        for b in range(k):
            distance = math.sqrt(squares[b])
            total += distance
            ratio = (scatters[a] + scatters[b]) / distance if distance > 0 else math.inf
            if a != b and ratio > max_ratio:
                max_ratio = ratio
        distance_sums[a], max_ratios[a] = total, max_ratio
