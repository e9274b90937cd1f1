import datetime
import gzip
import io
import struct
import tracemalloc
import zipfile

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import scipy.sparse

from kmx.errors import KmxError
from kmx.readers import FileOptions, limits, load_dataset, load_labels, read_file

ROWS = [["id", "seen", "x", "y", "Label"]] + [
    [10 + i, datetime.date(2024, 1, i + 1), i + 0.125, 2 * i, "ab"[i // 2]] for i in range(4)
]
X = [[0.125, 0], [1.125, 2], [2.125, 4], [3.125, 6]]
ARFF = """% A comment
@RELATION plants
@attribute 'petal size' real
@ATTRIBUTE y integer
@attribute site string
@attribute grade {1,2}
@attribute class {'it\\'s, a',b}

@data
0.125,0,'north, far',1,'it\\'s, a'
% another
1.125, 2, south, 2, b
"""


def save_workbook(path, merge=None, **sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    if merge:
        sheet.merge_cells(merge)
    workbook.save(path)
    return path


@pytest.mark.parametrize(
    "sheets",
    [
        {"data": ROWS},
        {"data": [[], ["Field report"], [], *ROWS[:3], [], *ROWS[3:], ["Total", None, 6.5, 12]]},
        {"data": [[None, None, *row] for row in ROWS]},
        {"data": [[f" {cell} " for cell in row] for row in ROWS]},
        {"data": [[str(cell).replace(".", ",") for cell in row] for row in ROWS]},
        {"about": [["Version", 2], ["By", "Ann"]], "data": ROWS, "empty": []},
        {"data": ROWS, "merge": "E2:E3"},
    ],
    ids=["clean", "title and total", "offset", "numbers as text", "decimal commas", "notes first", "merged"],
)
def test_workbook_layouts_yield_same_dataset(tmp_path, sheets):
    data = load_dataset(save_workbook(tmp_path / "t.XLSX", **sheets))
    assert (data.X.tolist(), data.feature_names, data.y.tolist()) == (X, ("x", "y"), [0, 0, 1, 1])


def test_selects_sheet_by_name_or_position(tmp_path):
    path = save_workbook(tmp_path / "t.xlsx", old=ROWS, New=ROWS[:3])
    assert any("for 'New', use --sheet" in note for note in load_dataset(path).notes)
    assert [load_dataset(path, FileOptions(sheet=key)).n_rows for key in ("new", 2, "1")] == [2, 2, 4]
    with pytest.raises(KmxError, match="Did you mean 'New'"):
        load_dataset(path, FileOptions(sheet="neww"))


def test_native_workbook_numbers_ignore_decimal_option(tmp_path):
    path = save_workbook(tmp_path / "t.xlsx", data=[["x"], [1.234], ["2,5"], ["1.234,5"]])
    for options in (FileOptions(), FileOptions(decimal="comma")):
        assert load_dataset(path, options).X.ravel().tolist() == [1.234, 2.5, 1234.5]


def test_error_location_includes_sheet_and_row(tmp_path):
    path = save_workbook(tmp_path / "t.xlsx", data=[[], ["x", "y"], [1, 2], [3, "#DIV/0!"], [5, 6]])
    with pytest.raises(KmxError, match="sheet 'data', row 4, column 'y'"):
        load_dataset(path)


def test_parquet_excludes_index_dates_and_categoricals(tmp_path):
    frame = pd.DataFrame(ROWS[1:], columns=ROWS[0], index=[9, 4, 7, 5])
    frame.assign(kind=pd.Categorical(list("1212")), tags=[[1]] * 4, ok=True).to_parquet(tmp_path / "t")
    data = load_dataset(tmp_path / "t")
    assert (data.X.tolist(), data.class_names) == (X, ("a", "b"))
    frame.assign(x=[1, None, 2, 3]).to_parquet(tmp_path / "t")
    with pytest.raises(KmxError, match="row 2, column 'x'"):
        load_dataset(tmp_path / "t")


@pytest.mark.parametrize("array", [np.array(X), np.asfortranarray(X, ">f4"), np.rec.fromrecords(X, names="x,y")])
def test_reads_npy_in_any_memory_layout(tmp_path, array):
    np.save(tmp_path / "t.npy", array)
    data = load_dataset(tmp_path / "t.npy")
    assert data.X.tolist() == X
    assert data.X.flags.c_contiguous


@pytest.mark.parametrize("array", [np.array([{}, 1]), np.zeros((2, 2, 2)), np.zeros((0, 2)), np.array([1j, 2])])
def test_rejects_non_tabular_arrays(tmp_path, array):
    np.save(tmp_path / "t.npy", array)
    with pytest.raises(KmxError):
        load_dataset(tmp_path / "t.npy")


def test_reads_dense_arff(tmp_path):
    path = tmp_path / "t.arff"
    path.write_text(ARFF)
    data = load_dataset(path)
    assert (data.X.tolist(), data.feature_names) == (X[:2], ("petal size", "y"))
    assert data.class_names == ("b", "it's, a")
    path.write_text(ARFF.replace(" 2, south", " ?, south"))
    with pytest.raises(KmxError, match="line 12, column 'y'"):
        load_dataset(path)


def test_reads_gzip_from_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(b"x,y\n1,2\n"))))
    data = load_dataset("-")
    assert (data.X.tolist(), data.source) == ([[1, 2]], "standard input")


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "npy", "csv.gz"])
def test_rejects_truncated_file(tmp_path, suffix):
    path, frame = tmp_path / f"t.{suffix}", pd.DataFrame(X * 9, columns=["x", "y"])
    writers = {"xlsx": frame.to_excel, "parquet": frame.to_parquet, "csv.gz": frame.to_csv}
    writers.get(suffix, lambda path: np.save(path, frame))(path)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(KmxError, match="Cannot"):
        load_dataset(path)


