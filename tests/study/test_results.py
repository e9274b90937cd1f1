import json
import re
import shutil
from base64 import b64decode
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import AgglomerativeClustering
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

import kmx

STUDY = """\
# A private remark.
seeds: 2
figures: []
reference: Best
datasets:
  - {{name: "=near", blobs: {{n_samples: 30, separation: 3}}}}
  - {{name: far, file: {directory}/far.csv}}
algorithms:
  - {{name: Best, use: kmeans, grid: {{n_clusters: {{from: 2, to: 4}}}}, select: ari}}
  - {{name: Halves, use: "{directory}/halves.py:Halves"}}
metrics: [ari, sse, seconds]
claims:
  - {{claim: "Best is *best*", metric: ari, subject: Best, is: higher, versus: Halves}}
"""
HALVES_SOURCE = "class Halves:\n    def fit_predict(self, X):\n        return X[:, 0] > X[:, 0].mean()\n"


@pytest.fixture(scope="module")
def completed_study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("completed_study")
    (directory / "study.yaml").write_text(STUDY.format(directory=directory))
    (directory / "halves.py").write_text(HALVES_SOURCE)
    (directory / "far.csv").write_text("a,b,class\n" + "".join(f"{i % 2 * 9}.{i},1.{i},c{i % 2}\n" for i in range(9)))
    return directory, kmx.run(directory / "study.yaml", out=directory, jobs=1)


@pytest.fixture
def output_copy(completed_study):
    """Copy the output directory without its config, data or code."""
    shutil.copytree(completed_study[0] / "study", "study")
    return Path("study")


def test_load_returns_same_results_as_run(completed_study, output_copy):
    expected, loaded = completed_study[1], kmx.load(output_copy)
    pd.testing.assert_frame_equal(loaded.runs, expected.runs, check_exact=True)
    pd.testing.assert_frame_equal(loaded.claims, expected.claims)
    assert list(loaded.tables) == list(expected.tables)
    for name, table in expected.tables.items():
        pd.testing.assert_frame_equal(loaded.tables[name], table, check_exact=True)
    assert [item.tolist() for item in loaded.labels] == [item.tolist() for item in expected.labels]


def test_selected_runs_match_table_means(completed_study):
    runs = completed_study[1].runs
    means = runs[runs.selected].pivot_table("ari", "dataset", "algorithm")
    np.testing.assert_allclose(means, completed_study[1].tables["ari"])
    assert runs.selected.sum() == 8


def test_clone_loads_from_results_file_alone(completed_study, output_copy):
    shutil.rmtree(output_copy / ".kmx")
    for path in output_copy.glob("*.*"):
        if path.name not in ("manifest.json", "results.json"):
            path.unlink()
    expected, loaded = completed_study[1], kmx.load(output_copy)
    pd.testing.assert_frame_equal(loaded.runs, expected.runs.drop(columns="seconds"), rtol=1e-11, atol=0)
    pd.testing.assert_frame_equal(loaded.claims, expected.claims)
    assert loaded.tables.keys() == expected.tables.keys() - {"seconds"}
    for name, table in loaded.tables.items():
        pd.testing.assert_frame_equal(table, expected.tables[name], rtol=1e-11, atol=0)
    assert loaded.labels == [None] * 16


def test_load_keeps_fit_times_without_store(completed_study, output_copy):
    shutil.rmtree(output_copy / ".kmx")
    pd.testing.assert_frame_equal(kmx.load(output_copy).runs, completed_study[1].runs, check_exact=True)


def test_local_results_apply_only_to_their_results_file(output_copy):
    path = output_copy / "results.json"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert "seconds" in kmx.load(output_copy).runs
    path.write_bytes(path.read_bytes().replace(b"Best is", b"Pulled is"))
    loaded = kmx.load(output_copy)
    assert (loaded.claims.claim.tolist(), "seconds" in loaded.runs) == (["Pulled is *best*"], False)


