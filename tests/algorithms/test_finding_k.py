"""AdaptiveKMeans and AntKMeans, through their public interface."""

import numba
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import load_wine, make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score, calinski_harabasz_score

from benchmarks.find_k import STYLES, generate_blob_set
from benchmarks.find_k_sets import DISCRETE_CLUSTER_KINDS, STRUCTURELESS, generate_discrete_clusters
from kmx import AdaptiveKMeans, AntKMeans, KmxError

each_estimator = pytest.mark.parametrize("estimator", [AdaptiveKMeans, AntKMeans])
CORNERS = [[0, 0], [12, 0], [0, 12]]


def generate_three_blobs(n_rows=300, seed=0):
    return make_blobs(n_rows, centers=CORNERS, random_state=seed)


def fit_model(estimator, X, method="valleys", **params):
    return estimator(method=method, random_state=0, **params).fit(X)


@each_estimator
@pytest.mark.parametrize("style", STYLES)
def test_finds_the_clusters_of_blob_sets(estimator, style):
    n_correct = 0
    for seed in range(10):
        X, labels_true = generate_blob_set(STYLES[style], seed)
        model = fit_model(estimator, X)
        agreement = adjusted_rand_score(labels_true[labels_true >= 0], model.labels_[labels_true >= 0])
        n_correct += model.n_clusters_ == labels_true.max() + 1 and agreement > 0.9
    assert n_correct >= 9


@pytest.mark.parametrize(
    "name", ["s1", "s2", "s3", "s4", "a1", "a2", "a3", "unbalance", "birch1", "birch2", "r15", "d31"]
)
def test_finds_k_on_the_basic_benchmark(reference_data, name):
    table = pd.read_csv(next((reference_data / "sipu").glob(f"{name}.csv*")))
    assert fit_model(AdaptiveKMeans, table[["x", "y"]]).n_clusters_ == table["class"].nunique()


@each_estimator
@pytest.mark.parametrize("n_features", [1, 2, 5, 60])
@pytest.mark.parametrize("kind", ["normal", "uniform", "stretched", "ratings", "copies"])
def test_unimodal_data_yields_one_cluster(estimator, kind, n_features):
    rng = np.random.RandomState(0)
    shape = 800, n_features
    X = {
        "normal": rng.normal(size=shape),
        "uniform": rng.uniform(size=shape),
        "stretched": rng.normal(size=shape) @ rng.normal(size=(n_features, n_features)),
        "ratings": rng.randint(1, 6, size=shape) / 7,
        "copies": rng.normal(size=shape)[rng.randint(100, size=800)],
    }[kind]
    model = fit_model(estimator, X)
    assert model.n_clusters_ == 1
    assert (model.labels_ == -1).mean() < 0.02
    assert "weak" in model.diagnostics().notes[0]
    curve = model.diagnostics().curves["k"]
    assert (curve.chosen_x, curve.rule) == (1, "the rows fit a single distribution")


@each_estimator
@pytest.mark.parametrize("name", ["three_groups.csv", "large_offset.csv"])
def test_recovers_three_small_clusters_at_any_offset(cases, estimator, name):
    table = pd.read_csv(cases / name)
    model = fit_model(estimator, table[["x", "y"]])
    assert adjusted_rand_score(table.label, model.labels_) == 1
    assert model.inertia_ == pytest.approx(24.6667, abs=5e-5)
    assert model.predict(table[["x", "y"]]).tolist() == model.labels_.tolist()


@each_estimator
@pytest.mark.parametrize(
    ("X", "k"),
    [
        ([[1, 2]], 1),
        ([[1, 2], [3, 4]], 1),
        ([[7, 7]] * 30, 1),
        ([[0.5, 1.25], [0.75, 1.5], [9.5, 8.25], [9.75, 8.5]], 2),
        ([[1], [2], [3], [10], [11], [12]], 2),
        ([[2, 2]] * 4 + [[7, 1]] * 3 + [[4, 9]] * 3, 3),
        ([[0]] * 50 + [[1]] * 50, 2),
    ],
)
def test_selects_k_for_tiny_and_duplicated_data(estimator, X, k):
    assert sorted(set(fit_model(estimator, X).labels_)) == list(range(k))


@each_estimator
@pytest.mark.parametrize(
    "transform",
    [
        np.round,
        lambda X: X * 1e-100,
        lambda X: X * 1e100,
        lambda X: np.column_stack([X, np.ones(len(X))]),
        lambda X: np.column_stack([X, np.random.RandomState(0).normal(size=(len(X), 100))]),
    ],
    ids=["integers", "tiny", "huge", "constant column", "noise columns"],
)
def test_result_is_robust_to_feature_transformations(estimator, transform):
    X, labels_true = generate_three_blobs(600)
    assert adjusted_rand_score(labels_true, fit_model(estimator, transform(X)).labels_) > 0.99


def generate_affine_variants(X):
    return X, 10 * X, X / 1000 - 7, X * 3 + 1e6


