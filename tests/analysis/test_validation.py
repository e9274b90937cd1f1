import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, silhouette_score

import kmx
from kmx.algorithms.kmeans import KMeans as KMeansAlgorithm
from kmx.analysis.validation import resampling
from kmx.analysis.validation.stability import Refit, compute_stability
from kmx.numeric.silhouette import compute_mean_silhouettes


def make_blobs(sizes, separation=20, seed=0):
    centers = np.repeat(separation * np.eye(len(sizes)), sizes, axis=0)
    return centers + np.random.RandomState(seed).randn(*centers.shape)


def test_stability_matches_manual_calculation():
    labels, rows = np.array([0, 0, 0, 1, 1, -1]), np.arange(6)
    same, moved = np.array([7, 7, 7, 3, 3, -1]), np.array([0, 0, 1, 1, 1, 1])
    result = compute_stability(labels, 3, [Refit(rows, same, lambda _: same), Refit(rows, moved, lambda _: moved)])
    np.testing.assert_allclose(result.clusters, [(1 + 2 / 3) / 2, (1 + 2 / 4) / 2, np.nan])
    assert result.compute_confidence(rows, labels).tolist() == [1, 1, 0.5, 1, 1, 0]
    assert result.overall == pytest.approx((1 + adjusted_rand_score(labels, moved)) / 2)


def test_each_row_is_held_out_once_per_round_and_strata_keep_their_share():
    strata = np.random.RandomState(0).permutation(np.repeat([0, 1, 2], [5, 10, 20]))
    folds = resampling.generate_folds(strata, 2)
    assert (np.bincount(np.concatenate(folds)) == 8).all()
    assert [np.bincount(strata[indices]).tolist() for indices in folds] == [[4, 8, 16]] * 10


@pytest.mark.parametrize("algorithm", [None, "kmeans", "ward"])
def test_separate_clusters_are_clear_and_numbered_by_size(algorithm):
    X = make_blobs([40, 90, 60])
    for seed in (0, 1):
        result = kmx.cluster(X, 3, algorithm=algorithm, seed=seed)
        assert (result.verdict, result.structure, result.stability) == ("clear", "separate", 1)
        assert result.labels.tolist() == [2] * 40 + [0] * 90 + [1] * 60


def test_equal_size_clusters_are_numbered_independently_of_row_order_and_seed():
    X = make_blobs([30] * 4)
    options = {"algorithm": "kmeans", "params": {"n_init": 5}, "quick": True}
    first = kmx.cluster(X, 4, **options).labels.tolist()
    for seed in range(1, 4):
        assert kmx.cluster(X[::-1], 4, seed=seed, **options).labels.tolist()[::-1] == first


def test_results_are_invariant_to_row_order(customers):
    result, reversed_result = (kmx.cluster(frame) for frame in (customers, customers[::-1]))
    assert result.rows.equals(reversed_result.rows[::-1])
    assert result.profiles.equals(reversed_result.profiles)
    np.testing.assert_allclose(result.k_table.astype(float), reversed_result.k_table.astype(float))


def test_partition_of_one_gaussian_is_weak_with_low_boundary_confidence():
    X = np.random.RandomState(0).randn(400, 2)
    result = kmx.cluster(X, 3, algorithm="kmeans")
    assert (result.verdict, result.structure) == ("weak", "none")
    assert 0 <= result.rows.confidence.min() < 0.6 < result.rows.confidence.max() <= 1


def test_single_cluster_suggests_a_feasible_k():
    X = np.random.RandomState(0).randn(300, 3)
    result = kmx.cluster(X)
    best = result.to_dict()["best_division"]
    assert (result.n_clusters, result.verdict, result.stability) == (1, "none", None)
    assert f"-k {best} is the best partition" in repr(result)
    assert best in result.k_table.index
    assert kmx.cluster(X, best).n_clusters == best


@pytest.mark.parametrize("algorithm", [None, "kmeans"])
def test_k_range_bounds_search_and_table(algorithm):
    X = make_blobs([50, 40, 30, 20])
    table = kmx.cluster(X, "2-6", algorithm=algorithm, scale="none").k_table
    assert (table.index.tolist(), table.chosen.idxmax()) == ([2, 3, 4, 5, 6], 4)
    best = KMeans(4, n_init=5, random_state=0).fit(X)
    expected = [silhouette_score(X, best.labels_), best.inertia_, 1, 20, 1]
    np.testing.assert_allclose(table.drop(columns="score").loc[4].astype(float), expected)
    assert table.score.idxmax() == 4
    assert 5 <= kmx.cluster(X, (5, 7), algorithm=algorithm).n_clusters <= 7


