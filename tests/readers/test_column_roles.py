"""Column roles, invalid cells and class labels."""

import subprocess
import sys

import numpy as np
import pytest

from kmx.errors import KmxError
from kmx.preprocessing import fit_pipeline
from kmx.readers import FileOptions, load_dataset
from kmx.readers.scale_dominance import describe_scale_dominance
from kmx.records import Dataset


@pytest.fixture
def load_csv(tmp_path):
    def load_csv(text, **options):
        path = tmp_path / "t.csv"
        path.write_text(text, encoding="utf-8")
        return load_dataset(path, FileOptions(**options))

    return load_csv


def build_csv_with_column(name, cells):
    """Return CSV text with the column `name` of `cells`, followed by two numeric columns."""
    rows = [f"{cell},{i % 3}.5,{i % 4}.25" for i, cell in enumerate(cells)]
    return "\n".join([f"{name},a,b", *rows])


def test_excludes_id_column(cases):
    data = load_dataset(cases / "id_column.csv")
    assert data.feature_names == ("x", "y")
    assert "Left out column 'record_id': an ID." in data.notes
    assert data.source == "id_column.csv"


def test_na_and_none_are_class_names(cases):
    data = load_dataset(cases / "na_label.csv")
    assert [data.class_names[code] for code in data.y] == ["NA"] * 3 + ["None"] * 3 + ["EU"] * 3


def test_reads_semicolon_delimited_excel_export(cases):
    data = load_dataset(cases / "excel_semicolon.csv")
    assert data.X.tolist() == [[0.5, 1.25], [0.75, 1.5], [9.5, 8.25], [9.75, 8.5]]
    assert data.feature_names == ("x", "y")


def test_missing_value_raises_unless_dropped_or_imputed(cases):
    path = cases / "missing_cell.csv"
    with pytest.raises(KmxError, match=r"line 3, column 'y'.*blank.*--missing drop.*`missing: drop`"):
        load_dataset(path)
    assert load_dataset(path, FileOptions(missing="drop")).X.tolist() == [[1, 2, 3], [9, 8, 7]]
    filled = fit_pipeline(load_dataset(path, FileOptions(missing="mean")), missing="mean")[1].X
    np.testing.assert_allclose(filled, [[1, 2, 3], [2, 19 / 3, 4], [8, 9, 14 / 3], [9, 8, 7]])


@pytest.mark.parametrize(
    ("file", "label", "shape", "classes"),
    [
        ("wine.data", 1, (178, 13), [59, 71, 48]),
        ("glass.data", 11, (214, 9), [70, 76, 17, 13, 9, 29]),
        ("ecoli.data", "9", (336, 7), [143, 77, 52, 35, 20, 5, 2, 2]),
        ("bezdekIris.data", -1, (150, 4), [50, 50, 50]),
    ],
)
def test_original_uci_files_need_only_the_label(reference_data, file, label, shape, classes):
    data = load_dataset(reference_data / "uci" / file, FileOptions(label=label))
    assert data.X.shape == shape
    assert sorted(data.class_sizes) == sorted(classes)


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("ID", [7, 3, 3, 9], "an ID"),
        ("PatientId", [7, 3, 5, 9], "an ID"),
        ("CUSTOMERID", [7, 3, 5, 9], "an ID"),
        ("Sample No.", [7, 3, 5, 9], "an ID"),
        ("SKU", [7, 3, 3, 9], "an ID"),
        ("Store ZIP", [7, 3, 3, 9], "an ID"),
        ("PLZ", [7, 3, 3, 9], "an ID"),
        ("Kundennummer", [7, 3, 3, 9], "an ID"),
        ("Artikel-Nr.", [7, 3, 3, 9], "an ID"),
        ("subject", [7, 3, 5, 9], "an ID"),
        ("", [7, 3, 5, 9], "a saved index"),
        ("Unnamed: 0", [0, 1, 2, 3], "a saved index"),
        ("#", [1, 2, 3, 4], "a saved index"),
        ("n", range(1, 9), "a row number"),
        ("n", [*range(30, 10, -1), *range(1, 10)], "a row number"),
        ("area", ["02134", "10001", "10001", "94110"], "a code with leading zeros"),
        ("seen", ["2024-01-31", "2024-02-01", "", "2024-02-03"], "dates"),
        ("seen", ["31.01.2024", "1.2.2024", "3 Feb 2024", "10:30"], "dates"),
        ("visit_date", [45321, 45300, 45321, 45400], "dates"),
        ("Joined", [45321, 45300, 45321, 45400], "dates"),
        ("seen", [20240131, 20240201, 20231224, 20240131], "dates"),
        ("site", ["north", "south", "", "NA"], "text"),
        ("room", ["1a", "2b", "1b", "3a"], "text"),
        ("room", ["hall", "12", "attic", "cellar"], "text, with numbers in only 1 of 4 rows"),
        ("spare", ["", "", "NA", ""], "empty"),
        ("cluster", [0, 1, 1, -1], "an earlier clustering"),
        ("target", [f"{i}.37" for i in range(30)], "a target that holds no classes"),
    ],
)
def test_excludes_non_feature_columns_with_reason(load_csv, name, cells, reason):
    data = load_csv(build_csv_with_column(name, cells))
    assert data.feature_names == ("a", "b")
    assert data.notes[0].endswith(f": {reason}.")


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("SNR", [7, 3, 5, 9]),
        ("sales per SKU", [7, 3, 5, 9]),
        ("SKU count", [7, 3, 5, 9]),
        ("acid", [7, 3, 5, 9]),
        ("ID", [2.5, 3.1, 2.5, 4]),
        ("refractive index", [7, 3, 5, 9]),
        ("x", range(30)),
        ("age", [20, 21, 22, 23]),
        ("number", [1, 2, 2, 1]),
        ("days to date", [7, 300, 5, 9]),
        ("Na", [7.5, 3, 5, 9]),
    ],
)
def test_keeps_measurements_that_resemble_identifiers(load_csv, name, cells):
    assert load_csv(build_csv_with_column(name, cells)).feature_names == (name, "a", "b")


