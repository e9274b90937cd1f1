import json
import pickle
import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning

from kmx import SVDSAP, AffinityPropagation
from kmx.algorithms._ap import messages as messages_module
from kmx.algorithms._ap import preference as preference_module
from kmx.datasets.catalog import load_bundled
from kmx.errors import KmxError

pytestmark = pytest.mark.filterwarnings("error")
for_both_algorithms = pytest.mark.parametrize("algorithm", [AffinityPropagation, SVDSAP])


@pytest.fixture
def load_points(cases):
    return lambda name: pd.read_csv(cases / f"{name}.csv").filter(["x", "y"]).to_numpy(float)


def make_blobs(n, n_features=2, k=5, seed=0):
    random = np.random.RandomState(seed)
    centers = random.uniform(-10, 10, (k, n_features))
    return centers[random.randint(k, size=n)] + random.normal(size=(n, n_features))


def get_exemplars(model):
    assert model.converged_
    return model.cluster_centers_indices_.tolist()


def fit_precomputed(S, **params):
    return AffinityPropagation(affinity="precomputed", **params).fit(S)


@for_both_algorithms
@pytest.mark.parametrize("name", ["three_groups", "large_offset"])
def test_recovers_three_groups_at_any_offset(algorithm, name, load_points):
    model = algorithm().fit(load_points(name))
    assert get_exemplars(model) == [0, 3, 6]
    assert model.labels_.tolist() == model.predict(load_points(name)).tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    assert np.array_equal(model.cluster_centers_, load_points(name)[[0, 3, 6]])


@for_both_algorithms
@pytest.mark.parametrize("n_clusters", [None, 3])
@pytest.mark.parametrize("max_iter", [2, 5])
def test_reaching_max_iter_reports_non_convergence(algorithm, n_clusters, max_iter, load_points):
    with pytest.warns(ConvergenceWarning, match="were not stable"):
        model = algorithm(n_clusters=n_clusters, max_iter=max_iter).fit(load_points("three_groups"))
    assert not model.converged_
    assert model.n_iter_ == max_iter
    assert set(model.labels_) == (set(range(len(model.cluster_centers_))) or {-1})


@pytest.mark.parametrize("damping", [0.95, 0.99])
def test_high_damping_does_not_stop_early(damping, load_points):
    model = AffinityPropagation(preference=-50, damping=damping).fit(load_points("three_groups"))
    assert get_exemplars(model) == [0, 3, 6]


@for_both_algorithms
@pytest.mark.parametrize("preference", [-1000, -1e9, -1e30])
def test_low_preference_selects_the_global_medoid(algorithm, preference, load_points):
    X = load_points("ap_oscillate")
    model = algorithm(preference=preference).fit(X)
    assert get_exemplars(model) == [cdist(X, X, "sqeuclidean").sum(axis=0).argmin()]
    assert model.preference_ == preference


def test_small_convergence_iter_reports_early_stop(load_points):
    model = AffinityPropagation(preference=-50, damping=0.95, convergence_iter=15).fit(load_points("three_groups"))
    assert len(get_exemplars(model)) == 2
    assert "favored better exemplars" in model.diagnostics().notes[0]


def test_oscillation_peak_does_not_count_as_convergence():
    model = AffinityPropagation(preference=-1e5, damping=0.9, convergence_iter=15).fit(make_blobs(600))
    assert model.diagnostics().curves["exemplars"].y.count(600) > 15
    assert len(get_exemplars(model)) == 1


def test_default_damping_is_raised_until_the_run_converges():
    X = np.random.RandomState(0).normal(size=(900, 300))
    settings = {"affinity": "cosine", "preference": -40}
    with pytest.warns(ConvergenceWarning):
        AffinityPropagation(damping=0.9, **settings).fit(X)
    model = AffinityPropagation(**settings).fit(X)
    facts = model.diagnostics().facts
    assert len(get_exemplars(model)) < 5
    assert (facts["damping"], facts["damping_raised"], facts["search_runs"]) == (0.95, 1, 2)
    assert facts["total_iterations"] == 1000 + model.n_iter_


@for_both_algorithms
def test_identical_rows_are_one_cluster(algorithm, load_points):
    for X in (load_points("ap_identical"), np.ones((1, 3))):
        model = algorithm().fit(X)
        assert get_exemplars(model) == [0]
        assert not model.labels_.any()


