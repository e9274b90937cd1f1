"""A stored run is reused only while all of its inputs are unchanged."""

import errno
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import h5py
import pytest

from kmx.algorithms import list_algorithm_names
from kmx.errors import KmxError
from kmx.execution import inputs
from kmx.execution.keys import CacheKeys
from kmx.execution.lock import lock_output_directory
from kmx.execution.store import load_all_fits, load_fit
from kmx.fitting import resolve_step, wrap_labels
from kmx.preprocessing import list_transformer_names
from kmx.records import CallableReference, TransformerSpec

CUSTOM_SOURCE = """\
import ctypes, importlib, pathlib, sys
import numpy as np
HERE = pathlib.Path(__file__).parent
{preamble}
def import_by_path(path):
    sys.modules["loose"] = module = module_from_spec(spec := spec_from_file_location("loose", path))
    spec.loader.exec_module(module)
    return module
class Custom:
    def __init__(self, file=""): self.file = file
    def fit_predict(self, X): return np.arange(len(X)) % ({count})
"""
# For each way of reading a file: the module preamble, the cluster count expression, and the file.
ACCESS_METHODS = {
    "dynamic": ("", "importlib.import_module('hel' + 'per').K", "helper.py"),
    "star": ("from pkg import *", "part.K", "pkg/part.py"),
    "path": ("sys.path.insert(0, str(HERE / 'a b'))", "__import__('far').K", "a b/far.py"),
    "opened": ("", "int((HERE / 'opened.txt').read_text()[-1])", "opened.txt"),
    "named": ("", "int(np.loadtxt(self.file, usecols=2))", "named.txt"),
    "by_spec": ("from importlib.util import *", "import_by_path(HERE.parent / 'loose.py').K", "../loose.py"),
    "package": ("import kmx_test_method", "kmx_test_method.K", "../elsewhere/kmx_test_base.py"),
}


def compute_cluster_counts(workspace, runs, **options):
    return [outcome.scores["n_clusters"] for outcome in workspace.execute_runs(runs, ["n_clusters"], **options)]


def test_editing_any_file_read_by_fit_invalidates_it(workspace, monkeypatch):
    project = workspace.directory / "project"
    for directory in (project / "pkg", project / "a b", workspace.directory / "elsewhere"):
        directory.mkdir(parents=True)
    monkeypatch.syspath_prepend(workspace.directory / "elsewhere")
    monkeypatch.chdir(project)
    workspace.write_file("elsewhere/kmx_test_method.py", "from kmx_test_base import K")
    workspace.write_file("project/pkg/__init__.py", "__all__ = ['part']")
    for access, (preamble, count, _) in ACCESS_METHODS.items():
        workspace.write_file(f"project/by_{access}.py", CUSTOM_SOURCE.format(preamble=preamble, count=count))

    def run_with_count(k, edited=ACCESS_METHODS):
        for access in edited:
            workspace.write_file(f"project/{ACCESS_METHODS[access][2]}", f"K = {k}")
        files = {access: {"file": "named.txt"} if access == "named" else {} for access in ACCESS_METHODS}
        return compute_cluster_counts(
            workspace,
            [
                workspace.build_runs(f"project/by_{access}.py:Custom", 1, **files[access])[0]
                for access in ACCESS_METHODS
            ],
        )

    assert run_with_count(2) == [2] * 7
    assert (run_with_count(2), workspace.from_store) == ([2] * 7, [True] * 7)
    local = list(ACCESS_METHODS)[:5]
    assert (run_with_count(3, local), workspace.from_store) == ([3] * 5 + [2] * 2, [False] * 5 + [True] * 2)
    assert (run_with_count(2, local), workspace.from_store) == ([2] * 7, [True] * 7)
    assert run_with_count(33, ["by_spec"]) == [2] * 5 + [33, 2]
    assert run_with_count(44, ["package"]) == [2] * 5 + [33, 44]


