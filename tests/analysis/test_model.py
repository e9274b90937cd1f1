import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from kmx.algorithms import list_algorithm_names
from kmx.cli import main
from kmx.persistence.model_schema import ALGORITHM_SCHEMAS


def run_kmx(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def get_labels(*arguments):
    result = run_kmx(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return np.array(json.loads(result.stdout)["labels"])


@pytest.fixture
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X = np.random.RandomState(0).normal(size=(60, 3)) + np.repeat(np.eye(3) * 15, 20, axis=0)
    frame = pd.DataFrame(X * [1, 1000, 0.01], columns=["a", "b", "c"])
    frame.to_csv("old.csv")
    return frame


@pytest.fixture
def fitted(frame):
    return get_labels("cluster", "old.csv", "-a", "kmeans", "-k", 3, "--scale", "zscore", "--save-model", "m.json")


@pytest.mark.parametrize("name", list_algorithm_names())
def test_model_reproduces_training_labels(frame, name):
    k = [] if name in ("ant-kmeans", "adaptive-sa-kmeans", "leiden", "meanshift", "optics") else ["-k", 3]
    k += ["--set", "min_cluster_size=0.25"] if name == "optics" else []
    fitted = get_labels("cluster", "old.csv", "-a", name, *k, "--scale", "minmax", "--save-model", "m.json")
    assert len(set(fitted[fitted >= 0])) == 3
    assert np.array_equal(get_labels("assign", "m.json", "old.csv"), fitted)
    assert (json.loads(Path("m.json").read_text())["rule"] == "algorithm") == (name in ALGORITHM_SCHEMAS)


def test_assign_uses_saved_scaling_and_matches_features_by_name(frame, fitted):
    frame.iloc[[45], ::-1].rename(columns=str.upper).assign(extra=7).to_excel("new.xlsx", index=False)
    assert get_labels("assign", "m.json", "new.xlsx", "-o", "out.csv").tolist() == [fitted[45]]
    assert list(pd.read_csv("out.csv")) == ["C", "B", "A", "extra", "cluster"]


@pytest.mark.parametrize("index", [True, False])
def test_assign_matches_headerless_columns_by_position(frame, fitted, index):
    frame.to_csv("new.csv", header=False, index=index)
    assert np.array_equal(get_labels("assign", "m.json", "new.csv"), fitted)


def test_missing_values_are_imputed_from_training_rows(frame, fitted):
    frame.iloc[[0]].assign(b=None).to_csv("new.csv")
    assert "line 2, column 'b'" in run_kmx("assign", "m.json", "new.csv").stderr
    assert get_labels("assign", "m.json", "new.csv", "--missing", "mean").tolist() == [fitted[0]]


def fit_and_assign_column(old, new):
    Path("old.csv").write_text(f"w\n{old.replace(' ', chr(10))}\n")
    Path("new.csv").write_text(f"w\n{new.replace(' ', chr(10))}\n")
    get_labels("cluster", "old.csv", "-a", "kmeans", "-k", 2, "--save-model", "m.json")
    return run_kmx("assign", "m.json", "new.csv", "--json")


def test_percentages_match_between_workbook_and_csv(frame):
    pd.DataFrame({"rate": [0.1, 0.12, 0.8, 0.82]}).to_excel("old.xlsx", index=False)
    fitted = get_labels("cluster", "old.xlsx", "-a", "kmeans", "-k", 2, "--save-model", "m.json")
    Path("new.csv").write_text("rate\n10%\n80%\n")
    assert get_labels("assign", "m.json", "new.csv").tolist() == [fitted[0], fitted[2]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1kg 2kg 9kg", "900g", "line 2, column 'w': '900g' is in 'g', but the model was fitted on 'kg'"),
        ("10% 12% 80%", "75", "'75' has no % sign"),
        ("0 12 80", "75%", "unitless numbers up to 80"),
    ],
)
def test_unit_mismatch_is_rejected(frame, old, new, message):
    result = fit_and_assign_column(old, new)
    assert result.exit_code == 2
    assert message in " ".join(result.stderr.split())


def test_out_of_range_rows_are_reported(frame):
    assert json.loads(fit_and_assign_column("1 2 9", "0 12").stdout)["notes"] == []
    unit, far = json.loads(fit_and_assign_column("1kg 2kg 9kg", "3 900").stdout)["notes"]
    assert "Assumed that column 'w' is in 'kg'" in unit
    assert "In line 3, column 'w' is 900, and its range was 1 to 9" in far


def test_subtotal_rows_are_dropped(frame):
    fit_and_assign_column("1 2 9", "3")
    Path("new.csv").write_text("shop,w\nA,1\nB,8\nNorth Total,9\nC,2\n")
    assert json.loads(run_kmx("assign", "m.json", "new.csv", "--json").stdout)["dropped_rows"] == [2]


def test_missing_feature_error_names_the_feature(frame, fitted):
    frame.drop(columns="b").to_csv("new.csv")
    assert "The model needs 'b'" in run_kmx("assign", "m.json", "new.csv").stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 4}, "format version 4"),
        ({"units": ["kg"]}, "'units' has length 1; expected 3"),
        ({"format": "other"}, "not a kmx model"),
        ({"algorithm": "os.system"}, "no algorithm"),
        ({"state": {"cluster_centers": [[1, 2]]}}, "has shape (1, 2); expected (1 clusters, 3 features)"),
        ({"state": {"cluster_centers": [[1, 2, 1e200]]}}, "exceeds 1e+140"),
        ({"state": {}}, "'cluster_centers' is missing"),
        ({"preparation": [{"step": "os.system", "params": {}, "fitted": {}}]}, "no step"),
        (
            {
                "preparation": [
                    {
                        "step": "zscore",
                        "params": {},
                        "fitted": {key: {"array": [0, 0, 0]} for key in ("offset_", "factor_")},
                    }
                ]
            },
            "not finite",
        ),
        ({"exceptions": {"00": 3}}, "number of clusters"),
        ({"rule": "nearest row", "state": {"points": [[1, 2, 3]], "labels": [0, 1]}}, "'labels' has shape (2,)"),
        ({"rule": "mixture", "state": {"weights": [1], "means": [[1, 2, 3]], "roots": [[1]]}}, "'roots' has shape"),
        ({"positions": [1, 2, 99]}, "from 1 to 4"),
        ({"parameters": []}, "invalid"),
    ],
)
def test_invalid_model_is_rejected(fitted, tmp_path, change, message):
    path = tmp_path / "m.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    result = run_kmx("assign", "m.json", "old.csv")
    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.parametrize(("encoding", "exit_code"), [("utf-8", 0), ("utf-8-sig", 0), ("gbk", 2)])
