import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.manifold import trustworthiness

from kmx.numeric.embedding import embed_neighbors


def test_embedding_keeps_neighbors_better_than_pca_and_is_deterministic():
    X = load_digits().data[:800]
    points = embed_neighbors(X)
    assert trustworthiness(X, PCA(2).fit_transform(X)) < 0.9 < 0.97 < trustworthiness(X, points)
    np.testing.assert_array_equal(points, embed_neighbors(X))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("X", [np.ones((60, 30)), np.eye(2, 30), np.eye(3, 30).repeat(40, axis=0) * 1e200])
def test_degenerate_rows_get_finite_points(X):
    assert np.isfinite(embed_neighbors(X)).all()
