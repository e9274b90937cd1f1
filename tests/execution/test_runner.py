import subprocess
import sys
from dataclasses import replace
from functools import partial

import joblib
import numpy as np
import psutil
import pytest
from sklearn.cluster import DBSCAN, KMeans
from sklearn.metrics import adjusted_rand_score, silhouette_score, v_measure_score

from kmx.algorithms import load_algorithm_class

CLUSTERERS_SOURCE = """\
import warnings, os
import numpy as np

class FixedLabels:
    def __init__(self, labels): self.labels = labels
    def fit(self, X): self.labels_ = None if self.labels is None else self.labels * (len(X) // 3)

class Mutating:
    def __init__(self, items): self.items = items
    def fit_predict(self, X):
        labels = (X[:, 0] > 4) + self.items.pop()
        X[:] = 0
        return labels

class Verbose:
    def fit_predict(self, X):
        print("printed")
        os.write(1, b"written\\n")
        warnings.warn("It did not converge.")
        return [0] * len(X)

class ReadsStdin:
    def fit_predict(self, X): return input()
"""

COUNTING_SOURCE = """\
import numpy as np, pandas as pd
Base = object
{preamble}
class Custom(Base):
    def fit_predict(self, X):
        with open(__file__ + ".fits", "a") as file: file.write("x")
        return {labels}
"""


def test_outcomes_match_direct_estimator_calls(workspace):
    X, y = workspace.dataset.X, workspace.dataset.y
    runs = workspace.build_runs("kmeans", n_clusters=5) + workspace.build_runs("sklearn.cluster.KMeans", n_clusters=5)
    runs += workspace.build_runs("sklearn.cluster.DBSCAN", 1, eps=0.7)
    runs.append(replace(runs[0], skip_reason="It does not apply."))
    metrics = ["ari", "silhouette", "iterations", "seconds", "damping", "sklearn.metrics:v_measure_score"]
    *outcomes, noisy, skipped = workspace.execute_runs(runs, metrics, store_path=None, jobs=2)
    for run, outcome in zip(runs, outcomes, strict=False):
        if run.algorithm == "kmeans":
            (model := load_algorithm_class("kmeans")(5, random_state=run.seed)).fit_validated(X)
        else:
            model = KMeans(5, random_state=run.seed).fit(X)
        assert outcome.labels.tolist() == model.labels_.tolist()
        assert outcome.centers == pytest.approx(model.cluster_centers_)
        assert outcome.scores == {
            "ari": pytest.approx(adjusted_rand_score(y, model.labels_)),
            "silhouette": pytest.approx(silhouette_score(X, model.labels_)),
            "v_measure_score": pytest.approx(v_measure_score(y, model.labels_)),
            "iterations": model.n_iter_,
            "seconds": outcome.seconds,
            "damping": "The algorithm does not report this.",
        }
    assert noisy.labels.tolist() == DBSCAN(0.7).fit_predict(X).tolist()
    assert -1 in noisy.labels
    assert (skipped.status, skipped.message) == ("skipped", "It does not apply.")
    assert not workspace.store_path.parent.exists()


def test_invalid_labels_fail_the_run(workspace):
    workspace.write_file("custom.py", CLUSTERERS_SOURCE)
    expected = [
        ([0.0, 1.0, -1.0], ""),
        ([True, False, True], ""),
        ([2**40, 7, -1], ""),
        (None, "returned no labels"),
        ([0, 1], "shape (40,) for 60 rows"),
        ([0.5, 1, 2], "not integers"),
        ([float("nan"), 1, 2], "not integers"),
        (["a", "b", "c"], "not integers"),
        ([0, 1, -2], "the label -2"),
    ]
    runs = [workspace.build_runs("custom.py:FixedLabels", 1, labels=labels)[0] for labels, _ in expected]
    for outcome, (_, message) in zip(workspace.execute_runs(runs, ["n_clusters"]), expected, strict=True):
        assert message in outcome.message
        assert outcome.scores == ({} if message else {"n_clusters": 2})


def test_clusterer_side_effects_are_isolated(workspace, capfd):
    workspace.write_file("custom.py", CLUSTERERS_SOURCE)
    runs = workspace.build_runs("custom.py:Verbose", 1) + workspace.build_runs("custom.py:ReadsStdin", 1)
    runs += [workspace.build_runs("custom.py:Mutating", 1, items=[i])[0] for i in range(2)]
    verbose, reads_stdin, *mutating = workspace.execute_runs(runs, ["silhouette"])
    assert verbose.converged is False
    assert reads_stdin.message.startswith("EOFError")
    expected = silhouette_score(workspace.dataset.X, workspace.dataset.X[:, 0] > 4)
    assert [outcome.scores["silhouette"] for outcome in mutating] == pytest.approx([expected] * 2)
    assert capfd.readouterr() == ("", "")
    log = workspace.store_path.with_name("output.log")
    assert all(text in log.read_text() for text in ("printed", "written", "UserWarning", "Traceback"))
    assert sum(str(log) in notice for notice in workspace.notices) == 1


