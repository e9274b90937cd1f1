"""The quantized Elkan path for high-dimensional rows gives the same results as the default path."""

import os
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from sklearn import cluster

from kmx.algorithms._kmeans.seeding import run_kmeans_plus_plus
from kmx.algorithms.kmeans import KMeans
from kmx.fitting import Method, fit_method
from kmx.numeric.assignment import points, wide
from kmx.numeric.jit import kernels
from kmx.numeric.random_stream import RandomStream
from kmx.records import CallableReference, Dataset


def fit_model(X, k, weights=None, **params):
    model = KMeans(k, **params)
    model.fit_validated(X, weights)
    return model


def generate_embeddings(n_rows, n_features, n_topics, noise=1.5, seed=0):
    rng = np.random.RandomState(seed)
    X = rng.normal(size=(n_topics, n_features))[rng.randint(n_topics, size=n_rows)]
    X += noise * rng.normal(size=X.shape)
    return (X / np.linalg.norm(X, axis=1, keepdims=True)).astype(np.float32)


def assert_identical(model, expected):
    np.testing.assert_array_equal(model.labels_, expected.labels_)
    np.testing.assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    assert (model.inertia_, model.n_iter_) == (expected.inertia_, expected.n_iter_)


@pytest.fixture
def force_wide_path(monkeypatch):
    monkeypatch.setattr(points, "_MIN_LARGE_SIZE", 0)
    monkeypatch.setattr(points, "_is_wide", lambda *_: True)


