"""Whole commands on a CSV file of customers in four overlapping groups, with 8 columns in mixed units, half
of them skewed. kmx gets no options, and also works out profiles, stability and the table of k. The script
only standardizes and picks k from 2 to 10 by silhouette, on 10,000 rows of a larger file. The sparse
matrix has 200 word counts per row in five topics.
"""

import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from scipy import sparse

from benchmarks.harness import (
    KMX_COMMAND,
    Case,
    Command,
    Comparison,
    Observation,
    compare_with_peers,
    make_case,
    measure_job,
)

TITLE = "`kmx cluster`"

_SCRIPT = """
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score
from sklearn.preprocessing import StandardScaler
X = StandardScaler().fit_transform(pd.read_csv("t.csv").drop(columns="id"))
fits = {k: KMeans(k, random_state=0).fit_predict(X) for k in range(2, 11)}
size = 10_000 if len(X) > 10_000 else None
print(max(fits, key=lambda k: silhouette_score(X, fits[k], sample_size=size, random_state=0)))
"""
_CLUSTER_COMMAND = [*KMX_COMMAND, "cluster", "t.csv"]


def _write_customers(directory: str, n_rows: int) -> None:
    rng = np.random.RandomState(13)
    X = 1.6 * rng.normal(size=(4, 8))[rng.choice(4, n_rows, p=[0.4, 0.3, 0.2, 0.1])]
    X += rng.normal(size=X.shape)
    X[:, :4] = np.exp(X[:, :4] / 3)
    X = (X * np.tile([10, 100, 1000, 10_000], 2)).round(2)
    columns = {"id": np.arange(n_rows)} | {f"x{j}": column for j, column in enumerate(X.T)}
    pyarrow.csv.write_csv(pa.table(columns), Path(directory, "t.csv"))


def _compare_cluster_counts(ours: str, peer_result: str) -> str:
    return f"k = {re.findall(r'([0-9]+) cluster', ours)[0]} against {peer_result.strip()}"


def _compare_with_script(name: str, n_rows: int, *options: str) -> Comparison:
    with tempfile.TemporaryDirectory() as directory:
        _write_customers(directory, n_rows)
        script = Command([sys.executable, "-c", _SCRIPT], Path(directory))
        return compare_with_peers(
            name,
            Command([*_CLUSTER_COMMAND, *options], Path(directory)),
            {"scikit-learn script": script},
            _compare_cluster_counts,
            # Before the large case with options, the other cases have compiled its kernels.
            warm_up=n_rows < 100_000 or not options,
        )


def _measure_command(name: str, directory: str, *arguments: str) -> Observation:
    measurement = measure_job(Command([*KMX_COMMAND, "cluster", *arguments], Path(directory)), warm_up=False)
    return Observation(name, f"{measurement.seconds:.1f} s, {measurement.peak_bytes / 1e6:,.0f} MB")


def _measure_large_file(name: str) -> Observation:
    with tempfile.TemporaryDirectory() as directory:
        _write_customers(directory, 2_000_000)
        return _measure_command(name, directory, "t.csv", "-o", "out.csv")


def _measure_sparse_matrix(name: str) -> Observation:
    rng, (row_count, column_count), word_count = np.random.RandomState(13), (1_000, 50_000), 200
    rows = np.arange(row_count).repeat(word_count)
    offsets = np.where(rng.uniform(size=len(rows)) < 0.3, 1_000 * (1 + rows % 5), 0)
    columns = (rng.zipf(1.1, len(rows)) % column_count + offsets) % column_count
    with tempfile.TemporaryDirectory() as directory:
        X = sparse.csr_array((np.ones(len(rows)), (rows, columns)), (row_count, column_count))
        sparse.save_npz(Path(directory, "t.npz"), X)
        return _measure_command(name, directory, "t.npz")


def list_cases() -> Iterator[Case]:
    for name, *arguments in (
        ("5,000 rows", 5_000),
        ("5,000 rows, with --report", 5_000, "--report", "r.html"),
        ("200,000 rows", 200_000),
        ("200,000 rows, with --report", 200_000, "--report", "r.html"),
    ):
        yield make_case(name, _compare_with_script, *arguments)
    for name, measure in (
        ("2,000,000 rows, with -o", _measure_large_file),
        ("Sparse, 1,000 x 50,000", _measure_sparse_matrix),
    ):
        yield make_case(name, measure)
