"""Categorical features, missing values, and reading new rows with a feature schema."""

import numpy as np
import pandas as pd
import pytest

from kmx.errors import KmxError
from kmx.readers import FileOptions, read_file

NAN = np.nan


@pytest.fixture
def read_csv(tmp_path):
    def read_csv(text, schema=None, **options):
        path = tmp_path / "t.csv"
        path.write_text(text, encoding="utf-8")
        return read_file(path, FileOptions(**options), mixed=True, schema=schema)

    return read_csv


def build_csv_with_column(name, cells):
    return "\n".join([f"a,b,{name}", *(f"{i % 3}.5,{i % 4}.25,{cell}" for i, cell in enumerate(cells))])


@pytest.mark.parametrize(
    ("cells", "levels", "codes"),
    [
        (["south", "North", " north ", "SOUTH", "north", "south"], ("north", "south"), [1, 0, 0, 1, 0, 1]),
        (["New  York", "new york", "New York", "Ely", "Ely"], ("Ely", "New York"), [1, 1, 1, 0, 0]),
        (["yes", "Y", "no", "FALSE", "yes", "no", ""], ("no", "yes"), [1, 1, 0, 0, 1, 0, NAN]),
        (["x", "", "", "X", "x"], ("(blank)", "x"), [1, 0, 0, 1, 1]),
        (["x", "y", "x", "y"], ("x", "y"), [0, 1, 0, 1]),
        (["M", "F", "m", "?", "F", "M"], ("F", "M"), [1, 0, 1, NAN, 0, 1]),
        (["mild", "None", "NA", "mild", "None"], ("mild", "None"), [0, 1, NAN, 0, 1]),
        (["EU", "NA", "NA", "EU"], ("EU", "NA"), [0, 1, 1, 0]),
    ],
)
def test_categorical_encoding_is_independent_of_row_order(read_csv, cells, levels, codes):
    for step in (1, -1):
        data = read_csv(build_csv_with_column("kind", cells[::step])).dataset
        assert data.categories == {2: levels}
        np.testing.assert_array_equal(data.X[:, 2], codes[::step])


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("who", ["Ann", "Bob", "Cy", "Di", "Ann", "Eve"]),
        ("Last name", ["Lee", "Ng"] * 4),
        ("customer_id", ["C1", "C2"] * 4),
        ("seen", ["2024-01-31", "2024-02-01"] * 4),
        ("town", [f"town {i % 40}x" for i in range(200)]),
        ("country", ["Peru"] * 8),
        ("cluster_flags", ["filled", "unusual"] * 4),
        ("dose", ["", "", "", "1.5", "", "2"]),
    ],
)
def test_excludes_names_ids_dates_and_mostly_missing_columns(read_csv, name, cells):
    assert read_csv(build_csv_with_column(name, cells)).dataset.feature_names == ("a", "b")


@pytest.mark.parametrize("header", ["v1,v2,v3\n", "Votes\n\nv1,v2,v3\n", ""])
def test_text_only_table_keeps_all_rows(read_csv, header):
    data = read_csv(header + "n,y,a\ny,y,b\nn,n,a\ny,?,b\nn,n,b\n").dataset
    np.testing.assert_array_equal(data.X, [[0, 1, 0], [1, 1, 1], [0, 0, 0], [1, NAN, 1], [0, 0, 1]])


def test_keeps_missing_values_and_rejects_non_numeric_cells(read_csv):
    text = "x,y,z\n1,2,3\n4,NA,6\n,,9\n7,8,9\n"
    file = read_csv(text)
    np.testing.assert_array_equal(file.dataset.X, [[1, 2, 3], [4, NAN, 6], [7, 8, 9]])
    assert file.row_mask.tolist() == [True, True, False, True]
    assert read_csv(text, missing="drop").dataset.n_rows == 2
    for policy in ("stop", "error"):
        with pytest.raises(KmxError, match="line 3, column 'y'"):
            read_csv(text, missing=policy)
    for invalid in ("8o", "inf", "<1"):
        with pytest.raises(KmxError, match=f"line 5, column 'y': '{invalid}'"):
            read_csv(text.replace("8", invalid))
    assert np.isnan(read_csv(text.replace("4,NA", "4,5").replace("8", "8o"), missing="median").dataset.X[2, 1])


