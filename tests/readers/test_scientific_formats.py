"""Matrix Market, SPSS, Stata, AnnData, JSON Lines, Feather, LIBSVM, and unreadable parts of other formats."""

import datetime
import gzip
import io
import json
import os
import re
import time
import zipfile

import anndata
import h5py
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
import scipy.io
import scipy.sparse

from kmx.errors import KmxError
from kmx.readers import FileOptions, limits, load_dataset, read_file
from kmx.readers.feature_schema import FeatureSchema
from kmx.readers.file_parsing import read_table
from kmx.system.isolation import call_in_subprocess

X = np.array([[0.5, 0, 2], [1.5, 2, 0], [0, 4, 7], [3.5, 0, 0]])
FRAME = pd.DataFrame(X, columns=["a", "b", "c"]).assign(label=list("ppqq"))


def write_arrow_stream(path):
    with pa.ipc.new_stream(path, pa.table(FRAME).schema) as writer:
        writer.write_table(pa.table(FRAME), max_chunksize=3)


def write_h5ad(path, matrix=None, **arguments):
    observations = pd.DataFrame({"label": list("ppqq"), "n_genes": [7, 8, 1, 3]}, index=list("wxyz"))
    matrix = scipy.sparse.csr_matrix(X) if matrix is None else matrix
    anndata.AnnData(matrix, observations, pd.DataFrame(index=["a", "b", "c"]), **arguments).write_h5ad(path)


WRITERS = {
    "sav": lambda path: pyreadstat.write_sav(FRAME, path),
    "zsav": lambda path: pyreadstat.write_sav(FRAME, path, compress=True),
    "114.dta": lambda path: FRAME.to_stata(path, write_index=False, version=114),
    "118.dta": lambda path: FRAME.to_stata(path, write_index=False, version=118),
    "feather": FRAME.to_feather,
    "arrows": write_arrow_stream,
    "jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "json": lambda path: FRAME.to_json(path, orient="records", indent=2),
    "h5ad": write_h5ad,
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_reads_format_and_rejects_truncated_file(tmp_path, suffix):
    WRITERS[suffix](path := tmp_path / f"t.{suffix}")
    data = load_dataset(path)
    assert (data.X.tolist(), data.feature_names, data.class_names) == (X.tolist(), ("a", "b", "c"), ("p", "q"))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 + 3])
    with pytest.raises(KmxError, match="Cannot read this as"):
        load_dataset(path)


@pytest.mark.parametrize("matrix", [X, scipy.sparse.coo_array(X), scipy.sparse.coo_array((X @ X.T * 4).astype(int))])
def test_reads_matrix_market(tmp_path, matrix):
    scipy.io.mmwrite(stream := io.BytesIO(), matrix, comment="documents by terms")
    (path := tmp_path / "t").write_bytes(gzip.compress(stream.getvalue().rstrip().replace(b"\n", b"\r\n")))
    assert load_dataset(path).X.tolist() == scipy.sparse.coo_array(matrix).toarray().tolist()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("real general\n2 2 2\n1 1 1\n", "Truncated"),
        ("real general\n2 2 1\n3 1 1\n", "out of bounds"),
        ("real general\n100000 100000 1\n1 1 1\n", "size limit"),
        ("real general\n2 2 99999999999\n1 1 1\n", "size limit"),
        ("real general\n2 2 1\n1 1 2,5\n", "line 3: This line has a comma"),
        ("complex general\n2 2 1\n1 1 1 1\n", "complex"),
    ],
)
def test_rejects_invalid_matrix_market(tmp_path, body, message):
    (path := tmp_path / "t.mtx").write_text(f"%%MatrixMarket matrix coordinate {body}")
    with pytest.raises(KmxError, match=message):
        load_dataset(path)


