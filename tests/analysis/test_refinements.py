"""`--split`, `--name` and `--weight`, and `kmx explain`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.metrics import adjusted_rand_score, silhouette_score

import kmx
from kmx.cli import main


def run_kmx(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def run_json(*arguments):
    result = run_kmx(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


@pytest.fixture
def nested(tmp_path, monkeypatch):
    """The groups of t.csv. 0 and 1 are near each other, and 2 and 3 are far from all others."""
    monkeypatch.chdir(tmp_path)
    groups = np.repeat([0, 1, 2, 3], [60, 30, 70, 40])
    X = np.array([[0, 0], [12, 0], [100, 100], [0, 100]])[groups] + np.random.RandomState(0).randn(200, 2)
    pd.DataFrame(X, columns=["a", "b"]).to_csv("t.csv", index=False)
    return groups


@pytest.mark.parametrize("algorithm", ["auto", "kmeans", "ward", "gmm", "ap"])
def test_split_divides_one_cluster_and_the_model_reproduces_it(nested, algorithm):
    before = np.array(run_json("cluster", "t.csv", "-a", algorithm, "-k", 3, "--quick")["labels"])
    output = run_json(
        "cluster", "t.csv", "-a", algorithm, "-k", 3, "--split", 0, "--save-model", "m.json", "--report", "r.html"
    )
    labels = np.array(output["labels"])
    assert np.array_equal(labels[before != 0], before[before != 0])
    assert adjusted_rand_score(labels, nested) == 1
    assert (output["sizes"], output["splits"]) == ([60, 70, 40, 30], [{"cluster": 0, "parts": [0, 3]}])
    assert output["metrics"]["silhouette"] == pytest.approx(silhouette_score(pd.read_csv("t.csv"), labels))
    assert output["centers"][3] == pytest.approx([12, 0], abs=1)
    assert len(output["stability"]["clusters"]) == len(output["profiles"]) == 4
    (pd.read_csv("t.csv") + 0.01).to_csv("new.csv", index=False)
    assert run_json("assign", "m.json", "new.csv")["labels"] == output["labels"]


def test_splits_apply_in_order_and_may_start_from_one_cluster(nested):
    result = kmx.cluster("t.csv", 1, split=["0=3", 0])
    assert adjusted_rand_score(result.labels, nested) == 1
    assert result.assign("t.csv").cluster.tolist() == result.labels.tolist()
    assert result.stability is not None


def test_split_of_a_homogeneous_cluster_is_not_called_clear(nested):
    result = kmx.cluster("t.csv", 4, split=0)
    assert result.n_clusters > 4 and result.verdict != "clear"


def test_split_keeps_noise(nested):
    Path("t.csv").write_text(Path("t.csv").read_text() + "50,50\n")
    labels = kmx.cluster("t.csv", algorithm="dbscan", params={"eps": 15}, split=0).labels
    assert labels.iloc[-1] == -1 and adjusted_rand_score(labels[:-1], nested) == 1


def test_names_reach_every_output(customers):
    options = "-k", 3, "--name", "2=Gold = [bold]best", "--save-model", "m.json", "-o", "out.csv", "--no-details"
    assert "Gold = [bold]best" in run_kmx("cluster", "t.csv", *options).stdout
    assert "Gold = [bold]best" in run_kmx("assign", "m.json", "t.csv", "-o", "new.csv").stdout
    expected = np.repeat(["cluster 0", "cluster 1", "Gold = [bold]best"], [90, 60, 30]).tolist()
    assert pd.read_csv("out.csv").cluster_name.tolist() == pd.read_csv("new.csv").cluster_name.tolist() == expected
    result = kmx.cluster(customers, 3, name={2: "Gold"})
    assert result.profiles.name.tolist() == result.to_dict()["names"] == ["", "", "Gold"]
    assert result.rows.name.iloc[-1] == result.assign(customers).name.iloc[-1] == "Gold"


@pytest.mark.parametrize(
    ("algorithm", "column"),
    [("auto", "size"), ("auto", "kind"), ("kmeans", "size"), ("kmeans", "kind"), ("kmeans", "noise")],
)
def test_heavy_weight_makes_a_column_decide(algorithm, column):
    random = np.random.RandomState(0)
    halves = random.randint(2, size=(3, 300))
    frame = pd.DataFrame({name: 100 * halves[0] + random.randn(300) * 9 for name in "abc"})
    frame = frame.assign(size=halves[1] + random.randn(300) / 20, kind=np.array(["x", "y"])[halves[2]])
    frame["noise"] = random.randn(300)
    result = kmx.cluster(frame, 2, weight={column.upper(): 30}, quick=True, algorithm=algorithm, scale="auto")
    expected = {"size": halves[1], "kind": halves[2], "noise": frame.noise > 0}[column]
    assert adjusted_rand_score(result.labels, expected) > (0.5 if column == "noise" else 0.99)
    assert result.assign(frame).cluster.tolist() == result.labels.tolist()


def test_weight_multiplies_the_scaled_column_before_the_steps(customers):
    frame = customers[["age", "spend", "visits"]]
    scaled = (frame - frame.mean()) / frame.std(ddof=0) * [1, 0.25, 3]
    options = {"algorithm": "kmeans", "steps": "pca", "quick": True}
    weighted = kmx.cluster(frame, 2, scale="zscore", weight=["spend=0.25", "3=3"], **options)
    assert weighted.metrics == pytest.approx(kmx.cluster(scaled, 2, **options).metrics)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--split 3", "from 0 to 2"),
        ("--split x", "a cluster number"),
        ("--split 0=1", "2 or more parts"),
        ("--split 2=31", "it has 30 rows"),
        ("--name 7=A", "names no cluster"),
        ("--name 0", "has no text"),
        ("--name 0=A --name 0=B", "twice"),
        ("--weight age", "COLUMN=FACTOR"),
        ("--weight age=-1", "COLUMN=FACTOR"),
        ("--weight agee=2", "Did you mean 'age'"),
        ("--weight name=2", "not a feature"),
        ("--weight age=2 --weight AGE=3", "twice"),
        ("--features age --weight age=0", "every feature to 0"),
        ("--rules t.csv", "This is the input"),
    ],
)
def test_invalid_refinement_is_rejected(customers, options, message):
    result = run_kmx("cluster", "t.csv", "-k", 3, "--quick", *options.split())
    assert (result.exit_code, message in result.stderr) == (2, True), result.output


def test_explain_names_the_deciding_columns_and_the_next_cluster(customers):
    options = "-a", "kmeans", "-k", 3, "--scale", "zscore", "--name", "0=Young", "--save-model", "m.json"
    run_json("cluster", "t.csv", *options)
    Path("new.csv").write_text("name,age,spend,visits\nAda,25,310,40\nBo,57,700,40\n")
    output = run_json("explain", "m.json", "new.csv", "--row", "bo")
    assert (output["row"], output["cluster"], output["next_cluster"]) == ("Bo", 2, 0)
    features = customers[["age", "spend", "visits"]]
    z = (np.array([[57, 700, 40], features[150:].mean(), features[:90].mean()])) / features.std(ddof=0).to_numpy()
    expected = (z[0] - z[2]) ** 2 - (z[0] - z[1]) ** 2
    contributions = {reason["column"]: reason["contribution"] for reason in output["columns"]}
    assert [contributions[name] for name in features] == pytest.approx(expected / abs(expected).sum(), abs=0.03)
    text = run_kmx("explain", "m.json", "new.csv", "--row", "line 3").stdout
    assert "The next nearest is cluster 0 (Young)" in text and "age (57)" in text


@pytest.mark.parametrize(("row", "message"), [("Persn 7", "Did you mean 'Person 7'"), ("gold", "No row is named")])
def test_explain_rejects_an_unknown_row(customers, row, message):
    run_json("cluster", "t.csv", "-k", 3, "--quick", "--save-model", "m.json")
    result = run_kmx("explain", "m.json", "t.csv", "--row", row)
    assert (result.exit_code, message in result.stderr) == (2, True), result.output


def test_explain_in_python_takes_an_index_label_or_a_name(customers):
    result = kmx.cluster(customers.set_axis(range(1000, 1180)), 3, quick=True)
    assert result.explain(1179).cluster == result.explain("Person 179").cluster == 2


def test_explain_works_with_a_released_model():
    directory = Path(__file__).with_name("format_2")
    arguments = directory / "auto.json", directory / "old.csv"
    assert run_json("explain", *arguments, "--row", "line 2")["cluster"] == run_json("assign", *arguments)["labels"][0]


def test_vector_is_explained_as_one_column_and_has_no_rules(tmp_path):
    path = Path(__file__).parents[1] / "cases/files/vector_column.csv"
    result = kmx.cluster(path, 3, algorithm="kmeans", quick=True)
    assert [(reason.column, reason.contribution) for reason in result.explain("d2").reasons] == [("embedding", 1)]
    assert result.rules_accuracy is None
    with pytest.raises(kmx.KmxError, match="a rule cannot test"):
        result.save(rules=tmp_path / "r.sql")
