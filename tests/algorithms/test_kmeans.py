from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from sklearn import cluster, datasets

from kmx.algorithms._kmeans.seeding import run_kmeans_plus_plus, sample_random_centers
from kmx.algorithms.kmeans import KMeans
from kmx.errors import KmxError
from kmx.numeric.assignment.points import Points, find_nearest_centers
from kmx.numeric.random_stream import RandomStream


def fit_model(X, n_clusters, **params):
    model = KMeans(n_clusters, **params)
    model.fit_validated(np.array(X, dtype=float))
    return model


def read_case(cases, name):
    return pd.read_csv(cases / f"{name}.csv").select_dtypes("number").to_numpy(float)


def compute_squared_distances(X, centers):
    return sum((X[:, [c]] - centers[:, c]) ** 2 for c in range(X.shape[1]))


def iterate_reference_lloyd(X, centers):
    """Yield the labels, centers, total shift and inertia of each Lloyd iteration on `X`, with exact rational means."""
    exact, k = np.frompyfunc(Fraction, 1, 1)(X), len(centers)
    while True:
        squared = compute_squared_distances(X, centers)
        labels, errors = squared.argmin(axis=1), squared.min(axis=1)
        while (sizes := np.bincount(labels, minlength=k)).min() == 0:
            labels[np.where(sizes[labels] > 1, errors, -1).argmax()] = sizes.argmin()
        means = np.array([exact[labels == j].sum(axis=0) / int(sizes[j]) for j in range(k)], dtype=float)
        shift, centers = np.linalg.norm(means - centers, axis=1).sum(), means
        yield labels, centers, shift, ((X - centers[labels]) ** 2).sum()
        if shift == 0:
            return