def save_xlsb(path):
    """Write a minimal xlsb file to `path`: a chart sheet, then a worksheet with X under a header."""

    def encode_record(record_type, body=b""):
        code = bytes([record_type]) if record_type < 128 else bytes([record_type & 127 | 128, record_type >> 7])
        return code + bytes([len(body)]) + body

    def encode_text(value):
        return struct.pack("<I", len(value)) + value.encode("utf-16-le")

    def encode_cell(j, value):
        is_text = isinstance(value, str)
        body = encode_text(value) if is_text else struct.pack("<d", value)
        return encode_record(6 if is_text else 5, struct.pack("<II", j, 0) + body)

    parts = {"Chart": "chartsheets/sheet1.bin", "data": "worksheets/sheet1.bin"}
    sheets = b"".join(
        encode_record(156, struct.pack("<II", 0, 1) + encode_text(name) + encode_text(name)) for name in parts
    )
    links = "".join(f'<Relationship Id="{name}" Target="{part}"/>' for name, part in parts.items())
    rows = b"".join(
        encode_record(0, struct.pack("<I", i) + bytes(21))
        + b"".join(encode_cell(j, value) for j, value in enumerate(row))
        for i, row in enumerate([["x", "y"], *X])
    )
    size = encode_record(148, struct.pack("<4I", 0, len(X), 0, 1))
    with zipfile.ZipFile(path, "w") as workbook:
        main = '<Relationship Id="a" Target="xl/workbook.bin" Type="http://schemas.openxmlformats.org/'
        main += 'officeDocument/2006/relationships/officeDocument"/>'
        workbook.writestr("_rels/.rels", f"<Relationships>{main}</Relationships>")
        workbook.writestr(
            "xl/workbook.bin",
            encode_record(131) + encode_record(143) + sheets + encode_record(144) + encode_record(132),
        )
        workbook.writestr("xl/_rels/workbook.bin.rels", f"<Relationships>{links}</Relationships>")
        workbook.writestr("xl/chartsheets/sheet1.bin", encode_record(129) + encode_record(130))
        workbook.writestr(
            "xl/worksheets/sheet1.bin",
            encode_record(129) + size + encode_record(145) + rows + encode_record(146) + encode_record(130),
        )
    return path


def test_reads_xls_xlsb_and_ods(tmp_path, cases):
    assert load_dataset(cases / "files" / "plain.xls").X.tolist() == X
    assert load_dataset(cases / "files" / "plain.ods").X.shape == (30, 2)
    path = save_xlsb(tmp_path / "t.xlsb")
    assert load_dataset(path).X.tolist() == X
    with pytest.raises(KmxError, match="'Chart' has no cells"):
        load_dataset(path, FileOptions(sheet="chart"))


def save_mat_7_3(path, **arrays):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            if scipy.sparse.issparse(array):
                group, array = file.create_group(name), array.tocsc()
                group.attrs["MATLAB_sparse"] = array.shape[0]
                group.update(data=array.data, ir=array.indices.astype("u8"), jc=array.indptr.astype("u8"))
            else:
                file.create_dataset(name, data=np.atleast_2d(array).T, compression="gzip")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


WRITERS = {
    "npz": np.savez_compressed,
    "mat": lambda path, **arrays: scipy.io.savemat(path, arrays, do_compression=True),
    "7.3.mat": save_mat_7_3,
}
Y = [1, 1, 2, 2]


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize(
    "arrays",
    [
        {"fea": X, "gnd": np.c_[Y]},
        {"X": np.transpose(X), "Y": Y, "k": 2},
        {"points": X, "kinds": Y},
        {"data": X, "W": np.eye(4), "order": [3, 1, 2, 4], "labels": Y},
    ],
    ids=["columns", "transposed", "any names", "with others"],
)
def test_named_arrays_give_features_and_classes(tmp_path, suffix, arrays):
    WRITERS[suffix](path := tmp_path / f"t.{suffix}", **arrays)
    data = load_dataset(path)
    assert (data.X.tolist(), data.y.tolist(), data.class_names) == (X, [0, 0, 1, 1], ("1", "2"))