@each_estimator
@pytest.mark.parametrize("kind", STRUCTURELESS)
def test_structureless_discrete_columns_are_one_cluster_in_any_unit(estimator, kind):
    X = STRUCTURELESS[kind](np.random.RandomState(0)).astype(float)
    standardized = (X - X.mean(axis=0)) / X.std(axis=0)
    for variant in (*generate_affine_variants(X), standardized, standardized.round(3)):
        assert fit_model(estimator, variant).n_clusters_ == 1


@each_estimator
@pytest.mark.parametrize("kind", DISCRETE_CLUSTER_KINDS)
def test_groups_in_discrete_columns_are_found_in_any_unit(estimator, kind):
    X, labels_true = generate_discrete_clusters(kind, np.random.RandomState(0))
    for variant in generate_affine_variants(X):
        model = fit_model(estimator, variant)
        assert model.n_clusters_ == labels_true.max() + 1
        assert adjusted_rand_score(labels_true, model.labels_) > 0.9


@each_estimator
@pytest.mark.parametrize("name", ["ap_duplicates.csv", "km_few_distinct.csv"])
def test_three_repeated_rows_are_three_clusters_in_any_unit(cases, estimator, name):
    X = pd.read_csv(cases / name)[["x", "y"]].to_numpy()
    assert [fit_model(estimator, variant).n_clusters_ for variant in generate_affine_variants(X)] == [3] * 4


@each_estimator
def test_recovers_clusters_beyond_search_sample_size(estimator):
    X, labels_true = generate_three_blobs(45_000)
    model = fit_model(estimator, X)
    assert model.n_clusters_ == 3
    assert adjusted_rand_score(labels_true, model.labels_) > 0.999


@each_estimator
def test_recovers_100_small_clusters(estimator):
    X, _ = make_blobs(1500, centers=60 * np.indices((10, 10)).reshape(2, -1).T, random_state=0)
    assert fit_model(estimator, X).n_clusters_ == 100


def test_sparse_cluster_is_not_labeled_as_outliers():
    centers = 12 * np.eye(3, 16)
    X, labels_true = make_blobs([500, 500, 40], centers=centers, cluster_std=[0.3, 0.3, 2], random_state=0)
    assert fit_model(AdaptiveKMeans, X, method="paper").labels_[labels_true == 2].max() == -1
    assert adjusted_rand_score(labels_true, fit_model(AdaptiveKMeans, X).labels_) == 1


def test_outliers_are_detected_and_excluded_from_centers():
    X, labels_true = generate_three_blobs()
    model = fit_model(AdaptiveKMeans, np.vstack([X, [[12, 12], [-300, 40], [1e9, 0]]]))
    assert model.labels_[-3:].tolist() == [-1, -1, -1]
    assert adjusted_rand_score(labels_true, model.labels_[:-3]) == 1
    assert model.inertia_ == pytest.approx(((X - model.cluster_centers_[model.labels_[:-3]]) ** 2).sum())


def test_ant_kmeans_assigns_outlier_without_shifting_center():
    X, labels_true = generate_three_blobs()
    X = np.vstack([X, [[1e4, 0]]])
    model = fit_model(AntKMeans, X)
    assert adjusted_rand_score([*labels_true, 1], model.labels_) == 1
    assert model.inertia_ == pytest.approx(((X - model.cluster_centers_[model.labels_]) ** 2).sum())


@pytest.mark.parametrize(("n_rows", "n_features", "eps"), [(200, 2, 0.3), (1500, 9, 1.8)])
def test_explicit_eps_matches_paper_definition(n_rows, n_features, eps):
    X = np.random.RandomState(0).normal(size=(n_rows, n_features))
    too_few = (cdist(X, X) <= eps).sum(axis=1) - 1 < 4
    assert 0 < too_few.sum() < n_rows
    assert np.array_equal(fit_model(AdaptiveKMeans, X, eps=eps, min_neighbors=4).labels_ == -1, too_few)


def test_default_eps_matches_outer_fence_formula():
    for X in (generate_three_blobs(50)[0], generate_three_blobs(400)[0]):
        low, high = np.percentile(np.sort(cdist(X, X))[:, 3], [25, 75])
        expected = max(high + 3 * (high - low), 0.1 * np.sqrt(X.var(axis=0).sum()))
        assert fit_model(AdaptiveKMeans, X, method="paper").eps_ == pytest.approx(expected)


@pytest.mark.parametrize(("estimator", "name"), [(AdaptiveKMeans, "link_distance"), (AntKMeans, "threshold")])
def test_explicit_distance_determines_k(estimator, name):
    X, _ = make_blobs(60, centers=[[0], [10], [100], [110]], cluster_std=0.5, random_state=0)
    assert [fit_model(estimator, X, **{name: value}).n_clusters_ for value in (4, 30, 300)] == [4, 2, 1]


