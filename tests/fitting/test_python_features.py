"""Users' code that depends on deferred annotations or on the forkserver start method."""

import subprocess
import sys

import pandas as pd
import pytest

import kmx

DEFERRED_ANNOTATIONS = """\
from typing import TYPE_CHECKING
import numpy as np
if TYPE_CHECKING:
    from numpy.typing import NDArray

class Threshold:
    def __init__(self, weights: NDArray | None = None, seed: int = 0): pass
    def fit(self, X: NDArray) -> None:
        self.labels_ = (X[:, 0] > 2).astype(int)

def count_ones(labels: NDArray) -> float:
    return labels.sum()

def load(seed: int = 0, scale: NDArray | None = None) -> NDArray:
    return np.arange(10.0).reshape(5, 2)
"""
POOL = """\
import multiprocessing
def compute_parity(index): return index % 2
class Parity:
    def fit_predict(self, X):
        with multiprocessing.Pool(1) as pool:
            return pool.map(compute_parity, range(len(X)))
"""


def test_class_metric_and_loader_with_deferred_annotations(tmp_path):
    (tmp_path / "mine.py").write_text(DEFERRED_ANNOTATIONS)
    (tmp_path / "study.yaml").write_text(
        "seeds: 1\ndatasets: [{name: ramp, loader: 'mine.py:load'}]\n"
        "algorithms: ['mine.py:Threshold']\nmetrics: ['mine.py:count_ones']"
    )
    assert kmx.run(tmp_path / "study.yaml", out=tmp_path / "results").runs["count_ones"].tolist() == [3]


@pytest.mark.parametrize("file_name", ["my-pool.py", "my.pool.py", "random.py"])
def test_file_with_any_name_can_start_a_pool(tmp_path, file_name):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / file_name).write_text(POOL)
    (tmp_path / "study.yaml").write_text(
        f"seeds: 1\ntime_limit: 120\ndatasets: [iris]\nalgorithms: ['code/{file_name}:Parity']\nmetrics: [n_clusters]"
    )
    subprocess.run([sys.executable, "-m", "kmx", "run", "study.yaml"], cwd=tmp_path, check=True)
    runs = pd.read_csv(tmp_path / "results/study/runs.csv")
    assert runs[["status", "n_clusters"]].to_numpy().tolist() == [["ok", 2]]


def test_missing_library_stops_only_the_feature_that_needs_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    monkeypatch.setitem(sys.modules, "clevercsv", None)
    (tmp_path / "data.mat").write_bytes(b"MATLAB 7.3".ljust(124) + b"\0\2IM")
    with pytest.raises(kmx.KmxError, match=r"MATLAB 7\.3 file requires the package h5py"):
        kmx.cluster(tmp_path / "data.mat")
    rows = "".join(f"Shop {index} Main Street{' A' * (index % 2)};{index % 2};{index}\n" for index in range(12))
    (tmp_path / "data.csv").write_text(f"Sales\nname;x;y\n{rows}")
    assert len(kmx.cluster(tmp_path / "data.csv").labels) == 12
