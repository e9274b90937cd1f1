"""A large sparse matrix gives the features of its dense form, reduced to the most variable columns."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.io
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics import adjusted_rand_score

import kmx
from kmx.analysis.assignment import assign_rows
from kmx.analysis.model import load_model
from kmx.errors import KmxError
from kmx.readers import FileOptions, read_file, sparse_matrices, typed_sources
from kmx.readers.matrices import load_matrix

SELECTED_COUNT = 120


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(typed_sources, "MAX_DENSIFIED_CELLS", 0)
    monkeypatch.setattr(sparse_matrices, "MIN_SELECTED_COLUMNS", SELECTED_COUNT)
    monkeypatch.setattr(sparse_matrices, "MAX_SELECTED_COLUMNS", SELECTED_COUNT)


def generate_counts(row_count=150, column_count=900, seed=0):
    """Return counts with unequal row totals in three classes, each with 20 marker columns."""
    rng = np.random.default_rng(seed)
    labels = np.arange(row_count) % 3
    rates = np.full((row_count, column_count), 0.02)
    for label in range(3):
        rates[labels == label, 100 + 200 * label : 120 + 200 * label] = 4
    return sparse.csr_array(rng.poisson(rates * rng.uniform(0.5, 3, (row_count, 1))).astype(float)), labels


def write_h5ad(path, X, labels):
    anndata = pytest.importorskip("anndata")
    observations = pd.DataFrame({"label": labels}, index=[f"cell{i}" for i in range(len(labels))])
    anndata.AnnData(X, observations, pd.DataFrame(index=[f"g{j}" for j in range(X.shape[1])])).write_h5ad(path)


WRITERS = {
    "npz": lambda path, X, _: sparse.save_npz(path, X),
    "mtx": lambda path, X, _: scipy.io.mmwrite(path, X),
    "mat": lambda path, X, labels: scipy.io.savemat(path, {"X": X, "y": labels}),
    "svm": lambda path, X, labels: dump_svmlight_file(X.toarray(), labels, str(path), zero_based=False),
    "h5ad": write_h5ad,
}


@pytest.mark.parametrize("is_counts", [True, False])
def test_selects_columns_by_variance(small_limits, is_counts):
    X, _ = generate_counts()
    X.data *= 1 if is_counts else np.random.default_rng(0).uniform(0.5, 1, X.nnz)
    dense = X.toarray()
    totals = dense.sum(axis=1, keepdims=True)
    variances = (np.log1p(dense / totals * np.median(totals)) if is_counts else dense).var(axis=0)
    variances[(dense != 0).sum(axis=0) < 3] = 0
    expected = np.sort(np.argsort(-variances)[:SELECTED_COUNT])
    dataset = read_file(X, mixed=True).dataset
    np.testing.assert_array_equal(dataset.X, dense[:, expected])
    assert dataset.feature_names == tuple(f"column {j + 1}" for j in expected)
    assert dataset.notes == ("Used the 120 most variable of the sparse matrix's 900 columns.",)


@pytest.mark.parametrize("suffix", WRITERS)
def test_saved_model_assigns_new_rows(small_limits, tmp_path, suffix):
    (X, labels), (new_X, new_labels) = generate_counts(), generate_counts(30, seed=1)
    WRITERS[suffix](path := tmp_path / f"train.{suffix}", X, labels)
    WRITERS[suffix](new_path := tmp_path / f"new.{suffix}", new_X, new_labels)
    result = kmx.cluster(path, quick=True)
    result.save(tmp_path / "rows.csv", model=tmp_path / "model.json")
    model = load_model(tmp_path / "model.json")
    assert len(model.columns.features) == SELECTED_COUNT
    assert adjusted_rand_score(labels, pd.read_csv(tmp_path / "rows.csv").cluster) == 1
    expected = np.asarray(result.labels)[new_labels]
    for source in [new_path, *([new_X, new_X.toarray()] if suffix == "npz" else [])]:
        np.testing.assert_array_equal(assign_rows(model, source, FileOptions()).labels, expected)


def test_selected_columns_are_not_read_as_a_series():
    X, labels = generate_counts(600, 20_000)
    result = kmx.cluster(X, quick=True)
    assert "Read the columns as counts" in str(result.preparation)
    assert adjusted_rand_score(labels, result.labels) == 1


def test_assignment_rejects_another_width(small_limits):
    result = kmx.cluster(generate_counts()[0], quick=True)
    with pytest.raises(KmxError, match="These 899 columns cannot be matched"):
        result.assign(generate_counts(column_count=899)[0])


def test_transposes_before_selecting(small_limits):
    X, _ = generate_counts()
    transposed = read_file(X.T, FileOptions(transpose=True), mixed=True)
    np.testing.assert_array_equal(transposed.dataset.X, read_file(X, mixed=True).dataset.X)


def test_options_use_original_positions(small_limits):
    X, labels = generate_counts()
    X = sparse.hstack([X, labels[:, None]], "csr")
    dataset = read_file(X, FileOptions(label=-1, ignore=101), mixed=True).dataset
    assert dataset.y.tolist() == labels.tolist()
    assert {"column 101", "column 102", "column 901"} & set(dataset.feature_names) == {"column 102"}
    selected = read_file(X, FileOptions(features=[3, 700]), mixed=True).dataset
    np.testing.assert_array_equal(selected.X, X[:, [2, 699]].toarray())


def test_keeps_all_columns_without_automatic_preprocessing(small_limits, tmp_path):
    X, _ = generate_counts()
    np.testing.assert_array_equal(read_file(X).dataset.X, X.toarray())
    sparse.save_npz(path := tmp_path / "similarities.npz", X @ X.T)
    assert load_matrix(path, "similarities").X[0, 1:].tolist() == (X @ X.T).toarray()[0, 1:].tolist()


def test_reads_sparse_dataframe(small_limits):
    X, _ = generate_counts()
    frame = pd.DataFrame(X.toarray()).add_prefix("g").astype(pd.SparseDtype(float, 0))
    dataset, expected = read_file(frame, mixed=True).dataset, read_file(X, mixed=True).dataset
    np.testing.assert_array_equal(dataset.X, expected.X)
    assert "g100" in dataset.feature_names


def test_reading_does_not_allocate_the_dense_matrix():
    X = sparse.random_array((2_000, 30_000), density=0.002, rng=0)
    tracemalloc.start()
    shape = read_file(X, mixed=True).dataset.X.shape
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert shape == (2_000, 2_000)
    assert peak_bytes < 8 * 2_000 * 30_000 / 4
