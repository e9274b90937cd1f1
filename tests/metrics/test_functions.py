import tracemalloc

import numba
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import pdist, squareform
from sklearn import metrics as oracle

from kmx import metrics
from kmx.errors import KmxError
from kmx.metrics import UndefinedMetricError

INTERNAL_METRICS = [
    metrics.silhouette,
    metrics.compactness,
    metrics.sse,
    metrics.calinski_harabasz,
    metrics.davies_bouldin,
]


def compute_pairwise_f_score(truth, labels, beta=1.0):
    pairs = np.triu_indices(len(truth), 1)
    same_group = [np.equal.outer(side, side)[pairs] for side in (truth, labels)]
    return oracle.fbeta_score(*same_group, beta=beta, zero_division=1)


EXTERNAL_METRICS = [
    (metrics.ari, oracle.adjusted_rand_score),
    (metrics.nmi, oracle.normalized_mutual_info_score),
    (metrics.ami, oracle.adjusted_mutual_info_score),
    (metrics.rand, oracle.rand_score),
    (metrics.fmi, oracle.fowlkes_mallows_score),
    (metrics.v_measure, oracle.v_measure_score),
    (metrics.f_measure, compute_pairwise_f_score),
]


def make_partition(seed):
    """Return points and labels for `seed`, with cluster sizes that cross tile and panel boundaries in every way."""
    random = np.random.RandomState(seed)
    n_rows = random.choice([5, 37, 256, 257, 900, 2100])
    k = random.choice([2, 3, max(2, n_rows // 40), n_rows // 2])
    labels = random.choice(k, n_rows, p=random.dirichlet(np.full(k, random.choice([0.2, 5]))))
    labels[:3] = 0, 1, 1
    return random.normal(size=(n_rows, random.randint(1, 11))) + labels[:, None] % 3, labels


@pytest.mark.parametrize("seed", range(40))
def test_internal_metrics_match_reference(seed):
    X, labels = make_partition(seed)
    means = pd.DataFrame(X).groupby(labels).mean()
    distances = np.linalg.norm(X - means.loc[labels].to_numpy(), axis=1)
    assert metrics.silhouette_samples(X, labels) == pytest.approx(oracle.silhouette_samples(X, labels), abs=1e-6)
    assert metrics.sse(X, labels) == pytest.approx((distances**2).sum())
    assert metrics.compactness(X, labels) == pytest.approx(distances.mean() / pdist(means).mean())
    assert metrics.calinski_harabasz(X, labels) == pytest.approx(oracle.calinski_harabasz_score(X, labels))
    if len(means) < 200:
        assert metrics.davies_bouldin(X, labels) == pytest.approx(oracle.davies_bouldin_score(X, labels), 1e-5)


@pytest.mark.parametrize("seed", range(60))
def test_external_metrics_match_reference(seed):
    random = np.random.RandomState(seed)
    n_rows = random.choice([2, 6, 30, 400])
    truth = random.randint(random.choice([1, 2, 5, 30]), size=n_rows)
    noise = random.randint(random.choice([1, 3, 8, 40]), size=n_rows) - 1
    labels = np.where(random.rand(n_rows) < random.choice([0, 0.5, 1]), truth, noise)
    table = oracle.cluster.contingency_matrix(truth, labels)
    assert metrics.accuracy(truth, labels) == table[linear_sum_assignment(-table)].sum() / n_rows
    assert metrics.purity(truth, labels) == table.max(axis=0).sum() / n_rows
    for metric, reference in EXTERNAL_METRICS:
        assert metric(truth, labels) == pytest.approx(reference(truth, labels), abs=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_options_match_reference(seed):
    random = np.random.RandomState(seed)
    X, truth = random.normal(size=(300, 3)), random.randint(4, size=300)
    labels = np.where(random.rand(300) < 0.6, truth, random.randint(7, size=300))
    X[0], labels[1] = 0, 9
    for metric, reference in EXTERNAL_METRICS[1:3]:
        for method in ("geometric", "min", "max"):
            expected = reference(truth, labels, average_method=method)
            assert metric(truth, labels, average_method=method) == pytest.approx(expected)
    for metric, reference in EXTERNAL_METRICS[-2:]:
        assert metric(truth, labels, beta=2) == pytest.approx(reference(truth, labels, beta=2))
    best = [max(oracle.f1_score(truth == c, labels == k) for k in set(labels)) for c in range(4)]
    by_class = np.average(best, weights=np.bincount(truth))
    assert metrics.f_measure(truth, labels, over="classes") == pytest.approx(by_class)
    for params in ({"metric": "cosine"}, {"sample_size": 100}):
        expected = oracle.silhouette_score(X, labels, random_state=0, **params)
        assert metrics.silhouette(X, labels, **params) == pytest.approx(expected)


@pytest.mark.parametrize(("metric", "reference"), EXTERNAL_METRICS)
def test_noise_policies_match_explicit_relabeling(metric, reference):
    X, truth = [0, 1, 2, 3, 10, 11, 12, 13], [0, 0, 0, 1, 1, 1, 1, 1]
    labels = [0, 0, -1, -1, 1, 1, 1, -1]
    for noise, expected in {
        "group": reference(truth, labels),
        "singletons": reference(truth, [0, 0, 2, 3, 1, 1, 1, 4]),
        "nearest": reference(truth, [0, 0, 0, 0, 1, 1, 1, 1]),
        "exclude": 1,
    }.items():
        assert metric(truth, labels, noise=noise, X=X) == pytest.approx(expected)


def test_default_noise_policy_does_not_inflate_accuracy():
    assert metrics.accuracy([0, 1] * 50, [0, 1] + [-1] * 98) == 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"noise": "nearest"}, "requires X"),
        ({"noise": "singleton"}, "Did you mean 'singletons'"),
        ({"beta": -1}, "beta must be a number > 0; got -1"),
    ],
)
def test_invalid_option_is_rejected(options, message):
    with pytest.raises(KmxError, match=message):
        metrics.v_measure([0, 1], [0, -1], **options)


