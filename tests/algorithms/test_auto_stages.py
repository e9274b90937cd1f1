"""The stages of AutoCluster, each against an independent computation."""

import numpy as np
import pytest
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.sparse import csr_array
from scipy.sparse.csgraph import laplacian, minimum_spanning_tree
from scipy.spatial.distance import cdist, pdist
from sklearn.datasets import make_blobs
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from kmx.algorithms._auto.centroids import CentroidGenerator, link_by_ward
from kmx.algorithms._auto.communities import CommunityGenerator, aggregate_graph
from kmx.algorithms._auto.density_tree import build_spanning_tree
from kmx.algorithms._auto.graph import Graph
from kmx.algorithms._auto.measures import measure_partition
from kmx.algorithms._auto.mixture import MixtureGenerator
from kmx.algorithms._auto.partitions import Partition, agglomerate, cut_dendrogram
from kmx.algorithms._auto.projection import fit_projection
from kmx.algorithms._auto.sample import Sample
from kmx.algorithms._auto.selection import Candidate, Selector, compute_agreements
from kmx.algorithms._auto.settings import SETTINGS
from kmx.algorithms._auto.spectral import SpectralGenerator


@pytest.mark.parametrize("n_features", [2, 12])
def test_neighbors_and_spanning_tree_match_brute_force(n_features):
    X = np.random.RandomState(0).normal(size=(500, n_features))
    distances, graph = cdist(X, X), Graph.build(X, 15)
    assert graph.distances == pytest.approx(np.sort(distances)[:, 1:16])
    core = np.sort(distances)[:, 5]
    expected = np.sort(minimum_spanning_tree(np.maximum(distances, np.maximum(core, core[:, None]))).data)
    assert build_spanning_tree(graph)[1] == pytest.approx(expected, rel=0.02)


def test_graph_of_selected_rows_equals_a_new_graph():
    X = np.random.RandomState(0).normal(size=(600, 3))
    is_selected = X[:, 0] < 1.5
    assert (Graph.build(X, 15).select_rows(is_selected).neighbors == Graph.build(X[is_selected], 15).neighbors).all()


@pytest.mark.parametrize("dimension", [1, 2, 4])
def test_effective_dimension_ignores_the_column_count(dimension):
    rng = np.random.RandomState(0)
    X = rng.uniform(size=(3000, dimension)) @ np.linalg.qr(rng.normal(size=(30, dimension)))[0].T
    assert Graph.build(X, 15).dimension == pytest.approx(dimension, rel=0.15)


@pytest.mark.parametrize("method", ["ward", "average"])
def test_agglomeration_matches_scipy(method):
    X = np.random.RandomState(0).normal(size=(60, 3))
    merges = link_by_ward(X, np.arange(60)) if method == "ward" else agglomerate(cdist(X, X), np.ones(60), False)
    for k in (2, 7, 30):
        assert adjusted_rand_score(cut_tree(linkage(X, method), k)[:, 0], cut_dendrogram(merges, k)) == 1


def test_aggregated_graph_matches_matrix_product():
    rng = np.random.RandomState(0)
    adjacency, labels = Graph.build(rng.normal(size=(200, 2)), 15).adjacency, rng.permutation(200) % 9
    indicators = np.eye(9)[labels]
    assert aggregate_graph(adjacency, labels).toarray() == pytest.approx(indicators.T @ adjacency @ indicators)


def test_communities_recover_planted_clusters():
    X, labels_true = make_blobs(900, 10, centers=12, random_state=0)
    partitions = list(CommunityGenerator(Graph.build(X, 15)).generate(12))
    assert [adjusted_rand_score(labels_true, partition.labels) for partition in partitions] == [1, 1]


def test_mixture_matches_scikit_learn():
    sample = Sample(make_blobs(900, centers=[[0, 0], [4, 0]], cluster_std=[0.7, 1.8], random_state=0)[0])
    centroids = CentroidGenerator(sample.rows, sample.graph, CommunityGenerator(sample.graph))
    (partition,) = MixtureGenerator(sample, [centroids]).generate(2)
    expected = GaussianMixture(2, tol=1e-6, random_state=0).fit_predict(sample.rows)
    assert adjusted_rand_score(expected, partition.labels) > 0.97


@pytest.mark.parametrize("seed", range(3))
def test_agreement_is_the_adjusted_rand_index(seed):
    rng = np.random.RandomState(seed)
    first = rng.randint(6, size=200)
    second = np.where(rng.uniform(size=200) < 0.6, first, rng.randint(6, size=200))
    others = [Partition("", labels) for labels in (second, second % 2, rng.randint(20, size=200))]
    expected = [adjusted_rand_score(first, other.labels) for other in others]
    assert compute_agreements(Partition("", first), others) == pytest.approx(expected, abs=1e-9)


def test_cut_ratio_is_near_one_for_an_arbitrary_boundary_and_near_zero_for_a_gap():
    X = np.random.RandomState(0).uniform(size=(4000, 2)) * [4, 1]
    for shift, expected in ((0, pytest.approx(1, abs=0.35)), (1, pytest.approx(0, abs=0.03))):
        is_right = X[:, 0] > 2
        sample = Sample(X + shift * np.outer(is_right, [1, 0]))
        assert measure_partition(sample, is_right[sample.indices].astype(np.int64)).cut_ratio == expected


@pytest.mark.parametrize("convert", [np.asarray, csr_array])
def test_iterative_projection_matches_principal_components(convert):
    rng = np.random.RandomState(0)
    X = rng.uniform(-1, 1, size=(520, 5)) @ rng.normal(size=(5, 600)) + 3
    projection = fit_projection(convert(X), 5)
    distances = pdist(projection.transform(convert(X))) * projection.unit
    assert distances == pytest.approx(pdist(PCA(5, svd_solver="full").fit_transform(X)))


def test_eigengap_matches_the_normalized_laplacian_and_peaks_at_the_cluster_count():
    graph = Graph.build(make_blobs(200, 5, centers=4, random_state=0)[0], 15)
    generator = SpectralGenerator(graph, np.arange(200))
    eigenvalues = np.linalg.eigvalsh(laplacian(graph.adjacency.toarray(), normed=True)) + 0.01
    eigengaps = [generator.measure_eigengap(k) for k in range(1, 10)]
    assert eigengaps == pytest.approx(np.diff(np.log(eigenvalues[:10])), abs=1e-9)
    assert np.argmax(eigengaps) + 1 == 4


def test_expected_ari_weights_each_candidate_by_its_shortfall():
    rng = np.random.RandomState(0)
    selector = Selector(Sample(rng.uniform(size=(300, 2))))
    best, other = (Partition("", rng.randint(k, size=300)) for k in (3, 5))
    pool = [Candidate(partition, None, 0.0) for partition in (best, other)]
    expected = (16 + adjusted_rand_score(best.labels, other.labels)) / 17
    assert selector.compute_expected_ari(best, pool, np.array([0, -SETTINGS.temperature[0]])) == pytest.approx(expected)
