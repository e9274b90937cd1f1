"""A real Dask scheduler and real workers, on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from kmx.errors import KmxError
from kmx.execution.store import STORE_FILE

pytest.importorskip("distributed")

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
STUDY = """\
seeds: 12
time_limit: 60
datasets: [iris, {name: large, blobs: {n_samples: 4000, n_features: 4, centers: 3, seed: 1}}]
algorithms:
  - {use: kmeans, grid: {n_clusters: [2, 5]}}
  - {use: "faulty.py:Faulty", grid: {fault: [raise, segfault]}, datasets: [iris]}
  - {use: "slow.py:Slow", params: {delay: 0.1}}
metrics: [iterations, sse, ari]
"""


class Cluster:
    def __init__(self, directory):
        self.directory, self.file, self.processes = directory, directory / "scheduler.json", []
        self.scheduler = self._start_process("scheduler", "--port", "0", "--scheduler-file", self.file)
        while not (self.file.exists() and self.file.read_text().endswith("}")):
            assert self.scheduler.poll() is None
            time.sleep(0.05)
        self.address = json.loads(self.file.read_text())["address"]

    def _start_process(self, *arguments, **environment):
        argv = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
        streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        env = os.environ | {"TMPDIR": str(self.directory)} | environment
        self.processes.append(subprocess.Popen(argv, cwd=self.directory, env=env, **streams))
        return self.processes[-1]

    def add_worker(self, **environment):
        return self._start_process("worker", self.address, "--nthreads", "1", "--no-nanny", **environment)


@pytest.fixture
def cluster(tmp_path_factory):
    yield (started := Cluster(tmp_path_factory.mktemp("cluster")))
    for process in started.processes:
        process.kill()
        process.wait()


def test_dask_runs_csv_matches_local_after_worker_kill(workspace, cluster):
    workspace.write_file("study.yaml", STUDY)
    killed_worker = psutil.Process(cluster.add_worker().pid)
    workspace.run_command("study.yaml", "--out", "local", status=1)
    process = workspace.start_command("study.yaml", "--out", "dask", "--scheduler", cluster.address)
    # The first failure shows that the study is running.
    assert any("failed on iris" in line for line in process.stderr)
    children = workspace.wait_until(killed_worker.children)
    killed_worker.kill()
    cluster.add_worker()
    cluster.add_worker()
    assert "Traceback" not in process.communicate(timeout=300)[1]
    assert process.returncode == 1
    local, dask = [(workspace.directory / out / "study/runs.csv").read_bytes() for out in ("local", "dask")]
    assert dask == local
    assert (dask.count(b",ok,"), dask.count(b",failed,")) == (94, 2)
    workspace.wait_until(lambda: all(map(workspace.has_exited, children)))


def test_dask_needs_no_shared_disk_and_cancellation_frees_worker(workspace, cluster):
    cluster.add_worker()
    workspace.write_file(
        "custom.py", "class Custom:\n    def fit(self, X):\n        import cut\n        self.labels_ = cut.at(X)"
    )
    workspace.write_file("cut.py", "import numba\n@numba.njit(cache=True)\ndef at(X): return X[:, 0] > 4")
    runs, slow = workspace.build_runs("custom.py:Custom", 1), workspace.build_runs("slow.py:Slow", 1, delay=600)
    failing = workspace.build_runs("faulty.py:Faulty", [1], fault="raise")
    for path in workspace.directory.glob("*.py"):
        path.unlink()
    options = {"scheduler": str(cluster.file), "jobs": None}
    stopped = workspace.execute_runs(failing + slow, fail_fast=True, **options)
    assert [outcome.status for outcome in stopped] == ["failed", "skipped"]
    succeeded, timed_out = workspace.execute_runs(runs + slow, time_limit=2, **options)
    assert succeeded.labels.tolist() == (workspace.dataset.X[:, 0] > 4).tolist()
    assert timed_out.message == "Stopped at the time limit of 2 s."


def test_version_mismatch_and_lost_scheduler_raise_errors(workspace, cluster, monkeypatch):
    for site in ("here", "there"):
        (cluster.directory / site).mkdir()
        text = f"class Custom:  # {site}\n    def fit_predict(self, X): return [0] * len(X)"
        (cluster.directory / site / "kmx_test_installed.py").write_text(text)
    monkeypatch.syspath_prepend(cluster.directory / "here")
    path = os.pathsep.join([str(cluster.directory / "there"), os.environ.get("PYTHONPATH", "")])
    worker = psutil.Process(cluster.add_worker(PYTHONPATH=path).pid)
    with pytest.raises(KmxError, match="another version of kmx_test_installed"):
        workspace.execute_runs(workspace.build_runs("kmx_test_installed.Custom"), scheduler=cluster.address)
    before = {*worker.children()}
    with ThreadPoolExecutor() as threads:
        study = threads.submit(
            workspace.execute_runs, workspace.build_runs("slow.py:Slow", delay=600), scheduler=cluster.address
        )
        workspace.wait_until(lambda: {*worker.children()} - before)
        cluster.scheduler.kill()
        with pytest.raises(KmxError, match="Lost the Dask scheduler"):
            study.result(timeout=120)


def test_sigint_exits_while_results_stream(workspace, cluster):
    cluster.add_worker()
    workspace.write_file("study.yaml", "{seeds: 50000, datasets: [iris], algorithms: [kmeans], metrics: [ari]}")
    process = workspace.start_command("study.yaml", "--scheduler", cluster.address)
    store = workspace.directory / "results/study" / STORE_FILE
    workspace.wait_until(lambda: store.exists() and store.stat().st_size > 500_000)
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 130


def test_unreachable_scheduler_raises_kmx_error(workspace, monkeypatch):
    monkeypatch.setattr("kmx.execution.dask_backend._CONNECT_TIMEOUT_SECONDS", 0.3)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for address in (f"tcp://127.0.0.1:{unused.getsockname()[1]}", "nonsense://127.0.0.1", "missing.json"):
            with pytest.raises(KmxError, match="Cannot reach a Dask scheduler"):
                workspace.execute_runs(workspace.build_runs("kmeans"), scheduler=address)