@pytest.mark.parametrize("metric", INTERNAL_METRICS)
def test_metric_is_invariant_to_index_of_extreme_row(metric):
    X, labels = np.array([1e17, 0, 1, 2, 10, 11, 13]), np.array([2, 0, 0, 0, 1, 1, 1])
    assert metric(X, labels) == pytest.approx(metric(X[::-1], labels[::-1]), rel=1e-12)
    # Two clusters with scatters 2/3 and 10/9 lie 31/3 apart, and the far row adds 0.
    assert metrics.davies_bouldin(X, labels) == pytest.approx(2 / 3 * (2 / 3 + 10 / 9) / (31 / 3))


@pytest.mark.parametrize("scale", [1e-300, 1e-170, 1e-155, 1e155, 1e170, 1e300])
@pytest.mark.parametrize("constant", [0, 1, 1e200])
def test_dimensionless_metrics_are_scale_invariant(scale, constant):
    X, labels = make_partition(3)
    scaled, truth = np.column_stack([X * scale, np.full(len(X), constant)]), labels % 2
    for metric in {*INTERNAL_METRICS} - {metrics.sse}:
        assert metric(scaled, labels) == pytest.approx(metric(X, labels))
    assert metrics.centroid_index(scaled, truth, labels) == metrics.centroid_index(X, truth, labels)
    noisy = np.where(np.arange(len(X)) % 5, labels, -1)
    assert len({metrics.ari(truth, noisy, noise="nearest", X=rows) for rows in (X, scaled)}) == 1


def test_pair_counts_do_not_overflow():
    truth = np.arange(400_000) % 2
    labels = np.where(np.arange(400_000) < 100_000, 2, truth)
    assert metrics.ari(truth, labels) == pytest.approx(oracle.adjusted_rand_score(truth, labels))
    assert metrics.ami(truth, labels) == pytest.approx(oracle.adjusted_mutual_info_score(truth, labels))