def test_model_is_read_as_utf8(fitted, encoding, exit_code):
    document = json.loads(Path("m.json").read_text()) | {"descriptions": ["高", "中", "低"]}
    Path("m.json").write_text(json.dumps(document, ensure_ascii=False), encoding)
    result = run_kmx("assign", "m.json", "old.csv")
    assert result.exit_code == exit_code
    assert ("expected UTF-8" if exit_code else "高") in result.output


def test_model_path_is_protected_and_argument_order_is_checked(fitted):
    assert "This is the input" in run_kmx("assign", "m.json", "old.csv", "-o", "m.json").stderr
    assert "before the data file" in run_kmx("assign", "old.csv", "m.json").stderr


@pytest.mark.parametrize(
    ("options", "rule", "holds_rows"),
    [
        ("-a ward -k 5", "nearest row", True),
        ("-a sklearn.cluster.KMeans -k 5", "nearest centre", False),
        ("-a dbscan --set eps=0.3", "nearest row", True),
        *(
            (f"-a gmm -k 3 --set covariance_type={kind}", "mixture", False)
            for kind in ("full", "tied", "diag", "spherical")
        ),
        ("-a kmeans -k 5 --set max_iter=1", "algorithm", True),
        ("-a ap", "algorithm", True),
        ("-a kmeans -k 4 --scale log --step pca:n_components=1 --missing median", "algorithm", True),
    ],
)
def test_saved_predictor_reproduces_training_labels(frame, options, rule, holds_rows):
    np.save("t.npy", np.random.RandomState(0).randn(300, 2) * [1, 2])
    result = run_kmx("cluster", "t.npy", *options.split(), "--quick", "--save-model", "m.json", "--json")
    saved = json.loads(Path("m.json").read_text())
    assert (saved["rule"], saved["holds_rows"], "holds rows" in result.stderr) == (rule, holds_rows, holds_rows)
    assert get_labels("assign", "m.json", "t.npy").tolist() == json.loads(result.stdout)["labels"]
    assert bool(saved["exceptions"]) == ("max_iter" in options)


