import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.metrics import adjusted_rand_score, silhouette_score

from kmx.analysis import fit
from kmx.cli import main

KMEANS = ("-a", "kmeans", "-k", 3)
USER_MODULE = """
print("imported")
class Halves:
    def __init__(self, k=2, fail=False):
        self.fail = fail
    def fit_predict(self, X):
        print("fitting")
        if self.fail:
            raise RuntimeError("no luck")
        return [-1] + [5 if x < 15 else 9 for x in X[1:, 0]]
"""


def run_cluster(*arguments, **options):
    return CliRunner().invoke(main, ["cluster", *map(str, arguments)], catch_exceptions=False, **options)


def get_json(*arguments):
    result = run_cluster(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


@pytest.fixture(autouse=True)
def temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_json_reports_labels_and_metrics(cases):
    output = get_json(cases / "three_groups.csv", "-k", 3, "--scale", "none")
    assert (output["n_rows"], output["features"], output["n_clusters"]) == (9, ["x", "y"], 3)
    assert (output["algorithm"], output["converged"], output["label"]) == ("auto", True, "label")
    assert output["labels"] == [label for label in output["labels"][::3] for _ in range(3)]
    assert output["metrics"]["sse"] == pytest.approx(24.6667, abs=1e-4)
    assert output["metrics"]["silhouette"] == pytest.approx(0.817876, abs=1e-6)
    assert output == get_json(cases / "three_groups.csv", "-k", 3, "--scale", "none")


def test_defaults_select_k_and_report_preprocessing(tmp_path):
    X = np.random.RandomState(0).normal(size=(120, 2)) + np.repeat([[0, 0], [20, 0], [0, 20], [20, 20]], 30, 0)
    rows = [f"{i},site {i},{x},{y}" for i, (x, y) in enumerate(X)]
    (tmp_path / "t.csv").write_text("\n".join(["id,site,x,y", *rows]))
    assert get_json("t.csv")["n_clusters"] == 4
    stdout = run_cluster("t.csv").stdout
    for words in (
        "x, y",
        "id (an ID)",
        "site (text)",
        "4 clusters in 120 rows",
        "Preprocessing",
        "e.g. site ",
        "silhouette",
    ):
        assert words in stdout
    assert max(map(len, stdout.splitlines())) <= 80


def test_id_column_is_written_but_not_clustered(cases, tmp_path):
    assert get_json(cases / "id_column.csv", *KMEANS, "-o", "out.csv")["metrics"]["ari"] == 1
    written = [line.rpartition(",")[0] for line in (tmp_path / "out.csv").read_text().splitlines()]
    assert written == (cases / "id_column.csv").read_text().splitlines()


def test_reads_semicolon_csv(cases):
    output = get_json(cases / "excel_semicolon.csv", "-a", "kmeans", "-k", 2)
    assert (output["n_rows"], output["metrics"]["sse"]) == (4, pytest.approx(0.125))


@pytest.mark.parametrize("scale", ["none", "zscore", "minmax"])
def test_centers_are_in_original_units(cases, scale):
    centers = sorted(get_json(cases / "large_offset.csv", *KMEANS, "--scale", scale)["centers"])
    np.testing.assert_allclose(np.array(centers) - 1.7e9, np.array([[1, 2], [33, 35], [66, 5]]) / 3, atol=1e-5)
    assert "1700000011.7" in run_cluster(cases / "large_offset.csv", *KMEANS, "--scale", scale).stdout


def test_dropped_rows_are_listed_and_written_without_label(cases, tmp_path):
    output = get_json(cases / "missing_cell.csv", "-a", "kmeans", "-k", 1, "--missing", "drop", "-o", "out.csv")
    assert (output["n_rows"], output["labels"], output["dropped_rows"]) == (2, [0, 0], [1, 2])
    assert (tmp_path / "out.csv").read_text() == "x,y,z,cluster\n1,2,3,0\n2,,4,\n8,9,?,\n9,8,7,0\n"
    assert output["metrics"]["silhouette"] is None
    assert output["undefined_metrics"]["silhouette"]


def test_non_convergence_is_reported(cases):
    arguments = cases / "three_groups.csv", "-a", "ap", "--set", "max_iter=2"
    assert get_json(*arguments)["converged"] is False
    assert "NOT CONVERGED" in run_cluster(*arguments).stdout


def test_clusters_similarity_matrix(cases):
    arguments = cases / "ap_similarity.csv", "-a", "ap", "--set", "affinity=precomputed"
    assert get_json(*arguments, "-o", "out.csv")["exemplars"] == [1, 4]
    assert run_cluster(*arguments).exit_code == 0


def test_scale_dominance_is_reported_unless_scaled(tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n1,1000\n2,5000\n1,9000\n3,200\n")
    assert "--scale auto" in run_cluster("t.csv", *KMEANS).stdout
    assert not get_json("t.csv", *KMEANS, "--scale", "zscore")["notes"]


def test_large_input_reports_sampled_silhouette(tmp_path, monkeypatch):
    monkeypatch.setattr(fit, "MAX_EXACT_SILHOUETTE_ROWS", 500)
    monkeypatch.setattr(fit, "SILHOUETTE_SAMPLE_SIZE", 400)
    X = np.random.RandomState(0).rand(900, 2)
    np.save(tmp_path / "t.npy", X)
    output = get_json("t.npy", *KMEANS)
    assert list(output["sampled_metrics"]) == ["silhouette"]
    assert 0 < abs(output["metrics"]["silhouette"] - silhouette_score(X, output["labels"])) < 0.03
    assert "sampled" in run_cluster("t.npy", *KMEANS).stdout


def test_runs_external_clusterers(cases, tmp_path):
    ward = get_json(cases / "three_groups.csv", "-a", "sklearn.cluster.AgglomerativeClustering", "-k", 3)
    assert (ward["metrics"]["ari"], ward["converged"]) == (1, None)
    (tmp_path / "mine.py").write_text(USER_MODULE)
    mine = get_json(cases / "three_groups.csv", "-a", "mine.py:Halves", "-k", 2)
    assert (mine["clusters"], mine["sizes"], mine["n_outliers"]) == ([0, 1], [5, 3], 1)
    np.testing.assert_allclose(mine["centers"], [[6.8, 7.4], [22, 5 / 3]])
    failed = run_cluster(cases / "three_groups.csv", "-a", "mine.py:Halves", "--set", "fail=true")
    assert failed.exit_code == 1
    assert "no luck (mine.py, line 9)" in failed.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-a", "kmean"], "Did you mean 'kmeans'"),
        (["-a", "kmeans", "--label", "none"], "Add -k"),
        (["-a", "adaptive-sa-kmeans", "-k", 2], "takes no number of clusters"),
        (["-k", 10], "distinct"),
        (["-k", 2, "--set", "n_clusters=3"], "Give only one"),
        ([*KMEANS, "--set", "maxiter=3"], "Did you mean 'max_iter'"),
        ([*KMEANS, "--set", "max_iter=0"], "got 0"),
        (["--set", "max_iter=5"], "name it with -a"),
        (["-k", "8-2"], "a range such as 2-8"),
        (["-k", "0"], "an integer ≥ 1"),
        (["--step", "pac"], "Did you mean 'pca'"),
        (["--step", "pca:n_components=0"], "got 0"),
        (["--metric", "silhuette"], "Did you mean 'silhouette'"),
        (["--report", "r.pdf"], ".html"),
        (["--save-model", "-"], "Only -o"),
        (["-o", "a.csv", "--plot", "a.csv/p.png"], "parent directory"),
        (["--set", "max_iter"], "KEY=VALUE"),
        (["--set", "random_state=1"], "--seed"),
        (["--plot", "p.txt"], ".png"),
        (["-o", "out.xls"], ".xlsx"),
        (["-o", "."], "not a regular file"),
        (["-o", "-", "--json"], "standard output"),
        (["-o", "same.png", "--plot", "same.png"], "two outputs"),
        (["-a", "dbscan", "--save-model", "m.json"], "No cluster was found"),
    ],
)
def test_invalid_options_exit_2_and_write_nothing(cases, tmp_path, arguments, message):
    result = run_cluster(cases / "three_groups.csv", *arguments)
    assert (result.exit_code, result.stdout, list(tmp_path.iterdir())) == (2, "", [])
    assert message in result.stderr


