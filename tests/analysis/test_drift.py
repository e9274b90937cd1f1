"""The confidence and the drift that `kmx assign` reports."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.special import expit
from sklearn.datasets import make_moons

import kmx
from kmx.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
CASES = Path(__file__).parents[1] / "cases/tables"


def run_kmx(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def sample_population(seed, n_rows):
    random = np.random.RandomState(seed)
    group = random.rand(n_rows) < 0.3
    return pd.DataFrame(
        {
            "age": 30 + 25 * group + 4 * random.randn(n_rows),
            "spend": np.exp(5 + group + random.randn(n_rows)) * (random.rand(n_rows) < 0.7),
            "visits": random.poisson(2 + 3 * group),
            "score": np.where(random.rand(n_rows) < 0.1, np.nan, random.randn(n_rows)),
            "plan": random.choice(["basic", "plus", "gold"], n_rows, p=[0.6, 0.3, 0.1]),
            "size": random.choice(["small", "medium", "large"], n_rows),
        }
    )


@pytest.fixture(scope="module")
def result():
    return kmx.cluster(sample_population(0, 600), 2, quick=True)


def test_fresh_samples_raise_no_alarm(result):
    for seed, n_rows in enumerate([1, 5, 12, 40, 200, 1000] * 10 + [50_000], 1):
        drift = result.assign(sample_population(seed, n_rows)).attrs["drift"]
        assert (drift["columns"], drift["shares_shifted"]) == ({}, False), seed


@pytest.mark.parametrize(
    ("column", "change", "words"),
    [
        ("age", lambda x: x + 6, "is over"),
        ("age", lambda x: x * 12, "about 12 times larger"),
        ("spend", lambda x: x / 100, "about 100 times smaller"),
        ("visits", lambda x: x * 0, "is at most"),
        ("score", lambda x: x * 0.3, "times smaller"),
        ("score", lambda x: x.mask(x.index % 2 == 0), "is missing in"),
        ("plan", lambda x: x.replace("plus", "gold"), "'plan' is "),
        ("plan", lambda x: x.mask(x.index % 4 == 0, "tin"), "a level that the model lacks"),
        ("size", lambda x: x.replace("small", "large"), "is over"),
    ],
)
def test_only_the_shifted_column_is_named(result, column, change, words):
    frame = sample_population(99, 400)
    with pytest.warns(UserWarning, match=column):
        columns = result.assign(frame.assign(**{column: change(frame[column])})).attrs["drift"]["columns"]
    assert list(columns) == [column]
    assert words in columns[column]["description"] and 0.1 <= columns[column]["shift"] <= 1


def test_shares_are_compared(result):
    frame = sample_population(1, 500).query("age > 42")
    assigned = result.assign(frame)
    drift = assigned.attrs["drift"]
    assert drift["shares"]["old"] == pytest.approx(np.bincount(result.labels) / 600)
    assert drift["shares"]["new"] == pytest.approx(np.bincount(assigned.cluster) / len(frame))
    assert drift["shares_shifted"]


@pytest.mark.parametrize("version", [2, 3])
def test_change_of_unit_is_reported_first(tmp_path, version):
    model = tmp_path / "m.json"
    run_kmx("cluster", CASES / "january.csv", "-a", "kmeans", "-k", 3, "--scale", "log", "--save-model", model)
    model.write_text(json.dumps(json.loads(model.read_text()) | {"version": version}))
    lines = run_kmx("assign", model, CASES / "february_in_thousands.csv").stdout.splitlines()
    assert all("about 1,000 times smaller" in line for line in lines[:2])
    output = json.loads(run_kmx("assign", model, CASES / "february_in_thousands.csv", "--json").stdout)
    assert not any(output["confidence"] or ())
    assert {name: shift["factor"] for name, shift in output["drift"]["columns"].items()} == {
        "spend": 0.001,
        "revenue": 0.001,
    }
    assert json.loads(run_kmx("assign", model, CASES / "january.csv", "--json").stdout)["drift"]["columns"] == {}


def test_confidence_is_the_posterior_of_two_gaussians():
    X = np.random.RandomState(0).randn(4000, 2) + np.repeat([[-3, 0], [3, 0]], 2000, axis=0)
    new = np.array([[0.01, 0], [0.2, 1], [-0.5, 0], [3, 0], [300, 0]])
    confidence = kmx.cluster(X, 2, algorithm="kmeans", quick=True).assign(new).confidence
    assert confidence.tolist() == pytest.approx([*expit(6 * abs(new[:-1, 0])), 0], abs=0.04)


def test_confidence_follows_nonconvex_clusters():
    result = kmx.cluster(make_moons(400, noise=0.05, random_state=0)[0], quick=True)
    assert result.assign(make_moons(200, noise=0.05, random_state=1)[0]).confidence.quantile(0.1) > 0.8
