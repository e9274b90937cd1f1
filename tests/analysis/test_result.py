import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.cluster import Birch

import kmx
from kmx.cli import main


def test_dataframe_path_and_cli_give_the_same_result(customers):
    printed = json.loads(CliRunner().invoke(main, ["cluster", "t.csv", "--json"]).stdout)
    assert kmx.cluster("t.csv").to_dict() == printed
    assert kmx.cluster(customers).to_dict() | {"source": "t.csv"} == printed


def test_labels_keep_the_index_and_empty_row_has_no_cluster(customers):
    frame = customers.set_index("name")
    frame.iloc[3] = np.nan
    before = frame.copy()
    result = kmx.cluster(frame, 3)
    assert result.labels.index.equals(frame.index)
    assert result.labels[["Person 0", "Person 3", "Person 179"]].tolist() == [0, -1, 2]
    assert result.rows.confidence.isna().sum() == 1
    assert result.profiles.typical_rows[2].startswith("Person 1")
    assert result.assign(frame).cluster.equals(result.labels)
    pd.testing.assert_frame_equal(frame, before)


def test_result_renders_text_and_html(customers):
    result = kmx.cluster(customers, 3)
    assert "0: 90 rows; low age 25" in repr(result)
    assert all(part in result._repr_html_() for part in ("3 clusters in 180 rows", "low age", "<iframe"))


def test_accepts_class_steps_and_metrics(customers):
    steps = [("pca", {"n_components": 2})]
    result = kmx.cluster(customers, 3, algorithm=Birch, scale="zscore", steps=steps, label="plan", metrics="ami")
    assert result.profiles["size"].tolist() == [90, 60, 30]
    assert "2 principal components" in result.preparation[-1]
    assert 0 < result.metrics["ami"] < 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 2.5}, "k must be .*got 2.5"),
        ({"k": (5, 2)}, "a range"),
        ({"scale": "zscores"}, "Did you mean 'zscore'"),
        ({"ignor": "age"}, "Did you mean 'ignore'"),
        ({"missing": "fill"}, "missing has no option 'fill'"),
        ({"seed": -1}, "seed"),
    ],
)
def test_invalid_option_error_names_the_option(customers, options, message):
    with pytest.raises(kmx.KmxError, match=message):
        kmx.cluster(customers, **options)


@pytest.mark.parametrize("target", ["output", "plot", "report", "model"])
def test_save_rejects_input_and_write_protected_paths(customers, target):
    name = {"output": "x.csv", "plot": "x.svg", "report": "x.html", "model": "x.json"}[target]
    result, content = kmx.cluster("t.csv", 3, quick=True), Path("t.csv").read_text()
    Path(name).symlink_to("t.csv")
    with pytest.raises(kmx.KmxError, match="This is the input"):
        result.save(**{target: name})
    Path(name).unlink()
    Path(name).write_text("mine")
    Path(name).chmod(0o444)
    with pytest.raises(kmx.KmxError, match="write-protected"):
        result.save(**{target: name}, overwrite=True)
    assert (Path("t.csv").read_text(), Path(name).read_text()) == (content, "mine")
