import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.sparse import csr_array
from sklearn import datasets
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import threadpool_limits

import kmx
from kmx.algorithms.auto import AutoCluster
from kmx.numeric.jit import kernels
from kmx.persistence.model_schema import ALGORITHM_SCHEMAS
from kmx.persistence.state import dump_state, load_state


def fit_auto(X, **params):
    return kmx.AutoCluster(**params).fit(np.asarray(X, dtype=float))


def dump_predictor(model):
    return dump_state(model.predictor_, ALGORITHM_SCHEMAS["auto"])


def load_predictor(state, n_features):
    return AutoCluster.predictor_class(**load_state(ALGORITHM_SCHEMAS["auto"], state, features=n_features))


def make_anisotropic_blobs(n):
    X, y = datasets.make_blobs(n, random_state=170)
    return X @ [[0.6, -0.6], [-0.4, 0.8]], y


def make_spirals(n):
    random = np.random.RandomState(0)
    y, angles = np.arange(n) % 2, 3 + 9 * np.sqrt(random.uniform(size=n))
    X = (angles * (1 - 2 * y))[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    return X + 0.15 * random.normal(size=X.shape), y


def make_moons_in_ten_dimensions(n):
    X, y = datasets.make_moons(n, noise=0.04, random_state=1)
    random = np.random.RandomState(1)
    return X @ np.linalg.qr(random.normal(size=(10, 2)))[0].T + 0.02 * random.normal(size=(n, 10)), y


SEPARATE = {
    "moons": lambda: datasets.make_moons(600, noise=0.06, random_state=0),
    "rings": lambda: datasets.make_circles(900, noise=0.04, factor=0.5, random_state=0),
    "spirals": lambda: make_spirals(1500),
    "moons in ten columns": lambda: make_moons_in_ten_dimensions(1000),
    "stretched": lambda: make_anisotropic_blobs(900),
    "unequal sizes": lambda: datasets.make_blobs([1200, 60, 15], centers=[[0, 0], [12, 0], [0, 12]], random_state=0),
    "unequal densities": lambda: datasets.make_blobs(
        [900, 60, 60], centers=[[0, 0], [30, 0], [0, 30]], cluster_std=[0.2, 3, 3], random_state=0
    ),
    "wide": lambda: datasets.make_blobs(120, 300, centers=5, random_state=0),
    "many": lambda: datasets.make_blobs(3000, 8, centers=120, center_box=(-40, 40), random_state=0),
}


@pytest.mark.parametrize("name", SEPARATE)
def test_recovers_separate_clusters_with_and_without_k(name):
    X, y = SEPARATE[name]()
    model = fit_auto(X)
    assert (model.n_clusters_, model.structure_) == (y.max() + 1, "separate")
    assert adjusted_rand_score(y, model.labels_) > 0.98
    assert adjusted_rand_score(y, fit_auto(X, n_clusters=y.max() + 1).labels_) > 0.98
    assert (np.diff(np.bincount(model.labels_)) <= 0).all()


def test_recovers_spirals_with_neighbors_in_the_other_arm():
    turns = np.linspace(0, 1.5, 150)
    arm = (1 + 2 * turns[:, None]) * np.column_stack([np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns)])
    noises = np.random.RandomState(0).normal(0, 0.05, (5, 300, 2))
    scores = [
        adjusted_rand_score(np.arange(300) // 150, fit_auto(np.vstack([arm, -arm]) + one).labels_) for one in noises
    ]
    assert np.median(scores) > 0.9


def test_wine_structure_is_overlapping():
    X, y = datasets.load_wine(return_X_y=True)
    model = fit_auto((X - X.mean(axis=0)) / X.std(axis=0))
    assert (model.n_clusters_, model.structure_) == (3, "overlapping")
    assert adjusted_rand_score(y, model.labels_) > 0.8


@pytest.mark.parametrize("shape", [(60, 2), (300, 3), (300, 25), (2000, 2)])
@pytest.mark.parametrize("kind", ["normal", "uniform", "heavy", "ratings", "flags"])
def test_independent_features_have_no_structure_but_a_suggested_k(kind, shape):
    random = np.random.RandomState(7)
    X = {
        "normal": random.normal(size=shape),
        "uniform": random.uniform(size=shape),
        "heavy": random.standard_t(3, shape),
        "ratings": random.randint(1, 6, shape),
        "flags": random.randint(2, size=shape),
    }[kind]
    model = fit_auto(X)
    assert (model.n_clusters_, model.structure_) == (1, "none")
    assert model.best_division_ > 1
    fixed_k = fit_auto(X, n_clusters=3)
    assert (fixed_k.n_clusters_, fixed_k.structure_) == (3, "none")


def test_rare_binary_feature_or_few_outliers_form_no_cluster():
    random = np.random.RandomState(0)
    X = random.normal(size=(1000, 3))
    flag = random.uniform(size=1000) < 0.02
    assert fit_auto(np.column_stack([X, flag / flag.std()])).structure_ != "separate"
    model = fit_auto(np.vstack([X, 30 + 0.1 * X[:4]]))
    assert model.structure_ == "none"
    assert model.unusual_[-4:].all()
    assert model.unusual_[:-4].mean() < 0.01


@pytest.mark.parametrize("name", ["moons", "stretched"])
def test_extreme_row_is_flagged_and_does_not_change_other_labels(name):
    X, y = SEPARATE[name]()
    model = fit_auto(np.vstack([X, [1e17, 0]]))
    assert model.unusual_[-1]
    assert model.labels_.min() == 0
    assert adjusted_rand_score(y, model.labels_[:-1]) > 0.98


@pytest.mark.parametrize("n_rows", [400, 30_000])
@pytest.mark.parametrize("make", [lambda n: datasets.make_moons(n, noise=0.1, random_state=0), make_anisotropic_blobs])
def test_fit_is_invariant_to_row_order_and_thread_count(make, n_rows, monkeypatch):
    X = make(n_rows)[0].round(2)
    order = np.random.RandomState(0).permutation(n_rows)
    model = fit_auto(X)
    monkeypatch.setattr(kernels, "choose_thread_count", lambda work: 1)
    with threadpool_limits(1):
        shuffled = fit_auto(X[order])
    assert (shuffled.labels_ == model.labels_[order]).all()
    assert dump_predictor(shuffled) == dump_predictor(model)


@pytest.mark.parametrize("change", [lambda X: X + 1.7e9, lambda X: X * 1e-170, lambda X: X * 1e170])
def test_labels_are_invariant_to_offset_and_scale(change):
    X, _ = SEPARATE["rings"]()
    assert adjusted_rand_score(fit_auto(change(X)).labels_, fit_auto(X).labels_) == 1


@pytest.mark.parametrize("name", ["moons", "stretched", "moons in ten columns"])
def test_restored_predictor_labels_training_and_new_rows(name):
    X, y = SEPARATE[name]()
    model = fit_auto(X[100:])
    restored = load_predictor(json.loads(json.dumps(dump_predictor(model))), X.shape[1])
    assert (restored.predict_validated(X[100:]) == model.labels_).all()
    assert adjusted_rand_score(y[:100], restored.predict_validated(X[:100])) > 0.95
    assert model.holds_rows_ == name.startswith("moons")


@pytest.mark.parametrize("key", ["origin", "axes", "weights", "clusters", "reaches"])
def test_invalid_state_is_rejected(key):
    state = dump_predictor(fit_auto(make_anisotropic_blobs(200)[0]))
    with pytest.raises(ValueError, match=f"'{key}' has shape"):
        load_predictor(state | {key: state[key][1:]}, 2)


@pytest.mark.parametrize("name", ["moons", "stretched"])
def test_fit_partitions_gives_each_k_and_generalizes_to_held_out_rows(name):
    X, y = SEPARATE[name]()
    predictors = fit_auto(X).fit_partitions(X[::2], [2, 3])
    assert {k: len(set(predict(X))) for k, predict in predictors.items()} == {2: 2, 3: 3}
    assert adjusted_rand_score(y[1::2], predictors[y.max() + 1](X[1::2])) > 0.95


def test_k_range_bounds_n_clusters():
    X, _ = datasets.make_blobs(600, centers=6, center_box=(-40, 40), random_state=0)
    assert fit_auto(X, k_range=(2, 8)).n_clusters_ == 6
    assert 2 <= fit_auto(X, k_range=(2, 4)).n_clusters_ <= 4
    assert 30 <= fit_auto(X, k_range=(30, 33)).n_clusters_ <= 33
    with pytest.raises(kmx.KmxError, match="1 <= min_k <= max_k"):
        fit_auto(X, k_range=(5, 2))


def test_small_and_degenerate_inputs(cases):
    assert fit_auto(pd.read_csv(cases / "three_groups.csv").select_dtypes("number")).n_clusters_ == 3
    assert fit_auto(np.ones((40, 3))).labels_.tolist() == [0] * 40
    assert fit_auto(np.repeat([[0, 0], [5, 5], [20, 1]], 30, axis=0)).n_clusters_ == 3
    with pytest.raises(kmx.KmxError, match="3 distinct rows"):
        fit_auto(np.repeat([[0], [1], [2]], 4, axis=0), n_clusters=5)
    # The sample contains none of the three nonzero rows.
    assert fit_auto(np.append(np.zeros(200_000), [1, 2, 3])[:, None], n_clusters=4).n_clusters_ == 4


@settings(max_examples=80, deadline=None, derandomize=True)
@given(
    arrays(float, st.tuples(st.integers(1, 40), st.integers(1, 5)), elements=st.integers(-3, 40).map(float)),
    st.integers(1, 12),
)
@pytest.mark.filterwarnings("error")
def test_small_inputs_get_the_requested_cluster_count(X, k):
    model = fit_auto(X)
    assert (model.predict(X) == model.labels_).all()
    for n_clusters, predict in model.fit_partitions(X, [2, 3]).items():
        assert set(predict(X)) == set(range(n_clusters))
    k = min(k, len(np.unique(X, axis=0)))
    assert sorted(set(fit_auto(X, n_clusters=k).labels_)) == list(range(k))


def test_recovers_parallel_elongated_clusters_and_blobs_inside_a_ring():
    random = np.random.RandomState(3)
    y = np.arange(1000) % 2
    X = random.normal(size=(1000, 2)) * [1, 0.1] + np.outer(y, [0, 0.5])
    assert adjusted_rand_score(y, fit_auto(X).labels_) > 0.95
    inside, y = datasets.make_blobs(400, centers=[[-3, 0], [3, 0]], random_state=0)
    angles = random.uniform(0, 2 * np.pi, 600)
    ring = np.column_stack([np.cos(angles), np.sin(angles)]) * random.normal(14, 0.3, (600, 1))
    assert adjusted_rand_score([*y, *[2] * 600], fit_auto(np.vstack([inside, ring])).labels_) > 0.98


def test_outlier_beside_binary_feature_is_flagged_and_forms_no_cluster():
    random = np.random.RandomState(0)
    X, _ = datasets.make_blobs(120, 3, centers=6, center_box=(0, 100), random_state=0)
    X[0, 0] += 30
    model = fit_auto(np.column_stack([X, 20 * random.randint(2, size=120)]))
    assert np.bincount(model.labels_).min() >= 8
    assert model.unusual_[0]


@pytest.mark.parametrize(("n_rows", "uses_seed"), [(4000, False), (4001, True)])
def test_uses_seed_matches_seed_dependence(n_rows, uses_seed):
    X = datasets.make_blobs(n_rows, 5, random_state=0)[0]
    first, second = (dump_predictor(fit_auto(X, random_state=seed)) for seed in (1, 2))
    assert (first != second) == AutoCluster().uses_seed(n_rows) == uses_seed


@pytest.mark.parametrize("load", [datasets.load_iris, datasets.load_wine, datasets.load_diabetes])
def test_clustering_is_invariant_to_column_order(load):
    table = load(as_frame=True).data.round(2)
    table["kind"] = np.random.RandomState(0).choice(["a", "b", "c"], len(table))
    original, reordered = kmx.cluster(table), kmx.cluster(table.iloc[:, ::-1])
    assert original.labels.equals(reordered.labels)
    assert original.stability == pytest.approx(reordered.stability)


def generate_planted(seed, n_rows=400, k=4, n_features=5):
    rng = np.random.RandomState(seed)
    centers = np.column_stack([rng.permutation(k) * 10 for _ in range(n_features)])
    labels = rng.randint(k, size=n_rows)
    return centers[labels] + rng.normal(size=(n_rows, n_features)) + 30, labels


@pytest.mark.parametrize("load", [datasets.load_wine, datasets.load_iris])
def test_each_partition_and_table_row_is_what_k_returns(load):
    X = load().data
    model, table = fit_auto(X), kmx.cluster(X).k_table.drop(columns="chosen")
    assert max(model.scores_, key=model.scores_.get) == model.n_clusters_
    assert list(model.partitions_) == list(model.scores_)
    for k in (2, 5, 9):
        assert (fit_auto(X, n_clusters=k).labels_ == model.partitions_[k]).all()
        result = kmx.cluster(X, k)
        assert result.k_table.drop(columns="chosen").loc[k].equals(table.loc[k])
        assert result.stability == table.stability[k]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("n_features", [2, 6])
def test_correlated_gaussian_is_one_cluster(n_features, seed):
    rng = np.random.RandomState(seed)
    assert fit_auto(rng.normal(size=(300, n_features)) @ rng.normal(size=(n_features, n_features))).n_clusters_ == 1


def test_overlapping_gaussians_in_a_square_are_found():
    X, labels_true = datasets.make_blobs(1600, centers=[[0, 0], [0, 4], [4, 0], [4, 4]], random_state=0)
    model = fit_auto(X)
    assert model.n_clusters_ == 4
    assert adjusted_rand_score(labels_true, model.labels_) > 0.85


def test_missing_values_change_no_cluster_in_fit_and_predict():
    X, labels_true = generate_planted(0)
    incomplete = np.where(np.random.RandomState(0).uniform(size=X.shape) < 0.1, np.nan, X)
    assert adjusted_rand_score(labels_true, fit_auto(incomplete).labels_) > 0.98
    assert adjusted_rand_score(labels_true, fit_auto(X).predict(incomplete)) > 0.98
    assert adjusted_rand_score(labels_true, kmx.cluster(X, quick=True).assign(incomplete)["cluster"]) > 0.98


def test_frequent_row_is_one_cluster_and_other_copies_change_nothing():
    X, labels_true = generate_planted(1)
    labels = fit_auto(np.vstack([X, np.zeros((4000, 5))])).labels_
    assert adjusted_rand_score(np.append(labels_true + 1, np.zeros(4000)), labels) == 1
    assert (fit_auto(np.tile(X, (8, 1))).labels_[: len(X)] == fit_auto(X).labels_).all()


def test_sparse_input_gives_the_dense_clusters():
    rng, labels_true = np.random.RandomState(0), np.arange(300) % 3
    X = (rng.uniform(size=(300, 900)) < np.where(np.arange(900) % 3 == labels_true[:, None], 0.1, 0.005)) * 1.0
    model = kmx.AutoCluster().fit(csr_array(X))
    assert adjusted_rand_score(labels_true, model.labels_) == 1
    assert (model.predict(X) == model.labels_).all()


def test_distant_group_that_the_sample_misses_is_found():
    X, _ = generate_planted(2, n_rows=100_000, k=3)
    labels = fit_auto(np.vstack([X, 70 + np.random.RandomState(0).normal(size=(40, 5))])).labels_
    assert np.flatnonzero(labels == 3).tolist() == list(range(100_000, 100_040))


def test_sample_grows_for_hundreds_of_clusters():
    X, labels_true = datasets.make_blobs(9000, 10, centers=300, center_box=(0, 100), random_state=0)
    assert adjusted_rand_score(labels_true, fit_auto(X).labels_) == 1


def test_wide_k_range_is_searched_to_its_end():
    X, _ = datasets.make_blobs(1800, 6, centers=90, center_box=(0, 100), random_state=0)
    assert fit_auto(X, k_range=(20, 100)).n_clusters_ == 90


def test_min_cluster_size_bounds_every_partition():
    X, _ = datasets.make_blobs([300, 300, 30], centers=[[0, 0], [20, 0], [0, 12]], random_state=0)
    assert fit_auto(X).n_clusters_ == 3
    model = fit_auto(X, min_cluster_size=50)
    assert model.n_clusters_ == 2
    assert min(np.bincount(labels).min() for labels in model.partitions_.values()) >= 50
    assert fit_auto(X, min_cluster_size=400).n_clusters_ == 1
    with pytest.raises(kmx.KmxError, match="Lower min_cluster_size"):
        fit_auto(X, n_clusters=3, min_cluster_size=250)


def test_summary_names_another_clear_level():
    centers = [[x + offset, y] for x in (0, 60, 120) for offset, y in ((0, 0), (8, 0), (4, 7))]
    result = kmx.cluster(datasets.make_blobs(900, centers=centers, random_state=0)[0], scale="none")
    assert result.n_clusters in (3, 9)
    assert f"level (-k {12 - result.n_clusters})" in str(result)


@pytest.mark.parametrize(("row_count", "k"), [(15, 3), (60, 4), (100, 6)])
@pytest.mark.parametrize("seed", range(2))
def test_distant_clusters_in_a_small_table_are_clear(row_count, k, seed):
    rng = np.random.RandomState(seed)
    centers = 20 * np.column_stack([rng.permutation(k), rng.permutation(k)])
    result = kmx.cluster(centers[np.arange(row_count) % k] + rng.normal(size=(row_count, 2)))
    assert (result.n_clusters, result.verdict) == (k, "clear")


@pytest.mark.parametrize("seed", range(3))
def test_blurred_concentric_rings_are_not_one_cloud(seed):
    rng = np.random.RandomState(seed)
    angles, radii = rng.uniform(0, 2 * np.pi, 1200), np.repeat([0, 5, 10], 400) + 0.9 * rng.normal(size=1200)
    assert fit_auto(radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])).structure_ != "none"


def test_separate_blobs_in_many_dimensions_need_no_sampled_rows():
    X, labels_true = datasets.make_blobs(1500, 30, centers=50, cluster_std=4, random_state=0)
    model = fit_auto(X)
    assert adjusted_rand_score(labels_true, model.labels_) > 0.97
    assert not model.holds_rows_


@pytest.mark.parametrize("seed", range(2))
def test_many_touching_clusters_are_not_merged(seed):
    centers = 4.5 * np.indices((7, 7)).reshape(2, -1).T
    assert fit_auto(datasets.make_blobs(4000, centers=centers, random_state=seed)[0]).n_clusters_ == 49
