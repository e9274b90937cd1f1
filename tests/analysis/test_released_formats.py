"""Compatibility with the models and `--json` output of earlier releases.

format_1/ was written by 0.1.0 and format_2/ by 0.2.0, each from its old.csv. `NAME.expected.csv` is 0.2.0's
`kmx assign NAME.json new.csv --details`.
"""

import json
import tarfile
from pathlib import Path

import pytest
from click.testing import CliRunner

from kmx.cli import main
from kmx.persistence import json_schema

FORMAT_1, FORMAT_2 = Path(__file__).with_name("format_1"), Path(__file__).with_name("format_2")
FORMAT_2_OPTIONS = {
    "auto": "-k 3",
    "auto-mixture": "-k 4 --features income,age,visits",
    "ward": "-a ward -k 4 --scale robust --missing mean",
    "gmm": "-a gmm -k 3 --scale auto",
    "pca": "-a kmeans -k 3 --scale log --missing median --step pca:n_components=2,whiten=true",
    "ap": "-a ap -k 3 --scale auto --step encode",
}


def run_kmx(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def collect_key_paths(value, prefix=""):
    """Return the path of every key in the JSON `value`; list items share the path of their list."""
    if isinstance(value, list):
        return {path for item in value for path in collect_key_paths(item, prefix)}
    items = value.items() if isinstance(value, dict) else ()
    return {path for key, item in items for path in (f"{prefix}/{key}", *collect_key_paths(item, f"{prefix}/{key}"))}


@pytest.mark.parametrize("line", (FORMAT_1 / "assigned.txt").read_text().splitlines())
def test_version_1_model_gives_released_labels(line):
    name, expected = line.split()
    result = run_kmx("assign", FORMAT_1 / f"{name}.json", FORMAT_1 / "new.csv", "--missing", "mean", "--json")
    assert "".join(map(str, json.loads(result.stdout)["labels"])) == expected


def test_version_1_model_rejects_missing_values_and_adds_one_column():
    model, new_rows = FORMAT_1 / "ap.json", FORMAT_1 / "new.csv"
    assert "line 4, column 'price'" in run_kmx("assign", model, new_rows).stderr
    assert "no medians" in run_kmx("assign", model, new_rows, "--missing", "median").stderr
    assert run_kmx("assign", model, FORMAT_1 / "old.csv", "-o", "-").stdout.startswith("id,weight,price,rate,cluster\n")


@pytest.mark.parametrize("change", [{"factor": [0, 1, 1]}, {"offset": [0]}, {"cluster_centers": None}])
def test_invalid_version_1_model_is_rejected(tmp_path, change):
    (tmp_path / "m.json").write_text(json.dumps(json.loads((FORMAT_1 / "ap.json").read_text()) | change))
    assert "The model is invalid" in run_kmx("assign", tmp_path / "m.json", FORMAT_1 / "old.csv").stderr


@pytest.mark.parametrize("name", FORMAT_2_OPTIONS)
def test_version_2_model_gives_released_output(name):
    result = run_kmx("assign", FORMAT_2 / f"{name}.json", FORMAT_2 / "new.csv", "--details", "-o", "-")
    assert result.stdout == (FORMAT_2 / f"{name}.expected.csv").read_text()


@pytest.mark.parametrize(("name", "options"), FORMAT_2_OPTIONS.items())
def test_saved_model_has_the_keys_of_version_2(tmp_path, name, options):
    run_kmx("cluster", FORMAT_2 / "old.csv", *options.split(), "--quick", "--save-model", tmp_path / "m.json")
    saved, released = (json.loads(path.read_text()) for path in (tmp_path / "m.json", FORMAT_2 / f"{name}.json"))
    # The default imputation is now the step `impute`, so `fill` need not occur.
    released["preparation"] = [step for step in released["preparation"] if step["step"] != "fill"]
    assert collect_key_paths(saved | {"exceptions": {}}) >= collect_key_paths(released | {"exceptions": {}})


@pytest.mark.parametrize(
    ("arguments", "schema"),
    [
        (("cluster", FORMAT_2 / "old.csv", "-k", 3), json_schema.ClusteringJson),
        (("assign", FORMAT_2 / "auto.json", FORMAT_2 / "new.csv"), json_schema.AssignmentJson),
    ],
)
def test_json_output_follows_its_schema_and_keeps_released_keys(arguments, schema):
    output = json.loads(run_kmx(*arguments, "--json").stdout)
    assert output.keys() == schema.__required_keys__
    released = json.loads((FORMAT_2 / f"{arguments[0]}.output.json").read_text())
    assert collect_key_paths(output) >= collect_key_paths(released)


def test_reference_models_give_expected_output(reference_data, tmp_path):
    n_models = 0
    for archive_path in (reference_data / "released").glob("*.tar.gz"):
        directory = tmp_path / archive_path.name
        with tarfile.open(archive_path) as archive:
            archive.extractall(directory, filter="data")
        for model in directory.glob("*.json"):
            if (expected := model.with_suffix(".expected.csv")).exists():
                rows = directory / f"{model.stem.partition('-')[0]}_new.csv"
            elif (expected := model.with_suffix(".csv")).exists():
                rows = directory / "country.csv"
            else:
                continue
            assert run_kmx("assign", model, rows, "-o", "-").stdout == expected.read_text(), model.name
            n_models += 1
    assert n_models >= 9