def test_mixture_predictor_matches_scikit_learn(frame):
    random = np.random.RandomState(0)
    old, new = random.randn(200, 2) * np.repeat([[1], [6]], 100, 0), random.randn(500, 2) * 5
    np.save("old.npy", old), np.save("new.npy", new)
    get_labels("cluster", "old.npy", "-a", "gmm", "-k", 3, "--quick", "--save-model", "m.json")
    expected = GaussianMixture(3, random_state=0).fit(old).predict(new)
    assert adjusted_rand_score(get_labels("assign", "m.json", "new.npy"), expected) == 1


def test_loading_model_runs_no_user_code(frame):
    Path("mine.py").write_text("class Mine:\n    def fit_predict(self, X):\n        return X[:, 0] > 7\n")
    fitted = get_labels("cluster", "old.csv", "-a", "mine.py:Mine", "--save-model", "m.json")
    Path("mine.py").write_text("raise SystemExit(9)")
    assert np.array_equal(get_labels("assign", "m.json", "old.csv"), fitted)


def test_imputed_values_outliers_and_unseen_categories_are_flagged(customers):
    customers.loc[5, "age"] = np.nan
    customers.to_csv("t.csv", index=False)
    clustered = json.loads(run_kmx("cluster", "t.csv", "-k", 3, "--save-model", "m.json", "--json").stdout)
    reassigned = json.loads(run_kmx("assign", "m.json", "t.csv", "--json").stdout)
    assert (reassigned["labels"], reassigned["unusual_rows"], reassigned["filled_rows"]) == (
        clustered["labels"],
        clustered["unusual_rows"],
        [5],
    )
    Path("new.csv").write_text(
        "plan,age,spend,visits\nbasic,25,300,40\ngold,,900,40\ntin,60,300,10\nbasic,25,300,900\n"
    )
    assigned = json.loads(run_kmx("assign", "m.json", "new.csv", "--json", "-o", "out.csv").stdout)
    assert assigned["labels"][:3] == [0, 2, 1]
    assert (assigned["filled_rows"], assigned["unseen_rows"]) == ([1], [2])
    assert 3 in assigned["unusual_rows"] and 0 not in assigned["unusual_rows"]
    assert pd.read_csv("out.csv").cluster_flags.fillna("").tolist() == ["", "filled: age", "unseen: plan", ""]
    assert all(word in run_kmx("assign", "m.json", "new.csv").stdout for word in ("Imputed", "Unseen", "low age"))


def test_assign_inherits_missing_and_decimal_options(frame):
    Path("t.csv").write_text("a;b\n1.200;1\n1.300;\n9.100;2\n9.300;3\n1.100;4\n")
    options = "-a", "kmeans", "-k", 2, "--missing", "drop", "--decimal", "comma"
    fitted = get_labels("cluster", "t.csv", *options, "--save-model", "m.json")
    assert get_labels("assign", "m.json", "t.csv").tolist() == fitted.tolist()