@pytest.mark.parametrize("suffix", WRITERS)
def test_multiple_matrices_require_sheet_option(tmp_path, suffix):
    WRITERS[suffix](path := tmp_path / f"t.{suffix}", a=X, b=np.eye(3))
    with pytest.raises(KmxError, match=r"several arrays.*--sheet a"):
        load_dataset(path)
    assert load_dataset(path, FileOptions(sheet="a")).X.tolist() == X


def test_reads_matlab_struct_and_cell_array(tmp_path):
    names = np.array(["oak", "oak", "elm", "elm"], object)
    scipy.io.savemat(path := tmp_path / "t.mat", {"set": {"X": np.array(X), "y": names}})
    data = load_dataset(path)
    assert (data.X.tolist(), data.class_names) == (X, ("elm", "oak"))
    views = np.empty(2, object)
    views[:] = np.eye(4, 3), np.array(X)
    scipy.io.savemat(path, {"X": views, "y": Y})
    assert load_dataset(path, FileOptions(sheet="X{2}")).X.tolist() == X


@pytest.mark.parametrize("suffix", WRITERS)
def test_densifies_sparse_matrix_within_size_limit(tmp_path, suffix):
    save = (lambda path, X: scipy.sparse.save_npz(path, X)) if suffix == "npz" else WRITERS[suffix]
    save(path := tmp_path / f"t.{suffix}", X=scipy.sparse.csc_array(X))
    assert load_dataset(path).X.tolist() == X
    save(path, X=scipy.sparse.csc_array(([1.0], ([5], [5])), (10**7, 1000)))
    with pytest.raises(KmxError, match="exceeds the size limit"):
        load_dataset(path)


def test_reads_arff_with_comments_weights_and_mixed_quotes(tmp_path):
    head = "@relation r\n@attribute a real % size\n@attribute d date 'yyyyMMdd'\n"
    head += "@attribute class {Rosa, rosa, '5% off', \"it's\"}\n@data\n"
    rows = "1.5,1234,Rosa % checked\n2,1235,rosa,{5}\n3,1236,'5% off'\n4,1237,\"it's\"\n"
    (path := tmp_path / "t.arff").write_text(head + rows)
    data = load_dataset(path)
    assert (data.X.ravel().tolist(), data.class_names) == ([1.5, 2, 3, 4], ("5% off", "Rosa", "it's", "rosa"))


def test_reads_sparse_arff(tmp_path):
    head = "@relation r\n@attribute\tx integer\n@attribute y real\n@attribute class {a,'b c'}\n@data\n"
    rows = "{0 0.125}\n{0 1.125, 1 2}, {3}\n% next\n{0 2.125,1 4,2 'b c'} % ok\n{0 3.125, 1 6, 2 'b c'}\n"
    (path := tmp_path / "t.arff").write_text(head + rows)
    data = load_dataset(path)
    assert (data.X.tolist(), data.y.tolist(), data.class_names) == (X, [0, 0, 1, 1], ("a", "b c"))
    for invalid_pair in ("1 four", "7 4"):
        path.write_text(head + rows.replace("1 4", invalid_pair))
        with pytest.raises(KmxError, match="line 9"):
            load_dataset(path)
    path.write_text(head + rows.replace("1 4", "1 ?"))
    with pytest.raises(KmxError, match="row 3, column 'y'"):
        load_dataset(path)


def test_distinguishes_libsvm_from_times_of_day(tmp_path):
    (path := tmp_path / "t").write_text("-1 1:0.125\n-1 1:1.125 2:2\n+1 1:2.125 2:4 # ok\n+1 1:3.125 2:6\n")
    data = load_dataset(path)
    assert (data.X.tolist(), data.class_names) == (X, ("-1", "1"))
    path.write_text("1.5 10:30\n2.5 11:45\n")
    assert load_dataset(path).X.tolist() == [[1.5, 630], [2.5, 705]]


def test_array_is_not_copied_per_column(tmp_path):
    array = np.random.RandomState(0).rand(4000, 100).astype(np.float32)
    np.save(path := tmp_path / "t.npy", array)
    tracemalloc.start()
    data = load_dataset(path, mixed=True)
    allocated_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert np.array_equal(data.X, array)
    assert allocated_bytes < 2.5 * array.nbytes


def make_parquet_writer(values, **options):
    return lambda path: pq.write_table(pa.table({"x": values}), path, **options)


