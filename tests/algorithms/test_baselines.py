import tracemalloc
from itertools import combinations

import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.cluster import OPTICS, AgglomerativeClustering, MeanShift
from sklearn.datasets import load_digits, load_iris, make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph

import kmx
from kmx.algorithms._dpc import cutoff
from kmx.algorithms._linkage import agglomerative
from kmx.numeric.tiles import build_tiles

IRIS = load_iris().data
LINKAGES = {
    "ward": kmx.Ward,
    "single": kmx.SingleLinkage,
    "average": kmx.AverageLinkage,
    "complete": kmx.CompleteLinkage,
}
SHAPES = [(2, 1), (31, 3), (33, 2), (700, 1), (1100, 5), (300, 70)]


def generate_rows(n_rows, n_features):
    return make_blobs(n_rows, n_features, centers=5, cluster_std=2, random_state=n_rows)[0]


def generate_ties(seed, n_rows=300):
    return np.random.RandomState(seed).randint(0, 2 + seed, (n_rows, 3)).astype(float)


@pytest.mark.parametrize("linkage", LINKAGES)
@pytest.mark.parametrize("shape", SHAPES)
def test_linkage_matrix_matches_scipy(linkage, shape):
    X, k = generate_rows(*shape), min(shape[0], 7)
    model, expected = LINKAGES[linkage](k).fit(X), hierarchy.linkage(X, linkage)
    np.testing.assert_allclose(model.linkage_matrix_, expected, rtol=1e-9)
    assert adjusted_rand_score(model.labels_, AgglomerativeClustering(k, linkage=linkage).fit_predict(X)) == 1


@pytest.mark.parametrize("X", [*map(generate_ties, range(6)), np.eye(70), np.arange(300.0)[:, None] / 10, IRIS])
def test_ward_merges_a_cheapest_pair_despite_ties(X):
    centroids, sizes = dict(enumerate(X)), dict.fromkeys(range(len(X)), 1)
    for node, (left, right, height, size) in enumerate(kmx.Ward().fit(X).linkage_matrix_, len(X)):
        nodes, inverses = list(sizes), 1 / np.array(list(sizes.values()))
        costs = squareform(pdist(list(centroids.values()))) * np.sqrt(2 / (inverses + inverses[:, None]))
        np.fill_diagonal(costs, np.inf)
        assert [costs.min(), costs[nodes.index(left), nodes.index(right)]] == pytest.approx([height] * 2, abs=1e-9)
        centroids[node] = (centroids.pop(left) * sizes.pop(left) + centroids.pop(right) * sizes.pop(right)) / size
        sizes[node] = size


@pytest.mark.parametrize("seed", range(4))
def test_single_linkage_matches_scipy_despite_ties(seed):
    X = generate_ties(seed)
    np.testing.assert_array_equal(kmx.SingleLinkage().fit(X).linkage_matrix_, hierarchy.single(X))


@pytest.mark.parametrize(
    "params",
    [
        {"n_clusters": None, "distance_threshold": 9.0},
        {"linkage": "single", "metric": "manhattan"},
        {"linkage": "single", "metric": "cosine"},
        {"linkage": "single", "metric": "sqeuclidean"},
        {"linkage": "average", "metric": "l1"},
        {"linkage": "complete", "metric": "cosine"},
        {"linkage": "average", "metric": "precomputed"},
        {"metric": "l2", "compute_full_tree": False, "compute_distances": True, "memory": None},
        {"connectivity": kneighbors_graph(generate_rows(90, 4), 40).toarray().tolist()},
    ],
)
def test_ward_accepts_scikit_learn_parameters(params):
    X, params = generate_rows(90, 4), {"n_clusters": 6, "compute_distances": True} | params
    X = cdist(X, X) if params.get("metric") == "precomputed" else X
    model, expected = kmx.Ward(**params).fit(X), AgglomerativeClustering(**params).fit(X)
    assert adjusted_rand_score(model.labels_, expected.labels_) == 1
    np.testing.assert_allclose(model.distances_, expected.distances_, atol=1e-12)
    np.testing.assert_array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (kmx.Ward(metric="cosine"), "requires metric='euclidean'"),
        (kmx.Ward(distance_threshold=1.0), "Exactly one of"),
        (kmx.Ward(151), "151 clusters"),
        (kmx.AverageLinkage(metric="euclidian"), "metric='euclidian' cannot be applied"),
        (kmx.DensityPeaks(150), "149 distinct rows"),
        (kmx.KMedoids(150), "149 distinct rows"),
        (kmx.FuzzyCMeans(m=1), "m must be a number > 1"),
    ],
)
def test_invalid_parameters_are_rejected(model, message):
    with pytest.raises(kmx.KmxError, match=message):
        model.fit(IRIS)


