"""The whole `kmx run` command, tables and report included, against a script that loops over scikit-learn.

Both cluster wine and iris with k-means for ten values of k, score each run by silhouette and ARI, and write
a CSV file. Their starts differ, so the answers are compared by the mean of each score. Memory is summed over
a command's processes.
"""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd

from benchmarks.harness import (
    KMX_COMMAND,
    Case,
    Command,
    Comparison,
    Observation,
    compare_with_peers,
    measure_job,
)

TITLE = "Studies"

_RUNS_PER_SEED = 20
_CONFIG = """\
seeds: {seeds}
datasets: [wine, iris]
algorithms:
  - {{use: kmeans, grid: {{n_clusters: [2, 3, 4, 5, 6, 7, 8, 9, 10, 11]}}}}
metrics: [silhouette, ari]
"""
_LOOP = """\
import csv
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris, load_wine
from sklearn.metrics import adjusted_rand_score, silhouette_score

with open("loop.csv", "w", newline="") as file:
    rows = csv.writer(file)
    rows.writerow(["dataset", "k", "seed", "silhouette", "ari"])
    for name, load in [("wine", load_wine), ("iris", load_iris)]:
        X, y = load(return_X_y=True)
        for k in range(2, 12):
            for seed in range({seeds}):
                labels = KMeans(k, random_state=seed).fit_predict(X)
                rows.writerow([name, k, seed, silhouette_score(X, labels), adjusted_rand_score(y, labels)])
"""


def _build_run_command(directory: Path, n_runs: int, *, resume: bool = False) -> Command:
    (directory / "study.yaml").write_text(_CONFIG.format(seeds=n_runs // _RUNS_PER_SEED))
    delete_results = partial(shutil.rmtree, directory / "results", ignore_errors=True)
    return Command([*KMX_COMMAND, "run", "study.yaml"], directory, before=None if resume else delete_results)


def _compare_with_loop(n_runs: int) -> Comparison:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)

        def compare_scores(*_: str) -> str:
            ours, peer_result = (pd.read_csv(directory / path) for path in ("results/study/runs.csv", "loop.csv"))
            difference = (ours[["silhouette", "ari"]].mean() - peer_result[["silhouette", "ari"]].mean()).abs().max()
            return (
                f"mean scores within {difference:.4f}"
                if len(ours) == len(peer_result) and difference < 0.02
                else "DIFFERENT"
            )

        loop = Command([sys.executable, "-c", _LOOP.format(seeds=n_runs // _RUNS_PER_SEED)], directory)
        peers = {"scikit-learn loop": loop}
        return compare_with_peers(
            f"{n_runs:,} runs", _build_run_command(directory, n_runs), peers, compare_scores, warm_up=n_runs < 1_000
        )


def _measure_stored_study(n_runs: int) -> Observation:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        commands = {
            "first run": _build_run_command(directory, n_runs),
            "from the store": _build_run_command(directory, n_runs, resume=True),
            "`kmx archive`": Command([*KMX_COMMAND, "archive", "study.yaml", "-o", "study.zip"], directory),
        }
        times = [f"{step} {measure_job(job, warm_up=False).seconds:.1f} s" for step, job in commands.items()]
    return Observation(f"{n_runs:,} runs", ", ".join(times))


def list_cases() -> Iterator[Case]:
    yield Case("500 runs", partial(_compare_with_loop, 500))
    yield Case("5,000 runs", partial(_compare_with_loop, 5_000))
    yield Case("20,000 runs", partial(_measure_stored_study, 20_000))