def test_three_groups_match_known_values(cases):
    table = pd.read_csv(cases / "three_groups.csv")
    assert metrics.sse(table[["x", "y"]], table.label) == pytest.approx(24.6667, abs=5e-5)
    assert metrics.silhouette(table[["x", "y"]], table.label) == pytest.approx(0.817876, abs=5e-7)


@pytest.mark.parametrize("metric", INTERNAL_METRICS)
def test_metric_is_translation_invariant(cases, metric):
    near, far = (pd.read_csv(cases / name) for name in ("three_groups.csv", "large_offset.csv"))
    assert metric(far[["x", "y"]], far.label) == metric(near[["x", "y"]], near.label)


def test_singleton_cluster_has_zero_silhouette(cases):
    table = pd.read_csv(cases / "sil_singleton.csv")
    assert metrics.silhouette_samples(table.x, table.cluster) == pytest.approx([0.8, 0.75, 0])
    assert metrics.silhouette(table[["x"]], table[["cluster"]]) == pytest.approx(0.516667, abs=5e-7)


def test_accuracy_is_one_to_one_and_purity_is_not(cases):
    table = pd.read_csv(cases / "acc_unequal.csv")
    assert metrics.accuracy(table.label, table.cluster) == 5 / 8
    assert metrics.purity(table.label, table.cluster) == 1


def test_centroid_index_counts_orphan_centroids():
    X, truth = [0, 1, 10, 11, 20, 21], [0, 0, 1, 1, 2, 2]
    assert metrics.centroid_index(X, truth, [5, 5, 5, 3, 4, 4]) == 0
    assert metrics.centroid_index(X, truth, [0, 1, 2, 2, 2, 2]) == 1
    assert metrics.centroid_index(X, truth, [0] * 6) == 2
    assert metrics.centroid_index(X, truth, range(6)) == 3


@pytest.mark.parametrize(
    "labels",
    [
        [7, 7, -1, 10**12, 10**12],
        [-5, -5, -1, -2, -2],
        [0.5, 0.5, -1.0, 2.0, 2.0],
        ["a", "a", -1, "b", "b"],
        pd.Series([0, 0, -1, 1, 1], dtype="Int64"),
        pd.Categorical([3, 3, -1, 1, 1]),
    ],
)
def test_outliers_are_excluded_for_any_label_type(labels):
    X = [0, 1, 500, 10, 12]
    for metric in INTERNAL_METRICS:
        assert metric(X, labels) == pytest.approx(metric([0, 1, 10, 12], [True, True, False, False]))
    assert np.isnan(metrics.silhouette_samples(X, labels)).tolist() == [False, False, True, False, False]
    assert metrics.ari(list("xxxyy"), labels, noise="exclude") == 1
    assert metrics.accuracy(list("xxxyy"), labels) == 0.8


def test_minus_one_is_an_ordinary_true_class():
    assert metrics.accuracy([-1, -1, 1, 1], [0, 0, 0, 0]) == 0.5


@pytest.mark.parametrize(
    ("metric", "X", "labels", "reason"),
    [
        (metrics.silhouette, [0, 1, 2], [0, 0, -1], "only one cluster"),
        (metrics.silhouette, [0, 1, 2], [0, 1, 2], "cluster of its own"),
        (metrics.sse, [0, 1, 2], [-1, -1, -1], "Every row is an outlier"),
        (metrics.sse, [0, 1e200], [0, 0], "too large"),
        (metrics.sse, [0, 1e-170], [0, 0], "too small"),
        (metrics.silhouette, [0, 1, 5, 6, 1e308], [0, 0, 1, 1, 2], "orders of magnitude"),
        (metrics.compactness, [0, 2, 1], [0, 0, 1], "same mean"),
        (metrics.davies_bouldin, [0, 2, 1], [0, 0, 1], "same mean"),
        (metrics.calinski_harabasz, [0.1, 0.1, 0.1, 2], [0, 0, 0, 1], "all equal"),
    ],
)
def test_undefined_metric_raises_with_reason(metric, X, labels, reason):
    with pytest.raises(UndefinedMetricError, match=reason):
        metric(X, labels)