def test_sampled_validation_extrapolates_sse_and_confidence(monkeypatch):
    monkeypatch.setattr(resampling, "_REFIT_SAMPLE_SIZE", 200)
    X = make_blobs([1500, 1500], separation=2)
    result = kmx.cluster(X, 2, algorithm="kmeans")
    assert result.k_table.sse[2] == pytest.approx(result.metrics["sse"], rel=0.2)
    boundary_distances = abs(X[:, 0] - X[:, 1])
    assert (
        result.rows.confidence[boundary_distances < 0.2].mean()
        < result.rows.confidence[boundary_distances > 2].min()
        == 1
    )


def test_density_dependent_parameters_skip_stability(monkeypatch):
    monkeypatch.setattr(resampling, "_REFIT_SAMPLE_SIZE", 100)
    result = kmx.cluster(make_blobs([600, 600]), algorithm="dbscan", params={"eps": 0.5, "min_samples": 15})
    assert (result.n_clusters, result.verdict) == (2, "unchecked")
    assert "finds other clusters in a sample" in repr(result)


def test_quick_fits_once():
    class CountingClusterer:
        n_fits = 0

        def fit_predict(self, X):
            type(self).n_fits += 1
            return (X[:, 0] > 10).astype(int)

    result = kmx.cluster(make_blobs([20, 20]), algorithm=CountingClusterer, quick=True).to_dict()
    assert (CountingClusterer.n_fits, result["k_table"], result["structure"], result["confidence"]) == (
        1,
        [],
        None,
        None,
    )


@pytest.mark.parametrize("seed", range(3))
def test_mean_silhouettes_match_scikit_learn(seed):
    random = np.random.RandomState(seed)
    X = random.randint(0, 4, (300, 3)) + 1e9
    labelings = {k: random.randint(-1, k, 300) for k in (1, 2, 7, 150)}
    undefined, *scores = compute_mean_silhouettes(X, list(labelings.values()))
    expected = [silhouette_score(X[labels >= 0] - 1e9, labels[labels >= 0]) for labels in list(labelings.values())[1:]]
    assert (undefined, scores) == (None, pytest.approx(expected))


def test_small_separate_cluster_is_stable_in_large_table():
    result = kmx.cluster(make_blobs([6000, 3000, 25]), 3, algorithm="kmeans", params={"n_init": 5})
    assert result.profiles.stability.tolist() == [1, 1, 1]


def test_undersized_sample_gives_unchecked_verdict():
    result = kmx.cluster(np.random.RandomState(0).rand(1500, 2), 200, algorithm="kmeans")
    assert (result.verdict, result.structure, result.k_table.index.tolist()) == ("unchecked", None, [200])


@pytest.mark.parametrize("error_class", [kmx.KmxError, ZeroDivisionError])
def test_builtin_refit_suppresses_only_input_errors(monkeypatch, error_class):
    def raise_error(self, X):
        raise error_class("refit failed")

    result = kmx.cluster(make_blobs([20, 20]), 2, algorithm="kmeans")
    monkeypatch.setattr(KMeansAlgorithm, "fit_validated", raise_error)
    if error_class is kmx.KmxError:
        assert result.stability is None
    else:
        with pytest.raises(ZeroDivisionError):
            result.to_dict()


class QuantileClusterer:
    """Implements every protocol of `kmx.analysis.capabilities`, by binning the first feature."""

    default_scale, range_parameter = "zscore", "k_bounds"

    def __init__(self, n_clusters=None, k_bounds=(2, 2)):
        self.n_clusters, self.k_bounds = n_clusters, k_bounds

    def fit(self, X):
        k = self.n_clusters_ = self.best_division_ = self.n_clusters or self.k_bounds[1]
        self.structure_, self.method_, self.reason_ = "overlapping", "quantiles", "The upper bound was used."
        self.labels_ = self.fit_partitions(X, [k])[k](X)

    def fit_partitions(self, X, counts):
        edges = {k: np.quantile(X[:, 0], np.arange(1, k) / k) for k in counts}
        return {k: lambda rows, k=k: np.searchsorted(edges[k], rows[:, 0]) for k in counts}

    def is_unusual(self, X):
        return X[:, 1] > 5


def test_external_class_can_implement_the_capability_protocols():
    X = np.random.RandomState(0).randn(120, 2)
    X[7, 1] = 100
    output = kmx.cluster(X, (2, 4), algorithm=QuantileClusterer).to_dict()
    assert (output["scale"], output["parameters"], output["sizes"]) == ("zscore", {"k_bounds": [2, 4]}, [30] * 4)
    assert (output["structure"], output["unusual_rows"]) == ("overlapping", [7])
    assert output["k_reason"].startswith("The upper bound was used.")
    assert [row["smallest_cluster"] for row in output["k_table"]] == [60, 40, 30]