@for_both_algorithms
@pytest.mark.parametrize("params", [{}, {"damping": 0.5, "convergence_iter": 15}, {"preference": 5}])
def test_duplicates_share_a_cluster_for_every_seed(algorithm, params, load_points):
    for seed in range(20):
        model = algorithm(random_state=seed, **params).fit(load_points("ap_duplicates"))
        assert model.labels_.tolist() == [0] * 5 + [1] * 5 + [2] * 5


def test_duplicates_in_a_matrix_share_a_cluster(load_points):
    X = load_points("ap_duplicates")
    assert fit_precomputed(-cdist(X, X, "sqeuclidean")).labels_.tolist() == [0] * 5 + [1] * 5 + [2] * 5


def test_unmerged_duplicates_share_one_exemplar():
    X = np.vstack([make_blobs(200), np.full((6, 2), 40.0), np.full((2, 2), -40.0)])
    labels = AffinityPropagation().fit(X).labels_
    assert np.bincount(labels)[labels[200:]].tolist() == [6] * 6 + [2] * 2


def test_merged_rows_keep_their_weight():
    X = np.repeat([[0.0], [1.0], [2.0]], [50, 1, 1], axis=0)
    assert AffinityPropagation(preference=-1000).fit(X).cluster_centers_.tolist() == [[0.0]]


def test_symmetric_pairs_are_resolved():
    model = AffinityPropagation(preference=-10).fit([[0], [1], [100], [101], [200], [201]])
    assert model.labels_.tolist() == [0, 0, 1, 1, 2, 2]


def test_default_preference_is_the_median_off_the_diagonal(load_points):
    model = AffinityPropagation().fit(load_points("ap_median"))
    assert (model.preference_, get_exemplars(model)) == (-64, [2, 5])
    assert AffinityPropagation(preference_quantile=0).fit(load_points("ap_median")).preference_ == -400


def test_preference_vector_selects_exemplars(cases):
    table = pd.read_csv(cases / "ap_preference_vector.csv")
    model = AffinityPropagation(preference=table.preference).fit(table[["x"]])
    assert get_exemplars(model) == [0, 5]
    assert model.preference_.tolist() == table.preference.tolist()


@pytest.mark.parametrize(
    ("preference", "message"),
    [([-1.0], "1 values"), ([-1.0] * 7, "7 values"), ([np.nan] * 6, "finite"), (["a"] * 6, "finite")],
)
def test_invalid_preference_vector_is_rejected(preference, message, load_points):
    with pytest.raises(KmxError, match=message):
        AffinityPropagation(preference=preference).fit(load_points("ap_median"))


def test_similarity_matrix_is_not_modified(cases):
    S = np.loadtxt(cases / "ap_similarity.csv", delimiter=",")
    before = S.copy()
    assert get_exemplars(fit_precomputed(S)) == get_exemplars(fit_precomputed(S + 1e6)) == [1, 4]
    assert np.array_equal(S, before)


def test_missing_entries_are_not_edges(cases):
    edges = pd.read_csv(cases / "ap_sparse_edges.csv")
    S = np.full((6, 6), -np.inf)
    S[edges.i, edges.j] = edges.s
    for matrix in (S, sparse.coo_array((edges.s, (edges.i, edges.j)))):
        model = fit_precomputed(matrix, preference=-30)
        assert get_exemplars(model) == [1, 4]
        links = S[np.arange(6), model.cluster_centers_indices_[model.labels_]]
        assert np.where(links > -np.inf, links, -30).sum() == -70


def test_explicit_zeros_are_edges_and_isolated_rows_are_singletons():
    matrix = sparse.csr_array(([0.0, 0.0], ([0, 2], [1, 1])), shape=(4, 4))
    assert fit_precomputed(matrix, preference=-1).labels_.tolist() == [0, 0, 0, 1]
    assert get_exemplars(fit_precomputed(sparse.csr_array((3, 3)))) == [0, 1, 2]


@pytest.mark.parametrize("params", [{}, {"n_clusters": 40}])
def test_sparse_input_equals_dense_input_with_minus_infinity(params):
    X = make_blobs(400)
    S = -cdist(X, X)
    S[np.sort(S, axis=1)[:, [-30]] > S] = -np.inf
    links = np.nonzero(-np.inf < S)
    actual, dense = fit_precomputed(sparse.csr_array((S[links], links)), **params), fit_precomputed(S, **params)
    assert get_exemplars(actual) == get_exemplars(dense)
    assert np.array_equal(actual.labels_, dense.labels_)