@each_estimator
def test_paper_method_maximizes_calinski_harabasz(estimator):
    X, labels_true = generate_three_blobs(50)
    model = fit_model(estimator, X, method="paper")
    curve = model.diagnostics().curves["k"]
    inliers = fit_model(AdaptiveKMeans, X, method="paper").labels_ >= 0
    assert adjusted_rand_score(labels_true[inliers], model.labels_[inliers]) == 1
    assert curve.chosen_x == curve.x[np.argmax(curve.y)] == 3
    assert curve.rule == "the highest index"
    assert max(curve.y) == pytest.approx(calinski_harabasz_score(X[inliers], labels_true[inliers]))


@each_estimator
def test_paper_method_oversegments_moons(estimator):
    assert fit_model(estimator, make_moons(50, noise=0.05, random_state=0)[0], method="paper").n_clusters_ > 2


@each_estimator
def test_separated_clusters_report_high_clarity(estimator):
    model = fit_model(estimator, generate_three_blobs()[0])
    diagnostics = model.diagnostics()
    curve = diagnostics.curves["k"]
    assert curve.chosen_x == curve.x[np.argmax(curve.y)] == 3
    assert diagnostics.facts["k_clarity"] > 0.9
    assert diagnostics.facts["total_iterations"] >= model.n_iter_
    assert not diagnostics.notes


@each_estimator
def test_wine_classes_are_recovered_only_after_standardization(estimator):
    X, labels_true = load_wine(return_X_y=True)
    unscaled = fit_model(estimator, X)
    assert unscaled.n_clusters_ > 1
    assert "weak" in unscaled.diagnostics().notes[0]
    assert adjusted_rand_score(labels_true, fit_model(estimator, (X - X.mean(axis=0)) / X.std(axis=0)).labels_) > 0.85


def test_annealing_adds_iterations_and_ends_at_nearest_centers():
    X, _ = make_blobs(600, centers=[[0, 0], [5, 0], [0, 5]], random_state=0)
    without_moves, with_moves = (fit_model(AdaptiveKMeans, X, move_probability=p) for p in (0, 1))
    inliers = with_moves.labels_ >= 0
    assert with_moves.n_iter_ > without_moves.n_iter_
    assert np.array_equal(with_moves.labels_[inliers], cdist(X[inliers], with_moves.cluster_centers_).argmin(axis=1))


@each_estimator
def test_max_iter_emits_convergence_warning(estimator):
    X, _ = make_blobs(30_000, centers=[[0, 0], [3.5, 0]], random_state=0)
    with pytest.warns(UserWarning, match="did not converge"):
        assert fit_model(estimator, X, max_iter=1).n_iter_ == 1


@each_estimator
def test_result_is_bit_identical_across_thread_counts(estimator):
    X, _ = make_blobs(6000, 12, centers=7, random_state=0)
    threaded, n_threads = fit_model(estimator, X), numba.get_num_threads()
    numba.set_num_threads(1)
    try:
        single_threaded = fit_model(estimator, X)
    finally:
        numba.set_num_threads(n_threads)
    assert np.array_equal(single_threaded.cluster_centers_, threaded.cluster_centers_)
    assert single_threaded.diagnostics() == threaded.diagnostics()


@pytest.mark.parametrize(
    ("estimator", "params", "remedy"),
    [
        (AdaptiveKMeans, {"eps": 1e-9}, "Raise eps"),
        (AdaptiveKMeans, {"link_distance": 1e-9}, "Raise link_distance"),
        (AdaptiveKMeans, {"min_neighbors": 60}, "Lower min_neighbors"),
        (AntKMeans, {"threshold": 1e-9}, "Raise threshold"),
    ],
)
def test_infeasible_parameters_raise_error_with_remedy(estimator, params, remedy):
    with pytest.raises(KmxError, match=remedy):
        fit_model(estimator, generate_three_blobs(60)[0], **params)


def test_default_paper_methods_depend_on_ant_and_annealing_parameters():
    datasets = np.random.RandomState(0).uniform(size=(6, 150, 6))

    def fit_labels(estimator, **params):
        return [estimator(random_state=0, **params).fit(X).labels_ for X in datasets]

    def count_differences(first, second):
        return sum(adjusted_rand_score(a, b) < 1 for a, b in zip(first, second, strict=True))

    ants, annealed = fit_labels(AntKMeans), fit_labels(AdaptiveKMeans)
    assert AntKMeans().method == AdaptiveKMeans().method == "paper"
    assert count_differences(ants, annealed) >= 3
    assert count_differences(ants, fit_labels(AntKMeans, n_ants=2)) >= 3
    assert count_differences(annealed, fit_labels(AdaptiveKMeans, move_probability=0)) >= 3


@each_estimator
def test_paper_method_clusters_100_000_rows(estimator):
    X, labels_true = generate_three_blobs(100_000)
    assert adjusted_rand_score(labels_true, fit_model(estimator, X, method="paper").labels_) > 0.999
