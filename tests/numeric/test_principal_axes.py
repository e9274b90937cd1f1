import numpy as np
import pytest
from sklearn.decomposition import PCA

from kmx.numeric.pca import compute_principal_axes


@pytest.mark.parametrize("solver", ["svd", "eigh"])
@pytest.mark.parametrize("shape", [(50, 6), (6, 50)])
def test_axes_and_singular_values_match_sklearn(solver, shape):
    X = np.random.RandomState(0).normal(size=shape)
    expected = PCA(3).fit(X)
    axes, singular_values = compute_principal_axes(X - X.mean(axis=0), 3, solver)
    np.testing.assert_allclose(axes.T, expected.components_, atol=1e-10)
    np.testing.assert_allclose(singular_values[:3], expected.singular_values_)