@pytest.mark.parametrize(
    ("X", "labels", "message"),
    [
        ([0, 1, 2], [0, 1], r"labels must have shape \(3,\); got \(2,\)"),
        ([0, np.nan, 2], [0, 1, 1], r"X\[1, 0\] is nan"),
        (["a", "b"], [0, 1], "must be a numeric array"),
        ([], [], "shape"),
        ([0, 1, 2], ["a", None, "b"], r"labels\[1\] is missing"),
    ],
)
def test_invalid_input_is_rejected(X, labels, message):
    with pytest.raises(KmxError, match=message):
        metrics.silhouette(X, labels)


@pytest.mark.parametrize("separation", [0.1, 1e9])
def test_high_dimensional_silhouettes_are_exact_under_cancellation(separation):
    random = np.random.RandomState(0)
    labels = random.choice(30, 700, p=random.dirichlet(np.full(30, 0.3)))
    X = random.normal(size=(700, 130)) + separation * labels[:, None] + 1e6
    X[:50] = X[50:100]
    expected = oracle.silhouette_samples(squareform(pdist(X)), labels, metric="precomputed")
    assert metrics.silhouette_samples(X, labels) == pytest.approx(expected, abs=1e-12)


def test_silhouette_is_bit_identical_across_thread_counts():
    random = np.random.RandomState(0)
    X, labels = random.normal(size=(3000, 5)), random.geometric(0.5, 3000)
    threaded, n_threads = metrics.silhouette_samples(X, labels), numba.get_num_threads()
    numba.set_num_threads(1)
    try:
        assert np.array_equal(metrics.silhouette_samples(X, labels), threaded)
    finally:
        numba.set_num_threads(n_threads)


def test_memory_is_linear_with_thousands_of_clusters():
    random = np.random.RandomState(0)
    X, (truth, labels) = random.normal(size=(6000, 2)), random.randint(3000, size=(2, 6000))

    def compute_all_metrics(rows):
        for metric in INTERNAL_METRICS:
            metric(X[rows], labels[rows])
        for metric in (metrics.accuracy, metrics.purity, metrics.ari, metrics.ami):
            metric(truth[rows], labels[rows])
        metrics.centroid_index(X[rows], truth[rows], labels[rows])

    compute_all_metrics(slice(1500))
    tracemalloc.start()
    compute_all_metrics(slice(None))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500 * len(X)


def test_sampled_silhouette_is_accurate_and_deterministic():
    random = np.random.RandomState(0)
    labels = random.randint(-1, 3, size=4000)
    X = random.normal(size=(4000, 2)) + 4 * labels[:, None]
    exact = metrics.silhouette(X, labels)
    sampled = metrics.sampled_silhouette(X, labels, 1000, 1)
    assert 0 < abs(sampled - exact) < 0.02
    assert metrics.sampled_silhouette(X, labels, 1000, 1) == sampled
    assert metrics.sampled_silhouette(X, labels, 4000, 1) == exact


@pytest.mark.parametrize("invalid", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("row", [0, 1, 99])
def test_non_finite_value_is_reported_with_its_index(invalid, row):
    X, labels = np.random.RandomState(0).rand(100, 2), np.arange(100) % 3 - 1
    X[row, 1] = invalid
    for call in (metrics.davies_bouldin, metrics.silhouette_samples, metrics.sampled_silhouette):
        with pytest.raises(ValueError, match=rf"X\[{row}, 1\] is"):
            call(X, labels)


@pytest.mark.parametrize("dtype", [np.int64, np.int8, np.uint64, bool])
def test_integer_label_dtypes_are_supported_and_not_modified(dtype):
    truth, labels = np.array([0, 0, 3, 3, 3, 0]), np.array([-1, 2, 2, 0, 0, -1]).astype(dtype)
    before = labels.copy()
    assert metrics.ari(truth, labels) == pytest.approx(oracle.adjusted_rand_score(truth, labels))
    assert (labels == before).all()
