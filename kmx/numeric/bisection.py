"""Bisection of clusters along their principal axes."""

import numpy as np

from kmx.numeric.jit.kernels import kernel
from kmx.records import Floats, Ints


def split_rows(rows: Floats, count: int) -> Ints:
    """Bisect the clusters of largest error until there are `count`, or each holds only equal `rows`."""
    rows, labels, k = np.ascontiguousarray(rows), np.zeros(len(rows), dtype=np.int64), 1
    while k < count:
        coordinates, errors = bisect_clusters(rows, labels, k)
        is_upper = coordinates > 0
        upper_sizes = np.bincount(labels, is_upper)
        divisible = np.flatnonzero((upper_sizes > 0) & (upper_sizes < np.bincount(labels)))
        chosen = divisible[np.argsort(-errors[divisible], kind="stable")[: min(count - k, (k + 1) // 2)]]
        if not len(chosen):
            break
        targets = np.arange(k)
        targets[chosen] = k + np.arange(len(chosen))
        labels, k = np.where(is_upper, targets[labels], labels), k + len(chosen)
    return labels


@kernel
def compute_centroids(rows: Floats, labels: Ints, k: int) -> Floats:
    """Return the mean of the `rows` that have each of the `k` `labels`."""
    centroids, sizes = np.zeros((k, rows.shape[1])), np.zeros(k)
    for i in range(len(rows)):
        label = labels[i]
        sizes[label] += 1
        for j in range(rows.shape[1]):
            centroids[label, j] += rows[i, j]
    for label in range(k):
        for j in range(rows.shape[1]):
            centroids[label, j] /= sizes[label]
    return centroids


@kernel(fastmath={"reassoc"})
def bisect_clusters(rows: Floats, labels: Ints, k: int) -> tuple[Floats, Floats]:
    """Return each row's coordinate on its cluster's principal axis, and each cluster's sum of squares."""
    centroids, width = compute_centroids(rows, labels, k), rows.shape[1]
    axes, farthest, errors = np.zeros((k, width)), np.zeros(k), np.zeros(k)
    residuals, coordinates = np.empty(rows.shape), np.empty(len(rows))
    for i in range(len(rows)):
        label, error = labels[i], 0.0
        for j in range(width):
            residuals[i, j] = rows[i, j] - centroids[label, j]
            error += residuals[i, j] ** 2
        errors[label] += error
        if error > farthest[label]:
            farthest[label] = error
            for j in range(width):
                axes[label, j] = residuals[i, j]
    # Power iteration from the farthest row.
    for _ in range(4):
        updated = np.zeros((k, width))
        for i in range(len(rows)):
            label, coordinate = labels[i], 0.0
            for j in range(width):
                coordinate += residuals[i, j] * axes[label, j]
            coordinates[i] = coordinate
            coordinate /= errors[label] + 1e-300
            for j in range(width):
                updated[label, j] += coordinate * residuals[i, j]
        axes = updated
    return coordinates, errors
