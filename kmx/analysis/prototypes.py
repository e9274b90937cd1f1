"""Prototypes: means of groups of rows that stand in for the clusters in a model, for confidence and explanations."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kmx.analysis.features import FeatureFormat
from kmx.numeric.disclosure import MIN_DISCLOSED_SIZE, compute_coarse_median
from kmx.numeric.pca import compute_principal_axes
from kmx.numeric.sampling import sample_evenly, sample_stratified
from kmx.records import Floats, Ints

_SAMPLE_SIZE, _MAX_SAMPLE_VALUES = 5_000, 2_000_000
_MIN_SAMPLED_PER_CLUSTER = 50
_MAX_PROTOTYPES = 512
_MAX_AXIS_ROWS = 100
_BLOCK_VALUES = 2**19


@dataclass(frozen=True)
class Prototypes:
    points: Floats
    """In the preprocessed space."""
    labels: Ints
    """The cluster of each point, in ascending order."""
    variance: float
    """The variance of a row around its prototype, along the direction to the next cluster's."""
    typical_values: Floats
    """For each point and feature, in the file's units: about the median, or the most frequent level."""

    @cached_property
    def clusters(self) -> Ints:
        return np.unique(self.labels)

    def iterate_squared_distances(self, X: Floats) -> Iterator[tuple[slice, Floats]]:
        """Yield blocks of rows of `X`, with their squared distance to each point, up to a constant for each row."""
        # Centering on a prototype avoids cancellation when the data has a large offset.
        points = self.points - self.points[0]
        norms, block_rows = (points**2).sum(axis=1), max(1, _BLOCK_VALUES // max(points.shape))
        for start in range(0, len(X), block_rows):
            block = slice(start, start + block_rows)
            yield block, norms - 2 * (X[block] - self.points[0]) @ points.T

    def compute_confidence(self, X: Floats, labels: Ints) -> Floats:
        """Return the posterior probability of each of `labels`, with a Gaussian at each cluster's nearest point."""
        confidence, starts = np.empty(len(X)), self.labels.searchsorted(self.clusters)
        columns = self.clusters.searchsorted(labels).clip(max=len(starts) - 1)
        for block, distances in self.iterate_squared_distances(X):
            distances = np.minimum.reduceat(distances, starts, axis=1)
            with np.errstate(over="ignore"):
                likelihoods = np.exp((distances.min(axis=1, keepdims=True) - distances) / (2 * self.variance))
            confidence[block] = likelihoods[np.arange(len(likelihoods)), columns[block]] / likelihoods.sum(axis=1)
        return np.where(self.clusters[columns] == labels, confidence, 0)


def fit_prototypes(
    X: Floats, raw: Floats, members: Sequence[Ints], formats: Sequence[FeatureFormat], min_accuracy: float = 0.95
) -> Prototypes:
    """Bisect the clusters in `members` until the nearest group mean in `X` predicts them with `min_accuracy`.

    No group has fewer than `MIN_DISCLOSED_SIZE` rows unless its cluster does. `raw` has the rows in the file's units.
    """
    samples = sample_stratified(members, min(_SAMPLE_SIZE, _MAX_SAMPLE_VALUES // X.shape[1]), _MIN_SAMPLED_PER_CLUSTER)
    groups = [(cluster, rows) for cluster, rows in enumerate(samples) if len(rows)]
    sample = X[np.concatenate(samples)]
    sample_labels = np.repeat(np.arange(len(samples)), list(map(len, samples)))
    fits = []
    while True:
        labels = np.array([cluster for cluster, _ in groups])
        points = np.array([X[rows].mean(axis=0, dtype=float) for _, rows in groups])
        accuracy, variance = _evaluate_points(Prototypes(points, labels, 1, np.empty(0)), sample, sample_labels)
        fits.append((accuracy, points, labels, variance, groups))
        if accuracy >= min_accuracy or 2 * len(groups) > _MAX_PROTOTYPES:
            break
        groups = [(cluster, half) for cluster, rows in groups for half in _bisect_rows(X, rows)]
        if len(groups) == len(labels):
            break
    _, points, labels, variance, groups = max(fits, key=lambda fit: fit[0])
    return Prototypes(
        points, labels, variance, np.array([_find_typical_values(raw[rows], formats) for _, rows in groups])
    )


def _bisect_rows(X: Floats, rows: Ints) -> list[Ints]:
    """Divide `rows` at the mean of their first principal axis, if both parts can have the minimum size."""
    if len(rows) < 2 * MIN_DISCLOSED_SIZE:
        return [rows]
    center = X[rows].mean(axis=0, dtype=float)
    axis = compute_principal_axes(X[sample_evenly(rows, _MAX_AXIS_ROWS)] - center, 1, "eigh")[0][:, 0]
    positions = (X[rows] - center) @ axis
    size = np.clip(np.count_nonzero(positions < 0), MIN_DISCLOSED_SIZE, len(rows) - MIN_DISCLOSED_SIZE)
    return [rows[np.sort(half)] for half in np.split(positions.argsort(kind="stable"), [size])]


def _evaluate_points(prototypes: Prototypes, X: Floats, labels: Ints) -> tuple[float, float]:
    """Return the accuracy with which `prototypes` predict `labels`, and their `variance`."""
    n_correct, squared_offsets, squared_gaps = 0, 0.0, 0.0
    for block, distances in prototypes.iterate_squared_distances(X):
        is_own = prototypes.labels == labels[block, None]
        n_correct += int((prototypes.labels[distances.argmin(axis=1)] == labels[block]).sum())
        own, other = (prototypes.points[np.where(mask, distances, np.inf).argmin(axis=1)] for mask in (is_own, ~is_own))
        gaps = np.linalg.norm(other - own, axis=1)
        squared_offsets += ((((X[block] - own) * (other - own)).sum(axis=1) / np.maximum(gaps, 1e-300)) ** 2).sum()
        squared_gaps += (gaps**2).sum()
    # The floor keeps the confidence continuous between clusters of identical rows.
    return n_correct / len(X), float(f"{max(squared_offsets, 1e-3 * squared_gaps) / len(X) or 1:.2g}")


def _find_typical_values(raw: Floats, formats: Sequence[FeatureFormat]) -> list[float]:
    values = []
    for column, feature in zip(np.sort(raw.T.astype(float)), formats, strict=True):
        observed = column[: column.searchsorted(np.nan)]
        if len(observed) < min(MIN_DISCLOSED_SIZE, len(raw)):
            values.append(np.nan)
        elif feature.levels:
            levels, counts = np.unique(observed, return_counts=True)
            values.append(float(levels[counts.argmax()]))
        elif period := feature.column_type.period:
            # The circle is cut at its widest gap, so that the median of values around the wrap lies among them.
            start = int(np.diff(observed, prepend=observed[-1] - period).argmax())
            median = compute_coarse_median(np.append(observed[start:], observed[:start] + period))
            values.append(median - period if median > observed[-1] and median - period >= observed[0] else median)
        else:
            values.append(compute_coarse_median(observed))
    return values
