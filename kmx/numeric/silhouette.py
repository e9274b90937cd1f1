"""Silhouettes (Rousseeuw 1987) from sums of distances."""

from collections.abc import Sequence

import numpy as np

from kmx.records import OUTLIER, Floats, Ints

_BLOCK_ROWS = 256


def compute_silhouette_values(intra_sums: Floats, nearest_means: Floats, cluster_sizes: Ints) -> Floats:
    """Return each row's silhouette from its distance sum within its cluster and its mean distance to the nearest other.

    `cluster_sizes` is the size of each row's cluster. A singleton has silhouette 0.
    """
    intra_means = intra_sums / np.maximum(cluster_sizes - 1, 1)
    maxima = np.maximum(intra_means, nearest_means)
    is_defined = (cluster_sizes > 1) & (maxima > 0)
    return np.divide(nearest_means - intra_means, maxima, out=np.zeros(len(maxima)), where=is_defined)


def compute_mean_silhouettes(X: Floats, labelings: Sequence[Ints]) -> list[float | None]:
    """Return the mean silhouette of each of `labelings`, or None where it is undefined. Outliers are excluded.

    The labelings share one pass over the distances of `X`, which for a sample is faster than importing Numba.
    """
    from scipy.sparse import csr_array
    from scipy.spatial.distance import cdist

    # Code 0 is reserved for outliers.
    codes = [np.unique(np.append(labels, OUTLIER), return_inverse=True)[1][:-1] for labels in labelings]
    indicators = [csr_array((np.ones(len(X)), (row_codes, np.arange(len(X))))) for row_codes in codes]
    sizes = [np.bincount(row_codes) for row_codes in codes]
    totals = {i: 0.0 for i, counts in enumerate(sizes) if 2 < len(counts) <= counts[1:].sum()}
    X = (X - X[0]) / (abs(X - X[0]).max() or 1)
    for start in range(0, len(X), _BLOCK_ROWS):
        distances = cdist(X, X[start : start + _BLOCK_ROWS])
        for i in totals:
            block_codes, sums = codes[i][start : start + _BLOCK_ROWS], indicators[i] @ distances
            intra_index = block_codes, np.arange(len(block_codes))
            intra_sums, sums[intra_index] = sums[intra_index], np.inf
            nearest_means = (sums[1:] / sizes[i][1:, None]).min(axis=0)
            values = compute_silhouette_values(intra_sums, nearest_means, sizes[i][block_codes])
            totals[i] += values[block_codes > 0].sum()
    return [float(totals[i] / sizes[i][1:].sum()) if i in totals else None for i in range(len(codes))]
