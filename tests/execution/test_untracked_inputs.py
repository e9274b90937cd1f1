"""A run is reused only if everything that it read or started is identified and unchanged."""

import os
import socket
import sqlite3
from contextlib import closing

import h5py
import pytest

SOURCE = """\
import contextlib, multiprocessing, os, pathlib, socket, sqlite3, subprocess
import numpy as np
HERE = pathlib.Path(__file__).parent
def read_output(command, **options): return subprocess.check_output(command, **options)
def read_version(database): return database.execute("PRAGMA user_version").fetchone()[0]
def read_in_pool(path):
    with multiprocessing.get_context("fork").Pool(1) as pool: return pool.apply(path.read_text)
def read_from(directory, name):
    with contextlib.chdir(directory): return open(name).read()
def read_and_rewrite(path):
    path.write_text(text := path.read_text())
    return text
def read_socket():
    socket.create_connection(("127.0.0.1", int(os.environ["TEST_PORT"]))).close()
    return 2
{preamble}
class Custom:
    input_files = {declared}
    def fit_predict(self, X): return np.arange(len(X)) % int({count})
"""
# For each access method: the cluster count expression, the value of `input_files`, and whether runs are reusable.
ACCESS_METHODS = {
    "uri": ("read_version(sqlite3.connect('file:my%20k.db?mode=ro', uri=True))", None, True),
    "absolute_uri": ("read_version(sqlite3.connect((HERE / ('my k' + '.db')).as_uri(), uri=True))", None, True),
    "variable": ("os.environ.get('MY_' + 'K')", None, True),
    "chdir": ("read_from('sub', 'co' + 'unt')", None, True),
    "existence": ("3 if os.path.exists('flag.txt') else 2", None, True),
    "literal_native": ("h5py.File(HERE / 'sub' / 'k.h5')['k'][()]", None, True),
    "program": ("read_output(['my-tool'])", None, False),
    "cwd": ("read_output(['sh', 'tool'], cwd='sub')", None, False),
    "shell": ("os.popen('cat sub/cou*').read()", None, False),
    "system": ("os.system('exit `cat sub/cou*`') >> 8", None, False),
    "pool": ("read_in_pool(HERE / 'sub' / 'count')", None, False),
    "rewritten": ("read_and_rewrite(HERE / 'state')", None, False),
    "computed_native": ("h5py.File('sub/k.h%d' % 5)['k'][()]", None, False),
    "declared_program": ("read_output(['my-tool'])", [], True),
    "declared_cwd": ("read_output(['sh', 'tool'], cwd='sub')", ["sub/count"], True),
}


def write_inputs(workspace, k):
    for name in ("sub/count", "state"):
        workspace.write_file(name, str(k))
    # A new directory shadows the previous program, which stays unchanged.
    (workspace.directory / f"bin{k}").mkdir()
    workspace.write_file(f"bin{k}/my-tool", f"#!/bin/sh\necho {k}")
    (workspace.directory / f"bin{k}/my-tool").chmod(0o755)
    if k == 3:
        workspace.write_file("flag.txt", "")
    with closing(sqlite3.connect("my k.db")) as database, h5py.File("sub/k.h5", "w") as file:
        database.execute(f"PRAGMA user_version = {k}")
        file["k"] = k
    return {"MY_K": str(k), "PATH": f"{workspace.directory}/bin{k}{os.pathsep}{os.environ['PATH']}"}


def build_custom_run(workspace, name, count, declared=None):
    preamble = "import h5py" if "h5py" in count else ""
    workspace.write_file(f"by_{name}.py", SOURCE.format(preamble=preamble, count=count, declared=declared))
    return workspace.build_runs(f"by_{name}.py:Custom", 1)[0]


def compute_cluster_counts(workspace, runs):
    return [outcome.message or outcome.scores["n_clusters"] for outcome in workspace.execute_runs(runs, ["n_clusters"])]


@pytest.fixture(autouse=True)
def enter_workspace(workspace, monkeypatch):
    monkeypatch.chdir(workspace.directory)


def test_no_access_method_gives_a_stale_result(workspace, monkeypatch):
    (workspace.directory / "sub").mkdir()
    workspace.write_file("sub/tool", "cat count")
    runs = [build_custom_run(workspace, name, *method[:2]) for name, method in ACCESS_METHODS.items()]
    for k in (2, 3):
        for name, value in write_inputs(workspace, k).items():
            monkeypatch.setenv(name, value)
        for is_rerun in (False, True):
            counts = compute_cluster_counts(workspace, runs)
            actual = dict(zip(ACCESS_METHODS, zip(counts, workspace.from_store, strict=True), strict=True))
            assert actual == {name: (k, is_rerun and method[2]) for name, method in ACCESS_METHODS.items()}
    assert any(notice.startswith("by_program.py:Custom starts another process") for notice in workspace.notices)


def test_change_in_write_ahead_log_invalidates_fit(workspace):
    runs = [build_custom_run(workspace, "wal", "read_version(sqlite3.connect('k.db'))")]
    with closing(sqlite3.connect("k.db")) as database:
        database.executescript("PRAGMA journal_mode = WAL; PRAGMA user_version = 2; PRAGMA wal_checkpoint(TRUNCATE)")
        assert compute_cluster_counts(workspace, runs) == [2]
        for k in (3, 4):
            database.execute(f"PRAGMA user_version = {k}")
            assert compute_cluster_counts(workspace, runs) == [k]


def test_socket_prevents_reuse_but_counting_cores_does_not(workspace, monkeypatch):
    probe = "2 + 0 * __import__('joblib').cpu_count(only_physical_cores=True)"
    runs = [build_custom_run(workspace, "probe", probe), build_custom_run(workspace, "socket", "read_socket()")]
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("TEST_PORT", str(server.getsockname()[1]))
        for _ in range(2):
            assert compute_cluster_counts(workspace, runs) == [2, 2]
    assert workspace.from_store == [True, False]
