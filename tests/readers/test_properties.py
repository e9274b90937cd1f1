"""Property tests: no input raises an unexpected exception or is misparsed. KMX_FUZZ_EXAMPLES sets the example count."""

import csv
import io
import os
from collections import Counter
from functools import partial
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kmx.errors import KmxError
from kmx.readers import FileOptions, delimited, load_dataset, read_file
from kmx.readers.dialect import Dialect
from kmx.readers.matrices import load_edges, load_matrix

FUZZ_SETTINGS = settings(
    max_examples=int(os.environ.get("KMX_FUZZ_EXAMPLES", 150)), derandomize=True, deadline=None, database=None
)
CELL_TOKENS = [*"#-.%$e\0\\{", "1", "23", "456", "0", "1.5", "1,234", "x", "id", "label", "NA", "Total", "kg", "é"]
CELL_TOKENS += ["２", "1e999", "-inf", "2024-01-31", "\u00a0", "\ufeff", "```"]
TOKENS = [*",,,;;\t |\"'\n\n\n\r", "sep=;\n", *CELL_TOKENS]
ARFF_HEADER = "@relation r\n@attribute x real\n@attribute y real\n@data\n"
RANDOM_CELLS = st.lists(st.sampled_from(CELL_TOKENS), max_size=2).map("".join)
RANDOM_TEXT = st.one_of(
    st.lists(st.sampled_from(TOKENS), max_size=40).map("".join),
    st.lists(st.lists(RANDOM_CELLS, min_size=1, max_size=4).map(";".join), max_size=8).map("\n".join),
)
RANDOM_CONTENT = st.one_of(
    st.binary(max_size=40),
    st.tuples(st.sampled_from(["", "", "", ARFF_HEADER]), RANDOM_TEXT).map("".join).map(str.encode),
)
COLUMN_KEYS = st.none() | st.sampled_from([1, 2, -1, "x", "none", "1,2"])
MISSING_POLICIES = st.sampled_from([None, "stop", "drop", "mean"])
RANDOM_OPTIONS = st.just(FileOptions()) | st.builds(
    FileOptions,
    label=COLUMN_KEYS,
    id=COLUMN_KEYS,
    features=COLUMN_KEYS,
    missing=MISSING_POLICIES,
    header=st.none() | st.integers(0, 3),
    delimiter=st.sampled_from([None, ",", "space", "\\"]),
    decimal=st.sampled_from([None, ".", ","]),
)
COMPATIBLE_OPTIONS = st.builds(
    FileOptions,
    label=st.sampled_from([None, None, "none", -1]),
    id=st.sampled_from([None, None, "none", 1]),
    missing=MISSING_POLICIES | st.sampled_from(["drop", "mean"]),
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "t.csv"


def draw_corrupted_file(draw, rows, corruption_counts):
    """Replace one of `corruption_counts` cells of `rows` with random tokens; return the rows as delimited bytes."""
    for _ in range(draw(st.sampled_from(corruption_counts))):
        row = rows[draw(st.integers(0, len(rows) - 1))]
        row[draw(st.integers(0, len(row) - 1))] = draw(st.sampled_from(["", "NA"]) | RANDOM_CELLS)
    delimiter = draw(st.sampled_from(",;\t"))
    return "\n".join(delimiter.join(row) for row in rows).encode()


@st.composite
def generate_corrupted_table(draw):
    numbers = st.sampled_from(["1", "23", "456", "0", "1.5", "-7.25", "2e3"])
    row = st.tuples(st.sampled_from(["Ann", "Bob", "7"]), numbers, numbers, numbers, st.sampled_from("pq")).map(list)
    header = [["name", "x", "y", "z", draw(st.sampled_from(["label", "site"]))]] * draw(st.booleans())
    return draw_corrupted_file(draw, header + draw(st.lists(row, min_size=3, max_size=8)), [0, 1, 2])


@st.composite
def generate_corrupted_distances(draw, is_edge_list):
    points = draw(st.lists(st.integers(0, 50), min_size=3, max_size=6))
    items = range(len(points))
    distances = [[str(abs(a - b) * 1.5) for b in points] for a in points]
    rows = [[f"p{i}", f"p{j}", distances[i][j]] for i in items for j in items[:i]] if is_edge_list else distances
    # A distance may not be missing, so nearly every corrupted file is rejected.
    return draw_corrupted_file(draw, rows, [0, 0, 0, 0, 1])


def assert_valid_file(path, options, mixed):
    """Read `path` and assert the invariants of the result; a rejected file raises KmxError."""
    file = read_file(path, options, mixed)
    dataset = file.dataset
    assert dataset.X.size
    assert np.isfinite(dataset.X).all() or options.missing == "mean" or (mixed and not options.missing)
    assert np.isfinite(dataset.X).any(axis=0).all()
    assert dataset.y is None or len(dataset.y) == dataset.n_rows
    assert file.read_excluded_columns().n_rows == len(file.get_row_names(range(dataset.n_rows))) == dataset.n_rows


def assert_valid_similarities(path, options, load_distances):
    """Load `path` with `load_distances` and assert the invariants of the result; a rejected file raises KmxError."""
    X = load_distances(path, "distances", options=options).X
    values = X if isinstance(X, np.ndarray) else X.data
    assert X.shape[0] == X.shape[1]
    assert (values <= 0).all()


ASSERTIONS = {
    "numeric": partial(assert_valid_file, mixed=False),
    "mixed": partial(assert_valid_file, mixed=True),
    "matrix": partial(assert_valid_similarities, load_distances=load_matrix),
    "edges": partial(assert_valid_similarities, load_distances=partial(load_edges, symmetric=True)),
}


def run_assertions(reader, path, options):
    """Return "accepted" if the result of `reader` for `path` is valid, or "rejected" for a complete error."""
    try:
        ASSERTIONS[reader](path, options)
    except KmxError as error:
        assert error.problem and error.remedy
        assert error.location.startswith(path.name)
        return "rejected"
    return "accepted"


@pytest.mark.parametrize(
    ("reader", "contents", "file_options"),
    [
        ("numeric", generate_corrupted_table(), COMPATIBLE_OPTIONS),
        ("mixed", generate_corrupted_table(), COMPATIBLE_OPTIONS),
        ("matrix", generate_corrupted_distances(is_edge_list=False), st.just(FileOptions())),
        ("edges", generate_corrupted_distances(is_edge_list=True), st.just(FileOptions())),
    ],
    ids=list(ASSERTIONS),
)
def test_most_corrupted_files_yield_valid_dataset(path, reader, contents, file_options):
    outcomes = Counter()

    @FUZZ_SETTINGS
    @given(contents, file_options)
    def check_example(content, options):
        path.write_bytes(content)
        outcomes[run_assertions(reader, path, options)] += 1

    check_example()
    # A rejected file skips the assertions on the data set, so rejections must stay a minority.
    assert outcomes["accepted"] > outcomes["rejected"] > 0, outcomes


@FUZZ_SETTINGS
@given(RANDOM_CONTENT, RANDOM_OPTIONS)
def test_random_bytes_yield_valid_dataset_or_complete_error(path, content, options):
    path.write_bytes(content)
    for reader in ASSERTIONS:
        run_assertions(reader, path, options)


@st.composite
def generate_valid_table(draw):
    """Draw a matrix and the bytes of a file that contains it among text columns, titles and blank lines."""
    delimiter, separator = draw(st.sampled_from([",.", ";.", ";,", "\t.", "\t,", "|.", " .", " ,", ",,"]))
    n_rows, n_columns = draw(st.integers(2, 5)), draw(st.integers(1, 4))
    has_header, grouping = draw(st.booleans()), draw(st.sampled_from(["", "", "\u00a0", ".,"[separator == "."]]))
    columns = []
    for _ in range(n_columns):
        decimals, bound = draw(st.integers(0, 4)), draw(st.sampled_from([9, 999, 10**7]))
        numbers = draw(st.lists(st.integers(-bound, bound), min_size=n_rows, max_size=n_rows))
        columns.append([f"{number / 10**decimals:_.{decimals}f}" for number in numbers])
    X = [list(map(float, row)) for row in zip(*columns, strict=True)]
    rows = [[text.replace(".", separator).replace("_", grouping) for text in row] for row in zip(*columns, strict=True)]
    header = ["width", "mass (g)", "p, q", "größe"][:n_columns]
    if draw(st.booleans()):
        index = draw(st.integers(0, n_columns))
        header.insert(index, "site")
        for row in rows:
            row.insert(index, draw(st.sampled_from(["north", "a, b", "c; d", 'the "x"', "room 12", "e\nf", "p|q"])))
    stream = io.StringIO()
    stream.write(draw(st.sampled_from(["", "", "Field report\n\n", "# Exported 2024-01-31\n"])))
    quoting = draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    line_ending = draw(st.sampled_from(["\n", "\r\n"]))
    writer = csv.writer(stream, delimiter=delimiter, quoting=quoting, lineterminator=line_ending)
    for row in [header] * has_header + rows:
        writer.writerow(row)
        stream.write(draw(st.sampled_from(["", "", "\n"])))
    content = stream.getvalue().encode(draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"])))
    return X, content, has_header and not grouping, delimiter, separator


@FUZZ_SETTINGS
@given(generate_valid_table())
def test_table_round_trips_with_explicit_dialect(path, table):
    X, content, _, delimiter, separator = table
    path.write_bytes(content)
    dataset = load_dataset(path, FileOptions(delimiter=delimiter, decimal=separator))
    assert dataset.X.tolist() == X or any("--header 0" in note for note in dataset.notes)


@FUZZ_SETTINGS
@given(generate_valid_table().filter(lambda table: table[2]))
def test_table_with_header_round_trips_or_reports_ambiguity(path, table):
    X, content, *_ = table
    path.write_bytes(content)
    try:
        dataset = load_dataset(path)
    except KmxError as error:
        assert "can mean" in str(error)
    else:
        assert dataset.X.tolist() == X or any(", read " in note or "one column" in note for note in dataset.notes)


def test_detects_space_delimiter_with_decimal_commas_and_quoted_comma(path):
    path.write_text('Field report\n\nwidth "mass (g)" "p, q"\n0 0 0,0\n0 0 0,0\n')
    assert load_dataset(path).X.shape == (2, 3)


@FUZZ_SETTINGS
@given(
    st.lists(st.sampled_from(["1,2\n", "a,b\n", '"c,d",3\n', *'",\n x']), max_size=30).map("".join),
    st.integers(1, 9),
)
def test_arrow_and_csv_parsers_agree(text, size):
    def parse_rows(head_bytes):
        with mock.patch.multiple(delimited, _HEAD_BYTES=head_bytes):
            try:
                grid = delimited.split_cells(text.encode(), Dialect(","), "t")
            except KmxError as error:
                return str(error)
        rows = zip(grid.lines.tolist(), grid.get_rows(np.arange(len(grid.lines))), strict=True)
        return [(line, row) for line, row in rows if any(row)]

    assert parse_rows(size) == parse_rows(10_000)