def test_spss_value_labels_and_missing_values(tmp_path):
    frame = pd.DataFrame({"grade": [3, 1, 2, 9], "region": [1, 2, 2, 5], "rating": [1, 4, 7, 98], "site": list("nsnx")})
    labels = {
        "grade": {1: "tin", 2: "silver", 3: "gold", 9: "refused"},
        "region": {1: "north", 2: "south", 5: "west"},
        "rating": {1: "never", 7: "always"},
        "site": {"n": "near", "s": "far"},
    }
    missing = {"grade": [9], "rating": [{"lo": 97, "hi": 99}], "site": ["x"]}
    measures = {"grade": "ordinal", "region": "nominal"}
    path = tmp_path / "t.sav"
    pyreadstat.write_sav(frame, path, variable_value_labels=labels, missing_ranges=missing, variable_measure=measures)
    grade, region, rating, site = (column.cells.chunk(0) for column in read_table(path, FileOptions()).columns)
    assert grade.to_pylist() == ["gold", "tin", "silver", None]
    assert (grade.type.ordered, grade.dictionary.to_pylist()) == (True, ["tin", "silver", "gold"])
    assert (region.type.ordered, region.to_pylist()) == (False, ["north", "south", "south", "west"])
    assert (rating.to_pylist(), site.to_pylist()) == ([1, 4, 7, None], ["near", "far", "near", None])


def test_stata_value_labels_and_tagged_missing_values(tmp_path):
    frame = pd.DataFrame({"x": np.array([1.5, "a", 2.5], object), "kind": [1, 2, 1]})
    labels = {"kind": {1: "oak", 2: "elm"}, "x": {"a": "refused"}}
    pyreadstat.write_dta(frame, path := tmp_path / "t", variable_value_labels=labels, missing_user_values={"x": ["a"]})
    columns = read_table(path, FileOptions()).columns
    assert [column.cells.to_pylist() for column in columns] == [[1.5, None, 2.5], ["oak", "elm", "oak"]]


def test_stata_repeated_labels_fractional_codes_and_dates(tmp_path):
    frame = pd.DataFrame(
        {
            "count": np.array([7, "a", 9, 2, 0], object),
            "answer": [1, 2, 3, 3.5, np.nan],
            "day": [datetime.date(2020, 1, day) for day in range(1, 6)],
            "name": ["a", "", "é", "d", "e"],
        }
    )
    labels = {"answer": {1: "yes", 2: "no", 3: "no"}}
    path = tmp_path / "t"
    pyreadstat.write_dta(frame, path, variable_value_labels=labels, missing_user_values={"count": ["a"]})
    count, answer, day, name = (column.cells.to_pylist() for column in read_table(path, FileOptions()).columns)
    assert (count, answer) == ([7, None, 9, 2, 0], ["yes", "no", "no", "3.5", None])
    assert (day, name) == (frame["day"].tolist(), frame["name"].tolist())


def test_h5ad_keeps_row_names_and_selects_embedding(tmp_path):
    write_h5ad(path := tmp_path / "t.h5ad", X, obsm={"X_pca": X[:, :2] + 1})
    file = read_file(path)
    assert file.get_row_names([0, 3]) == ["w", "z"]
    assert "for 'X_pca', use --sheet" in " ".join(file.dataset.notes)
    assert load_dataset(path, FileOptions(sheet="x_pca")).X.tolist() == (X[:, :2] + 1).tolist()


def test_hdf5_size_limit_and_external_links(tmp_path):
    write_h5ad(path := tmp_path / "t.h5ad")
    with h5py.File(path, "r+") as file:
        del file["X"]
        file.create_dataset("X", (10**5, 10**5), float, chunks=True)
    with pytest.raises(KmxError, match="size limit"):
        load_dataset(path)
    with h5py.File(path, "r+") as file:
        del file["X"]
        file["X"] = h5py.ExternalLink(str(tmp_path / "other.h5"), "X")
    with pytest.raises(KmxError, match="'X' is a link"):
        load_dataset(path)