def test_directories_databases_binaries_and_variables_invalidate_but_outputs_do_not(workspace, monkeypatch):
    monkeypatch.chdir(workspace.directory)
    access_methods = {
        "listed": ("", "len(list((HERE / 'shards').glob('*.txt')))"),
        "plugins": ("import pkgutil", "len(list(pkgutil.iter_modules(['plugins'])))"),
        "database": (
            "import sqlite3",
            "sqlite3.connect('k.db').execute('PRAGMA user_version').fetchone()[0]",
        ),
        "binary": ("import h5py", "h5py.File(HERE / 'k.h5')['k'][()]"),
        "variable": ("import os", "int(os.environ['MY_K']) + 0 * len(os.getenv('SLURM_JOB_ID'))"),
        "writer": (
            "import h5py, os, sqlite3\ndef log():\n"
            "    os.makedirs('logs', exist_ok=True); n = len(os.listdir('logs')); open(f'logs/{n}', 'w')\n"
            "    with h5py.File('out.h5', 'w') as file: file['n'] = n\n"
            "    sqlite3.connect('out.db').execute(f'PRAGMA user_version = {n + 1}')",
            "log() or 2",
        ),
    }
    for access, (preamble, count) in access_methods.items():
        workspace.write_file(f"by_{access}.py", CUSTOM_SOURCE.format(preamble=preamble, count=count))
    for iteration, (k, stored) in enumerate([(2, [False] * 12), (2, [True] * 12), (3, [False] * 10 + [True] * 2)]):
        monkeypatch.setenv("MY_K", str(k))
        monkeypatch.setenv("SLURM_JOB_ID", str(iteration))
        workspace.write_file(f"unrelated{iteration}.txt", "")
        if iteration != 1:
            for directory, suffix in (("shards", "txt"), ("plugins", "py")):
                (workspace.directory / directory).mkdir(exist_ok=True)
                for n in range(k):
                    workspace.write_file(f"{directory}/part{n}.{suffix}", "")
            with closing(sqlite3.connect("k.db")) as database, h5py.File("k.h5", "w") as file:
                database.execute(f"PRAGMA user_version = {k}")
                file["k"] = k
        runs = [run for access in access_methods for run in workspace.build_runs(f"by_{access}.py:Custom", 2)]
        assert (compute_cluster_counts(workspace, runs), workspace.from_store) == ([k] * 10 + [2] * 2, stored)


