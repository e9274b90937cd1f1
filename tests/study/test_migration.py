"""Output directories and stores that earlier releases wrote still open."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import kmx
from kmx.cli import main


def test_0_1_0_directory_loads_and_accepts_rerun(release_0_1_0):
    old = kmx.load(release_0_1_0)
    assert old.tables["ari"].to_dict("index") == {
        "=near": {"Best_k": 0.76, "Random": 0.706},
        "far_off": {"Best_k": 1, "Random": 0.619},
    }
    assert old.tables.keys() == {"ari", "sse", "seconds", "ranks-ari", "pairs-ari"}
    assert old.claims.claim.tolist() == ["The best k is *better*", "Fits take time"]
    assert old.runs.seconds.gt(0).all()
    fit = kmx.load_fit(release_0_1_0, "=near", "Best_k", 1, {"n_clusters": 3})
    assert (fit.centers.shape, fit.labels.tolist()) == ((3, 2), old.labels[3].tolist())
    with pytest.warns(UserWarning, match="kept"):
        new = kmx.run("old.yaml", out="results", jobs=1)
    pd.testing.assert_frame_equal(old.runs.drop(columns="seconds"), new.runs.drop(columns="seconds"))
    np.testing.assert_equal(old.labels, new.labels)


@pytest.mark.parametrize("state", ["complete", "no store", "clone"])
def test_0_2_0_directory_loads_as_in_that_release(release_0_2_0, state):
    ignored = (release_0_2_0 / ".gitignore").read_text().splitlines()[1:]
    for name in {"complete": [], "no store": [".kmx"], "clone": ignored}[state]:
        path = release_0_2_0 / name.strip("/")
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    results = kmx.load(release_0_2_0)
    assert {
        "runs": results.runs.to_csv(),
        "claims": results.claims.to_csv(),
        "tables": {name: table.to_csv() for name, table in results.tables.items()},
        "labels": [None if labels is None else labels.tolist() for labels in results.labels],
    } == json.loads(Path("loaded-by-0.2.0.json").read_text())[state]


def test_0_2_0_store_has_centers_and_diagnostics(release_0_2_0):
    fit = kmx.load_fit(release_0_2_0, "far_off", "AP")
    assert fit.centers.shape == (2, 2)
    assert fit.diagnostics.facts["damping"] >= 0.5
    assert fit.diagnostics.curves["exemplars"].y[-1] == 2


def test_rerun_in_0_2_0_directory_adds_results_file_without_backups(release_0_2_0):
    old = kmx.load(release_0_2_0)
    assert "results.json: " not in CliRunner().invoke(main, ["check", "old.yaml"], catch_exceptions=False).stdout
    kmx.run("old.yaml", out="results", jobs=1)
    assert (release_0_2_0 / "results.json").is_file()
    assert not (release_0_2_0 / "kept").exists()
    new = kmx.load(release_0_2_0)
    pd.testing.assert_frame_equal(old.runs.drop(columns="seconds"), new.runs.drop(columns="seconds"))


def test_invalid_runs_csv_of_earlier_release_raises_kmx_error(release_0_1_0):
    (release_0_1_0 / "runs.csv").write_text("user content")
    with pytest.raises(kmx.KmxError, match=r"runs\.csv: .*invalid"):
        kmx.load(release_0_1_0)


def extract_reference_release(reference_data, commit):
    with tarfile.open(reference_data / f"released/{commit}.tar.gz") as archive:
        archive.extractall()


def test_reference_0_1_0_study_has_expected_labels(reference_data):
    extract_reference_release(reference_data, "e55ecce")
    expected = json.loads(Path("labels.json").read_text())
    assert kmx.load_fit("results/old", "iris", "k-means", 2, {"n_clusters": 4}).labels.tolist() == expected["k-means"]
    assert kmx.load_fit("results/old", "country", "AP").labels.tolist() == expected["AP"]
    results = kmx.load("results/old")
    columns = ["dataset", "algorithm", "seed", "sse", "silhouette"]
    pd.testing.assert_frame_equal(results.runs[columns], pd.read_csv("results/old/runs.csv")[columns])
    assert all(labels is not None for labels in results.labels)


def test_reference_0_2_0_study_has_expected_scores_and_labels(reference_data):
    extract_reference_release(reference_data, "46bba04")
    expected, results = json.loads(Path("expected.json").read_text()), kmx.load("results/study")
    assert results.runs.ari.tolist() == expected["ari"]
    assert results.tables["ari"].to_numpy().tolist() == expected["table"]
    assert kmx.load_fit("results/study", "wine", "auto").labels.tolist() == expected["labels"]