def test_json_lines_with_nested_absent_and_mixed_values(tmp_path):
    records = [{"a": 1, "size": {"w": 2.5}}, {"size": {"w": 3}, "a": "NA"}, {"a": 4.5, "size": None}]
    (path := tmp_path / "t").write_text("\ufeff" + "\r\n\r\n".join(map(json.dumps, records)))
    data = load_dataset(path, FileOptions(missing="mean"))
    assert data.feature_names == ("a", "size.w")
    np.testing.assert_array_equal(data.X, [[1, 2.5], [np.nan, 3], [4.5, np.nan]])
    path.write_text('{"v": [1, 0.5]}\n{"v": [2.5, 3]}\n')
    assert load_dataset(path).X.tolist() == [[1, 0.5], [2.5, 3]]
    path.write_text('{"a": 1}\n\n{"a": 2,}\n')
    with pytest.raises(KmxError, match="line 3"):
        load_dataset(path)
    FRAME.to_json(path)
    with pytest.raises(KmxError, match="one nested object"):
        load_dataset(path)


@pytest.mark.parametrize(
    "write",
    [
        lambda path: path.write_text("".join(f'{{"k{i}": 1}}\n' for i in range(200))),
        lambda path: pd.DataFrame({"x": np.zeros(50_000)}).to_feather(path),
        lambda path: pd.DataFrame({"x": pd.Categorical(["a" * 1000] * 500)}).to_feather(path),
    ],
)
def test_size_limit_applies_to_decoded_data(tmp_path, monkeypatch, write):
    monkeypatch.setattr(limits, "MAX_BYTES", 100_000)
    write(path := tmp_path / "t")
    with pytest.raises(KmxError, match="size limit"):
        load_dataset(path)


def test_reads_multilabel_libsvm(tmp_path):
    (path := tmp_path / "t").write_text("1,2 1:0.5 3:2\n2,1 1:1.5 2:2\n3 2:4 3:7\n 1:3.5\n")
    data = load_dataset(path)
    assert (data.X.tolist(), data.y.tolist(), data.class_names) == (X.tolist(), [1, 1, 0, -1], ("3", "1 & 2"))


def test_object_array_does_not_block_npz(tmp_path):
    np.savez(path := tmp_path / "t.npz", X=X, y=[1, 1, 2, 2], names=np.array(list("abcd"), object))
    data = load_dataset(path)
    assert (data.X.tolist(), data.class_names) == (X.tolist(), ("1", "2"))
    assert "Skipped 'names'" in " ".join(data.notes)
    for name in ("X", "points"):
        np.savez(path, y=[1, 1, 2, 2], **{name: X.astype(object)})
        with pytest.raises(KmxError, match=f"'{name}' is an array of Python objects"):
            load_dataset(path)


def test_reads_cell_array_of_version_7_3(cases):
    data = load_dataset(cases / "tables" / "cell_of_views.mat")
    with h5py.File(cases / "tables" / "cell_of_views.mat") as file:
        assert data.X.tolist() == file["#refs#/a"][()].T.tolist()
    assert len(data.y) == 30


def test_label_vector_is_not_clustered_in_place_of_cell_array(tmp_path):
    rows = np.fromiter((np.arange(length) for length in (2, 3, 4, 5)), object)
    scipy.io.savemat(path := tmp_path / "t.mat", {"series": rows, "Y": [1, 1, 2, 2]})
    with pytest.raises(KmxError, match="'series' is a cell array"):
        load_dataset(path)


def test_invalid_data_type_in_mat_file_is_an_error(tmp_path):
    scipy.io.savemat(stream := io.BytesIO(), {"X": X})
    content = bytearray(stream.getvalue())
    # SciPy indexes a table of pointers with the type code of the data element.
    content[-X.nbytes - 8 : -X.nbytes - 6] = b"\xff\x7f"
    (path := tmp_path / "t.mat").write_bytes(content)
    with pytest.raises(KmxError, match="Cannot read this as a MATLAB file"):
        load_dataset(path)


def test_subprocess_crash_and_timeout_are_errors():
    with pytest.raises(ChildProcessError, match="exit code 3"):
        call_in_subprocess(os._exit, 3, timeout_seconds=60)
    with pytest.raises(ChildProcessError, match="did not finish"):
        call_in_subprocess(time.sleep, 60, timeout_seconds=0.1)


