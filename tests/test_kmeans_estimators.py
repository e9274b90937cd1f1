"""The scikit-learn KMeans interface of the k-means estimators, and the cosine metric."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.datasets import make_blobs
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize

import kmx

X, Y = make_blobs(300, 3, centers=5, cluster_std=2.5, random_state=0)
WEIGHTS = np.random.RandomState(0).lognormal(size=len(X))
COUNTS = np.random.RandomState(0).randint(4, size=len(X))

each_estimator = pytest.mark.parametrize("estimator", [kmx.KMeans, kmx.AnnealedKMeans])


def compute_weighted_inertia(labels, weights):
    means = np.array([np.average(X[labels == j], 0, weights[labels == j]) for j in range(labels.max() + 1)])
    return weights @ np.square(X - means[labels]).sum(axis=1)


@pytest.mark.parametrize("weights", [WEIGHTS, COUNTS, 2.5, WEIGHTS * 1e-9])
@pytest.mark.parametrize("n_features", [3, 2000])
def test_weighted_fit_transform_and_score_match_sklearn(weights, n_features):
    rows = X @ np.random.RandomState(0).normal(size=(3, n_features))
    actual = kmx.KMeans(7, init=rows[:7]).fit(rows, sample_weight=weights)
    expected = cluster.KMeans(7, init=rows[:7], tol=0).fit(rows, sample_weight=weights)
    np.testing.assert_array_equal(actual.labels_, expected.labels_)
    np.testing.assert_allclose(actual.cluster_centers_, expected.cluster_centers_, atol=1e-10)
    np.testing.assert_allclose(actual.transform(rows + 1), expected.transform(rows + 1))
    assert actual.inertia_ == pytest.approx(expected.inertia_, abs=0, rel=1e-9)
    assert actual.score(rows + 1, sample_weight=weights) == pytest.approx(expected.score(rows + 1, None, weights))
    assert actual.get_feature_names_out().tolist() == expected.get_feature_names_out().tolist()


@pytest.mark.parametrize("seed", range(5))
def test_integer_weights_equal_repeated_rows(seed):
    weighted = kmx.KMeans(7, random_state=seed).fit(X, sample_weight=COUNTS)
    repeated = kmx.KMeans(7, random_state=seed).fit(X.repeat(COUNTS, axis=0))
    np.testing.assert_array_equal(weighted.labels_, repeated.predict(X))
    assert weighted.inertia_ == pytest.approx(repeated.inertia_)


@each_estimator
def test_unit_weights_equal_no_weights(estimator):
    unweighted, weighted = (estimator(7, random_state=0).fit(X, sample_weight=w) for w in (None, np.ones(len(X))))
    np.testing.assert_array_equal(unweighted.cluster_centers_, weighted.cluster_centers_)


def test_random_init_samples_by_weight():
    models = (kmx.KMeans(2, init="random", random_state=seed) for seed in range(20))
    fits = [model.fit([[0], [1], [50], [90]], sample_weight=[1, 1, 1e-9, 1e-9]) for model in models]
    assert all(fit_model.labels_[0] != fit_model.labels_[1] for fit_model in fits)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_annealing_reaches_weighted_hartigan_optimum(scale):
    weights = WEIGHTS * scale
    model = kmx.AnnealedKMeans(12, random_state=0).fit(X, sample_weight=weights)
    assert model.inertia_ == pytest.approx(compute_weighted_inertia(model.labels_, weights))
    assert model.inertia_ < cluster.KMeans(12, n_init=20, random_state=0).fit(X, None, weights).inertia_
    for row, second in enumerate(model.transform(X).argsort(axis=1)[:, 1]):
        moved = np.where(np.arange(len(X)) == row, second, model.labels_)
        assert len(set(moved)) < 12 or compute_weighted_inertia(moved, weights) > model.inertia_


@pytest.mark.parametrize(
    ("weights", "message"),
    [([1, 2], "shape"), (-WEIGHTS, "negative"), (0, "zero"), (np.nan, "NaN"), (1e200, "Divide")],
)
def test_invalid_weights_are_rejected(weights, message):
    with pytest.raises(ValueError, match=message):
        kmx.KMeans(2).fit(X, sample_weight=weights)


@each_estimator
@pytest.mark.parametrize(("init", "n_starts"), [("random", 10), ("k-means++", 1), (X[:4], 1)])
def test_n_init_auto_matches_sklearn(estimator, init, n_starts):
    auto, explicit = (estimator(4, init=init, n_init=n, random_state=0).fit(X[:60]) for n in ("auto", n_starts))
    assert auto.diagnostics() == explicit.diagnostics()


@each_estimator
def test_estimator_works_in_grid_search_and_pipeline(estimator):
    search = GridSearchCV(estimator(n_init="auto", random_state=0), {"n_clusters": [2, 5]}, cv=2)
    assert search.fit(X, sample_weight=WEIGHTS).best_params_ == {"n_clusters": 5}
    pipeline = make_pipeline(estimator(5, random_state=0), LogisticRegression(max_iter=2000))
    assert pipeline.set_output(transform="pandas").fit(X, Y).score(X, Y) > 0.8


@pytest.mark.parametrize("n_features", [3, 60])
def test_transform_is_accurate_at_a_large_offset(n_features):
    rows = np.tile(X, n_features // 3) + 1.7e9
    model = kmx.KMeans(4, random_state=0).fit(rows)
    np.testing.assert_allclose(model.transform(rows), cdist(rows, model.cluster_centers_), rtol=1e-9)


@pytest.mark.parametrize("n_features", [3, 2000])
@pytest.mark.parametrize("scale", [1e-170, 1, 1e170])
def test_cosine_matches_reference_spherical_kmeans_at_any_norm(n_features, scale):
    rows = X @ np.random.RandomState(0).normal(size=(3, n_features))
    centers, errors = rows[:6], []
    for _ in range(100):
        labels = cdist(rows, centers, "cosine").argmin(axis=1)
        centers = normalize([normalize(rows[labels == j]).sum(axis=0) for j in range(6)])
        errors.append(cdist(rows, centers, "cosine")[np.arange(len(X)), labels].sum())
    rescaled = rows * WEIGHTS[:, None] * scale
    model = kmx.KMeans(6, init="first", metric="cosine").fit(rescaled)
    np.testing.assert_array_equal(model.labels_, labels)
    np.testing.assert_array_equal(model.predict(rows), labels)
    np.testing.assert_allclose(model.cluster_centers_, centers, atol=1e-12)
    np.testing.assert_allclose(model.transform(rescaled), cdist(rows, centers, "cosine"), atol=1e-12)
    assert model.inertia_ == pytest.approx(errors[-1]) == -model.score(rescaled)
    early = model.set_params(stop="error", tol=0.5).fit(rescaled)
    assert early.n_iter_ == (-np.diff(errors) <= 0.5).argmax() + 2


def test_cosine_handles_zero_mean_and_rejects_degenerate_rows():
    assert kmx.KMeans(1, metric="cosine").fit([[1, 0], [-1, 0]]).inertia_ == 2
    with pytest.raises(ValueError, match="Row 2 is all zeros"):
        kmx.KMeans(1, metric="cosine").fit([[1, 0], [0, 0]])
    with pytest.raises(ValueError, match="from 1 distinct row"):
        kmx.KMeans(2, metric="cosine").fit([[1, 3], [7, 21]])


@each_estimator
@pytest.mark.parametrize("n_features", [3, 2000])
@pytest.mark.parametrize(("scale", "message"), [(1e-170, "too little"), (1e170, "too large")])
def test_overflowing_and_underflowing_scales_are_rejected(estimator, n_features, scale, message):
    with pytest.raises(ValueError, match=message):
        estimator(6).fit(np.resize(X, (300, n_features)) * scale)


@each_estimator
def test_underflowing_distances_are_rejected_despite_one_distant_row(estimator):
    with pytest.raises(ValueError, match="too little"):
        estimator(3, random_state=0).fit(np.vstack([X * 1e-170, [1, 1, 1]]))