def test_only_seed_independent_fit_is_shared_across_seeds(workspace):
    kinds = {
        "fixed": ("Base = type('Base', (), {'uses_seed': False})", "X[:, 0] > 4"),
        "silent": ("", "X[:, 0] > 4"),
        "numpy": ("", "np.random.randint(3, size=len(X))"),
        "python": ("import random", "random.choices([0, 1], k=len(X))"),
        "module": ("generator = np.random.default_rng(5)", "generator.integers(3, size=len(X))"),
        "indirect": ("", "pd.Series(range(len(X))).sample(frac=1) % 3"),
    }
    for name, (preamble, labels) in kinds.items():
        workspace.write_file(f"by_{name}.py", COUNTING_SOURCE.format(preamble=preamble, labels=labels))
    runs = [run for name in kinds for run in workspace.build_runs(f"by_{name}.py:Custom")]
    labels = np.array([outcome.labels for outcome in workspace.execute_runs(runs)])
    fits = [len((workspace.directory / f"by_{name}.py.fits").read_text()) for name in kinds]
    distinct = [len(np.unique(seeds, axis=0)) for seeds in labels.reshape(len(kinds), 3, -1)]
    assert (fits, distinct) == ([1, 3, 3, 3, 3, 3], [1, 1, 3, 3, 3, 3])
    reversed_outcomes = workspace.execute_runs(runs[::-1], store_path=None, jobs=2)
    assert np.array_equal([outcome.labels for outcome in reversed_outcomes[::-1]], labels)
    workspace.execute_runs(workspace.build_runs("by_fixed.py:Custom", [70, 80]))
    assert workspace.from_store == [True, True]


def test_seed_independent_builtin_is_fitted_once(workspace):
    runs = workspace.build_runs("kmeans", init="first", n_clusters=3) + workspace.build_runs(
        "kmeans", init="first", n_clusters=61
    )
    outcomes = workspace.execute_runs(runs + workspace.build_runs("kmeans", init="random"))
    assert [outcome.status for outcome in outcomes[::3]] == ["ok", "failed", "ok"]
    assert "60" in outcomes[3].message and "Error" not in outcomes[3].message
    assert [len({*outcomes[i : i + 3]}) for i in (0, 3, 6)] == [1, 1, 3]


def test_fault_fails_only_its_run_and_is_retried(workspace):
    faults = {
        "raise": "RuntimeError: faulty.py <object object at 0x…> in pid … \\udc80 (faulty.py, line 11)",
        "sys.exit": "SystemExit: 0 (faulty.py, line 14)",
        "segfault": "The worker crashed (SIGSEGV).",
        "exit": "The worker exited with status 3.",
        "kill": "The worker was killed (SIGKILL), probably for running out of memory.",
        "hang": "Stopped at the time limit of 1.5 s.",
    }
    runs = [run for fault in faults for run in workspace.build_runs("faulty.py:Faulty", fault=fault)]
    before = {*psutil.Process().children()}
    outcomes = workspace.execute_runs(runs, time_limit=1.5)
    assert [outcome.status for outcome in outcomes] == ["ok", "failed", "ok"] * len(faults)
    assert [outcome.message for outcome in outcomes[1::3]] == list(faults.values())
    assert {*psutil.Process().children()} <= before
    workspace.execute_runs(runs[:3])
    assert workspace.from_store == [True, False, True]


@pytest.mark.parametrize(
    ("error", "is_retried"),
    [("MemoryError", True), ("InsufficientMemoryError('Too large.')", True), ("KmxError('Invalid memory.')", False)],
)
def test_only_out_of_memory_errors_are_retried_exclusively(workspace, error, is_retried):
    text = f"""\
from pathlib import Path
from kmx.errors import InsufficientMemoryError, KmxError
class Custom:
    def fit_predict(self, X):
        if not (mark := Path(__file__ + ".tried")).exists():
            mark.touch()
            raise {error}
        return [0] * len(X)
"""
    workspace.write_file("custom.py", text)
    outcomes = workspace.execute_runs(workspace.build_runs("custom.py:Custom"), jobs=2)
    assert {outcome.status for outcome in outcomes} == ({"ok"} if is_retried else {"ok", "failed"})