OVERSIZED_FILE_WRITERS = {
    "gz": lambda path: path.write_bytes(gzip.compress(b"1\n" * 100_000)),
    "xlsx": lambda path: save_workbook(path, data=[["a" * 30_000 + str(i)] for i in range(5)]),
    **{
        suffix: lambda path, save=save: save(path, X=np.zeros((200, 200)))
        for suffix, save in WRITERS.items()
        if "7.3" not in suffix
    },
    "numbers.parquet": make_parquet_writer(np.zeros(50_000)),
    "repeats.parquet": make_parquet_writer(["a" * 1000] * 500),
    "lists.parquet": make_parquet_writer([[{"text": "a" * 1000}]] * 500),
    "prefixes.parquet": make_parquet_writer(
        ["a" * 1000] * 500, use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY"
    ),
    "arff": lambda path: path.write_text("@relation r\n" + "@attribute a real\n" * 200 + "@data\n" + "{}\n" * 200),
    "libsvm": lambda path: path.write_text("1 90000:0.5\n0 1:0.5\n"),
}


@pytest.mark.parametrize("suffix", OVERSIZED_FILE_WRITERS)
def test_size_limit_applies_to_uncompressed_data(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(limits, "MAX_BYTES", 100_000)
    OVERSIZED_FILE_WRITERS[suffix](path := tmp_path / f"t.{suffix}")
    assert path.stat().st_size < 50_000
    with pytest.raises(KmxError, match="exceeds the size limit"):
        load_dataset(path)


LABEL_FILE_WRITERS = {
    "y.npy": lambda path: np.save(path, Y),
    "one-hot.npy": lambda path: np.save(path, np.eye(2)[[0, 0, 1, 1]]),
    "y.mat": lambda path: scipy.io.savemat(path, {"gnd": np.c_[Y]}),
    "both.npz": lambda path: np.savez(path, X=X, y=Y),
    "y.parquet": lambda path: pd.DataFrame({"kind": Y}, index=[9, 4, 7, 5]).to_parquet(path),
    "savetxt.txt": lambda path: np.savetxt(path, Y),
    "header.csv": lambda path: path.write_text("0\n1\n1\n2\n2\n"),
    "indexed.csv": lambda path: path.write_text(",kind\n0,a\n1,a\n2,b\n3,b\n"),
    "one-line.txt": lambda path: path.write_text("1 1 2 2\n"),
    "names.txt": lambda path: path.write_text("Iris setosa\nIris setosa\nMean\nMean\n"),
}


@pytest.mark.parametrize("name", LABEL_FILE_WRITERS)
def test_loads_label_file(tmp_path, name):
    LABEL_FILE_WRITERS[name](path := tmp_path / name)
    y, names, _ = load_labels(path, 4)
    assert (y.tolist(), len(names)) == ([0, 0, 1, 1], 2)
    with pytest.raises(KmxError, match="but the data has 7"):
        load_labels(path, 7)


def test_label_file_stays_aligned_with_dropped_rows(tmp_path):
    (tmp_path / "x.csv").write_text("x,y\n1.5,2\n3,\n5,6\n7,8\n")
    np.savetxt(tmp_path / "y.txt", [1, 2, -1, 3])
    data = load_dataset(tmp_path / "x.csv", FileOptions(missing="drop", noise_label=-1), labels_file=tmp_path / "y.txt")
    assert (data.y.tolist(), data.class_names) == ([0, -1, 1], ("1", "3"))


def test_source_dtype_is_float32_only_if_all_features_are():
    array = np.random.RandomState(0).rand(5, 3).astype(np.float32)
    frame = pd.DataFrame(array, columns=["a", "b", "c"]).assign(label=list("ppqqq"))
    for source in (array, scipy.sparse.csr_array(array), frame, pd.DataFrame({"embedding": list(array)})):
        dataset = read_file(source).dataset
        assert (dataset.source_dtype, dataset.X.dtype) == (np.float32, np.float64)
    for source in (array.astype(float), frame.astype({"c": float})):
        assert read_file(source).dataset.source_dtype == np.float64


def test_unreadable_path_is_reported_in_path_field(tmp_path):
    for path in (tmp_path, tmp_path / "absent.csv"):
        with pytest.raises(KmxError, match="Cannot read") as raised:
            load_dataset(path)
        assert raised.value.path == path
        assert str(path.parent) not in raised.value.format_message(redact_path=True)


def test_size_limit_applies_to_version_7_3(tmp_path):
    save_mat_7_3(path := tmp_path / "t.mat")
    with h5py.File(path, "r+") as file:
        file.create_dataset("X", (10**5, 10**5), float, chunks=True)
    with pytest.raises(KmxError, match="exceeds the size limit"):
        load_dataset(path)
