"""The properties by which candidate partitions are compared. docs/auto.md explains them."""

from typing import NamedTuple

import numpy as np

from kmx.algorithms._auto.partitions import sort_by_label
from kmx.algorithms._auto.sample import Sample
from kmx.algorithms._auto.settings import SETTINGS
from kmx.numeric.bisection import bisect_clusters, compute_centroids
from kmx.numeric.jit.kernels import kernel
from kmx.records import Floats, Ints

LIKELIHOOD_AXES = 8
_MAX_FREE_COUNT = 10
_MAX_LOG_CONTRAST = 1.5
_ISOLATED_CUT_RATIO = 0.1


class Measures(NamedTuple):
    """The properties of one partition that do not depend on the other candidates."""

    k: int
    smallest_size: int
    separation: float
    persistence: float
    contrast: float
    balance: float
    fragmentation: float
    icl: float
    """The integrated completed likelihood of one Gaussian per cluster (Biernacki, Celeux and Govaert 2000)."""
    cut_ratio: float
    """The mean over rows of their cluster's cut ratio: 0 for empty gaps, about 1 for arbitrary boundaries."""


def measure_partition(sample: Sample, labels: Ints) -> Measures:
    """Return the measures of the partition of `sample` that `labels` gives."""
    graph, sizes = sample.graph, np.bincount(labels).astype(float)
    k, fractions = len(sizes), sizes / len(labels)
    entropies = -fractions * np.log(fractions)

    coordinates = bisect_clusters(sample.leading_rows, labels, k)[0]
    order = sort_by_label(labels, k)
    cuts, widest_cuts, bisections, volumes = _sum_cuts(
        graph.neighbors, graph.density_weights, labels, order, coordinates, k
    )
    # One edge of average weight is the prior, so that a cluster with few edges is not separated by chance.
    edges = volumes / sizes / graph.neighbors.shape[1]
    ratios = (widest_cuts + edges / 2) / (bisections + edges)
    separations = 1 - _saturate(ratios / sample.interpolate(SETTINGS.half_cut_ratio))
    is_attached = _saturate(cuts / (bisections + edges) / _ISOLATED_CUT_RATIO)

    contrasts, core_sizes = _measure_contrasts(graph.neighbors, graph.distances, graph.core_distances, labels, k)
    significances = contrasts * np.sqrt(core_sizes)
    # More neighbors give a steadier density, but in many dimensions only the nearest still vary in distance.
    if graph.dimension < SETTINGS.dimension_range[1]:
        wide_contrasts, wide_sizes = _measure_contrasts(graph.neighbors, graph.distances, graph.radii, labels, k)
        significances = sample.interpolate((wide_contrasts * np.sqrt(wide_sizes), significances))
    significances *= min(graph.dimension, 3) / sample.interpolate(SETTINGS.half_significance)

    # The bisection of a cluster that consists of separate parts may meet no edge, which is no sign of overlap.
    priors = 1 / (1 + np.maximum(bisections / edges / 2, np.sqrt(sizes)))
    cut_ratio = float(fractions @ np.minimum(widest_cuts / (bisections + 2 * edges) + priors, 2))
    overlap = float(np.interp(cut_ratio / SETTINGS.max_separated_cut_ratio, (1, 3), (0, 1)))
    return Measures(
        k=k,
        smallest_size=int(sizes.min()),
        separation=float(entropies @ separations),
        # Along a thin curve, chance gaps pass for density minima.
        persistence=float(entropies @ _saturate(significances)) * min(1, graph.dimension / 2) ** 2,
        contrast=float(fractions @ contrasts),
        balance=float(min(0, (np.log(fractions * k) * is_attached).min()) * min(1, 10 / k)),
        # Credit grows with the entropy, so without this a continuum would be cut into ever more pieces.
        fragmentation=overlap * max(0, float(np.log(k / _MAX_FREE_COUNT))),
        icl=_compute_icl(sample, labels, sizes),
        cut_ratio=cut_ratio,
    )