@pytest.mark.parametrize("wrap", [np.array, sparse.csr_array])
@pytest.mark.parametrize(
    ("S", "message"),
    [([[0, np.nan], [1, 0]], "got nan"), ([[0, np.inf], [1, 0]], "got inf"), ([[0.0, 1, 2], [1, 0, 2]], "square")],
)
def test_invalid_similarity_matrix_is_rejected(wrap, S, message):
    with pytest.raises(KmxError, match=message):
        fit_precomputed(wrap(S))


def test_undefined_or_overflowing_distances_are_rejected():
    with pytest.raises(KmxError, match=r"X\[1\] is all zeros"):
        AffinityPropagation(affinity="cosine").fit([[1, 2], [0, 0]])
    with pytest.raises(KmxError, match=r"range of X must be at most .* got 1e\+200"):
        AffinityPropagation().fit([[1e200], [0]])


@pytest.mark.parametrize(
    ("affinity", "metric"),
    [("plain-euclidean", "euclidean"), ("manhattan", "cityblock"), ("cosine", "cosine")],
)
@pytest.mark.parametrize("n_features", [6, 30])
def test_affinity_matches_precomputed_matrix(affinity, metric, n_features):
    X, new = make_blobs(300, n_features), make_blobs(40, n_features, seed=1)
    model = AffinityPropagation(affinity=affinity).fit(X)
    assert get_exemplars(model) == get_exemplars(fit_precomputed(-cdist(X, X, metric)))
    expected = cdist(new, model.cluster_centers_, metric).argmin(axis=1)
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(new), expected)


@pytest.mark.parametrize(
    ("n", "n_features", "damping", "window"), [(60, 3, 0.5, 15), (300, 2, 0.9, 15), (1200, 16, 0.8, 20)]
)
def test_equals_scikit_learn_at_the_same_settings(n, n_features, damping, window):
    X = make_blobs(n, n_features, k=12)
    settings = {"preference": -150, "damping": damping, "convergence_iter": window, "max_iter": 500}
    actual = AffinityPropagation(**settings).fit(X)
    reference = sklearn.cluster.AffinityPropagation(random_state=0, **settings).fit(X)
    assert (get_exemplars(actual), actual.n_iter_) == (reference.cluster_centers_indices_.tolist(), reference.n_iter_)
    assert np.array_equal(actual.labels_, reference.labels_)
    curve = actual.diagnostics().curves["exemplars"]
    assert (len(curve.y), curve.y[-1]) == (actual.n_iter_, len(get_exemplars(actual)))
    assert actual.diagnostics().facts["settled_iteration"] == actual.n_iter_ - window + 1


@pytest.mark.parametrize("name", ["wine", "glass", "ecoli", "pima", "yeast"])
def test_every_count_from_2_to_25_is_reached(name, request):
    if name == "yeast":
        X = pd.read_csv(request.getfixturevalue("reference_data") / "real/yeast.csv.gz").drop(columns="class")
    else:
        X = load_bundled(name).X
    models = [AffinityPropagation(n_clusters=k).fit(X) for k in range(2, 26)]
    assert [len(set(model.labels_)) for model in models] == list(range(2, 26))
    assert np.median([model.diagnostics().facts["search_runs"] for model in models]) <= 3


@pytest.mark.parametrize(("algorithm", "damping"), [(AffinityPropagation, 0.5), (SVDSAP, "rising")])
@pytest.mark.parametrize("name", ["wine", "glass", "ecoli", "pima"])
def test_paper_parameters_reach_the_class_count(algorithm, damping, name):
    data = load_bundled(name)
    k, settings = len(data.class_sizes), {"convergence_iter": 50, "max_iter": 1000, "refine": False}
    model = algorithm(n_clusters=k, damping=damping, **settings).fit(data.X)
    facts = model.diagnostics().facts
    assert len(get_exemplars(model)) == k
    if algorithm is AffinityPropagation:
        assert facts["damping_raised"] == (facts["damping"] > 0.5)
        refitted = algorithm(preference=model.preference_, damping=facts["damping"], **settings).fit(data.X)
        assert get_exemplars(refitted) == get_exemplars(model)


