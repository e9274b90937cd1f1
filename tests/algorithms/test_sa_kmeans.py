import itertools
import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets

from kmx.algorithms._kmeans.annealing import AnnealingSearch
from kmx.algorithms.kmeans import KMeans
from kmx.algorithms.sa_kmeans import AnnealedKMeans
from kmx.errors import KmxError
from kmx.metrics import centroid_index
from kmx.numeric.assignment.points import Points
from kmx.numeric.jit import kernels
from kmx.numeric.random_stream import RandomStream

PAPER_PARAMS = {
    "init": "random",
    "moves": "random",
    "refine": False,
    "start_temperature": 1.0,
    "cooling": 0.7,
    "moves_per_temperature": 10,
    "final_temperature": 0.001,
}


def fit_model(X, n_clusters, estimator=AnnealedKMeans, random_state=0, **params):
    model = estimator(n_clusters, random_state=random_state, **params)
    model.fit_validated(np.ascontiguousarray(X, dtype=float))
    return model


def compute_inertia(X, labels):
    return sum(((X[labels == j] - X[labels == j].mean(axis=0)) ** 2).sum() for j in set(labels))


@pytest.mark.parametrize("seed", range(5))
def test_finds_the_optimum_of_exhaustive_search(seed):
    X = np.random.RandomState(seed).normal(size=(8, 1 + seed))
    optimum = min(compute_inertia(X, np.array([0, *rest])) for rest in itertools.product(range(3), repeat=7))
    assert fit_model(X, 3).inertia_ == pytest.approx(optimum)


@pytest.mark.parametrize(("k", "optimum"), [(3, 78.8514), (5, 46.4462), (8, 29.9889), (10, 25.8341)])
def test_reaches_the_published_optima_of_iris(k, optimum):
    assert fit_model(datasets.load_iris().data, k).inertia_ == pytest.approx(optimum, rel=2e-5)


def test_reaches_best_known_inertias(reference_data):
    reached = [
        fit_model(pd.read_csv(reference_data / f"mssc/{case.instance}.csv"), case.k).inertia_ <= case.sse * (1 + 2e-5)
        for case in pd.read_csv(reference_data / "mssc/best_known.csv").itertuples()
    ]
    assert np.mean(reached) >= 0.95


@pytest.mark.parametrize("name", ["s4.csv", "a3.csv", "unbalance.csv", "birch1.csv.gz", "birch2.csv.gz"])
def test_centroid_index_is_zero_on_benchmark_sets(reference_data, name):
    table = pd.read_csv(reference_data / "sipu" / name)
    labels_true = table.pop("class")
    assert centroid_index(table, labels_true, fit_model(table, labels_true.nunique()).labels_) == 0


def test_recovers_imbalanced_clusters_in_high_dimensions():
    X, labels_true = datasets.make_blobs([2000, 1500, 300, 12, 8, 6], 60, center_box=(-6, 6), random_state=0)
    model = fit_model(X, 6, init="random", effort=0.2)
    assert model.inertia_ == pytest.approx(compute_inertia(X, labels_true))
    assert fit_model(X, 6, KMeans, init="random").inertia_ > 1.01 * model.inertia_


@pytest.mark.parametrize("params", [{}, PAPER_PARAMS, {"effort": 0}, {"refine": False}, {"start_temperature": 100}])
@pytest.mark.parametrize("seed", range(4))
def test_result_is_lloyd_fixed_point_with_lowest_visited_inertia(params, seed):
    X = np.random.RandomState(seed).standard_t(2, (120, 1 + 3 * seed)).round(1)
    model = fit_model(X, 9, random_state=seed, **params)
    moves, inertias = model.objective_history_.T
    assert model.converged_
    np.testing.assert_array_equal(model.predict_validated(X), model.labels_)
    np.testing.assert_allclose(model.cluster_centers_, pd.DataFrame(X).groupby(model.labels_).mean(), atol=1e-12)
    assert model.inertia_ == inertias[-1] == pytest.approx(compute_inertia(X, model.labels_))
    assert inertias[0] == fit_model(X, 9, KMeans, seed, init=model.init).inertia_
    assert (np.diff(inertias) <= 0).all()
    curve = model.get_diagnostics().curves["objective"]
    assert (curve.x, curve.y) == (moves.tolist(), inertias.tolist())


@pytest.mark.parametrize("seed", range(4))
def test_refinement_reaches_hartigan_optimum(seed):
    X = np.random.RandomState(seed).normal(size=(90, 2 + 5 * seed))
    k = 11 + 6 * seed

    def compute_max_move_gain(model):
        sizes, labels = np.bincount(model.labels_), model.labels_
        squared = ((X[:, None] - model.cluster_centers_) ** 2).sum(axis=2)
        saving = squared[range(len(X)), labels] * sizes[labels] / np.maximum(sizes[labels] - 1, 1)
        cost = np.where(labels[:, None] == range(k), np.inf, squared * sizes / (sizes + 1))
        return (saving - cost.min(axis=1)).max()

    assert (
        compute_max_move_gain(fit_model(X, k, effort=0))
        < 1e-9
        < compute_max_move_gain(fit_model(X, k, effort=0, refine=False))
    )


