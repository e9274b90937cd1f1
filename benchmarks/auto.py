"""A whole `fit`, with neither side told k. The peer builds a neighbor graph on every row; kmx decides on a
sample. A row that the peer calls noise joins its nearest clustered row, outside its time.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score

import kmx
from benchmarks.harness import Case, Comparison, compare_with_peers, make_case
from benchmarks.quality import assign_noise, cluster_with_evoc, cluster_with_plscan
from kmx.numeric.centroids import compute_cluster_means

TITLE = "`auto`"

_INPUTS = {
    "1,000,000 x 2, 20 blobs": partial(make_blobs, 1_000_000, 2, centers=20, center_box=(-50, 50)),
    "1,000,000 x 2, moons": partial(make_moons, 1_000_000, noise=0.07),
    "100,000 x 10, 20 blobs": partial(make_blobs, 100_000, 10, centers=20),
    "20,000 x 64, 20 blobs": partial(make_blobs, 20_000, 64, centers=20),
    "2,000 x 2, moons": partial(make_moons, 2_000, noise=0.07),
}


def _compare_with_plscan(name: str, make: Callable) -> Comparison:
    X, labels_true = make(random_state=2027)
    cluster_with_plscan(X[:500])

    def compare(*both: np.ndarray) -> str:
        scores = [adjusted_rand_score(labels_true, assign_noise(X, labels)) for labels in both]
        return "ARI {:.3f} against {:.3f}".format(*scores)

    return compare_with_peers(
        name, partial(kmx.AutoCluster().fit_predict, X), {"PLSCAN": partial(cluster_with_plscan, X)}, compare
    )


def generate_topics(n_rows: int, n_topics: int, n_features: int = 384) -> tuple[np.ndarray, np.ndarray]:
    """Return unit vectors with the decaying spectrum of text embeddings, in topics of unequal size."""
    rng = np.random.RandomState(2027)
    labels = rng.choice(n_topics, n_rows, p=rng.dirichlet(np.full(n_topics, 2)))
    X = rng.normal(size=(n_topics, n_features))[labels] + 0.9 * rng.normal(size=(n_rows, n_features))
    X = X * np.arange(1, n_features + 1) ** -0.35 @ np.linalg.qr(rng.normal(size=(n_features, n_features)))[0]
    return (X / np.linalg.norm(X, axis=1, keepdims=True)).astype(np.float32), labels


def _compare_with_evoc(name: str) -> Comparison:
    X, labels_true = generate_topics(100_000, 450)
    # EVoC's first call in an environment compiles its kernels, which takes longer than the timed call.
    cluster_with_evoc(X[:2_000])

    def compare(*both: np.ndarray) -> str:
        # A k-d tree is too slow in this many columns, so a noise row joins the nearest cluster mean.
        scores = []
        for labels in both:
            means = compute_cluster_means(X, labels)
            scores.append(adjusted_rand_score(labels_true, np.where(labels < 0, (X @ means.T).argmax(axis=1), labels)))
        return "ARI {:.3f} against {:.3f}".format(*scores)

    peers = {"EVoC": partial(cluster_with_evoc, X)}
    return compare_with_peers(name, partial(kmx.AutoCluster().fit_predict, X), peers, compare)


def list_cases() -> Iterator[Case]:
    for name, make in _INPUTS.items():
        yield make_case(name, _compare_with_plscan, make)
    name = "100,000 x 384 unit vectors, 450 topics"
    yield make_case(name, _compare_with_evoc, long=True)