@pytest.mark.parametrize("k", [1, 2, 8, 9])
def test_extreme_n_clusters_is_reached(k, load_points):
    assert len(get_exemplars(AffinityPropagation(n_clusters=k).fit(load_points("three_groups")))) == k


def test_search_shifts_preference_vector_uniformly():
    preference = np.where(np.arange(100) < 20, -1.0, -1e6)
    model = AffinityPropagation(n_clusters=4, preference=preference).fit(make_blobs(100))
    assert len(get_exemplars(model)) == 4
    assert max(get_exemplars(model)) < 20
    assert np.ptp(model.preference_ - preference) < 1e-6


def test_unreachable_n_clusters_error_lists_reached_counts(cases, load_points):
    edges = pd.read_csv(cases / "ap_sparse_edges.csv")
    with pytest.raises(KmxError, match=r"gives n_clusters=1.* reached 2\b"):
        fit_precomputed(sparse.csr_array((edges.s, (edges.i, edges.j))), n_clusters=1)
    with pytest.raises(KmxError, match="3 distinct rows"):
        AffinityPropagation(n_clusters=4).fit(load_points("ap_duplicates"))


def test_fit_on_points_allocates_no_dense_matrix():
    X = make_blobs(6000, k=40)
    AffinityPropagation().fit(X[:1100])
    tracemalloc.start()
    try:
        assert AffinityPropagation().fit(X).converged_
        assert tracemalloc.get_traced_memory()[1] < 8 * len(X) ** 2 / 3
    finally:
        tracemalloc.stop()


def test_insufficient_memory_is_rejected_before_fitting(monkeypatch):
    monkeypatch.setattr(messages_module, "get_available_memory", lambda: 10**9)
    with pytest.raises(KmxError, match=r"300,000 rows needs .* 1\.00 GB is free.*sample") as error:
        AffinityPropagation().fit(make_blobs(300_000))
    assert float(re.search(r"([\d.]+) GB of memory", str(error.value))[1]) > 1


def test_low_memory_preserves_exemplars(monkeypatch):
    X = make_blobs(1500, k=15)
    expected = get_exemplars(AffinityPropagation().fit(X))
    monkeypatch.setattr(messages_module, "_UNCHECKED_BYTES", 0)
    monkeypatch.setattr(messages_module, "get_available_memory", lambda: 13_000_000)
    assert get_exemplars(AffinityPropagation().fit(X)) == expected


def test_matches_published_results(reference_data):
    published = json.loads((reference_data / "ap/published_expected.json").read_text())
    toy = published["toy"]
    model = AffinityPropagation(preference=toy["preference"], damping=toy["damping"])
    model.fit(np.loadtxt(reference_data / "ap" / toy["data"]))
    assert [row + 1 for row in get_exemplars(model)] == toy["exemplars_1based"]
    assert np.bincount(model.labels_).tolist() == toy["cluster_sizes"]
    for name, quantile in (("iris_median", 0.5), ("iris_min", 0)):
        model = AffinityPropagation(preference_quantile=quantile).fit(load_bundled("iris").X)
        assert model.preference_ == pytest.approx(published[name]["input_preference"])
        assert model.n_iter_ == published[name]["number_of_iterations"]
        assigned = model.cluster_centers_indices_[model.labels_] + 1
        assert assigned.tolist() == published[name]["exemplar_of_each_row_1based"]


@pytest.mark.parametrize("name", ["wine", "glass", "pima"])
def test_matches_stable_and_oscillating_reference_runs(name, reference_data):
    runs = json.loads((reference_data / "ap/uci_expected.json").read_text())["sets"][name]["runs"]
    raw = load_bundled(name).X
    for run in runs.values():
        X = (raw - raw.mean(axis=0)) / raw.std(axis=0) if run["scale"] == "zscore" else raw
        model = AffinityPropagation(damping=run["damping"])
        if run["svd_power"]:
            values = "squared" if run["svd_power"] == 2 else "plain"
            model = SVDSAP(damping="rising", center=run["scale"] == "centre", singular_values=values)
        model.set_params(preference=run["preference"], convergence_iter=50, max_iter=1000)
        if not run["converged"]:
            with pytest.warns(ConvergenceWarning):
                assert not model.fit(X).converged_
        elif run["stable"]:
            assert get_exemplars(model.fit(X)) == run["refined_exemplars"]
            assert get_exemplars(model.set_params(refine=False).fit(X)) == run["exemplars"]
            assert (model.n_iter_, np.bincount(model.labels_).tolist()) == (run["iterations"], run["sizes"])
            assert model.diagnostics().facts.get("rank", X.shape[1]) == run["dims"]