def test_censored_values_do_not_make_column_categorical(read_csv):
    with pytest.raises(KmxError, match=r"'<0\.1' is not a number"):
        read_csv(build_csv_with_column("lead", ["<0.1", "0.2", "0.3"] * 8))


def test_dropped_total_row_adds_no_level(read_csv):
    rows = "north,1,2\nnorth,2,1\nTotal,3,3\nsouth,30,31\nsouth,31,30\nTotal,61,61\n"
    data = read_csv(f"site,a,b\n{rows}").dataset
    assert (data.categories, data.X[:, 0].tolist()) == ({0: ("north", "south")}, [0, 0, 1, 1])


def test_new_rows_use_schema_levels(read_csv):
    training = read_csv("x,site,ok\n1.5,north,yes\n2,south,no\n3,north,no\n4,south,yes\n")
    schema = training.build_feature_schema()
    new = read_csv("OK,Site,x\nTRUE,SOUTH,2\nno,east,3\nn,,1\n", schema)
    np.testing.assert_array_equal(new.dataset.X, [[2, 1, 1], [3, NAN, 0], [1, NAN, 0]])
    assert {j: rows.tolist() for j, rows in new.unseen.items()} == {1: [False, True, False]}
    assert new.dataset.categories == training.dataset.categories
    assert any("'east' in line 3" in note for note in new.dataset.notes)


def test_reads_excluded_columns_and_row_names(read_csv):
    rows = "7;Ann;1,5;north;1.200\n8;Bob;;north;900\n9;Cy;2,5;south;1.100\n10;Di;3,5;south;\n"
    file = read_csv(f"id;who;x;site;pay\n{rows}", features="x", decimal="comma")
    excluded = file.read_excluded_columns()
    assert (excluded.feature_names, excluded.categories) == (("site", "pay"), {0: ("north", "south")})
    np.testing.assert_array_equal(excluded.X, [[0, 1200], [1, 1100], [1, NAN]])
    assert file.get_row_names([2, 0]) == ["Di", "Ann"]
    assert read_csv("x,y\n1.5,2\n3,4\n").get_row_names([1]) == ["line 3"]


def test_reads_dataframe_with_mixed_dtypes():
    frame = pd.DataFrame(
        {
            "x": [1.5, None, 3, 4],
            "region": pd.Categorical([10, 20, 10, 20]),
            "ok": [True, False, True, True],
            "typed": ["1,5", 2, "3,5", 4],
            "seen": pd.date_range("2024-01-01", periods=4),
        },
        index=pd.Index([105, 3, 230, 18], name="station"),
    )
    file = read_file(frame, mixed=True)
    np.testing.assert_array_equal(file.dataset.X, [[1.5, 0, 1, 1.5], [NAN, 1, 0, 2], [3, 0, 1, 3.5], [4, 1, 1, 4]])
    assert file.get_row_names([2]) == ["230"]
    assert read_file([[1, 2], [3, 4]]).dataset.X.tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("template", ["{year} Q{n}", "{year}-q{n}", "{year}Q{n}", "Q{n} {year}", "{year}-W0{n}"])
def test_periods_are_dates_in_cells_and_names_in_header(read_csv, template):
    periods = [template.format(year=year, n=n) for year in (1999, 2000) for n in (1, 2, 3, 4)]
    assert list(read_csv(build_csv_with_column("when", periods)).dataset.feature_names) == ["a", "b"]
    wide = read_csv("\n".join([",".join(periods[:2]), "1.5,2", "3,4.5", "5,6"])).dataset
    assert (list(wide.feature_names), wide.n_rows) == (periods[:2], 3)


def test_late_invalid_row_is_not_suggested_as_header(read_csv):
    with pytest.raises(KmxError, match="line 42") as raised:
        read_csv("\n".join(["length", *(f"{i}.5" for i in range(40)), "7+", "2.5"]))
    assert "--header" not in str(raised.value)