def _compute_icl(sample: Sample, labels: Ints, sizes: Floats) -> float:
    """Return the ICL of one Gaussian for each cluster in `labels`, along the leading axes of `sample`."""
    count = min(sample.rows.shape[1], LIKELIHOOD_AXES)
    centroids = np.ascontiguousarray(compute_centroids(sample.leading_rows, labels, len(sizes))[:, :count])
    covariances = sample.regularize_covariances(_sum_scatters(sample.leading_rows, labels, centroids), sizes, 1e-9)[0]
    # A small cluster mostly takes the pooled covariance, so it pays for few parameters of its own.
    own_shares = sizes / (sizes + sample.count_prior_rows(count))
    penalty = (count + 1) * (len(sizes) * np.log(len(labels)) + count / 2 * own_shares @ np.log(sizes))
    return float(sizes @ (np.log(sizes) - np.linalg.slogdet(covariances)[1] / 2) - penalty / 2)


def _saturate(values: Floats) -> Floats:
    """Map non-negative `values` to [0, 1), with 1 going to one half."""
    return 1 - 1 / (1 + values * values)


@kernel
def _sum_cuts(
    neighbors: Ints, weights: Floats, labels: Ints, order: Ints, coordinates: Floats, k: int
) -> tuple[Floats, Floats, Floats, Floats]:
    """Return four sums of edge `weights` for each of the `k` clusters; `order` sorts `labels`.

    They are the edges that leave it, those to the most strongly linked other cluster, those across its bisection
    by the sign of `coordinates`, and all its edges.
    """
    cuts, largest, bisections, volumes = np.zeros(k), np.zeros(k), np.zeros(k), np.zeros(k)
    sums, owners = np.zeros(k), np.full(k, -1)
    for i in order:
        own, is_upper, volume, bisection = labels[i], coordinates[i] > 0, 0.0, 0.0
        for slot in range(neighbors.shape[1]):
            j, weight = neighbors[i, slot], weights[i, slot]
            other = labels[j]
            volume += weight
            if other == own:
                bisection += weight * (is_upper != (coordinates[j] > 0))
            else:
                # An edge that leaves counts twice, since `bisections` counts both directions.
                sums[other] = 2 * weight + (sums[other] if owners[other] == own else 0.0)
                owners[other], largest[own] = own, max(largest[own], sums[other])
                cuts[own] += 2 * weight
        volumes[own], bisections[own] = volumes[own] + volume, bisections[own] + bisection
    return cuts, largest, bisections, volumes


@kernel
def _measure_contrasts(
    neighbors: Ints, distances: Floats, radii: Floats, labels: Ints, k: int
) -> tuple[Floats, Floats]:
    """Return for each cluster the mean log ratio of its saddle's radius to smaller `radii`, and their count.

    The saddle is the cluster's shortest outgoing edge by mutual reachability.
    """
    saddles, sums, counts = np.full(k, np.inf), np.zeros(k), np.zeros(k)
    for i in range(len(labels)):
        for slot in range(neighbors.shape[1]):
            j = neighbors[i, slot]
            if labels[i] != labels[j]:
                length = max(distances[i, slot], max(radii[i], radii[j]))
                saddles[labels[i]] = min(saddles[labels[i]], length)
                saddles[labels[j]] = min(saddles[labels[j]], length)
    for i in range(len(labels)):
        if radii[i] < saddles[labels[i]]:
            sums[labels[i]] += min(np.log(saddles[labels[i]] / radii[i]), _MAX_LOG_CONTRAST)
            counts[labels[i]] += 1
    for label in range(k):
        sums[label] /= max(counts[label], 1.0)
    return sums, counts


@kernel
def _sum_scatters(rows: Floats, labels: Ints, centroids: Floats) -> Floats:
    """Return the scatter matrix of `rows` about each of `centroids`, along the axes that those have."""
    k, width = centroids.shape
    scatters, residual = np.zeros((k, width, width)), np.empty(width)
    for i in range(len(rows)):
        label = labels[i]
        for a in range(width):
            residual[a] = rows[i, a] - centroids[label, a]
        for a in range(width):
            for b in range(width):
                scatters[label, a, b] += residual[a] * residual[b]
    return scatters