def test_reads_stdin_and_writes_stdout(cases):
    result = run_cluster("-", "-a", "kmeans", "-k", 1, "-o", "-", input="x\ty\n1\t2\n3\t4\n")
    assert result.stdout == "x,y,cluster\n1,2,0\n3,4,0\n"
    assert "1 cluster in 2 rows" in result.stderr


def test_column_names_are_escaped_in_terminal_and_plot(tmp_path):
    (tmp_path / "t.csv").write_text("[red]<script>,$x^$\x1b[2J,label\n1,2,[/b]\n3,4,a\n5,9,a\n")
    stdout = run_cluster("t.csv", *KMEANS, "--plot", "p.svg").stdout
    assert "[red]<script>" in stdout
    assert "\x1b" not in stdout
    assert "<script>" not in (tmp_path / "p.svg").read_text()


@pytest.mark.parametrize("options", [KMEANS, ()])
def test_command_imports_no_heavy_library(tmp_path, options):
    rows = (f"row {i},{i % 3 * 9 + i % 7 / 7},{i % 11}\n" for i in range(7000))
    (tmp_path / "t.csv").write_text("name,x,y\n" + "".join(rows))
    heavy = {"pandas", "sklearn", "matplotlib", "scipy.stats"}
    code = (
        "import sys; from kmx.cli import main; main(sys.argv[1:], standalone_mode=False);"
        f"sys.exit(', '.join({heavy} & set(sys.modules)) or 0)"
    )
    arguments = ["cluster", "t.csv", *map(str, options), "-o", "out.csv"]
    result = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_wide_table_output_fits_55_lines(tmp_path):
    X = np.random.RandomState(0).randn(200, 60) + np.random.RandomState(1).randn(20, 60).repeat(10, 0) * 9
    header = ",".join(f"How far do you agree with this statement about our service? ({j})" for j in range(60))
    np.savetxt("t.csv", X, delimiter=",", header=header, comments="")
    for k in (5, 20):
        lines = run_cluster("t.csv", "-k", k).stdout.splitlines()
        assert len(lines) <= 55
        assert max(map(len, lines)) <= 80


