import numpy as np
import pytest
from sklearn.decomposition import PCA

from kmx.datasets.catalog import load_bundled
from kmx.report.figures.projection import project_rows, sample_rows
from kmx.report.figures.style import truncate_text

pytestmark = pytest.mark.filterwarnings("error")


def test_sample_includes_small_classes():
    labels = np.zeros(100_000, dtype=np.int8)
    labels[[5, 77]] = 127, -1
    rows = sample_rows(len(labels), 500, labels)
    assert {5, 77} <= set(rows)
    assert 400 < len(rows) < 600


def test_sample_does_not_alias_with_periodic_row_order():
    assert set(sample_rows(3000, 100) % 3) == {0, 1, 2}


def test_sample_size_is_bounded_if_class_count_exceeds_max_rows():
    assert len(sample_rows(3000, 100, np.arange(3000))) == 100


@pytest.mark.parametrize("name", ["iris", "glass", "ecoli"])
def test_projection_matches_sklearn_pca(name):
    X = load_bundled(name).X
    projection, pca = project_rows(X + 1e6, np.arange(len(X)), []), PCA(2).fit(X)
    np.testing.assert_allclose(projection.points, pca.transform(X), atol=1e-4)
    np.testing.assert_allclose((X[:3] + 1e6 - projection.origin) @ projection.basis, projection.points[:3])
    assert f"{pca.explained_variance_ratio_[1]:.1%}" in projection.y_label


def test_projection_fitted_on_subsample_approximates_full_pca():
    rng = np.random.RandomState(0)
    X = rng.randn(4000, 300) + (rng.randn(4000, 2) * [9, 4]) @ rng.randn(2, 300)
    points, expected = project_rows(X, np.arange(len(X)), []).points, PCA(2).fit_transform(X)
    assert all(abs(np.corrcoef(points[:, i], expected[:, i])[0, 1]) > 0.99 for i in range(2))


def test_truncate_text_keeps_prefix_and_suffix():
    assert truncate_text("damping of the kind 0.95", 11) == "dampi… 0.95"
    assert truncate_text("聚类" * 50, 9) == "聚类…聚类"
