from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist
from sklearn.datasets import make_moons

from kmx.datasets.synthetic import GENERATORS, Blobs, Boxes, Moons, Rings
from kmx.errors import KmxError


def compute_class_means(dataset):
    return np.array([dataset.X[dataset.y == code].mean(axis=0) for code in range(len(dataset.class_names))])


@pytest.mark.parametrize(
    ("settings", "digest"),
    [
        (Blobs(centers=7, n_features=5, outliers=9), "3398be3ed77ad603"),
        (Moons(), "91faf565410f9d6c"),
        (Rings(), "1e15cb73eb776135"),
        (Boxes(), "d6638f06be05f2d0"),
    ],
)
def test_generated_values_match_pinned_digests(settings, digest):
    assert settings.generate_dataset().digest[:16] == digest
    assert replace(settings, seed=1).generate_dataset().digest[:16] != digest


@pytest.mark.parametrize("generator", GENERATORS.values())
def test_total_row_count_is_split_evenly(generator):
    dataset = generator(n_samples=101).generate_dataset()
    assert dataset.X.shape == (101, 2)
    assert dataset.X.flags.c_contiguous
    assert np.ptp(dataset.class_sizes) == 1


def test_blobs_have_requested_centers_spreads_and_sizes():
    centers = [[0, 0, 0], [50, -20, 5]]
    dataset = Blobs(n_samples=[4000, 9000], centers=centers, spread=[0.5, 2.0]).generate_dataset()
    assert dataset.class_sizes == [4000, 9000]
    np.testing.assert_allclose(compute_class_means(dataset), centers, atol=0.08)
    for code, spread in enumerate([0.5, 2.0]):
        np.testing.assert_allclose(dataset.X[dataset.y == code].std(axis=0), spread, rtol=0.05)


@pytest.mark.parametrize(("n_features", "count", "separation"), [(1, 6, None), (2, 12, 3.0), (40, 5, 10.0)])
def test_closest_centers_have_requested_separation(n_features, count, separation):
    blobs = Blobs(3000 * count, n_features, count, spread=2.0, separation=separation)
    assert pdist(compute_class_means(blobs.generate_dataset())).min() == pytest.approx(2 * (separation or 8), abs=0.25)


@pytest.mark.parametrize("n_features", [1, 2, 30])
@pytest.mark.parametrize("count", [1, 5])
def test_outliers_are_far_from_every_cluster(n_features, count):
    dataset = Blobs(2000, n_features, count, outliers=50).generate_dataset()
    outliers = dataset.X[dataset.y == -1]
    assert (len(outliers), dataset.n_rows) == (50, 2050)
    assert cdist(outliers, compute_class_means(dataset)).min() > np.sqrt(n_features) + 3.7


def test_outlier_sampling_terminates_at_large_offset():
    assert Blobs(5, centers=[[1e30, 1e30]], outliers=2).generate_dataset().n_rows == 7


def test_moons_match_sklearn():
    dataset = Moons(n_samples=80, noise=0).generate_dataset()
    X, y = make_moons(80, shuffle=False)
    order = np.argsort(dataset.y, kind="stable")
    np.testing.assert_allclose(dataset.X[order], X, atol=1e-6)
    np.testing.assert_array_equal(dataset.y[order], y)


def test_rings_have_requested_radii_and_noise():
    dataset = Rings(n_samples=6000, radii=[1, 2.5, 7], noise=0.1).generate_dataset()
    error = np.linalg.norm(dataset.X, axis=1) - np.array([1, 2.5, 7])[dataset.y]
    assert (error.mean(), error.std()) == pytest.approx((0, 0.1), abs=0.01)


def test_boxes_keep_order_and_ranges():
    dataset = Boxes([[1, 3], [0, 1], [3, 4]], [4, 4, 4]).generate_dataset()
    assert dataset.y.tolist() == [0] * 4 + [1] * 4 + [2] * 4
    for rows, (low, high) in zip(np.split(dataset.X, 3), [(1, 3), (0, 1), (3, 4)], strict=True):
        assert low <= rows.min() < rows.max() <= high


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (Blobs(n_samples=[5, 5], centers=3), "centers gives 3, n_samples gives 2"),
        (Blobs(centers=3, spread=[1.0]), "spread gives 1"),
        (Blobs(centers=[]), "centers gives 0"),
        (Blobs(centers=[[]]), "Each item of centers must have 1"),
        (Blobs(centers=[[0, 0], [1]]), "Each item of centers must have 2"),
        (Blobs(centers=[[0, 0]], n_features=3), "Each item of centers must have 3"),
        (Blobs(centers=[[0, 0]], separation=2), "separation"),
        (Blobs(n_samples=2), "at least the cluster count 3; got 2"),
        (Blobs(n_samples=10**12), "limit"),
        (Blobs(outliers=10**12), "limit"),
        (Moons(n_samples=[1, 2, 3]), "2 moons"),
        (Rings(n_samples=[1] * 2000), "1 to 1,000"),
        (Boxes([[2, 1]]), "Invalid value .* in ranges"),
        (Boxes([[1]]), "Invalid value .* in ranges"),
    ],
)
def test_inconsistent_or_oversized_settings_are_rejected(settings, message):
    with pytest.raises(KmxError, match=message):
        settings.generate_dataset()
