"""Comparison of the kernels with the textbook update rules on dense matrices."""

import numba
import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from kmx.algorithms._ap import messages as messages_module
from kmx.algorithms._ap import quantile as quantile_module
from kmx.algorithms._ap.messages import MessagePasser
from kmx.algorithms._ap.quantile import compute_similarity_quantile
from kmx.algorithms._ap.similarities import Similarities, prepare_points, wrap_similarity_matrix
from kmx.algorithms.svd_sap import compute_rising_damping

METRICS = {
    "euclidean": "sqeuclidean",
    "plain-euclidean": "euclidean",
    "manhattan": "cityblock",
    "cosine": "cosine",
}
KINDS = [*METRICS, "weighted", "ties", "asymmetric", "unlinked", "sparse"]


def compute_dense_messages(S, preferences, dampings):
    S = S.copy()
    np.fill_diagonal(S, preferences)
    rows, responsibility, availability = np.arange(len(S)), np.zeros_like(S), np.zeros_like(S)
    for damping in dampings:
        values = availability + S
        choice = values.argmax(axis=1)
        new = S - values[rows, choice, None]
        values[rows, choice] = -np.inf
        new[rows, choice] = S[rows, choice] - values.max(axis=1)
        responsibility = damping * responsibility + (1 - damping) * new
        positive = np.maximum(responsibility, 0)
        np.fill_diagonal(positive, 0)
        support = positive.sum(axis=0)
        new = np.minimum(responsibility.diagonal() + support - positive, 0)
        np.fill_diagonal(new, support)
        availability = damping * availability + (1 - damping) * new
    return responsibility, availability


def reconstruct_messages(state, S):
    """Reconstruct every message from `state` and `S` with the formulas in the docstring of `kernels`."""
    n_done = state.status["n_iter"][0]
    responsibility = state.similarity_scales[n_done - 1] * S - state.rows["row_bias"][:, None]
    deficit = np.zeros_like(S)
    for past in range(min(n_done, len(state.past_row_biases))):
        excess = state.past_scales[past] * S - state.past_row_biases[past, :, None] - state.past_surpluses[past]
        deficit += state.past_weights[past] * np.maximum(excess, 0)
    damping = state.dampings[n_done - 1]
    for i, count in enumerate(state.rows["n_tracked"]):
        pairs = state.pairs[i, :count]
        k = pairs["column"]
        assert len(set(k)) == count
        responsibility[i, k] += pairs["correction"]
        excess = np.maximum(responsibility[i, k] - state.surpluses[k], 0)
        deficit[i, k] = damping * pairs["deficit"] + (1 - damping) * excess
    availability = state.column_biases - deficit
    np.fill_diagonal(responsibility, state.rows["responsibility"])
    np.fill_diagonal(availability, state.rows["availability"])
    return responsibility, availability


def make_similarities(kind, n, random):
    """Return `n` random rows' similarities of the given `kind`, as `Similarities` and as a dense matrix."""
    n_features = random.choice([2, 5, 19])
    centers = 4 * random.normal(size=(random.randint(1, 9), n_features))
    X = centers[random.randint(len(centers), size=n)] + random.normal(size=(n, n_features))
    if kind in METRICS:
        return Similarities(prepare_points(X, kind), kind), -cdist(X, X, METRICS[kind])
    X = X.round() if kind == "ties" else X
    S = -cdist(X, X, "sqeuclidean")
    if kind in ("weighted", "ties"):
        weights = random.randint(1, 5, n).astype(float) if kind == "weighted" else None
        return Similarities(X, "euclidean", weights), S if weights is None else S * weights[:, None]
    S = S * random.uniform(0.5, 1.5, S.shape) + 3
    if kind != "asymmetric":
        S[(random.uniform(size=S.shape) < 0.7) & ~np.roll(np.eye(n, dtype=bool), 1, axis=1)] = -np.inf
    links = np.nonzero(-np.inf < S)
    return wrap_similarity_matrix(sparse.csr_array((S[links], links), S.shape) if kind == "sparse" else S), S


def get_off_diagonal(S):
    return S[~np.eye(len(S), dtype=bool) & (-np.inf < S)]


def assert_same_messages(similarities, S, preferences, dampings):
    messages = MessagePasser(similarities)
    messages.reset_messages(preferences, dampings)
    messages.iterate_until(dampings.size, window=10**6)
    linked = (-np.inf < S) | np.eye(len(S), dtype=bool)
    expected = compute_dense_messages(S, preferences, dampings)
    for actual, reference in zip(reconstruct_messages(messages.state, S), expected, strict=True):
        np.testing.assert_allclose(actual[linked], reference[linked], rtol=1e-8, atol=1e-8 * np.abs(preferences).max())
    return messages


