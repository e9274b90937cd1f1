import numpy as np
import pytest

from kmx.errors import KmxError
from kmx.readers import FileOptions
from kmx.readers.matrices import load_edges, load_matrix


@pytest.fixture
def write_csv(tmp_path):
    def write_csv(text):
        (tmp_path / "m.csv").write_text(text)
        return tmp_path / "m.csv"

    return write_csv


def test_reads_headerless_similarity_matrix(cases):
    data = load_matrix(cases / "ap_similarity.csv", "similarities")
    x = np.array([0, 1, 3, 20, 22, 23])
    assert data.pairwise
    assert np.array_equal(data.X, -((x[:, None] - x) ** 2))


@pytest.mark.parametrize(
    "text",
    [
        "0,1,2\n1,0,5\n2,5,0\n",
        ",1,2\n1,,5\n2,5,\n",
        "a,b,c\n0,1,2\n1,0,5\n2,5,0\n",
        "a b c\na 0 1 2\nb 1 0 5\nc 2 5 0\n",
        ";a;b;c\na;0;1,0;2\nb;1,0;0;5\nc;2;5;0\n",
        ",c,a,b\na,2,0,1\nb,5,1,0\nc,0,2,5\n",
        ",0,1,2\n0,0,1,2\n1,1,0,5\n2,2,5,0\n",
        ",17,4,90\n17,0,1,2\n4,1,0,5\n90,2,5,0\n",
    ],
)
def test_matrix_layouts_yield_same_distances(write_csv, text):
    assert load_matrix(write_csv(text), "distances").X.tolist() == [[0, -1, -2], [-1, 0, -5], [-2, -5, 0]]


def test_consecutive_first_row_is_not_header(write_csv):
    distances = np.abs(np.arange(5)[:, None] - np.arange(5))
    text = "\n".join(",".join(map(str, row)) for row in distances)
    assert np.array_equal(load_matrix(write_csv(text), "distances").X, -distances)


def test_reads_infinity_as_absent_edge_and_keeps_labels(write_csv):
    data = load_matrix(write_csv("a,b,kind\n0,Inf,p\n3,0,q\n"), "distances", FileOptions(label="kind"))
    assert (data.X.tolist(), data.class_names) == ([[0, -np.inf], [-3, 0]], ("p", "q"))
    assert load_matrix(write_csv("0,-inf\n-3,0\n"), "similarities").X.tolist() == [[0, -np.inf], [-3, 0]]


@pytest.mark.parametrize(
    ("text", "kind", "message"),
    [
        ("0,-1\n-1,0\n", "distances", "line 1, column 2: A distance must be non-negative; got -1"),
        ("1,0.2\n0.2,1\n", "distances", "holds: similarities"),
        ("0,7\n7,0\n", "similarities", "holds: distances"),
        ("0,7,2\n7,0,5\n", "distances", "2 rows and 3 columns"),
        ("0,,\n7,0,\n2,5,0\n", "distances", "line 1, column 2"),
        ("0,inf\n-3,0\n", "similarities", "'inf' is not a number"),
    ],
)
def test_rejects_invalid_matrix(write_csv, text, kind, message):
    with pytest.raises(KmxError, match=message):
        load_matrix(write_csv(text), kind)


def test_edge_list_stores_only_listed_pairs(cases):
    matrix = load_edges(cases / "ap_sparse_edges.csv", "similarities").X
    assert (matrix.format, matrix.shape, matrix.nnz, matrix[3, 5]) == ("csr", (6, 6), 12, -9)


@pytest.mark.parametrize("items", [(0, 1, 2), (1, 2, 3), ("007", 50, 10**12), ("Ann", "Bob", "NA")])
def test_symmetric_mirrors_edges_and_keeps_explicit_zeros(write_csv, items):
    text = "from,to,km\n{0},{1},0\n{2},{1},4\n{1},{2},4\n{0},{2},inf\n".format(*items)
    matrix = load_edges(write_csv(text), "distances", symmetric=True).X
    assert matrix.nnz == 4
    assert matrix.toarray().tolist() == [[0, 0, 0], [0, 0, -4], [0, -4, 0]]


@pytest.mark.parametrize(
    ("text", "symmetric", "message"),
    [
        ("0,1,5\n1,0,6\n", True, "line 2: This pair has another value on line 1"),
        ("0,1,5\n1,0,5\n0,1,6\n", False, "line 3: This pair has another value on line 1"),
        ("0,1,5\n1,2,6\n", False, "symmetric: true"),
        ("0,1,-5\n", True, "A distance must be non-negative; got -5"),
        ("0,1\n1,2\n", True, "3 columns"),
        ("0.5,1,2\n0.25,2,3\n", True, "order item, item, value"),
        ("a,b,5\nb,,6\n", True, "line 2, column 2"),
    ],
)
def test_rejects_invalid_edge_list(write_csv, text, symmetric, message):
    with pytest.raises(KmxError, match=message):
        load_edges(write_csv(text), "distances", symmetric)
