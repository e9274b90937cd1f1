import numpy as np
import pytest
from scipy.spatial.distance import cdist

from kmx.algorithms._find_k.colony import AntColony
from kmx.algorithms._find_k.grouping import find_adjacent_pairs, group_by_radius
from kmx.numeric.neighbors import compute_neighbor_distances, find_nearest_neighbors
from kmx.numeric.random_stream import RandomStream


@pytest.mark.parametrize(("n_rows", "n_features"), [(40, 1), (300, 7), (300, 8), (70_000, 2)])
def test_neighbor_distances_equal_sorted_distances(n_rows, n_features):
    rng = np.random.RandomState(0)
    rows, queries = rng.normal(size=(n_rows, n_features)), rng.normal(size=(300, n_features))
    expected = np.sort(cdist(queries[:20], rows))[:, 3]
    assert compute_neighbor_distances(queries + 1e6, rows + 1e6, 3)[:20] == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("seed", range(10))
def test_grouping_matches_adjacency_matrix_reference(seed):
    rng = np.random.RandomState(seed)
    X, distance = rng.normal(size=(120, rng.randint(1, 7))), rng.uniform(0.3, 2)
    linked, expected = cdist(X, X) <= distance, np.full(120, -1)
    while (links := (linked & (expected < 0)).sum(axis=1) * (expected < 0)).max() >= 4:
        expected[linked[links.argmax()] & (expected < 0)] = expected.max() + 1
    assert np.array_equal(group_by_radius(X, distance, 4), expected)


@pytest.mark.parametrize("k", [1, 2, 11, 40])
def test_adjacent_pairs_are_ten_nearest_centers(k):
    centers = np.random.RandomState(k).normal(size=(k, 3))
    nearest = cdist(centers, centers).argsort(axis=1)[:, 1:11]
    expected = {(min(a, b), max(a, b)) for a in range(k) for b in nearest[a]}
    assert sorted(map(tuple, find_adjacent_pairs(centers))) == sorted(expected)


def test_colony_builds_one_heap_per_cluster_and_excludes_outlier():
    labels_true = np.arange(45) % 3
    X = np.append(20 * labels_true + np.random.RandomState(0).normal(size=45), 500)[:, None]
    heaps = AntColony(10, 0.9, 4, RandomStream(0)).cluster_rows(X, 8.0, 5000)
    assert heaps[-1] == -1
    assert len(set(zip(labels_true, heaps[:-1], strict=True))) == len(set(heaps[:-1])) == 3


@pytest.mark.parametrize("n_features", [2, 20])
@pytest.mark.parametrize("n_neighbors", [1, 5])
def test_nearest_neighbors_match_sorted_distance_matrix(n_features, n_neighbors):
    queries, X = np.random.RandomState(0).normal(size=(2, 80, n_features))
    distances, indices = find_nearest_neighbors(queries, X, n_neighbors)
    np.testing.assert_array_equal(indices, cdist(queries, X).argsort()[:, :n_neighbors])
    np.testing.assert_allclose(distances, np.sort(cdist(queries, X))[:, :n_neighbors])
