"""End-to-end tests of interrupted commands: signals, a full disk and concurrent access."""

import os
import random
import signal
import sqlite3
import time
from contextlib import closing, suppress

import psutil
import pytest

from kmx.errors import KmxError
from kmx.execution.lock import lock_output_directory
from kmx.execution.store import STORE_FILE
from kmx.system.atomic import TEMPORARY_PREFIX

resource = pytest.importorskip("resource")

STUDY = """\
seeds: 60
datasets: [iris]
algorithms:
  - {use: kmeans, grid: {n_clusters: [2, 3, 4, 5]}}
  - {use: "slow.py:Slow", params: {delay: 0.02}}
metrics: [iterations, silhouette, ari]
"""
HANGING_STUDY = """\
seeds: 3
datasets: [iris]
algorithms: [kmeans, {use: "custom.py:Hangs"}]
"""
HANGING_SOURCE = """\
import ctypes, pathlib, subprocess
class Hangs:
    def __init__(self, seed): self.seed = seed
    def fit_predict(self, X):
        if self.seed == 2 and not (mark := pathlib.Path("hung")).exists():
            subprocess.Popen(["sleep", "600"])
            mark.touch()
            ctypes.PyDLL(None).sleep(600)
        return X[:, 0] > 5
"""


def read_stored_fits(directory):
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(directory / STORE_FILE)) as database:
        return {*database.execute("SELECT key, seed, seconds FROM fits")}
    return set()


@pytest.fixture
def expected_runs_csv(workspace, tmp_path_factory):
    """Return the runs.csv of an uninterrupted single-job run."""
    workspace.write_file("study.yaml", STUDY)
    out = tmp_path_factory.getbasetemp() / "undisturbed"
    if not out.exists():
        workspace.run_command("study.yaml", "--jobs", "1", "--out", out)
    return (out / "study/runs.csv").read_bytes()


def test_study_resumes_after_sigkill_at_random_times(workspace, expected_runs_csv):
    directory, rng, stored = workspace.directory / "results/study", random.Random(0), set()
    for attempt in range(20):
        process = workspace.start_command("study.yaml", "--jobs", "2")
        # Alternate between killing during start-up and just after a commit.
        if attempt % 2:
            workspace.wait_until(lambda: read_stored_fits(directory) > stored or process.poll() is not None)  # noqa: B023
        time.sleep(rng.uniform(0, 0.05 if attempt % 2 else 1))
        process.kill()
        process.communicate()
        before, stored = stored, read_stored_fits(directory)
        assert before <= stored
        assert not (directory / "runs.csv").exists() or (directory / "runs.csv").read_bytes() == expected_runs_csv
    workspace.run_command("study.yaml", "--jobs", "2")
    assert (directory / "runs.csv").read_bytes() == expected_runs_csv
    assert stored and stored <= read_stored_fits(directory)
    assert not list(directory.rglob(f"{TEMPORARY_PREFIX}*"))


@pytest.mark.parametrize(("signal_number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_signal_terminates_workers_and_preserves_finished_runs(workspace, signal_number, status):
    workspace.write_file("study.yaml", HANGING_STUDY)
    workspace.write_file("custom.py", HANGING_SOURCE)
    directory, process = workspace.directory / "results/study", workspace.start_command("study.yaml", "--jobs", "2")
    workspace.wait_until(lambda: (workspace.directory / "hung").exists() and len(read_stored_fits(directory)) == 5)
    descendants = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, signal_number)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == status
    assert descendants
    workspace.wait_until(lambda: all(map(workspace.has_exited, descendants)))
    assert "5 from the store" in workspace.run_command("study.yaml")[1]


def test_full_disk_preserves_store_and_results(workspace, expected_runs_csv):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))

    directory = workspace.directory / "results/study"
    workspace.write_file("study.yaml", STUDY.replace("seeds: 60", "seeds: 2"))
    workspace.run_command("study.yaml")
    stored, before = read_stored_fits(directory), (directory / "runs.csv").read_bytes()
    workspace.write_file("study.yaml", STUDY)
    assert "free space" in workspace.run_command("study.yaml", status=2, preexec_fn=limit_file_size)[1]
    assert stored <= read_stored_fits(directory)
    assert (directory / "runs.csv").read_bytes() == before
    workspace.run_command("study.yaml")
    assert (directory / "runs.csv").read_bytes() == expected_runs_csv


def test_concurrent_commands_write_correct_results(workspace, expected_runs_csv):
    for process in [workspace.start_command("study.yaml") for _ in range(2)]:
        err = process.communicate()[1]
        assert process.returncode == 0 or (process.returncode == 2 and "Another kmx command" in err)
    assert (workspace.directory / "results/study/runs.csv").read_bytes() == expected_runs_csv


def test_lock_rejects_second_holder_and_deletes_temporary_files(tmp_path):
    (temporary_file := tmp_path / f"{TEMPORARY_PREFIX}1234-runs.csv").touch()
    with lock_output_directory(tmp_path):
        assert not temporary_file.exists()
        temporary_file.touch()
        with pytest.raises(KmxError, match="Another kmx command"), lock_output_directory(tmp_path):
            pass
        assert temporary_file.exists()


def test_lock_waits_for_release_when_given_callback(tmp_path):
    first, notices = lock_output_directory(tmp_path), []
    first.__enter__()

    def release_lock(notice):
        notices.append(notice)
        first.__exit__(None, None, None)

    with lock_output_directory(tmp_path, release_lock):
        assert "Waiting" in notices[0]