def test_single_large_run_gets_all_cores(workspace, monkeypatch):
    if joblib.cpu_count() < 2:
        pytest.skip("needs two cores")
    monkeypatch.setenv("NUMBA_NUM_THREADS", "2")
    text = """\
import numba, threadpoolctl
class Custom:
    def __init__(self, seed): ...
    def fit_predict(self, X):
        blas = min(pool["num_threads"] for pool in threadpoolctl.threadpool_info())
        return [numba.get_num_threads(), blas] * (len(X) // 2)
"""
    workspace.write_file("custom.py", text)
    for seeds, n_rows, threads in [(1, 100_000, [2, 2]), (2, 60, [1, 1])]:
        outcomes = workspace.execute_runs(
            workspace.build_runs("custom.py:Custom", seeds, workspace.generate_blobs(n_rows)), [], jobs=None
        )
        assert outcomes[0].labels[:2].tolist() == threads


def test_fail_fast_cancels_running_batches(workspace):
    runs = workspace.build_runs("slow.py:Slow", 1, delay=600) + workspace.build_runs(
        "faulty.py:Faulty", [1], fault="raise"
    )
    outcomes = workspace.execute_runs(runs + workspace.build_runs("slow.py:Slow", 2, delay=601), jobs=2, fail_fast=True)
    assert [outcome.status for outcome in outcomes] == ["skipped", "failed", "skipped", "skipped"]
    assert "--fail-fast" in outcomes[0].message


def test_failing_custom_metric_leaves_score_undefined(workspace):
    text = """\
def size(labels, truth): return len(labels) + min(labels.min(), truth.min())
def raises(labels): return 1 / 0
def text(labels): return "high"
def undefined(X, labels): return float("nan")
"""
    workspace.write_file("scores.py", text)
    workspace.write_file("custom.py", CLUSTERERS_SOURCE)
    data = replace(workspace.dataset, y=np.r_[[-1] * 10, workspace.dataset.y[10:]])
    metrics = [f"scores.py:{name}" for name in ("size", "raises", "text", "undefined")]
    (outcome,) = workspace.execute_runs(
        workspace.build_runs("custom.py:FixedLabels", 1, data, labels=[0, 1, -1]), metrics
    )
    assert outcome.scores == {
        "size": 49,
        "raises": "ZeroDivisionError: division by zero (scores.py, line 2)",
        "text": "The metric returned a str. Return one number.",
        "undefined": "The value is nan.",
    }
    assert any("'raises' failed" in notice for notice in workspace.notices)


def test_compilation_is_excluded_from_fit_time(workspace):
    text = """\
import time, numba, numpy as np
from numba.extending import overload

def slow_to_compile(): ...

@overload(slow_to_compile)
def _():
    time.sleep(1.5)
    return lambda: 0

@numba.njit(cache=True)
def zero(): return slow_to_compile()

class Custom:
    def fit_predict(self, X): return [zero()] * len(X)
"""
    workspace.write_file("custom.py", text)
    outcomes = workspace.execute_runs(workspace.build_runs("custom.py:Custom", 2), [], jobs=2, time_limit=1.2)
    assert [outcome.status for outcome in outcomes] == ["ok", "ok"]
    assert max(outcome.seconds for outcome in outcomes) < 1.5


def test_fit_with_time_limit_can_fork_and_compile(workspace):
    text = """\
import multiprocessing, numba
def compute_label(_): return numba.njit(lambda: 2)()
class Custom:
    def fit_predict(self, X):
        with multiprocessing.get_context("fork").Pool(1) as pool:
            return pool.map(compute_label, [0]) * len(X)
"""
    workspace.write_file("custom.py", text)
    (outcome,) = workspace.execute_runs(workspace.build_runs("custom.py:Custom", 1), [], time_limit=60)
    assert outcome.labels.tolist() == [2] * 60


def test_script_without_main_guard_runs_once(workspace):
    text = """\
import kmx
print("started")
print(*kmx.run({"datasets": ["iris"], "algorithms": ["kmeans"], "seeds": 2}, jobs=2).runs["status"])
"""
    workspace.write_file("script.py", text)
    process = subprocess.run([sys.executable, "script.py"], cwd=workspace.directory, capture_output=True, text=True)
    assert process.stdout == "started\nok ok\n", process.stderr


def test_on_start_is_called_once_unless_all_runs_are_stored(workspace):
    runs = workspace.build_runs("faulty.py:Faulty")
    for expected_count in (1, 0):
        calls = []
        workspace.execute_runs(runs, on_start=partial(calls.append, None))
        assert len(calls) == expected_count