@pytest.mark.parametrize(("value", "number_format"), [(1e12, "[h]:mm"), (-1e300, "[h]:mm"), (-1e300, "yyyy-mm-dd")])
def test_extreme_date_cell_is_an_error(tmp_path, value, number_format):
    workbook = openpyxl.Workbook()
    workbook.active.append([value])
    workbook.active["A1"].number_format = number_format
    workbook.save(path := tmp_path / "t.xlsx")
    with pytest.raises(KmxError, match="out of range"):
        load_dataset(path)


FIRST_TABLE = "Sales 2024\nShop,Visits,Spend\nA,10,20\nB,11,25\nC,15,22\n"


@pytest.mark.parametrize(
    "second_header",
    [
        "\nTargets\nSegment,Visits,Spend",
        "\nSegment,Visits,Spend",
        "Targets\nSegment,Visits,Spend",
        "\nSales 2025\nIn euros\n\nShop,Visits,Spend",
    ],
)
def test_second_table_with_same_numeric_headings_is_not_joined(tmp_path, second_header):
    (path := tmp_path / "t.csv").write_text(f"{FIRST_TABLE}{second_header}\nD,12,28\nE,45,70\n")
    data = load_dataset(path)
    assert data.X.tolist() == [[10, 20], [11, 25], [15, 22]]
    assert "Read the first table" in " ".join(data.notes)


@pytest.mark.parametrize("page_header", ["\n", "\nSales 2024\n", "Page 2 of 2\n"])
def test_table_continues_below_page_header(tmp_path, page_header):
    (path := tmp_path / "t.csv").write_text(f"{FIRST_TABLE}{page_header}Shop,Visits,Spend\nD,12,28\nE,45,70\n")
    assert load_dataset(path).n_rows == 5


@pytest.mark.parametrize("index_base", [0, 1])
def test_model_keeps_libsvm_index_base_and_width(tmp_path, index_base):
    lines = [f"{i % 3} {i % 3 + index_base}:{5 + i / 100}\n" for i in range(30)]
    (path := tmp_path / "t").write_text("".join(lines))
    training = read_file(path)
    schema = FeatureSchema.load_fields(training.build_feature_schema().dump_fields())
    for start in range(3):
        path.write_text("".join(lines[start::3]))
        assert read_file(path, schema=schema).dataset.X.tolist() == training.dataset.X[start::3].tolist()


def test_vertically_merged_ods_cell_counts_in_each_row(tmp_path, cases):
    def format_cell(value, attributes=""):
        return f'<table:table-cell office:value-type="float" office:value="{value}" {attributes}/>'

    padding = '<table:table-cell table:number-columns-repeated="2"/>'
    rows = [
        format_cell(0.5) + format_cell(7, 'table:number-rows-spanned="2"'),
        format_cell(1.5) + "<table:covered-table-cell/>",
        format_cell(3.5) + format_cell(2),
    ]
    body = f'<table:table-row table:number-rows-repeated="3">{padding}</table:table-row>'
    body += "".join(f"<table:table-row>{padding}{row}</table:table-row>" for row in rows)
    table = f'<table:table table:name="data">{body}</table:table>'.encode()
    with zipfile.ZipFile(cases / "files" / "plain.ods") as old, zipfile.ZipFile(tmp_path / "t.ods", "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(rb"(?s)<table:table .*</table:table>", table, old.read(name)))
    assert load_dataset(tmp_path / "t.ods").X.tolist() == [[0.5, 7], [1.5, 7], [3.5, 2]]


@pytest.mark.parametrize("delimiter", [",", " ", ";"])
def test_long_title_does_not_make_file_prose(tmp_path, delimiter):
    title = (
        "This file lists the plants that were measured\nin the northern field by our team of five people\nlast year\n"
    )
    rows = "name,x,y\noak,1.5,2\nelm,3.5,4\nash,5.5,9\n".replace(",", delimiter)
    (path := tmp_path / "t").write_text(f"{title}\n{rows}")
    assert load_dataset(path).X.tolist() == [[1.5, 2], [3.5, 4], [5.5, 9]]
