"""Whole commands. The *first* has no compiled kernels, as after an install; *later* ones reuse them. The peer
is a script that reads wine with pandas, scales it, fits scikit-learn's KMeans and prints a silhouette. The
study runs ten seeds on iris and wine, and writes its tables, figures and report.
"""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from sklearn.datasets import load_wine

from benchmarks.harness import KMX_COMMAND, Case, Command, Comparison, compare_with_peers, make_case

TITLE = "Start-up"

_SCRIPT = """
import sys
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score
from sklearn.preprocessing import StandardScaler

X = StandardScaler().fit_transform(pd.read_csv(sys.argv[1]))
print(silhouette_score(X, KMeans(3, n_init=10).fit_predict(X)))
"""


def _compare_cold_and_warm_start(name: str, arguments: list[str]) -> Iterator[Comparison]:
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary)
        load_wine(as_frame=True).data.to_csv(directory / "wine.csv", index=False)
        subprocess.run([*KMX_COMMAND, "init"], cwd=directory, check=True, capture_output=True)
        script = {"a scikit-learn script": Command([sys.executable, "-c", _SCRIPT, "wine.csv"], directory)}
        env = {"NUMBA_CACHE_DIR": str(directory / "kernels")}

        def delete_directories(*names: str) -> None:
            for directory_name in names:
                shutil.rmtree(directory / directory_name, ignore_errors=True)

        for when, stale in (("first", ["results", "kernels"]), ("later", ["results"])):
            kmx_command = Command([*KMX_COMMAND, *arguments], directory, partial(delete_directories, *stale), env)
            yield compare_with_peers(f"{name}, {when}", kmx_command, script, lambda *_: "", warm_up=False)


def list_cases() -> Iterator[Case]:
    commands: dict[str, list[str]] = {
        "`kmx cluster` on wine": ["cluster", "wine.csv"],
        "The starter study (k-means and auto)": ["run", "config.yaml"],
    }
    for name, arguments in commands.items():
        yield make_case(name, _compare_cold_and_warm_start, arguments)
