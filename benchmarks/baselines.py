"""Each baseline against the fastest library that computes the same result, in whole calls on Gaussian blobs.

The peer of density peaks is the usual NumPy version on the full distance matrix, and that of fuzzy c-means the update
equations in NumPy, for the same 50 iterations. BIRCH, mini-batch k-means and Leiden run in libraries, and are not
timed.
"""

import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.cluster.hierarchy import fcluster
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn import cluster

import kmx
from benchmarks.harness import Case, Comparison, compare_with_peers, generate_input, import_peer, make_case

TITLE = "Baselines"
_K = 10
_FUZZY_ITERATIONS = 50


def _are_equal_partitions(labels: np.ndarray, peer_labels: np.ndarray) -> bool:
    return kmx.metrics.recovered(peer_labels, labels) == 1


def _compare_ward(name: str, X: np.ndarray) -> Comparison:
    fastcluster = import_peer("fastcluster")

    def compare_labels(labels: np.ndarray, peer_labels: np.ndarray) -> bool | str:
        ratio = kmx.metrics.sse(X, labels) / kmx.metrics.sse(X, peer_labels)
        return _are_equal_partitions(labels, peer_labels) or f"sum of squares {ratio:.3f} times the peer's"

    peers = {"fastcluster": lambda: fcluster(fastcluster.linkage_vector(X, "ward"), _K, "maxclust")}
    return compare_with_peers(name, partial(kmx.Ward(_K).fit_predict, X), peers, compare_labels)


def _run_dense_peaks(X: np.ndarray) -> np.ndarray:
    condensed = pdist(X)
    distances, rank = squareform(condensed), int(0.02 * len(condensed) + 0.5) - 1
    condensed.partition(rank)
    weights = distances * distances
    weights *= -1 / condensed[rank] ** 2
    densities = np.exp(weights, out=weights).sum(axis=1) - 1
    order, parents, deltas = np.argsort(-densities), np.zeros(len(X), int), np.full(len(X), np.inf)
    for position, row in enumerate(order[1:], 1):
        parents[row] = order[distances[row, order[:position]].argmin()]
        deltas[row] = distances[row, parents[row]]
    labels = np.full(len(X), -1)
    labels[np.argsort(-densities * deltas)[:_K]] = np.arange(_K)
    for row in order[labels[order] < 0]:
        labels[row] = labels[parents[row]]
    return labels


def _compare_density_peaks(name: str, X: np.ndarray) -> Comparison:
    job, peers = partial(kmx.DensityPeaks(_K).fit_predict, X), {"NumPy": partial(_run_dense_peaks, X)}
    return compare_with_peers(name, job, peers, _are_equal_partitions)


def _compare_fuzzy_c_means(name: str, X: np.ndarray) -> Comparison:
    initial = X[:_K] + 0.1

    def run_kmx() -> np.ndarray:
        with warnings.catch_warnings(action="ignore"):
            return kmx.FuzzyCMeans(_K, init=initial, tol=0, max_iter=_FUZZY_ITERATIONS).fit(X).cluster_centers_

    def run_numpy() -> np.ndarray:
        centers = initial
        for _ in range(_FUZZY_ITERATIONS):
            inverses = 1 / cdist(X, centers, "sqeuclidean")
            weights = (inverses / inverses.sum(axis=1, keepdims=True)) ** 2
            centers = weights.T @ X / weights.sum(axis=0)[:, None]
        return centers

    return compare_with_peers(name, run_kmx, {"NumPy": run_numpy}, np.allclose)


def _compare_k_medoids(name: str, X: np.ndarray) -> Comparison:
    kmedoids = import_peer("kmedoids")
    peers = {"FasterPAM": lambda: kmedoids.fasterpam(squareform(pdist(X)), _K, random_state=0).loss}
    return compare_with_peers(
        name,
        lambda: kmx.KMedoids(_K).fit(X).inertia_,
        peers,
        lambda total, peer_total: f"error {total / peer_total:.4f}",
    )


def _compare_with_scikit_learn(name: str, X: np.ndarray, class_name: str) -> Comparison:
    job, peer_job = (partial(getattr(module, class_name)().fit_predict, X) for module in (kmx, cluster))
    return compare_with_peers(name, job, {"scikit-learn": peer_job}, _are_equal_partitions)


def list_cases() -> Iterator[Case]:
    mean_shift, optics = (partial(_compare_with_scikit_learn, class_name=name) for name in ("MeanShift", "OPTICS"))
    for title, compare, n_rows, n_columns in (
        ("Ward", _compare_ward, 2_000, 8),
        ("Ward", _compare_ward, 20_000, 8),
        ("density peaks", _compare_density_peaks, 2_000, 2),
        ("density peaks", _compare_density_peaks, 10_000, 8),
        ("fuzzy c-means", _compare_fuzzy_c_means, 2_000, 8),
        ("fuzzy c-means", _compare_fuzzy_c_means, 100_000, 8),
        ("k-medoids", _compare_k_medoids, 2_000, 8),
        ("k-medoids", _compare_k_medoids, 10_000, 8),
        ("mean shift", mean_shift, 300, 8),
        ("mean shift", mean_shift, 1_500, 8),
        ("OPTICS", optics, 300, 8),
        ("OPTICS", optics, 5_000, 8),
    ):
        name = f"{title}, {n_rows:,} x {n_columns}"
        yield make_case(name, compare, generate_input("blobs", n_rows, n_columns=n_columns))
