import numpy as np
import pytest

from kmx import SVDSAP, AffinityPropagation


def make_decaying_blobs(n, n_features, seed=0):
    """Return `n` uncentered rows of blobs whose standard deviation decays over `n_features` rotated axes."""
    random = np.random.RandomState(seed)
    X = 3 * random.normal(size=(5, n_features))[random.randint(5, size=n)] + random.normal(size=(n, n_features))
    rotation = np.linalg.qr(random.normal(size=(n_features, n_features)))[0]
    return (X * 0.8 ** np.arange(n_features)) @ rotation + 2


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize(("singular_values", "power"), [("plain", 1), ("squared", 2)])
@pytest.mark.parametrize("shape", [(120, 9), (20, 50), (120, 90)])
def test_matches_ap_on_denoised_projection(shape, singular_values, power, center):
    X = make_decaying_blobs(*shape)
    A = X - X.mean(axis=0) if center else X
    left, values, right = np.linalg.svd(A, full_matrices=False)
    rank = 1 + np.argmax(1 - np.cumsum(values**power) / np.sum(values**power) <= 0.1)
    denoised = (A + left[:, :rank] * values[:rank] @ right[:rank]) / 2
    expected = AffinityPropagation(damping=0.9).fit(denoised @ right[:rank].T)
    model = SVDSAP(damping=0.9, center=center, singular_values=singular_values).fit(X)
    assert model.diagnostics().facts["rank"] == rank
    np.testing.assert_allclose(np.abs(model.components_ @ right[:rank].T), np.eye(rank), atol=1e-6)
    assert np.array_equal(model.labels_, expected.labels_)
    assert np.array_equal(model.predict(X), model.labels_)
    assert np.array_equal(model.cluster_centers_, X[expected.cluster_centers_indices_])


def test_zero_error_ratio_keeps_all_nonzero_components():
    X = np.column_stack([make_decaying_blobs(60, 4), np.ones(60)])
    model = SVDSAP(error_ratio=0, damping=0.9, affinity="plain-euclidean").fit(X)
    assert model.components_.shape == (4, 5)
    assert np.array_equal(model.labels_, AffinityPropagation(affinity="plain-euclidean").fit(X).labels_)


@pytest.mark.parametrize(
    ("damping", "expected"),
    [
        (None, [0.40005, 0.525, 0.9, 0.91]),
        ("rising", [0.40005, 0.525, 0.9, 0.91]),
        ("falling", [0.89996, 0.8, 0.5, 0.5]),
        (0.7, [0.7] * 4),
    ],
)
def test_damping_schedule_matches_paper_formula(damping, expected):
    model = SVDSAP(damping=damping, convergence_iter=200, max_iter=1000).fit(make_decaying_blobs(40, 3))
    curve = model.diagnostics().curves["damping"]
    assert [curve.y[curve.x.index(t)] for t in (1, 50, 100, 200)] == pytest.approx(expected)


def test_result_is_independent_of_lapack_rounding_and_signs(monkeypatch):
    X = make_decaying_blobs(100, 80)
    expected, svd = SVDSAP().fit(X), np.linalg.svd

    def compute_perturbed_svd(*args, **kwargs):
        left, values, right = svd(*args, **kwargs)
        return -left, values * (1 + 4e-16), -right + 1e-15

    monkeypatch.setattr(np.linalg, "svd", compute_perturbed_svd)
    model = SVDSAP().fit(X)
    assert np.array_equal(model.components_, expected.components_)
    assert (model.preference_, model.n_iter_) == (expected.preference_, expected.n_iter_)


@pytest.mark.parametrize("n_columns", [3, 70])
@pytest.mark.parametrize("constant", [1.7e18, 1234567890123456789.0, -3.3e30])
def test_labels_are_invariant_to_large_constant_column(constant, n_columns):
    X = make_decaying_blobs(333, n_columns)
    augmented = np.column_stack([np.full(len(X), constant), X])
    model = SVDSAP().fit(augmented)
    assert np.array_equal(model.labels_, SVDSAP().fit(X).labels_)
    assert np.array_equal(model.predict(augmented), model.labels_)


def test_result_is_independent_of_lapack_basis_for_tied_singular_values(monkeypatch):
    # Whitened columns: every singular value ties, and the rank cuts through the tie.
    X = np.random.RandomState(0).normal(size=(150, 70))
    X = np.linalg.qr(X - X.mean(axis=0))[0]
    expected, svd = SVDSAP().fit(X), np.linalg.svd

    def compute_perturbed_svd(*args, **kwargs):
        left, values, right = svd(*args, **kwargs)
        rotation = np.linalg.qr(np.random.RandomState(1).normal(size=right.shape))[0]
        return left @ rotation.T, values, rotation @ right

    monkeypatch.setattr(np.linalg, "svd", compute_perturbed_svd)
    model = SVDSAP().fit(X)
    assert np.array_equal(model.components_, expected.components_)
    assert np.array_equal(model.labels_, expected.labels_)
    np.testing.assert_allclose(model.components_ @ model.components_.T, np.eye(63), atol=1e-6)
