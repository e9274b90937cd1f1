import json
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from kmx.errors import KmxError
from kmx.execution.keys import CacheKeys
from kmx.execution.store import Store, load_fit
from kmx.fitting import Method
from kmx.records import Curve, Diagnostics, Outcome

CUSTOM_SOURCE = """\
class Custom:
    def __init__(self, cut=4, seed=0): self.cut = cut
    def fit_predict(self, X):
        from helpers import COLUMN
        with open(__file__ + ".fits", "a") as file: file.write("x")
        return X[:, COLUMN] > self.cut
"""


@pytest.fixture
def count_fits(workspace):
    workspace.write_file("custom.py", CUSTOM_SOURCE)
    workspace.write_file("helpers.py", "COLUMN = 0")
    return lambda: len((workspace.directory / "custom.py.fits").read_text())


def test_only_missing_fits_and_scores_are_computed(workspace, count_fits):
    first = workspace.execute_runs(workspace.build_runs("custom.py:Custom", 2))
    second = workspace.execute_runs(workspace.build_runs("custom.py:Custom", 3) + workspace.build_runs("kmeans", 1))
    assert (workspace.from_store, count_fits()) == ([True, True, False, False], 3)
    assert (second[0].scores, second[0].seconds) == (first[0].scores, first[0].seconds)
    for value in (1, 2):
        workspace.write_file("scores.py", f"def score(labels): return {value}")
        (rescored,) = workspace.execute_runs(
            workspace.build_runs("custom.py:Custom", 1), ["n_clusters", "scores.py:score"]
        )
        assert (rescored.scores, workspace.from_store, count_fits()) == ({"n_clusters": 2, "score": value}, [True], 3)
    workspace.execute_runs(workspace.build_runs("custom.py:Custom", 1), fresh=True)
    assert count_fits() == 4
    workspace.execute_runs(workspace.build_runs("kmeans", 1))
    assert workspace.from_store == [True]


def test_fit_key_depends_on_data_params_and_code_but_not_names(workspace, count_fits):
    def compute_key(data=None, **params):
        (run,) = workspace.build_runs("custom.py:Custom", 1, data, **params)
        return CacheKeys().compute_fit_key(Method.from_run(run), run.dataset)

    data, keys = workspace.dataset, [compute_key()]
    assert compute_key(cut=4) == compute_key(replace(data, name="other")) == keys[0]
    perturbed = data.X.copy()
    perturbed[7, 1] = np.nextafter(perturbed[7, 1], 9)
    keys += [
        compute_key(cut=4.0),
        compute_key(cut="4"),
        compute_key(replace(data, X=perturbed)),
        compute_key(replace(data, y=data.y[::-1])),
    ]
    for name, text in [("helpers.py", "COLUMN = 1"), ("custom.py", CUSTOM_SOURCE.replace("cut=4", "cut=5"))]:
        workspace.write_file(name, text)
        keys.append(compute_key())
    assert len(set(keys)) == len(keys)


def test_store_round_trips_fit(workspace):
    diagnostics = Diagnostics({"rank": 2.0}, {"k": Curve("k", "y", [1.0], [np.inf], 1.0)}, ("A note.",))
    labels, centers = np.array([-1, 0, 40_000], np.int32), np.array([[0.1, 1e-300]])
    fit = Outcome("ok", "", labels, centers, 7, False, 0.25, diagnostics, {"a": 0.1 + 0.2, "b": "None."})
    with closing(Store(workspace.store_path)) as store:
        store.save_fits([("key", 2**32 - 1, fit)])
    with closing(Store(workspace.store_path)) as store:
        np.testing.assert_equal(vars(store.load_fits("key", [2**32 - 1])[2**32 - 1]), vars(fit))
        assert store.load_fits("key", [0]) == {}


def test_load_fit_finds_run_by_name(workspace):
    runs = [
        replace(run, dataset=workspace.generate_blobs(seed=run.seed))
        for k in (2, 3)
        for run in workspace.build_runs("kmeans", 2, n_clusters=k, init="first")
    ]
    for run, outcome in zip(runs, workspace.execute_runs(runs), strict=True):
        fit = load_fit(workspace.directory, "blobs", "kmeans", run.seed, run.params_text)
        np.testing.assert_equal([fit.labels, fit.centers], [outcome.labels, outcome.centers])
    for names, message in [
        (("blobs", "kmeans"), "has a grid"),
        (("blob", "kmeans"), "Did you mean 'blobs'"),
        (("blobs", "kmeans", 5, runs[0].params_text), "Seed 5"),
    ]:
        with pytest.raises(KmxError, match=message):
            load_fit(workspace.directory, *names)


@pytest.mark.parametrize("fault", ["corrupt", "format 99"])
def test_unreadable_store_is_replaced_only_with_fresh(workspace, fault):
    Store(workspace.store_path).close()
    with closing(sqlite3.connect(workspace.store_path)) as database:
        database.execute("PRAGMA user_version = 99")
    if fault == "corrupt":
        workspace.store_path.write_bytes(b"not a database" * 100)
    before = workspace.store_path.read_bytes()
    with pytest.raises(KmxError, match=f"{fault}.*--fresh"):
        workspace.execute_runs([])
    assert workspace.store_path.read_bytes() == before
    assert workspace.execute_runs([], fresh=True) == workspace.execute_runs([]) == []


def test_read_only_store_raises_on_write_and_stays_readable(workspace, monkeypatch):
    workspace.execute_runs(runs := workspace.build_runs("slow.py:Slow", 1, delay=0), [])
    connect = sqlite3.connect
    # File permissions do not apply to root.
    monkeypatch.setattr(sqlite3, "connect", lambda name, **options: connect(name.replace("=rw", "=ro"), **options))
    with pytest.raises(KmxError, match=r"Cannot use the store.*permissions"):
        workspace.execute_runs(runs, [], fresh=True)
    assert len(load_fit(workspace.directory, "blobs", "slow.py:Slow").labels) == 60


def test_stored_diagnostics_keep_the_keys_of_format_1(workspace):
    curve = Curve("k", "score", [np.int64(2)], [0.5], 2.0, "the highest index", 0.25)
    fit = Outcome("ok", labels=np.zeros(1, int), diagnostics=Diagnostics({"rank": 2.0}, {"k": curve}, ("A note.",)))
    with closing(Store(workspace.store_path)) as store:
        store.save_fits([("key", 0, fit)])
    with closing(sqlite3.connect(workspace.store_path)) as database:
        (text,) = database.execute("SELECT diagnostics FROM fits").fetchone()
    axes = {"x_label": "k", "y_label": "score", "x": [2], "y": [0.5]}
    stored_curve = axes | {"chosen_x": 2, "rule": "the highest index", "threshold": 0.25}
    assert json.loads(text) == {"facts": {"rank": 2}, "curves": {"k": stored_curve}, "notes": ["A note."]}
