"""Whole `fit` calls. Lloyd runs on float64 rows from the same centers until no label changes: scikit-learn
with `tol=0`, and faiss for as many iterations, on a float32 copy made beforehand. "same" means scikit-learn's
labels and iteration count. In a whole fit, each library draws its own k-means++ start, scikit-learn keeps its
default early stop, and times cover three seeds (one on embeddings), whose randomness changes the error by up to
several per cent. Annealing runs at its default effort. Errors are sums of squares, ours over the peer's.

Embeddings are unit-length float32 rows: all-MiniLM-L6-v2 on sentences from the installed libraries' sources,
or generated topics. For 15 passes each library starts from its own random rows, and SuperKMeans runs with
`sampling_fraction=1.0, early_termination=False`.
"""

import os
import subprocess
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
from sklearn import cluster, datasets
from sklearn.metrics import pairwise_distances_argmin_min

import kmx
from benchmarks.embeddings import SENTENCE_CACHE_PATH, generate_embeddings, load_sentence_embeddings
from benchmarks.harness import (
    Case,
    Comparison,
    Measurement,
    Observation,
    UnavailableError,
    compare_with_peers,
    generate_input,
    get_reference_path,
    import_peer,
    load_reference_table,
    make_case,
    measure_job,
)
from kmx.records import Floats

TITLE = "k-means and annealed k-means"

_OPTIMUM_TOLERANCE = 2e-5


def _generate_blobs(n_rows: int, n_columns: int, k: int) -> Floats:
    width = 50 if n_columns == 2 else 10
    return datasets.make_blobs(n_rows, n_columns, centers=k, center_box=(-width, width), random_state=1)[0]


def _compare_lloyd(name: str, load_input: Callable[[], Floats], k: int) -> Comparison:
    X, rng = load_input(), np.random.RandomState(0)
    # The noise keeps rows of whole numbers from lying exactly midway between two centers.
    initial_centers = X[rng.choice(len(X), k, replace=False)] + rng.normal(0, 1e-3, (k, X.shape[1]))
    kmx_model = kmx.KMeans(k, init=initial_centers).fit(X)
    sklearn_model = cluster.KMeans(k, init=initial_centers, n_init=1, tol=0, max_iter=kmx_model.max_iter)
    faiss_model = import_peer("faiss").Kmeans(
        X.shape[1], k, niter=kmx_model.n_iter_, min_points_per_centroid=1, max_points_per_centroid=len(X)
    )
    peers = {
        "scikit-learn": partial(sklearn_model.fit, X),
        "faiss": partial(faiss_model.train, X.astype(np.float32), init_centroids=initial_centers.astype(np.float32)),
    }

    def is_same(*_: Any) -> bool:
        return kmx_model.n_iter_ == sklearn_model.n_iter_ and np.array_equal(kmx_model.labels_, sklearn_model.labels_)

    return compare_with_peers(name, partial(kmx_model.fit, X), peers, is_same)


def _compute_mean_inertia(make_model: Callable[..., Any], X: Floats, n_seeds: int) -> float:
    return float(np.mean([make_model(random_state=seed).fit(X).inertia_ for seed in range(n_seeds)]))


def _compare_inertia(
    name: str, X: Floats, make_kmx_model: Any, peer: str, make_peer_model: Any, n_seeds: int
) -> Comparison:
    return compare_with_peers(
        name,
        partial(_compute_mean_inertia, make_kmx_model, X, n_seeds),
        {peer: partial(_compute_mean_inertia, make_peer_model, X, n_seeds)},
        lambda kmx_error, peer_error: f"error {kmx_error / peer_error:.4f}",
    )


def _compare_whole_fit(name: str, load_input: Callable[[], Floats], k: int, n_seeds: int = 3) -> Comparison:
    return _compare_inertia(
        name, load_input(), partial(kmx.KMeans, k), "scikit-learn", partial(cluster.KMeans, k), n_seeds
    )


def _load_sentences() -> Floats:
    for package in ("huggingface_hub", "onnxruntime", "tokenizers"):
        if not (SENTENCE_CACHE_PATH.exists() or find_spec(package)):
            raise UnavailableError(f"needs the package {package}")
    return load_sentence_embeddings()


def _measure_superkmeans(X: Floats, k: int) -> Measurement:
    """Measure SuperKMeans under the interpreter in KMX_SUPERKMEANS_PYTHON, as it has no build for ours."""
    python = Path(os.environ.get("KMX_SUPERKMEANS_PYTHON", ""))
    if not python.is_file():
        raise UnavailableError("needs an environment with superkmeans, named by KMX_SUPERKMEANS_PYTHON")
    with tempfile.TemporaryDirectory() as directory:
        input_path, output_path = Path(directory, "X.npy"), Path(directory, "result.npz")
        np.save(input_path, X)
        subprocess.run([python, "-m", "benchmarks.superkmeans_peer", input_path, str(k), output_path], check=True)
        with np.load(output_path) as result:
            return Measurement(float(result["seconds"]), int(result["peak_bytes"]), result["centers"])


