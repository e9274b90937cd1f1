"""`kmx run` tuning DBSCAN over its default grid, against a script that loops over the same values with scikit-learn.

The script is given the values of `eps` that kmx derives from the data. Both report the best ARI. kmx also stores
every run and writes the tables and report.
"""

import json
import shutil
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import KMX_COMMAND, Case, Command, Comparison, compare_with_peers
from kmx.study.planning import build_plan

TITLE = "Tuning a baseline"

_CONFIG = """\
seeds: 1
datasets: [{{name: blobs, blobs: {{n_samples: {n_rows}, centers: 8}}}}]
algorithms: [{{use: dbscan, grid: default, select: ari}}]
metrics: [ari]
"""
_LOOP = """\
import json
import numpy as np
from sklearn.cluster import DBSCAN
from sklearn.metrics import adjusted_rand_score

X, y = np.load("X.npy"), np.load("y.npy")
print(max(adjusted_rand_score(y, DBSCAN(**params).fit_predict(X)) for params in json.load(open("grid.json"))))
"""


def _compare_with_loop(n_rows: int) -> Comparison:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "study.yaml").write_text(_CONFIG.format(n_rows=n_rows))
        plan = build_plan(directory / "study.yaml")
        np.save(directory / "X.npy", plan.datasets["blobs"].X)
        np.save(directory / "y.npy", plan.datasets["blobs"].y)
        (directory / "grid.json").write_text(json.dumps([run.params for run in plan.runs]))

        def compare_scores(_: str, peer_output: str) -> bool:
            return bool(np.isclose(pd.read_csv(directory / "results/study/runs.csv").ari.max(), float(peer_output)))

        delete_results = partial(shutil.rmtree, directory / "results", ignore_errors=True)
        command = Command([*KMX_COMMAND, "run", "study.yaml"], directory, before=delete_results)
        peers = {"scikit-learn loop": Command([sys.executable, "-c", _LOOP], directory)}
        return compare_with_peers(
            f"DBSCAN's default grid, {n_rows:,} rows", command, peers, compare_scores, warm_up=False
        )


def list_cases() -> Iterator[Case]:
    for n_rows in (500, 5_000):
        yield Case(f"DBSCAN's default grid, {n_rows:,} rows", partial(_compare_with_loop, n_rows))
