"""A whole `fit` on points, with the same preference, damping and stopping rule on both sides.

Unless a row says otherwise: the median preference, which kmx computes within its time and the peer is given,
damping 0.9, and a window of 50 iterations (15, scikit-learn's default, where the row says so). Exemplars
count as the same when they differ only by exact ties, as the two rows of a two-row cluster do.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import sklearn.cluster
from scipy.spatial.distance import cdist, pdist
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning

import kmx
from benchmarks.harness import (
    Case,
    Comparison,
    Observation,
    compare_with_peers,
    generate_input,
    import_peer,
    make_case,
    measure_job,
)
from kmx.datasets.catalog import load_bundled

TITLE = "Affinity propagation"


@dataclass(frozen=True)
class Answer:
    exemplars: np.ndarray
    n_iter: int


def _fit_exemplars(algorithm: Any, X: np.ndarray, **settings: Any) -> Answer:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        model = algorithm(random_state=0, **settings).fit(X)
    return Answer(np.asarray(model.cluster_centers_indices_), model.n_iter_)


def _compare_answers(X: np.ndarray, preference: float, max_iter: int, kmx_result: Answer, peer_result: Answer) -> str:
    if max_iter in (kmx_result.n_iter, peer_result.n_iter):
        subject = (
            "neither"
            if kmx_result.n_iter == peer_result.n_iter
            else "only kmx"
            if kmx_result.n_iter < max_iter
            else "only the peer"
        )
        return f"{subject} converges"
    cost, peer_cost = (
        cdist(X, X[answer.exemplars], "sqeuclidean").min(axis=1).sum() - preference * answer.exemplars.size
        for answer in (kmx_result, peer_result)
    )
    if kmx_result.exemplars.size == peer_result.exemplars.size and np.isclose(cost, peer_cost, rtol=1e-12):
        return (
            "same"
            if kmx_result.n_iter == peer_result.n_iter
            else f"same, in {kmx_result.n_iter} for {peer_result.n_iter} iterations"
        )
    return f"other exemplars, cost {cost / peer_cost - 1:+.2%}"


def _compute_median_preference(X: np.ndarray) -> float:
    return -float(np.median(pdist(X, "sqeuclidean")))


def _compare_ap(
    name: str,
    load: Any,
    *,
    peer: str = "scikit-learn",
    **changes: Any,
) -> Comparison:
    X = load()
    settings = {"damping": 0.9, "convergence_iter": 50, "max_iter": 400, **changes}
    preference, algorithm = _compute_median_preference(X), sklearn.cluster.AffinityPropagation
    if peer == "naffprop":
        algorithm = import_peer("naffprop").AffinityPropagation
    kmx_result = partial(
        _fit_exemplars,
        kmx.AffinityPropagation,
        X,
        **settings,
    )
    peers = {peer: partial(_fit_exemplars, algorithm, X, preference=preference, **settings)}
    return compare_with_peers(name, kmx_result, peers, partial(_compare_answers, X, preference, settings["max_iter"]))


def _compare_svd_sap(name: str, n_rows: int, shape: str) -> Comparison:
    """Compare SVD-SAP with PCA and AP, at constant damping because the peer has no damping schedule."""
    X = generate_input(shape, n_rows)
    settings = {"damping": 0.9, "convergence_iter": 50, "max_iter": 400}
    rank = len(kmx.SVDSAP(**settings).fit(X).components_)
    reduced = PCA(rank, svd_solver="full").fit_transform(X)
    preference = _compute_median_preference(reduced)

    def fit_peer() -> Answer:
        projected = PCA(rank, svd_solver="full").fit_transform(X)
        return _fit_exemplars(sklearn.cluster.AffinityPropagation, projected, preference=preference, **settings)

    kmx_result = partial(_fit_exemplars, kmx.SVDSAP, X, **settings)
    return compare_with_peers(
        name, kmx_result, {"scikit-learn PCA and AP": fit_peer}, partial(_compare_answers, reduced, preference, 400)
    )


def _measure_large_fit(name: str, load: Any, **settings: Any) -> Observation:
    X = load()
    kmx.AffinityPropagation(n_clusters=10).fit(X[:: len(X) // 1500])
    run = measure_job(partial(kmx.AffinityPropagation(**settings).fit, X), warm_up=False)
    model, peak = run.result, run.peak_bytes / 1e9
    value = f"{run.seconds:.1f} s, {peak:.1f} GB"
    return Observation(name, value if model.converged_ else f"{value}, NOT converged")


def _load_bundled_features(name: str) -> np.ndarray:
    return load_bundled(name).X


def list_cases() -> Iterator[Case]:
    blobs_16d = partial(generate_input, "blobs", 5000, n_columns=16, k=20)
    yield make_case("5,000 x 16 blobs, window 15", _compare_ap, blobs_16d, convergence_iter=15)
    yield make_case("iris", _compare_ap, partial(_load_bundled_features, "iris"))
    yield make_case("SVD-SAP, 300 x 200 blobs", _compare_svd_sap, 300, "wide")
    yield make_case("2,000 x 8 blobs, naffprop", _compare_ap, partial(generate_input, "blobs", 2000), peer="naffprop")
    load = partial(generate_input, "blobs", 20_000, n_columns=10)
    yield make_case("20,000 x 10 in 10 blobs, n_clusters=10", _measure_large_fit, load, n_clusters=10)
