import numpy as np
import pytest

from kmx.algorithms.kmeans import KMeans


@pytest.mark.parametrize("max_iter", [3, 100])
def test_objective_curve_is_sum_of_squares_after_each_iteration(max_iter):
    X = np.random.RandomState(0).normal(size=(300, 3)) + 1e6
    model = KMeans(6, init="first", max_iter=max_iter)
    model.fit_validated(X)
    curve = model.get_diagnostics().curves["objective"]
    centers, expected = X[:6], []
    for _ in curve.x:
        labels = ((X[:, None] - centers) ** 2).sum(axis=2).argmin(axis=1)
        centers = np.array([X[labels == cluster].mean(axis=0) for cluster in range(6)])
        expected.append(((X - centers[labels]) ** 2).sum())
    assert curve.x == list(range(1, len(expected) + 1)) and len(expected) >= model.n_iter_ > 2
    assert curve.y == pytest.approx(expected) and curve.y[-1] == model.inertia_
