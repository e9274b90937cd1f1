"""The mean adjusted Rand index against published classes, on the held-out third of each family: every third set in
name order. No weight of `auto` was fitted on them. They were scored during its development, though, and two of the
shapes prompted a rule on curves. kmx gets each table as it is, through `kmx.cluster`.
The peers get shapes as they are, tables standardized and one-hot encoded, counts normalized and logged, and at most
50 principal components. A noise row joins its nearest clustered row. Leiden and EVoC are scored on the wide families.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from sklearn.cluster import HDBSCAN, KMeans
from sklearn.decomposition import PCA
from sklearn.mixture import GaussianMixture

import kmx
from benchmarks.find_k import STYLES, generate_blob_set
from benchmarks.harness import Case, Observation, Scores, import_peer, load_reference_table
from benchmarks.labeled_sets import LabeledSet, generate_unimodal_sets, load_held_out_sets

TITLE = "Quality"
_WIDE_FAMILIES = ("images", "omics", "series", "text")
FAMILIES = ("shapes", "tables", *_WIDE_FAMILIES)
_MAX_COMPONENTS = 50


def _cluster_by_silhouette(X: np.ndarray, _: None) -> np.ndarray:
    fits = (KMeans(k, n_init=3, random_state=0).fit_predict(X) for k in range(2, 21))
    return max(fits, key=lambda labels: kmx.metrics.silhouette(X, labels))


def cluster_with_plscan(X: np.ndarray, _: None = None) -> np.ndarray:
    return import_peer("fast_plscan").PLSCAN().fit_predict(X)


def cluster_with_evoc(X: np.ndarray, _: None = None, random_state: int | None = None) -> np.ndarray:
    return import_peer("evoc").EVoC(random_state=random_state).fit_predict(X.astype(np.float32, copy=False))


def _cluster_with_lumbermark(X: np.ndarray, k: int) -> np.ndarray:
    return import_peer("lumbermark").Lumbermark(n_clusters=k).fit_predict(X)


def _cluster_with_leiden(X: np.ndarray, _: None, resolution: float) -> np.ndarray:
    """Return graspologic's Leiden communities of the unweighted 15-neighbor graph of `X`."""
    return kmx.Leiden(n_neighbors=15, resolution=resolution, random_state=0).fit_predict(X)


_PEERS_WITHOUT_K = {
    "HDBSCAN, smallest cluster 2%": lambda X, _: HDBSCAN(max(5, len(X) // 50), 5, copy=True).fit_predict(X),
    "PLSCAN": cluster_with_plscan,
    "k-means, k by silhouette": _cluster_by_silhouette,
}
_PEERS_FOR_WIDE_DATA = {
    "Leiden, 15 neighbors, resolution 0.5": partial(_cluster_with_leiden, resolution=0.5),
    "Leiden, 15 neighbors, resolution 1": partial(_cluster_with_leiden, resolution=1),
    "EVoC": partial(cluster_with_evoc, random_state=0),
}
_PEERS_WITH_K = {
    "Lumbermark": _cluster_with_lumbermark,
    "Gaussian mixture": lambda X, k: GaussianMixture(k, n_init=3, reg_covar=1e-3, random_state=0).fit_predict(X),
    "k-means": lambda X, k: KMeans(k, n_init=10, random_state=0).fit_predict(X),
}


@cache
def _preprocess_for_peers(family: str, index: int) -> np.ndarray:
    """Return set `index` of `family` with the preprocessing that is usual in its field."""
    table = load_held_out_sets(family)[index].table
    numbers = table.select_dtypes("number")
    categories = table.drop(columns=numbers.columns)
    numbers = numbers.fillna(numbers.median()).loc[:, numbers.std() > 0]
    if family == "tables":
        numbers = (numbers - numbers.mean()) / numbers.std()
    elif family == "omics" and (numbers >= 0).all(axis=None) and (numbers % 1 == 0).all(axis=None):
        totals = numbers.sum(axis=1)
        numbers = np.log1p(numbers.div(totals, axis=0) * totals.median())
    parts = [numbers, pd.get_dummies(categories)] if categories.shape[1] else [numbers]
    X = np.ascontiguousarray(pd.concat(parts, axis=1), dtype=float)
    return PCA(_MAX_COMPONENTS, random_state=0).fit_transform(X) if min(X.shape) > _MAX_COMPONENTS else X


def assign_noise(X: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return `labels` with each noise row of `X` in the cluster of its nearest clustered row."""
    labels = np.array(labels)
    if 0 < (is_noise := labels < 0).sum() < len(X):
        labels[is_noise] = labels[~is_noise][KDTree(X[~is_noise]).query(X[is_noise])[1]]
    return labels


def _cluster_set(peer: Callable | None, family: str, index: int, k: int | None) -> np.ndarray:
    """Return the labels that `peer`, or kmx if it is None, gives set `index` of `family`."""
    X = _preprocess_for_peers(family, index)
    labels = peer(X, k) if peer else kmx.cluster(load_held_out_sets(family)[index].table, k, quick=True).labels
    return assign_noise(X, labels)


def _score_families(name: str, peer: Callable | None, *, given_k: bool) -> Scores:
    means = {}
    for family in FAMILIES:
        sets: list[LabeledSet] = load_held_out_sets(family)
        scores = [np.nan]
        if family in _WIDE_FAMILIES or name not in _PEERS_FOR_WIDE_DATA:
            scores = [one.score(partial(_cluster_set, peer, family, i), given_k=given_k) for i, one in enumerate(sets)]
        means[f"{len(sets)} {family}"] = float(np.mean(scores))
    return Scores(name, "k given" if given_k else "k not given", means)


def _count_false_separations() -> Observation:
    structures = [kmx.cluster(X, quick=True).structure for X in generate_unimodal_sets(101)]
    return Observation("Unimodal sets that auto calls separate", f"{structures.count('separate')} of {len(structures)}")


def _count_correct_k_on_blobs() -> Observation:
    sets = [generate_blob_set(style, 50_000 + seed) for style in STYLES.values() for seed in range(100)]
    hits = sum(kmx.AutoCluster().fit(X).n_clusters_ == labels_true.max() + 1 for X, labels_true in sets)
    return Observation("Sets of 1 to 12 blobs with outliers on which auto finds k", f"{hits} of {len(sets)}")


def _find_k_on_birch1() -> Observation:
    X, _ = load_reference_table("sipu/birch1.csv.gz")
    counts = [str(kmx.AutoCluster(random_state=seed).fit(X).n_clusters_) for seed in range(3)]
    return Observation("auto's k on birch1, which has 100, for three seeds", ", ".join(counts))


def list_cases() -> Iterator[Case]:
    for given_k, peers in ((False, _PEERS_WITHOUT_K | _PEERS_FOR_WIDE_DATA), (True, _PEERS_WITH_K)):
        for name, peer in {"**kmx**": None, **peers}.items():
            yield Case(name.strip("*"), partial(_score_families, name, peer, given_k=given_k))
    yield Case("clouds", _count_false_separations)
    yield Case("blobs", _count_correct_k_on_blobs)
    yield Case("birch", _find_k_on_birch1)
