import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import calinski_harabasz_score

from kmx.numeric.centroids import compute_calinski_harabasz, compute_cluster_means


@pytest.mark.parametrize("n_features", [1, 16, 17])
@pytest.mark.parametrize("missing_fraction", [0, 0.8])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_cluster_means_match_pandas_and_skip_outliers_and_missing_values(n_features, missing_fraction, dtype):
    rng = np.random.RandomState(0)
    X, labels = rng.normal(size=(40, n_features)).astype(dtype), rng.choice([-1, 0, 1, 3], 40)
    X[rng.uniform(size=X.shape) < missing_fraction] = np.nan
    expected = pd.DataFrame(X, dtype=float).groupby(labels).mean().reindex(range(5))
    np.testing.assert_allclose(compute_cluster_means(X, labels, 5), expected, atol=1e-14)
    np.testing.assert_allclose(compute_cluster_means(X, labels), expected[:4], atol=1e-14)


def test_calinski_harabasz_matches_sklearn():
    rng = np.random.RandomState(0)
    X, labels = rng.normal(size=(60, 3)), rng.randint(4, size=60)
    means = compute_cluster_means(X, labels)
    score = compute_calinski_harabasz(np.bincount(labels), means, ((X - means[labels]) ** 2).sum())
    assert score == pytest.approx(calinski_harabasz_score(X, labels))


def test_calinski_harabasz_is_finite_for_one_cluster_and_zero_inertia():
    assert compute_calinski_harabasz(np.array([3]), np.array([[0.1]]), 2.0) == 0
    assert compute_calinski_harabasz(np.array([2, 2]), np.array([[0.0], [1.0]]), 0.0, 1e-3) == pytest.approx(2000)