EDGE_CASES = {
    "gaussian": lambda X, rng: X,
    "ties": lambda X, rng: (X / 3).round(),
    "duplicates": lambda X, rng: X[rng.randint(len(X) // 8, size=len(X))],
    "offset": lambda X, rng: X + 1.7e9,
    "huge": lambda X, rng: X * 1e130,
    "tiny": lambda X, rng: X * 1e-130,
    "two distant groups": lambda X, rng: X + 1e4 * rng.randint(2, size=(len(X), 1)),
    "one extreme row": lambda X, rng: np.vstack([X, np.full(X.shape[1], 1e100)]),
    "mixed row scales": lambda X, rng: X * 10.0 ** rng.randint(-40, 40, (len(X), 1)),
    "mostly zero rows": lambda X, rng: X * (rng.uniform(size=(len(X), 1)) < 0.1),
    "mixed feature scales": lambda X, rng: X * 10.0 ** rng.randint(-8, 8, X.shape[1]),
}


@pytest.mark.parametrize("kind", EDGE_CASES)
@pytest.mark.parametrize("seed", range(6))
def test_wide_path_is_bit_identical_to_default_on_edge_cases(request, kind, seed):
    rng = np.random.RandomState(seed)
    X = EDGE_CASES[kind](rng.normal(0, 3, (rng.randint(200, 1300), (1, 2, 5, 32, 33, 100)[seed])), rng)
    k = min(rng.randint(1, 130), len(np.unique(X, axis=0)))
    # Sampled with replacement, so that some clusters start empty.
    initial_centers = X[rng.randint(len(X), size=k)]
    expected = fit_model(X, k, init=initial_centers)
    request.getfixturevalue("force_wide_path")
    model = fit_model(X, k, init=initial_centers)
    assert_identical(model, expected)
    np.testing.assert_array_equal(model.predict_validated(X), expected.labels_)


def test_converges_from_extreme_initial_centers(force_wide_path):
    model = fit_model(np.array([[0.0], [1], [10], [12]]), 3, init=[[1e139], [-1e60], [0]])
    assert sorted(model.cluster_centers_.ravel()) == [0.5, 10, 12]


@pytest.fixture(scope="module")
def embeddings():
    X = generate_embeddings(4000, 150, 25)
    return X, fit_model(X, 70, random_state=0)


def test_float32_matches_sklearn_in_float64(embeddings):
    X = embeddings[0]
    expected = cluster.KMeans(70, init=X[:70].astype(float), n_init=1, tol=0).fit(X.astype(float))
    model = fit_model(X, 70, init="first")
    np.testing.assert_array_equal(model.labels_, expected.labels_)
    assert model.n_iter_ == expected.n_iter_
    assert model.inertia_ == pytest.approx(expected.inertia_, rel=1e-12)


def test_a_data_set_that_was_float32_is_fitted_as_float32(embeddings):
    X, expected = embeddings
    method = Method(CallableReference("kmeans"), {"n_clusters": 70})
    assert_identical(fit_method(method, Dataset("", X.astype(float), source_dtype=np.float32), 0).model, expected)
    counts = (100 * X).round().astype(float)
    assert_identical(fit_method(method, Dataset("", counts), 0).model, fit_model(counts, 70, random_state=0))


def test_low_dimensional_float32_is_bit_identical_to_float64():
    X = generate_embeddings(70_000, 8, 10, noise=0.2)
    assert points.Points(X).X.dtype == np.float32
    assert_identical(fit_model(X, 12, random_state=0), fit_model(X.astype(float), 12, random_state=0))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_float32_is_not_copied(embeddings, metric):
    X = generate_embeddings(4000, 1024, 5)
    tracemalloc.start()
    fit_model(X, 16, random_state=0, metric=metric)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes


def test_result_is_independent_of_thread_count_and_available_memory(embeddings, monkeypatch):
    X, expected = embeddings
    monkeypatch.setattr(kernels, "MIN_PARALLEL_WORK", 1)
    monkeypatch.setattr(kernels, "_get_numba_thread_count", lambda: 3)
    monkeypatch.setattr(wide, "get_available_memory", lambda: 1_200_000)
    assert_identical(fit_model(X, 70, random_state=0), expected)


def test_result_is_bit_identical_across_cpu_targets(embeddings):
    X, expected = embeddings
    refit = (
        "import pickle, sys; X, model = pickle.load(sys.stdin.buffer); model.fit_validated(X);"
        "pickle.dump(model, sys.stdout.buffer)"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", refit],
        input=pickle.dumps((X, KMeans(70, random_state=0))),
        env=os.environ | {"NUMBA_CPU_NAME": "generic"},
    )
    assert_identical(pickle.loads(output), expected)


@pytest.mark.parametrize("seed", range(5))
def test_batched_seeding_selects_one_center_per_separated_cluster(force_wide_path, seed):
    rng = np.random.RandomState(seed)
    groups = np.repeat(np.arange(60), rng.randint(3, 60, size=60))
    true_centers = rng.normal(size=(60, 40)) * rng.choice([1, 10], (60, 1))
    X = (true_centers[groups] + rng.normal(0, 0.02, (len(groups), 40))).astype(np.float32)
    centers = run_kmeans_plus_plus(points.Points(X), 60, RandomStream(seed))
    assert sorted(points.find_nearest_centers(centers, true_centers)[0]) == list(range(60))


@pytest.mark.parametrize("kind", ["duplicates", "mixed row scales", "mostly zero rows", "two distant groups"])
def test_batched_seeding_can_select_every_distinct_row(force_wide_path, kind):
    rng = np.random.RandomState(0)
    X = EDGE_CASES[kind](rng.normal(0, 1e-3, (300, 20)), rng).astype(np.float32)
    model = fit_model(X, len(np.unique(X, axis=0)), random_state=0)
    assert (model.inertia_, model.converged_) == (0, True)


def test_batched_seeding_samples_by_weight(force_wide_path):
    X, weights = generate_embeddings(500, 20, 5), np.r_[np.full(490, 1e-9), np.ones(10)]
    centers = run_kmeans_plus_plus(points.Points(X, weights), 10, RandomStream(0))
    assert sorted(points.find_nearest_centers(centers, X.astype(float))[0]) == list(range(490, 500))
