import csv
import datetime
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kmx.analysis.output.rows import validate_format, write_rows
from kmx.analysis.output.targets import OutputTargets
from kmx.errors import KmxError
from kmx.formatting.escaping import escape_formula
from kmx.readers import FileOptions, read_file


def write_clustered_copy(source, name, **options):
    """Write the rows of `source` to the file `name`, with row i in cluster i."""
    file, target = read_file(source, FileOptions(**options)), source.with_name(name)
    validate_format(target, file.table)
    write_rows(target, file, np.arange(file.dataset.n_rows))
    return target


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "in.csv"
    path.write_text('id,=2+2,x\n007,"=1+1",-1.50\n010,"a, ""b""",1e-3\n011,-1+1,+2\n012,-, 3\n')
    return path


def test_csv_preserves_cell_text_and_escapes_formulas(source):
    expected = 'id,\'=2+2,x,cluster\n007,\'=1+1,-1.50,0\n010,"a, ""b""",1e-3,1\n011,\'-1+1,+2,2\n012,-, 3,3\n'
    assert write_clustered_copy(source, "out.csv").read_text() == expected


@pytest.mark.parametrize("name", ["out.tsv", "out.csv.gz", "out.xlsx", "out.parquet"])
def test_output_format_round_trips(source, name):
    reloaded = read_file(write_clustered_copy(source, name), FileOptions())
    assert reloaded.dataset.X.ravel().tolist() == [-1.5, 0.001, 2, 3]
    assert reloaded.table.columns[0].text.to_pylist() == ["007", "010", "011", "012"]
    assert reloaded.table.get_column("cluster").text.to_pylist() == ["0", "1", "2", "3"]


def test_workbook_preserves_text_and_cell_types(source, tmp_path):
    cell = openpyxl.load_workbook(write_clustered_copy(source, "out.xlsx")).active["B2"]
    assert (cell.value, cell.data_type) == ("=1+1", "s")
    source.write_text("x,text\n1,<r>a & b</r>\n")
    assert openpyxl.load_workbook(write_clustered_copy(source, "out.xlsx")).active["B2"].value == "<r>a & b</r>"
    frame = pd.DataFrame({"seen": [datetime.datetime(2024, 1, 31, 8)] * 2, "x": [0.1, 2], "ok": [True, False]})
    frame.to_excel(tmp_path / "in.xlsx", index=False)
    written = pd.read_excel(write_clustered_copy(tmp_path / "in.xlsx", "out.xlsx"), engine="openpyxl")
    pd.testing.assert_frame_equal(written, frame.assign(cluster=[0, 1]))


def test_semicolon_delimiter_and_decimal_comma_are_preserved(source):
    source.write_bytes("größe;y\r\n1,50;2\r\n".encode("cp1252"))
    assert write_clustered_copy(source, "out.csv").read_bytes() == "größe;y;cluster\n1,50;2;0\n".encode("utf-8-sig")


def test_existing_cluster_column_is_preserved(source):
    source.write_text("x,Cluster\n1.5,7\n")
    assert write_clustered_copy(source, "out.csv").read_text() == "x,Cluster,cluster_2\n1.5,7,0\n"


def test_headerless_input_gets_generated_header(source):
    source.write_text("1.5  2\n3  4\n")
    assert write_clustered_copy(source, "out.csv").read_text() == "column 1,column 2,cluster\n1.5,2,0\n3,4,1\n"


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.text('=+-@1e.,;"\t\n é', max_size=5), min_size=1, max_size=4))
def test_arbitrary_text_round_trips_up_to_formula_escaping(tmp_path_factory, cells):
    source, stream = tmp_path_factory.mktemp("rows") / "in.csv", io.StringIO()
    csv.writer(stream, quoting=csv.QUOTE_ALL).writerows([["x", "text"], *([1, f"{cell}"] for cell in cells)])
    source.write_text(stream.getvalue(), encoding="utf-8", newline="")
    try:
        target = write_clustered_copy(source, "out.csv", features="x", header=1, delimiter=",")
    except KmxError as error:
        assert "quote" in str(error)
        return
    with target.open(encoding="utf-8", newline="") as file:
        written = [row[1] for row in csv.reader(file)][1:]
    for cell, result in zip(cells, written, strict=True):
        assert result.replace("'", "") == cell
        assert result == escape_formula(cell) or not cell.strip().startswith(("=1", "@1", "-1+", "-1-"))


def test_every_alias_of_the_input_is_rejected(source, tmp_path, monkeypatch):
    (tmp_path / "soft.csv").symlink_to(source)
    (tmp_path / "hard.csv").hardlink_to(source)
    (tmp_path / "here").symlink_to(tmp_path)
    for name in ("in.csv", "soft.csv", "hard.csv", "here/in.csv", "absent/../in.csv"):
        with pytest.raises(KmxError, match="This is the input"):
            OutputTargets(tmp_path / name).validate_paths([source])
    with source.open() as redirected, pytest.raises(KmxError, match="This is the input"):
        monkeypatch.setattr("sys.stdin", redirected)
        OutputTargets(source).validate_paths([type(source)("-")])