def _compare_with_superkmeans(name: str, load_input: Callable[[], Floats], k: int) -> Comparison:
    X = load_input()

    def fit_kmx() -> Floats:
        with warnings.catch_warnings(action="ignore"):
            return kmx.KMeans(k, init="random", max_iter=15, random_state=0).fit(X).cluster_centers_

    peer, kmx_measurement = _measure_superkmeans(X, k), measure_job(fit_kmx)
    kmx_error, peer_error = (
        np.square(pairwise_distances_argmin_min(X, centers.astype(X.dtype))[1]).sum()
        for centers in (kmx_measurement.result, peer.result)
    )
    answer = f"error {kmx_error / peer_error:.4f}"
    return Comparison(
        name, "SuperKMeans", kmx_measurement.seconds, peer.seconds, kmx_measurement.peak_bytes, peer.peak_bytes, answer
    )


def _compare_annealing(name: str, load_input: Callable[[], Floats], k: int) -> Comparison:
    make_kmx_model, make_peer_model = partial(kmx.AnnealedKMeans, k), partial(cluster.KMeans, k, n_init=10)
    return _compare_inertia(name, load_input(), make_kmx_model, "scikit-learn's 10 starts", make_peer_model, 1)


def _measure_optima_reached() -> Iterator[Observation]:
    best_known = pd.read_csv(get_reference_path("mssc/best_known.csv"))
    instances = {name: load_reference_table(f"mssc/{name}.csv")[0] for name in best_known.instance.unique()}
    models = kmx.AnnealedKMeans, partial(cluster.KMeans, n_init=10), import_peer("bkmeans").BKMeans
    reached, seconds = np.zeros((2, len(models), len(best_known)))
    for model_index, model in enumerate(models):
        model(n_clusters=5).fit(instances[best_known.instance[0]])
        for case_index, case in enumerate(best_known.itertuples()):
            start = perf_counter()
            fits = [model(n_clusters=case.k, random_state=seed).fit(instances[case.instance]) for seed in range(5)]
            seconds[model_index, case_index] = perf_counter() - start
            reached[model_index, case_index] = np.mean(
                [fit.inertia_ <= case.sse * (1 + _OPTIMUM_TOLERANCE) for fit in fits]
            )
    kmx_rate, sklearn_rate, bkmeans_rate = reached.mean(axis=1)
    yield Observation(
        f"Fits that reach the best known error ({len(best_known)} cases, 5 seeds)",
        f"{kmx_rate:.1%} (scikit-learn's 10 starts {sklearn_rate:.1%}, bkmeans {bkmeans_rate:.1%})",
    )
    total_ratio, max_ratio = seconds[0].sum() / seconds[1].sum(), (seconds[0] / seconds[1]).max()
    yield Observation(
        "Their time over that of scikit-learn's 10 starts",
        f"{total_ratio:.2g} in all, {max_ratio:.3g} in the worst case",
    )


def list_cases() -> Iterator[Case]:
    tables = [
        ("120,000 x 3, k=80", partial(_generate_blobs, 120_000, 3, 80), 80),
        ("40,000 x 96, k=120", partial(_generate_blobs, 40_000, 96, 120), 120),
    ]
    yield make_case("Lloyd, 500 x 200, k=10", _compare_lloyd, partial(generate_input, "wide", 500), 10)
    for name, load_input, k in tables:
        yield make_case(f"Lloyd, {name}", _compare_lloyd, load_input, k)
    name, load_input, k = tables[0]
    yield make_case(f"Whole fit, {name}", _compare_whole_fit, load_input, k)

    embeddings = [
        ("sentences, 20,000 x 384, k=256", _load_sentences, 256),
        ("topics, 40,000 x 640, k=800", partial(generate_embeddings, 40_000, 640), 800),
    ]
    for name, load_input, k in embeddings:
        yield make_case(f"15 passes, {name}", _compare_with_superkmeans, load_input, k)
    name, load_input, k = embeddings[1]
    yield make_case(f"Whole fit, {name}", _compare_whole_fit, load_input, k, n_seeds=1, long=True)

    yield Case("Annealing, published optima", _measure_optima_reached)
    for shape in ("blobs", "one huge cluster", "no clusters"):
        name, load_input = f"Annealing, {shape}, 20,000 rows, k=10", partial(generate_input, shape, 20_000)
        yield make_case(name, _compare_annealing, load_input, 10)
