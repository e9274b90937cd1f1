from itertools import permutations

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics.cluster import contingency_matrix

from kmx import metrics


def find_best_sum(weights):
    size = max(weights.shape)
    square = np.pad(weights, [(0, size - length) for length in weights.shape])
    return max(square[range(size), order].sum() for order in permutations(range(size)))


@pytest.mark.parametrize("seed", range(40))
def test_nca_and_psi_match_their_definitions(seed):
    random = np.random.RandomState(seed)
    truth = np.append([0, 1], random.randint(0, 2 + seed % 4, 30))
    labels = np.where(random.rand(32) < 0.4, truth, random.randint(0, 1 + seed % 6, 32)) % (1 + seed % 7)
    table = contingency_matrix(truth, labels)
    class_sizes, cluster_sizes = table.sum(axis=1), table.sum(axis=0)
    k = len(table)
    expected_nca = (find_best_sum(table / class_sizes[:, None]) / k - 1 / k) / (1 - 1 / k)
    assert metrics.nca(truth, labels) == pytest.approx(expected_nca, abs=1e-12)
    pairs = zip(sorted(class_sizes, reverse=True), sorted(cluster_sizes, reverse=True), strict=False)
    chance = sum(a * b / len(truth) / max(a, b) for a, b in pairs)
    similarity = find_best_sum(table / np.maximum.outer(class_sizes, cluster_sizes))
    expected_psi = max(0, (similarity - chance) / (max(table.shape) - chance))
    assert [metrics.psi(truth, labels), metrics.psi(labels, truth)] == pytest.approx([expected_psi] * 2, abs=1e-12)


@pytest.mark.parametrize(("n_rows", "n_features"), [(5, 1), (64, 3), (1111, 2), (600, 80)])
def test_dunn_matches_its_definition(n_rows, n_features):
    random = np.random.RandomState(0)
    X, labels = random.normal(size=(n_rows, n_features)), random.permutation(n_rows) % 3
    distances, is_same = cdist(X, X), labels == labels[:, None]
    expected = distances[~is_same].min() / distances[is_same].max()
    assert [metrics.dunn(X * scale, labels) for scale in (1, 1e-200, 1e200)] == pytest.approx([expected] * 3)
    assert metrics.dunn(np.vstack([X, X[:1]]), [*labels, -1]) == pytest.approx(expected)


def test_degenerate_partitions():
    assert metrics.psi([0, 0], [5, 5]) == 1
    with pytest.raises(metrics.UndefinedMetricError, match="one class"):
        metrics.nca([0, 0], [0, 1])
    with pytest.raises(metrics.UndefinedMetricError, match="one cluster"):
        metrics.dunn([[0], [1]], [0, 0])
    with pytest.raises(metrics.UndefinedMetricError, match="all equal"):
        metrics.dunn([[0], [0], [1]], [0, 0, 1])