def test_linkage_reports_that_equal_rows_are_split():
    assert "Only 2 rows are distinct" in kmx.Ward(3).fit([[0], [0], [1], [1]]).diagnostics().notes[0]
    assert not kmx.Ward(2).fit([[0], [0], [1], [1]]).diagnostics().notes


def test_distance_matrix_beyond_available_memory_is_refused(monkeypatch):
    monkeypatch.setattr(agglomerative, "get_available_memory", lambda: 1000)
    with pytest.raises(kmx.KmxError, match="average linkage need"):
        kmx.AverageLinkage().fit(IRIS)


@pytest.mark.parametrize("cls", [kmx.Ward, kmx.SingleLinkage, kmx.DensityPeaks, kmx.KMedoids])
def test_memory_is_linear_in_the_rows(cls):
    X = generate_rows(6000, 3)
    cls(5).fit(X[:100])
    tracemalloc.start()
    try:
        cls(5).fit(X)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 1500 * len(X)


def compute_dense_peaks(X, k, kernel, fraction):
    """Return the cutoff, densities, deltas, labels and halo mask, from the definition on the full matrix."""
    distances = squareform(pdist(X))
    radius = np.sort(pdist(X))[max(1, int(fraction * len(pdist(X)) + 0.5)) - 1]
    weights = np.exp(-((distances / radius) ** 2)) if kernel == "gaussian" else 1.0 * (distances < radius)
    np.fill_diagonal(weights, 0)
    densities = weights.sum(axis=1)
    order, deltas, parents = np.argsort(-densities, kind="stable"), distances.max(axis=1), {}
    for rank, row in enumerate(order[1:], 1):
        parents[row] = order[distances[row, order[:rank]].argmin()]
        deltas[row] = distances[row, parents[row]]
    labels = np.full(len(X), -1)
    labels[np.argsort(-densities * deltas)[:k]] = np.arange(k)
    for row in order[labels[order] < 0]:
        labels[row] = labels[parents[row]]
    borders = ((distances <= radius) & (labels != labels[:, None])) * (densities + densities[:, None]) / 2
    is_halo = densities < np.array([borders[labels == label].max() for label in range(k)])[labels]
    return radius, densities, deltas, labels, is_halo


@pytest.mark.parametrize("kernel", ["gaussian", "cutoff"])
@pytest.mark.parametrize(("shape", "fraction"), [*((shape, 0.02) for shape in SHAPES[3:]), ((33, 2), 0.3)])
def test_density_peaks_matches_the_definition(kernel, shape, fraction):
    X = generate_rows(*shape)
    radius, densities, deltas, labels, is_halo = compute_dense_peaks(X, 6, kernel, fraction)
    model = kmx.DensityPeaks(6, fraction, kernel=kernel).fit(X)
    assert model.cutoff_ == pytest.approx(radius, rel=1e-14)
    np.testing.assert_allclose(model.density_, densities, rtol=1e-11, atol=1e-300)
    np.testing.assert_allclose(model.delta_, deltas, rtol=1e-12)
    np.testing.assert_array_equal(model.labels_, labels)
    is_halo[model.cluster_centers_indices_] = False
    np.testing.assert_array_equal(model.set_params(halo=True).fit_predict(X), np.where(is_halo, -1, labels))


