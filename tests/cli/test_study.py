import csv
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.datasets import load_iris
from sklearn.metrics import silhouette_score

import kmx
from kmx.cli import main

STUDY = """\
seeds: 3
datasets: [iris, wine]
algorithms:
  - {name: k-means, use: kmeans, params: {init: random}}
  - {name: Two, use: kmeans, params: {n_clusters: 2}}
metrics: [sse, silhouette, seconds]
claims:
  - {claim: Three fit better, metric: sse, subject: k-means, is: lower, versus: Two}
  - {claim: Two are faster, metric: seconds, subject: Two, is: lower, versus: k-means}
statistics: []
"""


def run_command(*arguments, status=0):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def snapshot_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def completed_project(tmp_path_factory):
    directory = tmp_path_factory.mktemp("completed_project")
    (directory / "study.yaml").write_text(STUDY)
    run_command("run", str(directory / "study.yaml"), "--out", str(directory / "results"))
    return directory


@pytest.fixture
def study(completed_project):
    shutil.copytree(completed_project, ".", dirs_exist_ok=True)
    return Path("results/study")


def test_help_imports_no_numerical_library():
    script = (
        "import sys, click\nbefore = set(sys.modules)\nfrom kmx.cli import main\n"
        "main(['--help'], standalone_mode=False)\n"
        "print(*{m.partition('.')[0] for m in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1]
    assert set(loaded.split()) <= {"kmx", "click", "lazy_loader"}


def test_init_config_runs_and_output_fits_80_columns(monkeypatch):
    monkeypatch.setattr("kmx.cli.console.stdout_console.width", 80)
    run_command("init")
    output = run_command("run", "config.yaml").stdout
    assert "silhouette" in output
    assert max(map(len, output.splitlines())) <= 80
    assert "…" not in output
    assert set(pd.read_csv("results/config/runs.csv").status) == {"ok"}


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_full_standard_output_gives_error_message():
    with Path("/dev/full").open("w") as full:
        process = subprocess.run([sys.executable, "-m", "kmx", "--help"], stdout=full, stderr=subprocess.PIPE)
    assert (process.returncode, process.stderr.count(b"\n")) == (2, 1)
    assert b"No space left" in process.stderr


def test_init_does_not_overwrite_existing_file():
    Path("config.yaml").write_text("mine")
    assert "exists" in run_command("init", status=2).stderr
    assert Path("config.yaml").read_text() == "mine"


@pytest.mark.parametrize(
    ("topic", "expected", "omitted"),
    [("metrics", "davies_bouldin", "pima"), ("ap", "damping", "kmedoids"), ("gmm", "GaussianMixture", "DBSCAN")],
)
def test_list_shows_only_requested_topic(topic, expected, omitted):
    output = run_command("list", topic).stdout
    assert expected in output and omitted not in output


def test_list_rejects_unknown_topic():
    assert "Unknown topic 'metric'. Use algorithms, steps, metrics" in run_command("list", "metric", status=2).stderr


def test_list_shows_every_component_type():
    output = run_command("list").stdout
    for word in (
        "adaptive-sa-kmeans",
        "convergence_iter",
        "davies_bouldin",
        "pima",
        "rings",
        "hdbscan",
        "pca",
        "added_noise",
        "kmeans-classic",
    ):
        assert word in output


def test_no_run_starts_if_any_config_is_invalid():
    Path("good.yaml").write_text(STUDY)
    assert "Did you mean 'svd-sap'" in run_command("run", "good.yaml", "svdsap", status=2).stderr
    assert not Path("results").exists()


def test_rerun_is_byte_identical_and_check_writes_nothing(study):
    names = json.loads((study / "manifest.json").read_text())["repeatable"]
    before = {name: (study / name).read_bytes() for name in names}
    assert {"runs.csv", "results.json", "claims.md", "sse.md", "sse.csv", "sse.tex"} <= before.keys()
    assert "seconds" not in pd.read_csv(study / "runs.csv")
    assert "/seconds.md" in (study / ".gitignore").read_text()
    run_command("run", "study.yaml", "--fresh")
    assert before == {name: (study / name).read_bytes() for name in names}
    files = snapshot_files(".")
    run_command("check", "study.yaml")
    assert snapshot_files(".") == files


def replace_in_file(path, pattern, replacement):
    text, count = re.subn(pattern, replacement, path.read_text(), count=1)
    assert count
    path.write_text(text)


@pytest.mark.parametrize(
    ("name", "pattern", "replacement", "message"),
    [
        ("runs.csv", r"2370689\.686", "2370689.687", r"dataset wine, algorithm k-means.*column sse"),
        ("runs.csv", r"\niris,Two.*", "", r"row \[dataset iris, algorithm Two.*is missing"),
        ("runs.csv", r"\n(iris,Two.*)", r"\n\1\n\1", r"is extra"),
        ("runs.csv", ",sse,", ",ss,", "column sse is missing"),
        ("silhouette.csv", "0.681", "0.682", r"row \[Data set iris\], column Two"),
        ("silhouette.md", "0.681", "0.682", r"row \[iris\], column Two"),
        ("silhouette.tex", "0.681", "0.682", r"row \[iris\], column Two"),
        ("results.json", r"2370689\.686", "2370689.687", r"results.json: \[runs\]\[\d+\]\[6\]: the file has"),
        ("results.json", r'\n\["iris","Two".*', "", r"\[runs\]: the file has 11 items, recomputed 12"),
        ("results.json", '"holds"', '"fails"', r"\[claims\]\[0\]\[verdict\]"),
        ("results.json", '"tables"', '"table"', r"\[tables\] is missing"),
        ("results.json", "{", "", "not valid JSON"),
        ("claims.md", "holds", "fails", "claims.md"),
    ],
)
def test_check_reports_location_of_difference(study, name, pattern, replacement, message):
    replace_in_file(study / name, pattern, replacement)
    assert re.search(message, run_command("check", "study.yaml", status=1).stdout)


def test_check_ignores_last_digits_and_line_endings(study):
    for name in ("runs.csv", "results.json"):
        replace_in_file(study / name, r"(2370689\.6867)\d", r"\g<1>9")
    (study / "sse.md").write_bytes((study / "sse.md").read_bytes().replace(b"\n", b"\r\n"))
    run_command("check", "study.yaml")


def test_dropped_table_is_extra_until_rerun_deletes_it(study):
    (study / "notes.md").write_text("mine")
    (study / "sse.tex").unlink()
    Path("study.yaml").write_text(STUDY.replace("[sse, silhouette,", "[sse,"))
    output = run_command("check", "study.yaml", status=1).stdout
    assert "silhouette.md: the file is extra" in output
    assert "sse.tex: the file is missing" in output
    run_command("run", "study.yaml")
    assert not (study / "silhouette.md").exists()
    assert (study / "notes.md").read_text() == "mine"


def test_newer_manifest_format_is_rejected_without_changes(study):
    (study / "manifest.json").write_text('{"format": 99}')
    files = snapshot_files(".")
    assert "newer kmx" in run_command("run", "study.yaml", status=2).stderr
    assert snapshot_files(".") == files


def test_failures_and_undefined_scores_are_reported_without_aborting(cases):
    config = {
        "seeds": 2,
        "datasets": [str(cases / "km_few_distinct.csv")],
        "algorithms": [{"use": "kmeans", "grid": {"n_clusters": [1, 2, 5]}}],
        "metrics": ["silhouette"],
    }
    Path("s.yaml").write_text(json.dumps(config))
    assert "3 distinct" in run_command("run", "s.yaml", status=1).stderr
    runs = pd.read_csv("results/s/runs.csv")
    assert runs.status.tolist() == ["ok"] * 4 + ["failed"] * 2
    assert runs.silhouette.notna().tolist() == [False, False, True, True, False, False]
    table = Path("results/s/silhouette.md").read_text()
    assert "Undefined:" in table
    assert re.search(r"Failed: .*\(2 of 2 runs\)", table)


def test_special_characters_in_names_are_escaped():
    names = ["<script>x</script>", "=1+1", "[red]a", "&_%", "../up"]
    config = {
        "name": "../escape",
        "seeds": 1,
        "datasets": [{"name": name, "use": "iris"} for name in names],
        "algorithms": [{"name": name, "use": "kmeans"} for name in names],
        "tables": [{"name": "../t", "metrics": "ari"}],
    }
    Path("s.yaml").write_text(json.dumps(config))
    assert "[red]a" in run_command("run", "s.yaml").stdout
    assert {path.name for path in Path().iterdir()} == {"s.yaml", "results"}
    (directory,) = Path("results").iterdir()
    for path in directory.iterdir():
        if path.suffix in (".md", ".html"):
            assert "<script>x" not in path.read_text()
        elif path.suffix == ".csv":
            assert not any(cell.startswith("=") for row in csv.reader(path.read_text().splitlines()) for cell in row)
        elif path.suffix == ".tex":
            assert "&_%" not in path.read_text()
    run_command("check", "s.yaml")


def test_ap_accepts_matrices_and_edge_lists(cases):
    results = kmx.run(
        {
            "seeds": 1,
            "datasets": [
                {"name": "dense", "matrix": cases / "ap_similarity.csv", "holds": "similarities"},
                {"name": "edges", "edges": cases / "ap_sparse_edges.csv", "holds": "similarities"},
            ],
            "algorithms": [{"use": "ap", "params": {"preference": -30}}, "kmeans"],
        }
    )
    assert results.runs.status.tolist() == ["ok", "skipped"] * 2
    assert results.labels[0].tolist() == results.labels[2].tolist() == [0, 0, 0, 1, 1, 1]


def test_load_fit_accepts_grid_values_and_latex_notes_can_be_disabled():
    algorithms = [{"use": "kmeans", "params": {"init": "first"}, "grid": {"n_clusters": [2, 4]}}]
    kmx.run({"datasets": ["iris"], "algorithms": algorithms, "seeds": 1, "latex_notes": False}, out=".")
    assert kmx.load_fit("study", "iris", "kmeans", params={"n_clusters": 4}).centers.shape == (4, 4)
    assert "init=first" in Path("study/accuracy.md").read_text()
    assert "init=first" not in Path("study/accuracy.tex").read_text()


def test_run_matches_scikit_learn_and_writes_nothing():
    results = kmx.run({"datasets": ["iris"], "algorithms": [{"use": "kmeans", "params": {"n_clusters": 5}}]})
    scores = [silhouette_score(load_iris().data, labels) for labels in results.labels]
    np.testing.assert_allclose(results.runs.silhouette, scores)
    row = results.tables["silhouette"].loc["iris"]
    assert row["kmeans"] == pytest.approx(np.mean(scores))
    assert not list(Path().iterdir())


def test_piped_legend_describes_printed_markers():
    Path("study.yaml").write_text(STUDY.replace("algorithms:\n", "algorithms:\n  - {name: Plus, use: kmeans}\n"))
    output = " ".join(run_command("run", "study.yaml").stdout.split())
    assert "The best on each data set is marked *." in output
    assert "bold" not in output
