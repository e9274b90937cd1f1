"""Each score against scikit-learn's on the same rows and labels, whole call against whole call.

Labels come from the nearest of a few rows drawn at random, and classes from a second such draw.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn import metrics as peer

from benchmarks.harness import Case, Comparison, compare_with_peers, generate_input, make_case
from kmx import metrics
from kmx.metrics.registry import find_metric
from kmx.metrics.scoring import compute_scores
from kmx.records import Dataset

TITLE = "Metrics"


def _generate_labels(X: np.ndarray, k: int, seed: int) -> np.ndarray:
    return peer.pairwise_distances_argmin(X, X[np.random.RandomState(seed).choice(len(X), k, replace=False)])


def _are_close(ours: object, peer_result: object) -> bool:
    return bool(np.allclose(ours, peer_result, rtol=1e-6))


def _compare_silhouette(name: str, n_rows: int, n_columns: int, k: int) -> Comparison:
    X = generate_input("blobs", n_rows, n_columns=n_columns)
    labels = _generate_labels(X, k, 0)
    peer_result = {"scikit-learn": partial(peer.silhouette_score, X, labels)}
    return compare_with_peers(name, partial(metrics.silhouette, X, labels), peer_result, _are_close)


def _compare_ari(name: str) -> Comparison:
    X = generate_input("blobs", 1_000_000)
    labelings = _generate_labels(X, 10, 1), _generate_labels(X, 12, 0)
    peers = {"scikit-learn": partial(peer.adjusted_rand_score, *labelings)}
    return compare_with_peers(name, partial(metrics.ari, *labelings), peers, _are_close)


def _compare_run_scoring(name: str) -> Comparison:
    X = generate_input("blobs", 178, n_columns=13)
    dataset, labels = Dataset("blobs", X, _generate_labels(X, 3, 1)), _generate_labels(X, 5, 0)
    requested_metrics = [find_metric("silhouette"), find_metric("ari")]
    return compare_with_peers(
        name,
        lambda: list(compute_scores(dataset, labels, requested_metrics).values()),
        {
            "scikit-learn": lambda: [
                peer.silhouette_score(X, labels),
                peer.adjusted_rand_score(dataset.y, labels),
            ]
        },
        _are_close,
    )


def list_cases() -> Iterator[Case]:
    for n_rows, n_columns, k in ((20_000, 16, 20), (10_000, 384, 20)):
        name = f"silhouette, {n_rows:,} x {n_columns}, {k:,} clusters"
        yield make_case(name, _compare_silhouette, n_rows, n_columns, k)
    name = "ARI, 1,000,000 rows"
    yield make_case(name, _compare_ari)
    name = "silhouette and ARI of one run, 178 x 13"
    yield make_case(name, _compare_run_scoring)