def test_options_override_detected_roles(load_csv):
    text = "id,Width,height,class,kind\n1,2,3,1,p\n2,5,4,2,q\n"
    assert load_csv(text).feature_names == ("Width", "height")
    assert load_csv(text, id="none").feature_names == ("id", "Width", "height")
    assert load_csv(text, id="WIDTH").feature_names == ("height",)
    assert load_csv(text, label="none").feature_names == ("Width", "height", "class")
    assert load_csv(text, label="Kind").class_names == ("p", "q")
    assert load_csv(text, ignore=[3]).feature_names == ("Width",)
    assert load_csv(text, features="id, class").X.tolist() == [[1, 1], [2, 2]]
    assert load_csv(text, features=["id", "class"]).y is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "hieght"}, "Did you mean 'height'"),
        ({"label": 0}, "position from 1 to 4"),
        ({"label": "w"}, "Columns 1, 2 are all named 'w'"),
        ({"label": 3, "id": "height"}, "both label and id"),
        ({"ignore": [1, 2, 3]}, "no numeric columns"),
        ({"header": 9}, "nothing on or below line 9"),
        ({"sheet": "a"}, "not a workbook"),
        ({"encoding": "klingon"}, "Cannot decode"),
        ({"delimiter": "::"}, "one character"),
    ],
)
def test_invalid_options_raise_descriptive_errors(load_csv, options, message):
    with pytest.raises(KmxError, match=message):
        load_csv("w,w,height,kind\n1,2,3,p\n2,5,4,q\n", **options)


@pytest.mark.parametrize("cell", ["", "NaN", "inf", "n/a", "#DIV/0!", "about 3", "<0.1", "3 kg", "1e999", "1e200"])
def test_invalid_cell_does_not_exclude_column(load_csv, cell):
    text = f"Title\n\nx,y\n1,2\n\n4,{cell}\n5,6\n"
    with pytest.raises(KmxError, match="line 6, column 'y'"):
        load_csv(text)
    np.testing.assert_array_equal(load_csv(text, missing="mean").X, [[1, 2], [4, np.nan], [5, 6]])


def test_mostly_missing_column_is_numeric(load_csv):
    with pytest.raises(KmxError, match=r"line 2, column 'x'.*--ignore 1"):
        load_csv(build_csv_with_column("x", ["?", "", "<1", "<1", "NA", "3"]))


def test_overlong_line_raises_under_drop_policy(load_csv):
    with pytest.raises(KmxError, match="line 2: This line has more cells"):
        load_csv("1,2\n3,4,5\n6,7\n", missing="drop")


def test_label_without_finite_values_is_read_as_class_names(load_csv):
    assert load_csv("x,label\n1.5,inf\n2.5,-inf\n4,inf\n", header=1).class_names == ("-inf", "inf")


def test_dropping_rows_keeps_labels_aligned(load_csv):
    data = load_csv("x,label\n1,a\n?,b\n3,c\n", missing="drop")
    assert (data.class_names, data.y.tolist()) == (("a", "c"), [0, 1])


def test_merges_case_variants_of_class_names(load_csv):
    names = ["Rosa", " rosa", "ROSA.", "Rosa", "é", "e\u0301", "1", "1.0", "A", "a", "AaBb", "AABB", ""]
    data = load_csv("x,label\n" + "\n".join(f"0.5,{name}" for name in names))
    assert data.class_names == ("1", "A", "AABB", "AaBb", "Rosa", "a", "é")
    assert data.y.tolist() == [4, 4, 4, 4, 6, 6, 0, 0, 1, 5, 3, 2, -1]


def test_scale_dominance_note_names_column_and_option():
    X = np.random.RandomState(0).normal(size=(100, 3))
    assert describe_scale_dominance(Dataset("d", X, feature_names=("a", "b", "c"))) is None
    assert describe_scale_dominance(Dataset("d", X * [1, 0, 0], feature_names=("a", "b", "c"))) is None
    note = describe_scale_dominance(Dataset("d", X * [1, 300, 1], feature_names=("a", "b", "c")))
    assert "'b'" in note
    assert "--scale auto" in note
    assert "--ignore" not in note
    X[:, 1] = 40_000 + 37 * np.arange(100)
    note = describe_scale_dominance(Dataset("d", X, feature_names=("a", "b: c", "c")))
    assert """--ignore 'b: c' (config: `ignore: "b: c"`)""" in note


def test_package_import_does_not_load_arrow_or_pandas():
    code = "import sys, kmx.readers; sys.exit(bool({'pyarrow', 'pandas'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