def test_oversized_cell_is_rejected_for_workbook(source):
    source.write_text(f"x,text\n1,{'a' * 40_000}\n")
    with pytest.raises(KmxError, match="sheet cannot hold"):
        write_clustered_copy(source, "out.xlsx")


@pytest.mark.parametrize("name", ["out.xlsx", "out.parquet"])
def test_numeric_text_is_written_as_parsed_numbers(source, name):
    source.write_text("id;sales;share;cost;fee\n007;3.682;0,18;1.200;5%\n008;5.220;0,73;;7,5%\n")
    target = write_clustered_copy(source, name, decimal="comma", ignore="cost")
    is_book = name == "out.xlsx"
    frame = pd.read_excel(target, dtype={"id": str}, engine="openpyxl") if is_book else pd.read_parquet(target)
    assert frame.iloc[0].tolist() == ["007", 3682, 0.18, 1200, 0.05, 0]
    assert np.isnan(frame.cost[1])


def test_parquet_deduplicates_names_and_preserves_non_numeric_cells(source):
    source.write_text("a,a,a_2\n0.5,1.5,2\n1,2,oops\n3,4,5\n")
    frame = pd.read_parquet(write_clustered_copy(source, "out.parquet", missing="drop"))
    assert list(frame) == ["a", "a_3", "a_2", "cluster"]
    assert frame.a_2.tolist() == ["2", "oops", "5"]


def test_detail_columns_and_extra_sheets_are_written(source):
    source.write_text("x,y\n1.5,2\n3,\n5,6\n")
    file, labels = read_file(source, FileOptions(missing="drop")), np.array([1, 0])
    extra = {"confidence": [0.5, 1], "unusual": [True, False], "flags": ["filled", ""]}
    write_rows(source.with_name("out.csv"), file, labels, extra)
    assert source.with_name("out.csv").read_text().splitlines() == [
        "x,y,cluster,cluster_confidence,cluster_unusual,cluster_flags",
        "1.5,2,1,0.5,true,filled",
        "3,,,,,",
        "5,6,0,1,false,",
    ]
    reloaded = read_file(source.with_name("out.csv"), FileOptions(missing="drop"), mixed=True)
    assert reloaded.dataset.feature_names == ("x", "y")
    write_rows(source.with_name("out.xlsx"), file, labels, extra, {"Profile": [["=A1", np.float32(2)]]})
    book = openpyxl.load_workbook(source.with_name("out.xlsx"))
    assert [(cell.value, cell.data_type) for cell in book["Profile"][1]] == [("=A1", "s"), (2, "n")]
    assert book.worksheets[0]["E2"].value is True


def test_workbook_with_foreign_sheets_requires_overwrite(source):
    write_clustered_copy(source, "out.xlsx")
    target, table = write_clustered_copy(source, "out.xlsx"), read_file(source).table
    book = openpyxl.load_workbook(target)
    book.create_sheet("My chart")
    for workbook, sheet in ((book, "My chart"), (openpyxl.Workbook(), "Sheet")):
        workbook.save(target)
        with pytest.raises(KmxError, match=f"did not write: '{sheet}'.*--overwrite"):
            validate_format(target, table)
    validate_format(target, table, overwrite=True)


def test_write_protected_output_is_rejected(source):
    (target := write_clustered_copy(source, "out.csv")).chmod(0o444)
    with pytest.raises(KmxError, match="write-protected"):
        OutputTargets(target).validate_paths([source])


@pytest.mark.parametrize(
    ("cell", "escaped"),
    [
        ("a;=1+1", "a;'=1+1"),
        ("a; @SUM(1);+cmd|x", "a;' @SUM(1);'+cmd|x"),
        ("a\t-2+3", "a\t'-2+3"),
        ("[0.5; -1e-05; -2]", "[0.5; -1e-05; -2]"),
        ("a, =b", "a, =b"),
    ],
)
def test_formula_after_embedded_delimiter_is_escaped(source, cell, escaped):
    source.write_text(f'x,text\n1.5,"{cell}"\n2,b\n')
    assert pd.read_csv(write_clustered_copy(source, "out.csv")).text[0] == escape_formula(cell) == escaped


def test_excluded_comma_separated_list_stays_text(source):
    source.write_text('x,ticked\n1.5,"1,3"\n2,2\n')
    assert pd.read_parquet(write_clustered_copy(source, "out.parquet", ignore="ticked")).ticked.tolist() == ["1,3", "2"]