@pytest.fixture
def small_buffers(monkeypatch):
    """Shrink the buffers, so that small inputs exercise candidate scans, dense rows and buffer growth."""
    monkeypatch.setattr(messages_module, "MAX_COMPLETE_ROWS", 10)
    monkeypatch.setattr(messages_module, "_INITIAL_LIST_LENGTH", 8)
    monkeypatch.setattr(messages_module, "_INITIAL_PAIR_CAPACITY", 7)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("kind", KINDS)
def test_messages_match_dense_reference(kind, seed, request):
    if seed % 4:
        request.getfixturevalue("small_buffers")
    random = np.random.RandomState([seed, KINDS.index(kind)])
    n, n_iter = random.randint(3, 200), random.randint(1, 45)
    similarities, S = make_similarities(kind, n, random)
    preferences = -np.abs(np.median(get_off_diagonal(S))) * random.choice([0.05, 1, 30]) * np.ones(n)
    preferences *= random.uniform(0.5, 2, n) if random.randint(2) else 1
    schedules = [np.full(n_iter, 0.5), np.full(n_iter, 0.9), random.uniform(0.3, 0.99, n_iter)]
    dampings = [*schedules, compute_rising_damping(n_iter)][random.randint(4)]
    assert_same_messages(similarities, S, preferences, dampings)


@pytest.mark.parametrize("seed", range(3))
def test_messages_stay_exact_after_ring_buffer_wraps(seed, small_buffers):
    similarities, S = make_similarities("euclidean", 120, np.random.RandomState(seed))
    preferences = np.full(120, np.quantile(get_off_diagonal(S), 0.8))
    messages = assert_same_messages(similarities, S, preferences, np.full(260, 0.7))
    assert len(messages.state.past_row_biases) < 130


def test_messages_are_exact_at_default_list_lengths():
    similarities, S = make_similarities("euclidean", 1100, np.random.RandomState(1))
    messages = assert_same_messages(similarities, S, np.full(1100, 10 * np.median(S)), np.full(40, 0.8))
    assert messages.list_length < 1100


@pytest.mark.parametrize("kind", ["euclidean", "sparse"])
def test_messages_are_bit_identical_across_thread_counts(kind):
    similarities, S = make_similarities(kind, 2200, np.random.RandomState(0))
    max_threads, states = numba.get_num_threads(), []
    try:
        for n_threads in (1, max_threads):
            numba.set_num_threads(n_threads)
            messages = MessagePasser(similarities)
            messages.pass_messages(np.full(2200, np.median(get_off_diagonal(S))), np.full(40, 0.7), 50, verify=False)
            states.append((messages.state.column_biases.tobytes(), messages.state.rows["row_bias"].tobytes()))
    finally:
        numba.set_num_threads(max_threads)
    assert states[0] == states[1]


@pytest.mark.parametrize("n", [2, 37, 650])
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "weighted"])
def test_quantile_matches_numpy(kind, n):
    similarities, S = make_similarities(kind, n, np.random.RandomState(n))
    for quantile in (0, 0.013, 0.5, 0.9, 1):
        expected = np.quantile(get_off_diagonal(S), quantile)
        assert compute_similarity_quantile(similarities, quantile) == pytest.approx(expected, rel=1e-12, abs=1e-14)


@pytest.mark.parametrize("n", [1, 3, 500])
def test_quantile_counts_merged_rows(n):
    random = np.random.RandomState(n)
    X, weights = random.normal(size=(n, 2)), random.randint(2, 5, n)
    expanded = np.repeat(X, weights, axis=0)
    values = get_off_diagonal(-cdist(expanded, expanded, "sqeuclidean"))
    for quantile in (0, 0.2, 0.5, 0.999, 1):
        actual = compute_similarity_quantile(Similarities(X, "euclidean", weights.astype(float)), quantile)
        assert actual == pytest.approx(np.quantile(values, quantile), rel=1e-12)


def test_quantile_is_exact_with_a_biased_sample(monkeypatch):
    similarities, S = make_similarities("euclidean", 500, np.random.RandomState(0))
    monkeypatch.setattr(quantile_module, "_sample_similarities", lambda _: np.linspace(-1e-3, 0, 10_000))
    assert compute_similarity_quantile(similarities, 0.5) == pytest.approx(np.median(get_off_diagonal(S)), rel=1e-12)
