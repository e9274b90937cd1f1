"""What `--no-rows` prints and writes, and what a model with `holds_rows: false` contains."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from kmx.cli import main
from kmx.numeric import disclosure


def run_kmx(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def find_numbers(text):
    return np.array(re.findall(r"-?\d+\.?\d*(?:e[-+]?\d+)?", re.sub(r"(?<=\d),(?=\d{3})", "", text)), float)


@pytest.fixture
def staff(tmp_path, monkeypatch):
    """Two clusters, in which one person has the highest salary and a role of their own."""
    monkeypatch.chdir(tmp_path)
    random, group = np.random.RandomState(0), np.repeat([0, 1], [61, 40])
    frame = pd.DataFrame(
        {
            "name": [f"Person {i}" for i in range(101)],
            "salary": (40_000 + 40_000 * group + 3000 * random.randn(101)).round(2),
            "age": (30 + 20 * group + 2 * random.randn(101)).round(4),
            "role": np.array(["clerk", "manager"])[group].astype(object),
        }
    )
    frame.loc[100, ["salary", "role"]] = 97_531.86, "astronaut"
    frame.to_csv("t.csv", index=False)
    return frame


@pytest.mark.parametrize(
    "options",
    [
        "",
        "-k 2",
        "-a kmeans -k 2 --scale auto",
        "-a gmm -k 2 --scale zscore",
        "--no-rows -a ap -k 2 --scale auto",
        "--no-rows -a kmeans -k 2 --scale minmax",
        "--no-rows -a kmeans -k 2 --scale robust",
        "--no-rows -a kmeans -k 2 --scale log",
    ],
)
def test_model_without_rows_has_no_value_of_one_row(staff, options):
    labels = json.loads(run_kmx("cluster", "t.csv", *options.split(), "--save-model", "m.json", "--json").stdout)[
        "labels"
    ]
    text = Path("m.json").read_text()
    assert json.loads(text)["holds_rows"] is False
    assert "astronaut" not in text
    private = [*staff.salary, *staff.age, np.ptp(staff.salary), np.ptp(staff.age)]
    assert not np.isclose(find_numbers(text)[:, None], private, rtol=1e-12, atol=0).any()
    assert not np.isclose(find_numbers(text), 97_531.86, rtol=0.03).any()
    assert json.loads(run_kmx("assign", "m.json", "t.csv", "--json").stdout)["labels"] == labels


@pytest.mark.parametrize("options", ["-a kmeans -k 2 --scale minmax", "-a ap -k 2", "-a kmeans -k 30"])
def test_model_with_a_value_of_one_row_says_so(staff, options):
    result = run_kmx("cluster", "t.csv", *options.split(), "--quick", "--save-model", "m.json")
    assert json.loads(Path("m.json").read_text())["holds_rows"] and "holds rows" in result.stderr


@pytest.mark.parametrize("as_json", [False, True])
def test_no_output_depends_on_the_values_of_a_small_cluster(staff, as_json):
    outputs = []
    for salary, age in ((9e6, 61), (7e6, 35)):
        staff.loc[100, ["salary", "age"]] = salary, age
        staff.to_csv("t.csv", index=False)
        options = "-a kmeans -k 3 --quick --no-rows --save-model m.json --rules r.sql --overwrite" + " --json" * as_json
        printed = run_kmx("cluster", "t.csv", *options.split()).output
        outputs.append([printed, Path("m.json").read_text(), Path("r.sql").read_text()])
    assert outputs[0] == outputs[1]
    assert "too small to describe" in outputs[0][0]
    assert not re.search("Person|astronaut", "".join(outputs[0]))


def test_mean_of_a_sparse_column_is_withheld(staff):
    staff.assign(bonus=np.where(staff.index == 3, 6100, 0)).to_csv("t.csv", index=False)
    output = json.loads(run_kmx("cluster", "t.csv", "-a", "kmeans", "-k", 2, "--no-rows", "--json").stdout)
    assert output["centers"][0] == [pytest.approx(staff.salary[:61].mean()), pytest.approx(staff.age[:61].mean()), None]
    assert not any(row["column"] == "bonus" and row["overall"] for row in output["breakdown"])


@pytest.mark.parametrize("seed", range(20))
def test_thresholds_and_ranges_are_no_rare_value(seed):
    random = np.random.RandomState(seed)
    ordered = np.sort(np.exp(random.randn(60) * random.uniform(0.01, 3)) * 10.0 ** random.randint(-9, 9))
    for i, value in enumerate(ordered[:-1]):
        assert value < disclosure.select_threshold(ordered, value) < ordered[i + 1]
    low, high = disclosure.compute_coarse_range(ordered)
    assert 2 * low - high <= ordered[0] and ordered[-1] <= 2 * high - low
    assert not np.isin([low, high, *disclosure.coarsen_values(ordered)], ordered).any()
