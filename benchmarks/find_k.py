"""AdaptiveKMeans and AntKMeans: the time of a whole `fit`, and the number of blob sets on which it finds the true k.

The blob sets have 1 to 12 clusters in 2 to 20 columns and 2% outliers, in the styles of `STYLES`; the papers'
methods cannot answer 1. The peer in time is scikit-learn's KMeans with 10 starts, which is told k.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.cluster import KMeans

import kmx
from benchmarks.harness import Case, Comparison, compare_with_peers, generate_input, make_case

TITLE = "Finding k"
_SETS_PER_STYLE = 3


class BlobStyle(NamedTuple):
    sizes: tuple[int, int] = (30, 300)
    standard_deviations: tuple[float, float] = (0.7, 1.3)
    separation: float = 8
    """The minimum distance between two centers, in units of their mean standard deviation."""
    margin: float = 0.2
    """Outliers are uniform in the clusters' box, widened by this fraction on each side."""


STYLES = {
    "plain": BlobStyle(),
    "close clusters": BlobStyle(standard_deviations=(1, 1), separation=6),
    "outliers among the clusters": BlobStyle(margin=0),
    "far outliers": BlobStyle(margin=5),
    "small clusters": BlobStyle(sizes=(10, 40), separation=10),
    "sizes 15 to 1,500": BlobStyle(sizes=(15, 1500)),
    "standard deviations 0.3 to 3": BlobStyle(standard_deviations=(0.3, 3), separation=10),
}


def generate_blob_set(style: BlobStyle, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return shuffled samples in `style` and their true labels, with -1 for an outlier."""
    rng = np.random.RandomState(seed)
    k, n_columns = rng.randint(1, 13), int(np.exp(rng.uniform(np.log(2), np.log(21))))
    sizes, standard_deviations = (
        np.exp(rng.uniform(*np.log(bounds), k)) for bounds in (style.sizes, style.standard_deviations)
    )
    centers, width = np.empty((0, n_columns)), style.separation * standard_deviations.mean() / 2
    while (center_count := len(centers)) < k:
        center = rng.uniform(-width, width, n_columns)
        min_distances = style.separation * (standard_deviations[:center_count] + standard_deviations[center_count]) / 2
        if (np.linalg.norm(centers - center, axis=1) >= min_distances).all():
            centers = np.vstack([centers, center])
        else:
            width *= 1.01
    labels_true = np.repeat(np.arange(k), sizes.astype(int))
    X = centers[labels_true] + standard_deviations[labels_true, None] * rng.normal(size=(len(labels_true), n_columns))
    n_outliers = round(0.02 * len(X))
    positions = rng.uniform(-style.margin, 1 + style.margin, (n_outliers, n_columns))
    X = np.vstack([X, X.min(axis=0) + positions * np.ptp(X, axis=0)])
    order = rng.permutation(len(X))
    return X[order], np.append(labels_true, np.full(n_outliers, -1))[order]


def _compare_with_kmeans(name: str, model: Any) -> Comparison:
    sets = [generate_blob_set(style, seed) for seed, style in enumerate(_SETS_PER_STYLE * [*STYLES.values()], 50_000)]
    correct_count = sum(model.fit(X).n_clusters_ == labels_true.max() + 1 for X, labels_true in sets)
    X, peer = generate_input("blobs", 100_000), KMeans(10, n_init=10, random_state=0)
    return compare_with_peers(
        name,
        partial(model.fit, X),
        {"scikit-learn, 10 starts": partial(peer.fit, X)},
        lambda fitted, _: f"k = {fitted.n_clusters_} for 10; true k on {correct_count} of {len(sets)} small sets",
    )


def list_cases() -> Iterator[Case]:
    # With `valleys`, the two classes run nearly the same search.
    for estimator, method in (kmx.AdaptiveKMeans, "paper"), (kmx.AntKMeans, "paper"), (kmx.AdaptiveKMeans, "valleys"):
        name = f"{estimator.__name__}, {method}, 100,000 x 8"
        yield make_case(name, _compare_with_kmeans, estimator(method=method, random_state=0))