def test_stored_files_keep_the_keys_of_format_1(output_copy):
    def read_json(name):
        return json.loads((output_copy / name).read_text())

    results = read_json("results.json")
    assert [*results] == ["format", "run_columns", "runs", "selected", "tables", "claims"]
    assert [*results["tables"][0]] == ["name", "index_name", "index", "columns"]
    assert [*results["claims"][0]] == ["claim", "test", "verdict", "summary", "reason"]
    assert [*read_json("manifest.json")] == [
        "format",
        "repeatable",
        "changing",
        "study",
        "digests",
        "selected",
        "config",
    ]
    assert [*read_json(".kmx-files.json")] == ["format", "config", "study", "digests"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 2', "newer kmx"),
        ('"runs": [', '"runs": [[1],', "invalid"),
        ('"index":[', '"index":["extra",', "invalid"),
        ('"claims"', '"other"', "invalid"),
        ("{", "<<<<<<< HEAD", "invalid"),
    ],
)
def test_invalid_results_file_raises_kmx_error(output_copy, old, new, message):
    path = output_copy / "results.json"
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(kmx.KmxError, match=rf"results\.json: .*{message}"):
        kmx.load(output_copy)


def test_result_files_contain_no_config_comment_or_absolute_path(completed_study, output_copy):
    for path in output_copy.glob("[!.]*.*"):
        assert "private remark" not in path.read_text()
        assert completed_study[0].name not in path.read_text(), path
    assert "halves.py:Halves" in (output_copy / "report.html").read_text()


def test_load_suggests_study_subdirectory(output_copy):
    with pytest.raises(kmx.KmxError, match="Did you mean 'study'"):
        kmx.load(".")


def test_arrays_classes_steps_and_precomputed_labels_match_scikit_learn():
    X, y = load_iris(return_X_y=True)

    class Threshold:
        def __init__(self, at=0):
            self.at = at

        def fit_predict(self, X):
            return X[:, 2] > self.at

    precomputed = [np.where(np.arange(150) % n, y + 10, -1) for n in (3, 5)]
    for seed, labels in enumerate(precomputed):
        np.savetxt(f"flowers-{seed}.txt", labels, "%d")
    algorithms = [
        {"use": Threshold, "params": {"at": 3}},
        {"name": "Reduced", "use": "ward", "steps": [{"use": PCA, "params": {"n_components": 2}}]},
        {"name": "Files", "labels": "{dataset}-{seed}.txt"},
        {"name": "Array", "labels": {"flowers": precomputed[0]}},
    ]
    metrics = ["ari", {"name": "geometric", "use": "nmi", "params": {"average_method": "geometric"}}]
    config = {"datasets": [{"name": "flowers", "X": X, "y": y}], "algorithms": algorithms, "metrics": metrics}
    results = kmx.run(config | {"seeds": 2}, jobs=1)
    reduced = AgglomerativeClustering(3).fit_predict(PCA(2).fit_transform(X))
    expected = [precomputed[0], precomputed[0], *precomputed, reduced, reduced, X[:, 2] > 3, X[:, 2] > 3]
    np.testing.assert_allclose(results.runs.ari, [adjusted_rand_score(y, item) for item in expected])
    scores = [normalized_mutual_info_score(y, item, average_method="geometric") for item in expected]
    np.testing.assert_allclose(results.runs.geometric, scores)
    assert (results.labels[0] == -1).sum() == 50
    assert "<h4>ari</h4>" in results._repr_html_()


def test_report_redacts_paths_in_parameters_and_errors(tmp_path):
    class FileReading:
        def __init__(self, weights):
            self.weights = weights

        def fit_predict(self, X):
            return open(self.weights)  # noqa: PTH123

    grid = {"weights": [str(tmp_path / name) for name in ("a.npy", "b.npy")]}
    config = {"datasets": ["iris"], "algorithms": [{"use": FileReading, "grid": grid}], "seeds": 1, "figures": []}
    kmx.run(config | {"metrics": ["ari"]}, out=".", jobs=1)
    page = Path("study/report.html").read_text()
    assert "FileNotFoundError" in page
    downloads = re.findall(r"base64,([\w+/=]+)", page)
    assert not any(tmp_path.name in text for text in (page, *(str(b64decode(item)) for item in downloads)))