def test_majority_of_duplicates_does_not_create_singletons():
    noise = np.random.RandomState(0).normal(size=(60, 2))
    X = np.vstack([np.zeros((300, 2)), noise + np.repeat([[20, 0], [0, 20], [20, 20]], 20, axis=0)])
    assert np.bincount(AffinityPropagation().fit(X).labels_).tolist() == [300, 20, 20, 20]


def test_500_clusters_are_reached_on_gaussian_noise():
    X = np.random.RandomState(1).normal(size=(3000, 5))
    model = AffinityPropagation(n_clusters=500).fit(X)
    assert len(get_exemplars(model)) == len(set(model.labels_)) == 500
    assert np.ptp(model.preference_) < 0.05 * abs(np.mean(model.preference_))
    assert get_exemplars(AffinityPropagation(preference=model.preference_).fit(X)) == get_exemplars(model)


def test_oscillating_rows_are_stabilized_and_reported():
    X = np.random.RandomState(0).normal(size=(3000, 5))
    settings = {"preference": -1.85666, "damping": 0.9}
    with pytest.warns(ConvergenceWarning):
        baseline = AffinityPropagation(convergence_iter=100, **settings).fit(X)
    model = AffinityPropagation(**settings).fit(X)
    assert "oscillating rows" in model.diagnostics().notes[0]
    assert len(set(get_exemplars(model)) - set(baseline.cluster_centers_indices_)) < 25


def test_preference_adaptation_avoids_oscillation(monkeypatch):
    X = make_blobs(2400, 10, k=3)
    baseline = AffinityPropagation(n_clusters=3).fit(X)
    monkeypatch.setattr(preference_module, "_MIN_ADAPTIVE_ROWS", 0)
    adaptive = AffinityPropagation(n_clusters=3).fit(X)
    assert get_exemplars(adaptive) == get_exemplars(baseline)
    assert 5 * max(adaptive.diagnostics().curves["exemplars"].y) < max(baseline.diagnostics().curves["exemplars"].y)


@pytest.mark.parametrize(("n_blobs", "k"), [(8, 4), (2, 5), (3, 1)])
def test_preference_adaptation_reaches_any_n_clusters_in_one_run(monkeypatch, n_blobs, k):
    X = make_blobs(1800, 6, k=n_blobs)
    monkeypatch.setattr(preference_module, "_MIN_ADAPTIVE_ROWS", 0)
    model = AffinityPropagation(n_clusters=k).fit(X)
    assert (len(get_exemplars(model)), model.converged_, model.diagnostics().facts["search_runs"]) == (k, True, 1)
    # At the final preference, removing any exemplar lowers the net similarity.
    costs = ((X[:, None] - model.cluster_centers_) ** 2).sum(axis=2)
    for dropped in range(k if k > 1 else 0):
        loss = np.delete(costs, dropped, axis=1).min(axis=1).sum() - costs.min(axis=1).sum()
        assert loss > -0.95 * model.preference_


def test_failed_adaptation_falls_back_to_bisection(monkeypatch):
    monkeypatch.setattr(preference_module, "_MIN_ADAPTIVE_ROWS", 0)
    monkeypatch.setattr("kmx.algorithms._ap.adaptation._MAX_ADAPTIVE_ITERATIONS", 2)
    model = AffinityPropagation(n_clusters=2).fit(make_blobs(1200, 6, k=8))
    assert (len(get_exemplars(model)), model.converged_) == (2, True)
    assert model.diagnostics().facts["search_runs"] > 1


@pytest.mark.parametrize("S", [np.eye(40), np.ones((40, 40)), sparse.eye_array(40, format="csr")])
def test_constant_similarity_matrix_is_rejected_before_any_run(S, monkeypatch):
    monkeypatch.delattr(messages_module.MessagePasser, "pass_messages")
    with pytest.raises(KmxError, match="equally similar"):
        fit_precomputed(S, n_clusters=3)


def test_search_stops_when_cluster_count_plateaus():
    with pytest.raises(KmxError, match=r"n_clusters=7: \d runs reached 4\."):
        fit_precomputed(np.kron(np.eye(4), np.ones((10, 10))), n_clusters=7)