def test_steps_and_metrics_resolve_by_name(cases, tmp_path):
    (tmp_path / "mine.py").write_text("def width(X, labels):\n    return X.shape[1]\n")
    options = "--step", "pca:n_components=1,whiten=true", "--metric", "ami", "--metric", "mine.py:width"
    output = get_json(cases / "three_groups.csv", *KMEANS, *options)
    assert (output["metrics"]["width"], output["metrics"]["ami"], len(output["centers"][0])) == (1, 1, 2)
    assert "width 1.000" in run_cluster(cases / "three_groups.csv", *KMEANS, *options).stdout
    assert "This is the input" in run_cluster(cases / "three_groups.csv", *options, "-o", "mine.py").stderr


def test_noise_policy_controls_external_scores(tmp_path):
    (tmp_path / "t.csv").write_text("x,label\n0,a\n0.1,a\n0.2,a\n2,a\n9,b\n9.1,b\n9.2,b\n7,b\n")
    options = "t.csv", "-a", "dbscan", "--set", "min_samples=2"
    output = get_json(*options)
    assert output["metrics"]["ari"] == pytest.approx(adjusted_rand_score(list("aaaabbbb"), output["labels"]))
    assert output["metrics"]["ari"] < get_json(*options, "--noise", "nearest")["metrics"]["ari"] == 1
    assert output["unusual_rows"] == [3, 7]


def test_only_auto_encodes_categories_and_imputes_by_default(tmp_path):
    rows = [f"{i % 2 * 9 + i / 50},{i % 5},{'uv'[i % 2]}" for i in range(40)]
    (tmp_path / "t.csv").write_text("\n".join(["x,y,kind", *rows, "9,,v"]))
    output = get_json("t.csv", "-k", 2, "-o", "out.csv")
    assert (output["features"], output["scale"], output["centers"][0][2]) == (["x", "y", "kind"], "auto", None)
    assert "Imputed 1 missing value in y" in output["preparation"][0]
    assert (tmp_path / "out.csv").read_text().startswith("x,y,kind,cluster,cluster_confidence,cluster_unusual\n")
    assert run_cluster("t.csv", "--missing", "stop").exit_code == run_cluster("t.csv", *KMEANS).exit_code == 2
    assert get_json("t.csv", *KMEANS, "--missing", "median")["features"] == ["x", "y"]


def test_workbook_with_foreign_sheets_requires_overwrite(cases):
    pd.DataFrame({"mine": [1]}).to_excel("out.xlsx", sheet_name="Budget")
    arguments = cases / "three_groups.csv", *KMEANS, "-o", "out.xlsx"
    assert "--overwrite" in run_cluster(*arguments).stderr
    assert run_cluster(*arguments, "--overwrite").exit_code == run_cluster(*arguments).exit_code == 0


def make_six_clusters(unit=1.0):
    random, group = np.random.RandomState(0), np.arange(120) % 6
    centers = np.array([[0, 0, 40], [20, 0, 0], [0, 20, 20], [20, 20, 40], [40, 0, 20], [40, 40, 0]])
    X = 10 + centers[group] + random.normal(size=(120, 3))
    return pd.DataFrame(unit * X, columns=["age", "spend", "visits"])


def test_six_cluster_output_fits_32_lines():
    make_six_clusters().to_csv("t.csv", index=False)
    stdout = run_cluster("t.csv").stdout
    assert "6 clusters" in stdout
    assert stdout.count("e.g. line ") == 6
    assert len(stdout.splitlines()) <= 32


def test_numeric_row_names_and_binary_traits_are_labeled():
    frame = make_six_clusters().assign(sex=(np.arange(120) % 6 == 0).astype(int))
    frame.loc[7, "age"] += 100
    frame.to_csv("t.csv")
    stdout = run_cluster("t.csv").stdout
    for words in ("e.g. ID ", "always sex=1", "1 row, flagged within its cluster: ID 7"):
        assert words in stdout


def test_underflow_remedy_succeeds():
    make_six_clusters(1e-170).to_csv("t.csv", index=False)
    assert "--scale minmax" in run_cluster("t.csv", *KMEANS).stderr
    result = run_cluster("t.csv", *KMEANS, "--scale", "minmax")
    assert result.exit_code == 0
    assert re.search(r" \d\.\d{1,3}e-169", result.stdout)
    assert not re.search(r"\d{4}e-169", result.stdout)


def test_identical_rows_have_zero_sse():
    pd.DataFrame([[0.1, 0.7], [5.3, 0.7], [0.1, 9.9]] * 23, columns=["x", "y"]).to_csv("t.csv", index=False)
    assert [row["sse"] for row in get_json("t.csv", *KMEANS)["k_table"]] == [0]