EDGE_CASES = {
    "gaussian": lambda X, rng: X,
    "ties": lambda X, rng: X.round(),
    "duplicates": lambda X, rng: X[rng.randint(len(X) // 2, size=len(X))],
    "offset": lambda X, rng: X + 1.7e9,
    "huge": lambda X, rng: X * 1e100,
    "tiny": lambda X, rng: X * 1e-100,
    "two distant groups": lambda X, rng: X + 1e7 * rng.randint(2, size=(len(X), 1)),
    "float32 barely fails": lambda X, rng: X + 1e5 * rng.randint(2, size=(len(X), 1)),
    "one extreme row": lambda X, rng: np.vstack([X, np.full(X.shape[1], 1e30)]),
    "mixed feature scales": lambda X, rng: X * 10.0 ** rng.randint(-8, 8, X.shape[1]),
}


@pytest.mark.parametrize("kind", EDGE_CASES)
@pytest.mark.parametrize("seed", range(6))
def test_matches_reference_lloyd_on_edge_cases(kind, seed):
    rng = np.random.RandomState(seed)
    n_features = (1, 2, 3, 8, 13, 20)[seed]
    X = EDGE_CASES[kind](rng.normal(0, 3, (rng.randint(60, 200), n_features)), rng)
    k = min(rng.randint(1, 45), len(np.unique(X, axis=0)))
    # Sampled with replacement, so that some clusters start empty.
    initial_centers = X[rng.randint(len(X), size=k)]
    iterations = list(iterate_reference_lloyd(X, initial_centers))
    labels, centers, _, inertia = iterations[-1]
    model = fit_model(X, k, init=initial_centers)
    np.testing.assert_array_equal(model.labels_, labels)
    np.testing.assert_array_equal(model.predict_validated(X), labels)
    np.testing.assert_allclose(model.cluster_centers_, centers, rtol=1e-15)
    assert (model.n_iter_, model.converged_) == (len(iterations), True)
    assert model.inertia_ == pytest.approx(inertia, rel=1e-9, abs=0)


@pytest.mark.parametrize(("n_rows", "n_features", "k"), [(300, 1, 7), (6000, 2, 70), (3000, 11, 20), (900, 70, 33)])
@pytest.mark.parametrize("max_iter", [3, 10_000])
def test_matches_sklearn_labels_and_iteration_count(n_rows, n_features, k, max_iter):
    X = datasets.make_blobs(n_rows, n_features, centers=k // 2, cluster_std=3, random_state=k)[0]
    expected = cluster.KMeans(k, init=X[:k], n_init=1, tol=0, max_iter=max_iter).fit(X)
    model = fit_model(X, k, init="first", max_iter=max_iter)
    np.testing.assert_array_equal(model.labels_, expected.labels_)
    assert model.n_iter_ == expected.n_iter_


@pytest.mark.parametrize(("stop", "tol"), [("shift", 0.1), ("shift", 0.5), ("error", 0), ("error", 2.0)])
def test_stop_rule_ends_at_first_iteration_within_tolerance(stop, tol):
    X = np.random.RandomState(3).uniform(0, 5, (400, 2))
    labels, _, shifts, errors = zip(*iterate_reference_lloyd(X, X[:6]), strict=True)
    is_met = np.array(shifts) < tol if stop == "shift" else -np.diff(errors, prepend=np.inf) <= tol
    model = fit_model(X, 6, init="first", stop=stop, tol=tol)
    assert model.n_iter_ == is_met.argmax() + 1
    assert (model.n_iter_ < len(labels)) == (tol > 0)
    assert model.converged_
    np.testing.assert_array_equal(model.labels_, labels[model.n_iter_ - 1])


def test_center_shift_includes_last_feature():
    X = [[0, y] for y in (0, 1, 2, 3, 4, 5, 6, 20)]
    assert fit_model(X, 2, init="first", stop="shift", tol=0.1).labels_.tolist() == [0] * 7 + [1]


@pytest.mark.parametrize("name", ["three_groups", "large_offset"])
def test_fit_is_translation_invariant(cases, name):
    X = read_case(cases, name)
    model = fit_model(X, 3, random_state=0)
    assert model.inertia_ == pytest.approx(74 / 3, rel=1e-9)
    np.testing.assert_array_equal(model.labels_, np.repeat(model.labels_[::3], 3))
    np.testing.assert_array_equal(model.predict_validated(X + 0.25), model.labels_)


def test_error_reports_distinct_row_count(cases):
    X = read_case(cases, "km_few_distinct")
    with pytest.raises(KmxError, match="5 clusters from 3 distinct rows"):
        fit_model(X, 5)
    with pytest.raises(KmxError, match="from 1 distinct row "):
        fit_model([[0.0], [-0.0]], 2)


@pytest.mark.parametrize("init", ["k-means++", "random", "first"])
def test_inertia_is_zero_when_k_equals_distinct_row_count(cases, init):
    model = fit_model(read_case(cases, "km_few_distinct") / 10, 3, init=init, random_state=1)
    assert (model.inertia_, model.converged_) == (0, True)


def test_empty_cluster_receives_farthest_row(cases):
    model = fit_model(read_case(cases, "km_empty"), 3, init=read_case(cases, "km_empty_init"))
    assert model.cluster_centers_.ravel().tolist() == [1, 10.5, 15]
    assert model.inertia_ == 2.5


def test_converges_from_centers_beyond_float32_range():
    model = fit_model([[0], [1], [10], [12]], 3, init=[[1e100], [-1e60], [0]])
    assert sorted(model.cluster_centers_.ravel()) == [0.5, 10, 12]


def test_max_iter_clears_converged_and_scores_returned_labels(cases):
    model = fit_model(read_case(cases, "km_early_stop"), 2, init=[[0], [1]], max_iter=1)
    assert (model.converged_, model.n_iter_) == (False, 1)
    assert model.inertia_ == pytest.approx(199.2)
    assert model.cluster_centers_.ravel().tolist() == [1, 7.6]


def test_n_init_keeps_lowest_inertia_and_counts_all_iterations():
    X = datasets.load_iris().data
    single, multiple = (fit_model(X, 8, init="random", n_init=n, random_state=0) for n in (1, 20))
    assert multiple.inertia_ < single.inertia_
    assert multiple.get_diagnostics().facts["total_iterations"] >= multiple.n_iter_ + 2 * 19


@pytest.mark.parametrize(
    ("X", "init", "message"),
    [
        ([[0], [1]], [[0]], r"shape \(1, 1\)\. Pass 2 rows"),
        ([[0], [1]], [[0], [1, 2]], "rectangular numeric array"),
        ([[0], [1]], [[0], [np.nan]], "got nan"),
        ([[0], [1e200]], "first", "too large to square"),
        ([[0], [1e-200]], "first", "too little to square"),
    ],
)
def test_invalid_input_error_names_cause(X, init, message):
    with pytest.raises(KmxError, match=message):
        fit_model(X, 2, init=init)


def test_nearest_center_ties_go_to_lowest_index():
    labels, squared = find_nearest_centers(np.array([[1.0], [3.0], [1e9]]), np.array([[4.0], [2.0], [0.0]]))
    assert labels.tolist() == [1, 0, 0]
    assert squared.tolist() == [1, 1, (1e9 - 4) ** 2]


@pytest.mark.parametrize(("n_rows", "n_features", "k"), [(40, 1, 40), (1500, 2, 30), (700, 19, 12)])
def test_seeding_matches_reference_greedy_kmeans_plus_plus(n_rows, n_features, k):
    X = datasets.make_blobs(n_rows, n_features, centers=9, random_state=0)[0]
    stream = RandomStream(5).draw_uniform(8 * k).reshape(k, 8)
    chosen = [int(stream[0, 0] * n_rows)]
    for quantiles in stream[1:]:
        errors = compute_squared_distances(X, X[chosen]).min(axis=1)
        trials = errors.cumsum().searchsorted(quantiles * errors.sum(), side="right")
        totals = np.minimum(compute_squared_distances(X, X[trials]), errors[:, None]).sum(axis=0)
        chosen.append(trials[totals.argmin()])
    seeds = run_kmeans_plus_plus(Points(X), k, RandomStream(5))
    if k == n_rows:
        # Mutual nearest neighbors tie as trials, so only the set of centers is determined.
        assert sorted(seeds.ravel()) == sorted(X.ravel())
    else:
        np.testing.assert_array_equal(seeds, X[chosen])


@pytest.mark.parametrize("is_greedy", [True, False])
def test_only_greedy_seeding_reuses_second_best_trial_with_many_clusters(is_greedy):
    X, k, stream = np.random.RandomState(0).rand(3000, 2), 400, RandomStream(5)
    chosen = [int(stream.draw_uniform(8)[0] * len(X))]
    errors, second_best = compute_squared_distances(X, X[chosen]).ravel(), chosen[0]
    for _ in range(k - 1):
        quantiles = stream.draw_uniform(8 if is_greedy else 1)
        trials = errors.cumsum().searchsorted(quantiles * errors.sum(), side="right")
        trials = np.append(trials[:7], second_best if is_greedy else trials[0])
        trial_errors = np.minimum(compute_squared_distances(X, X[trials]), errors[:, None])
        best, second = trial_errors.sum(axis=0).argsort(kind="stable")[:2]
        errors, second_best = trial_errors[:, best], trials[second]
        chosen.append(trials[best])
    np.testing.assert_array_equal(run_kmeans_plus_plus(Points(X), k, RandomStream(5), is_greedy=is_greedy), X[chosen])


def test_random_centers_are_distinct_and_uniform():
    points, stream = Points(np.arange(5.0)[:, None]), RandomStream(0)
    samples = np.array([sample_random_centers(points, 3, stream).ravel() for _ in range(3000)], dtype=int)
    assert all(len(set(sample)) == 3 for sample in samples)
    for column in samples.T:
        np.testing.assert_allclose(np.bincount(column), 600, atol=80)


def test_random_stream_matches_published_splitmix64_outputs():
    first_outputs = [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]
    assert RandomStream(0).draw_uniform(3).tolist() == [(bits >> 11) / 2**53 for bits in first_outputs]