def test_editing_kmx_module_invalidates_only_its_dependents(workspace, monkeypatch):
    copy = shutil.copytree(inputs._KMX_ROOT, workspace.directory / "kmx", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(inputs, "_KMX_ROOT", copy)
    references = {use: CallableReference(use) for use in ("kmeans", "ap", "svd-sap", "pca", "ward")} | {"metrics": None}

    def find_invalidated(name):
        before = {use: CacheKeys().get_code_version(reference) for use, reference in references.items()}
        (copy / name).write_text((copy / name).read_text() + "# An edit.\n")
        return {use for use, reference in references.items() if CacheKeys().get_code_version(reference) != before[use]}

    assert find_invalidated("algorithms/svd_sap.py") == {"svd-sap"}
    assert find_invalidated("algorithms/_ap/kernels.py") == {"ap", "svd-sap"}
    assert find_invalidated("preprocessing/pca.py") == {"pca"}
    assert find_invalidated("metrics/_contingency.py") == {"metrics"}
    assert find_invalidated("fitting/seeds.py") == {*references}
    workspace.write_file("custom.py", CUSTOM_SOURCE.format(preamble="from kmx import KMeans", count=2))
    assert "package kmx" in inputs.list_static_inputs(workspace.build_runs("custom.py:Custom")[0].code)


def test_cache_key_raises_on_nonexistent_module():
    with pytest.raises(ModuleNotFoundError, match=r"'kmx\.fitting\.renamed'"):
        inputs.hash_input("kmx fitting.renamed", Path())
    with pytest.raises(ModuleNotFoundError, match=r"'kmx\.algorithms\.no_such'"):
        CacheKeys().get_code_version(CallableReference("no-such"))


def test_every_builtin_has_a_distinct_code_version():
    names, keys = [*list_algorithm_names(), *list_transformer_names()], CacheKeys()
    assert len({keys.get_code_version(CallableReference(name))[0] for name in names}) == len({*names})


def test_unknown_module_from_worker_is_a_version_mismatch():
    assert CacheKeys().merge_inputs(None, {"kmx fitting.renamed": "0123"}) == ["kmx"]


def test_imported_libraries_do_not_invalidate_fit(workspace):
    workspace.write_file(
        "custom.py", CUSTOM_SOURCE.format(preamble="", count="2 + 0 * len(dir(__import__('sklearn.cluster')))")
    )
    workspace.write_file("s.yaml", "{seeds: 1, datasets: [iris], algorithms: ['custom.py:Custom'], metrics: [ari]}")
    assert "1 computed" in workspace.run_command("s.yaml")[1]
    assert "1 from the store" in workspace.run_command("s.yaml")[1]


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_rebuilt_shared_library_invalidates_fit(workspace):
    workspace.write_file(
        "custom.py", CUSTOM_SOURCE.format(preamble="library = ctypes.CDLL(HERE / 'k.so')", count="library.k()")
    )
    for k in (2, 3):
        workspace.write_file("k.c", f"int k(void) {{ return {k}; }}")
        subprocess.run(["cc", "-shared", "-o", "k.so", "k.c"], cwd=workspace.directory, check=True)
        assert compute_cluster_counts(workspace, workspace.build_runs("custom.py:Custom", 1)) == [k]


def test_subprocess_script_invalidates_fit_but_its_output_does_not(workspace):
    text = """\
import pathlib, subprocess, sys, tempfile
import numpy as np
class Custom:
    input_files = []
    def fit_predict(self, X):
        "Has nothing to do with notes."
        with tempfile.TemporaryDirectory() as scratch: pathlib.Path(scratch, "rows").write_text("x")
        with tempfile.TemporaryDirectory() as directory:
            answer = pathlib.Path(directory, "answer")
            subprocess.run(["sh", pathlib.Path(__file__).with_name("tool.sh"), answer])
            return np.arange(len(X)) % int(answer.read_text())
"""
    workspace.write_file("custom.py", text)
    for iteration, (k, stored) in enumerate([(2, False), (2, True), (3, False)]):
        workspace.write_file("tool.sh", f"echo {k} > $1")
        workspace.write_file("notes.py", f"# {iteration}")
        assert (
            compute_cluster_counts(workspace, workspace.build_runs("custom.py:Custom", 2)),
            workspace.from_store,
        ) == ([k] * 2, [stored] * 2)


def test_copied_project_tracks_its_own_files(workspace):
    preamble, count, file = ACCESS_METHODS["opened"]
    for name, k, stored in [("first", 2, False), ("same", 2, True), ("edited", 3, False)]:
        (workspace.directory / name).mkdir()
        workspace.write_file(f"{name}/custom.py", CUSTOM_SOURCE.format(preamble=preamble, count=count))
        workspace.write_file(f"{name}/{file}", str(k))
        assert (
            compute_cluster_counts(workspace, workspace.build_runs(f"{name}/custom.py:Custom", 1)),
            workspace.from_store,
        ) == ([k], [stored])


def test_edit_after_planning_does_not_affect_study(workspace):
    workspace.write_file(
        "custom.py", CUSTOM_SOURCE.format(preamble="import helper", count="helper.K + len((HERE / 'x').read_text())")
    )
    workspace.write_file("x", "x")
    workspace.write_file("helper.py", "K = 2")
    runs = workspace.build_runs("custom.py:Custom", 1)
    workspace.write_file("helper.py", "K = 3")
    assert compute_cluster_counts(workspace, runs) == [3]
    assert compute_cluster_counts(workspace, workspace.build_runs("custom.py:Custom", 1)) == [4]


def test_lower_time_limit_invalidates_slower_fit(workspace):
    runs = workspace.build_runs("slow.py:Slow", 1, delay=0.4)
    statuses = [workspace.execute_runs(runs, [], time_limit=limit)[0].status for limit in (None, 60, 0.1)]
    assert statuses == ["ok", "ok", "failed"]
    assert load_all_fits(workspace.directory) == {}


def test_fit_key_includes_steps_and_precomputed_labels(workspace):
    (run,), pca = workspace.build_runs("ward", 1), resolve_step("pca", workspace.directory)
    runs = [replace(run, steps=(TransformerSpec(pca, {"n_components": n}),)) for n in (1, 2)]
    runs += [replace(run, code=wrap_labels(workspace.dataset.y % n)) for n in (2, 3)]
    workspace.execute_runs([run, *runs[::2]], ["n_clusters"])
    assert (compute_cluster_counts(workspace, runs), workspace.from_store) == ([3, 3, 2, 3], [True, False, True, False])


def test_timed_study_fits_every_seed_after_warm_up(workspace):
    text = """\
import time
calls = []
class Custom:
    uses_seed = False
    def fit_predict(self, X):
        time.sleep(0 if calls else 0.5)
        calls.append(1)
        return [len(calls)] * len(X)
"""
    workspace.write_file("custom.py", text)
    runs = workspace.build_runs("custom.py:Custom")
    assert [outcome.labels[0] for outcome in workspace.execute_runs(runs, [])] == [1, 1, 1]
    timed = workspace.execute_runs(runs, ["seconds"])
    assert [outcome.labels[0] for outcome in timed] == [2, 3, 4]
    assert len({outcome.scores["seconds"] for outcome in timed}) == 3
    for metrics in (["seconds"], []):
        workspace.execute_runs(runs, metrics)
        assert workspace.from_store == [True] * 3


def test_fresh_with_unreachable_cluster_preserves_store(workspace):
    pytest.importorskip("distributed")
    workspace.execute_runs(runs := workspace.build_runs("slow.py:Slow", 1, delay=0), [])
    before = workspace.store_path.read_bytes()
    with pytest.raises(KmxError, match="Cannot reach"):
        workspace.execute_runs(runs, [], fresh=True, scheduler=str(workspace.directory / "typo.json"))
    assert workspace.store_path.read_bytes() == before


@pytest.mark.parametrize("error_number", [errno.ENOSYS, errno.ENOLCK])
def test_lease_replaces_lock_on_file_system_without_locks(workspace, monkeypatch, error_number):
    def raise_unsupported(*_):
        raise OSError(error_number, "no locks")

    for name in ("flock", "lockf"):
        monkeypatch.setattr(pytest.importorskip("fcntl"), name, raise_unsupported)
    monkeypatch.setattr("kmx.execution.lock._LEASE_SECONDS", 0.6)
    with lock_output_directory(workspace.directory):
        workspace.execute_runs([replace(workspace.build_runs("ward", 1)[0], code=wrap_labels(workspace.dataset.y))], [])
        with pytest.raises(KmxError, match="Another kmx command"), lock_output_directory(workspace.directory):
            pass
    with lock_output_directory(workspace.directory):
        assert load_fit(workspace.directory, "blobs", "ward").labels.tolist() == workspace.dataset.y.tolist()


def test_class_defined_in_script_is_cached_and_invalidated(workspace):
    text = """\
import sys, numpy as np
from pathlib import Path
from kmx.execution.runner import execute_runs
from kmx.fitting import resolve_reference
from kmx.records import Dataset, Run
K = int(sys.argv[1])
class Custom:
    def fit_predict(self, X):
        with open("fits", "a") as file: file.write("x")
        return np.arange(len(X)) % K
run = Run(Dataset("rows", np.eye(9)), "Custom", resolve_reference(Custom, Path()), {}, "", "", 0)
(outcome,) = execute_runs([run], [], store_path=Path("store.sqlite"))
print(outcome.labels.max() + 1, len(open("fits").read()))
"""
    workspace.write_file("script.py", text)
    for k, expected_output in [("2", "2 1\n"), ("2", "2 1\n"), ("3", "3 2\n")]:
        process = subprocess.run(
            [sys.executable, "script.py", k], cwd=workspace.directory, capture_output=True, text=True
        )
        assert process.stdout == expected_output, process.stderr