@pytest.mark.parametrize("X", [generate_rows(900, 3), generate_ties(0, 900), generate_ties(4, 900), np.eye(400)])
@pytest.mark.parametrize("bracket", [None, (0, 1), (2**62 + 2**61, 2**62 + 2**61 + 1)])
def test_distance_selection_is_exact_for_any_initial_bracket(X, bracket, monkeypatch):
    if bracket:
        monkeypatch.setattr(cutoff, "_estimate_bracket", lambda *_: bracket)
    squares = np.sort(pdist(X, "sqeuclidean"))
    for rank in (0, len(squares) // 50, len(squares) // 2, len(squares) - 1):
        assert cutoff.select_squared_distance(X, build_tiles(X), rank) == pytest.approx(squares[rank], rel=1e-14)


@pytest.mark.parametrize("kernel", ["gaussian", "cutoff"])
def test_density_peaks_keeps_duplicate_rows_together(kernel):
    X = np.repeat([[0.0], [1], [10], [11], [500]], [30, 20, 25, 10, 1], axis=0)
    model = kmx.DensityPeaks(2, kernel=kernel).fit(X)
    assert model.cutoff_ == 1
    assert model.labels_.tolist() == [0] * 50 + [1] * 36
    assert adjusted_rand_score(X[:, 0].astype(int), model.set_params(n_clusters=5).fit_predict(X)) == 1


def test_fuzzy_c_means_reaches_the_known_optimum_on_iris():
    model = kmx.FuzzyCMeans(3, random_state=0).fit(IRIS)
    # scikit-fuzzy's cmeans gives the same objective.
    assert model.objective_ == pytest.approx(60.5057, abs=1e-4)
    assert sorted(np.bincount(model.labels_)) == [40, 50, 60]


@pytest.mark.parametrize("m", [1.2, 2, 3.5])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_fuzzy_c_means_matches_the_update_equations(m):
    X = generate_rows(9000, 3)
    initial = centers = X[:5] + 0.1
    for _ in range(8):
        distances = cdist(X, centers)
        memberships = 1 / ((distances[:, :, None] / distances[:, None]) ** (2 / (m - 1))).sum(axis=2)
        previous, centers = centers, (memberships**m).T @ X / (memberships**m).sum(axis=0)[:, None]
    model = kmx.FuzzyCMeans(5, m, initial, tol=0, max_iter=7).fit(X)
    np.testing.assert_allclose(model.cluster_centers_, previous, rtol=1e-9)
    np.testing.assert_allclose(model.memberships_, memberships, atol=1e-9)
    np.testing.assert_array_equal(model.labels_, memberships.argmax(axis=1))
    assert not model.converged_


def test_fuzzy_c_means_reports_coinciding_centers():
    X = np.random.RandomState(0).normal(size=(300, 50))
    assert "coincide" in kmx.FuzzyCMeans(3, random_state=0).fit(X).diagnostics().notes[0]


def run_dense_pam(distances, k):
    def compute_total(medoids):
        return distances[medoids].min(axis=0).sum()

    medoids, rows = [], range(len(distances))
    for _ in range(k):
        medoids = min(([*medoids, row] for row in rows), key=compute_total)
    while True:
        best = min(([*kept, row] for kept in combinations(medoids, k - 1) for row in rows), key=compute_total)
        if compute_total(best) > compute_total(medoids) - 1e-9:
            return compute_total(medoids)
        medoids = best


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "sqeuclidean"])
@pytest.mark.parametrize("k", [1, 2, 7])
def test_published_k_medoids_matches_pam(metric, k):
    X = generate_rows(301, 4)
    distances = cdist(X, X, metric.replace("manhattan", "cityblock"))
    model = kmx.KMedoids(k, metric, published=True).fit(X)
    assert model.inertia_ == pytest.approx(run_dense_pam(distances, k))
    np.testing.assert_array_equal(model.labels_, distances[model.cluster_centers_indices_].argmin(axis=0))
    np.testing.assert_array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize("init", ["build", "random"])
def test_eager_k_medoids_ends_where_no_swap_improves(init):
    X = generate_rows(600, 2)
    model, distances = kmx.KMedoids(9, init=init, random_state=0).fit(X), cdist(X, X)
    assert model.inertia_ == pytest.approx(distances[model.cluster_centers_indices_].min(axis=0).sum())
    for kept in combinations(model.cluster_centers_indices_, 8):
        assert np.minimum(distances, distances[list(kept)].min(axis=0)).sum(axis=1).min() > model.inertia_ - 1e-8