def test_paper_schedule_has_twenty_temperatures_of_ten_moves():
    X = datasets.make_blobs(50, centers=5, random_state=2)[0]
    model, baseline = fit_model(X, 5, **PAPER_PARAMS), fit_model(X, 5, KMeans, init="random")
    assert model.n_iter_ == baseline.n_iter_ + 20
    assert model.objective_history_[-1, 0] == 200
    assert model.get_diagnostics().facts["total_iterations"] > baseline.n_iter_ + 200


@pytest.mark.parametrize(("temperature", "accepts_increase"), [(0.0, False), (1e6, True)])
def test_only_positive_temperature_accepts_higher_inertia(temperature, accepts_increase):
    X = datasets.load_iris().data
    search, inertias = AnnealingSearch(Points(X), X[:8], RandomStream(0), informed=False), []
    for _ in range(50):
        search.run_schedule([temperature], 1)
        inertias.append(search._moves.inertia)
    assert (np.diff(inertias) > 0).any() == accepts_increase
    assert search.finalize_best().inertia == pytest.approx(min(inertias))


def test_effort_scales_move_count():
    X = datasets.load_iris().data
    zero_effort, default_effort, high_effort = (
        fit_model(X, 6, effort=effort).objective_history_[-1, 0] for effort in (0, 1, 4)
    )
    assert zero_effort == 0
    assert 3 * default_effort < high_effort < 5 * default_effort


@pytest.mark.parametrize("name", ["three_groups", "large_offset"])
def test_escapes_local_optimum_at_any_offset(cases, name):
    X = pd.read_csv(cases / f"{name}.csv")[["x", "y"]]
    assert fit_model(X, 3, init="first").inertia_ == pytest.approx(74 / 3, rel=1e-9)


def test_handles_degenerate_cluster_counts(cases):
    X = pd.read_csv(cases / "km_few_distinct.csv").to_numpy()
    assert fit_model(X, 1).inertia_ == pytest.approx(len(X) * X.var(axis=0).sum())
    assert fit_model(X, 3).inertia_ == 0
    with pytest.raises(KmxError, match="3 distinct rows"):
        fit_model(X, 5)


def test_converges_with_ties_at_large_offset():
    grid = np.array(list(itertools.product(range(7), repeat=2)), dtype=float)
    near, far = fit_model(grid, 11), fit_model(grid + 1.7e9, 11)
    assert far.converged_
    assert far.inertia_ == pytest.approx(near.inertia_)


def test_extreme_outlier_does_not_affect_other_clusters():
    X = datasets.load_iris().data
    assert fit_model(np.vstack([X, [1e30] * 4]), 6).inertia_ == pytest.approx(46.4462, rel=2e-5)


def test_max_iter_clears_converged():
    assert not fit_model(np.random.RandomState(0).rand(2000, 2), 9, max_iter=1, effort=0).converged_


@pytest.fixture(scope="module")
def sensitive_fit():
    """Uniform data and its fit, in which any changed decision alters the result."""
    X = np.random.RandomState(0).rand(2500, 9)
    return X, fit_model(X, 12, effort=0.1)


def assert_identical(model, expected):
    for name in ("labels_", "cluster_centers_", "objective_history_"):
        np.testing.assert_array_equal(getattr(model, name), getattr(expected, name))
    assert model.get_diagnostics() == expected.get_diagnostics()


@pytest.mark.parametrize("n_threads", [2, 5])
def test_result_is_bit_identical_across_thread_counts(sensitive_fit, monkeypatch, n_threads):
    X, expected = sensitive_fit
    monkeypatch.setattr(kernels, "MIN_PARALLEL_WORK", 1)
    monkeypatch.setattr(kernels, "_get_numba_thread_count", lambda: n_threads)
    assert_identical(fit_model(X, 12, effort=0.1), expected)


def test_result_is_bit_identical_across_cpu_targets(sensitive_fit):
    X, expected = sensitive_fit
    refit = (
        "import pickle, sys; X, model = pickle.load(sys.stdin.buffer); model.fit_validated(X);"
        "pickle.dump(model, sys.stdout.buffer)"
    )
    process = subprocess.run(
        [sys.executable, "-c", refit],
        input=pickle.dumps((X, AnnealedKMeans(12, effort=0.1, random_state=0))),
        env={**os.environ, "NUMBA_CPU_NAME": "generic"},
        stdout=subprocess.PIPE,
        check=True,
    )
    assert_identical(pickle.loads(process.stdout), expected)