@pytest.mark.parametrize("cls", [*LINKAGES.values(), kmx.DensityPeaks, kmx.KMedoids, kmx.FuzzyCMeans])
def test_degenerate_inputs_and_extreme_scales(cls):
    assert cls(1).fit_predict([[3.0]]).tolist() == [0]
    assert cls(1).fit_predict(np.ones((40, 2))).tolist() == [0] * 40
    X, y = make_blobs(90, centers=[[0, 0], [30, 0], [0, 30]], random_state=0)
    model = cls(3, random_state=0) if cls is kmx.FuzzyCMeans else cls(3)
    for rows in (X * 1e-120, X * 1e120, np.column_stack([X, np.full(90, 1.7e18)])):
        assert adjusted_rand_score(y, model.fit_predict(rows)) == 1
    for scale in (1e-170, 1e170):
        with pytest.raises(kmx.KmxError, match="to square"):
            model.fit(X * scale)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_leiden_graph_matches_scikit_learn(metric):
    X = generate_rows(200, 12)
    directed = kneighbors_graph(X, 7, metric=metric).toarray()
    np.testing.assert_array_equal(
        kmx.Leiden(7, metric=metric).fit(X).graph_.toarray(), np.maximum(directed, directed.T)
    )


# The expected values are the modularities that igraph 1.0's community_leiden reaches on the same graph.
@pytest.mark.parametrize(("resolution", "expected"), [(1, 0.8565), (3, 0.7055)])
def test_leiden_reaches_igraph_modularity_with_connected_communities(resolution, expected):
    model = kmx.Leiden(resolution=resolution, random_state=0).fit(load_digits().data)
    adjacency, labels = model.graph_.toarray(), model.labels_
    degrees = adjacency.sum(axis=1)
    excess = adjacency - resolution * np.outer(degrees, degrees) / degrees.sum()
    assert excess[labels == labels[:, None]].sum() / degrees.sum() == pytest.approx(expected, abs=0.002)
    for label in range(model.n_clusters_):
        assert connected_components(adjacency[np.ix_(labels == label, labels == label)])[0] == 1


def test_leiden_keeps_equal_rows_together():
    X = generate_ties(0)
    assert adjusted_rand_score(X @ [1, 2, 4], kmx.Leiden(5, resolution=5, random_state=0).fit_predict(X)) == 1
    assert kmx.Leiden().fit_predict([[1.0]]).tolist() == [0]


@pytest.mark.parametrize("X", [IRIS + np.random.RandomState(0).normal(0, 0.01, IRIS.shape), generate_rows(130, 2)])
@pytest.mark.parametrize(
    "params",
    [{}, {"bandwidth": 0.9, "cluster_all": False}, {"bandwidth": 1.7, "bin_seeding": True, "min_bin_freq": 2}],
)
def test_mean_shift_matches_scikit_learn(X, params):
    model, expected = kmx.MeanShift(**params).fit(X), MeanShift(**params).fit(X)
    np.testing.assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-9)
    np.testing.assert_array_equal(model.labels_, expected.labels_)


def test_mean_shift_with_estimated_bandwidth_of_zero_groups_equal_rows():
    assert kmx.MeanShift().fit_predict([[0.1]] * 7 + [[0.7]] * 6).tolist() == [0] * 7 + [1] * 6


@pytest.mark.parametrize("X", [generate_rows(150, 3), generate_ties(5, 150) + 1])
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"min_samples": 0.05, "min_cluster_size": 0.1, "xi": 0.01, "metric": "manhattan"},
        {"max_eps": 2.5, "cluster_method": "dbscan", "eps": 1.9},
    ],
)
@pytest.mark.filterwarnings("ignore:divide by zero")
def test_optics_matches_scikit_learn(X, params):
    model, expected = kmx.OPTICS(**params).fit(X), OPTICS(**params).fit(X)
    np.testing.assert_array_equal(model.ordering_, expected.ordering_)
    np.testing.assert_allclose(model.reachability_, expected.reachability_, atol=1e-12)
    np.testing.assert_array_equal(model.labels_, expected.labels_)


def test_optics_cosine_core_distances_match_the_definition():
    X = generate_rows(150, 3)
    expected = np.sort(cdist(X, X, "cosine"))[:, 4]
    np.testing.assert_allclose(kmx.OPTICS(metric="cosine").fit(X).core_distances_, expected, atol=1e-14)
