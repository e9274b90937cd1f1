"""Each variant of a delimited file yields the clean file's data set, or an error that names the cause."""

import re

import numpy as np
import pytest

from kmx.errors import KmxError
from kmx.readers import FileOptions, load_dataset

CLEAN = "name,größe,weight,label\nAnn,1.5,1200.5,a\nBob,2.25,980,a\nCy,-3,15000.25,b\nDi,0.125,7,b\n"
X = [[1.5, 1200.5], [2.25, 980], [-3, 15000.25], [0.125, 7]]
HEADER, BODY = CLEAN.split("\n", 1)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def load_csv(tmp_path):
    def load_csv(content, **options):
        path = tmp_path / "t.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_dataset(path, FileOptions(**options))

    return load_csv


EQUIVALENT_FILES = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "Windows": GERMAN.replace("\n", "\r\n").encode("cp1252"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "no final line end": CLEAN.strip(),
    "pipes": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", "   ").replace("\n", " \n  "),
    "spaces and tabs": CLEAN.replace(",", " \t"),
    "spaces and decimal commas": GERMAN.replace(";", " "),
    "padded cells": CLEAN.replace(",", " , ").replace("\n", "\u00a0\n"),
    "all quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "quotes after spaces": re.sub(r"[^,\n]+", r' "\g<0>"', CLEAN.replace("Ann", "Ann_B")).replace("_", ",")[1:],
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "thousands commas": CLEAN.replace("1200.5", '"1,200.5"').replace("15000.25", '"15,000.25"'),
    "thousands points": GERMAN.replace("1200", "1.200").replace("15000", "15.000"),
    "thousands spaces": GERMAN.replace("1200", "1\u00a0200").replace("15000", "15\u202f000"),
    "typographic numbers": CLEAN.replace("-3", "−３").replace("980", "+9.8E2"),
    "units in cells": re.sub(r"(\d),([ab])\n", r"\1 kg,\2\n", CLEAN),
    "currency": re.sub(r"([\d.]+),([ab])\n", r"$\1,\2\n", CLEAN),
    "separator hint": f"sep=;\n{GERMAN}",
    "title": f"Field report, 2024\n\n{CLEAN}",
    "padded title": f"Field report,,,\n,,,\n{CLEAN}",
    "title over spaces": f"A report on the north field\n{CLEAN.replace(',', ' ')}",
    "export details": f"# Exported 2024-01-31\nOperator,Ann\nSamples,4\n\n{CLEAN}",
    "NumPy's header": f"# made today\n# {CLEAN.replace(',', ' ')}",
    "R's row names": CLEAN.removeprefix("name,"),
    "group names": f"Who,Measured,,\n{CLEAN}",
    "units row": f"{HEADER}\n,cm,(g),\n{BODY}",
    "no units": f"{HEADER}\n-,-,-,-\n{BODY}",
    "joined files": CLEAN.replace("Cy", f"\ufeff{HEADER}\nCy"),
    "header and units on each page": f"{HEADER}\n{BODY.replace('Cy', HEADER + chr(10) + 'Cy')}".replace(
        "label\n", "label\n,cm,g,\n"
    ),
    "empty rows": CLEAN.replace("a\nCy", "a\n\n   \n,,,\nCy") + ",,,\n\n",
    "empty columns": re.sub(r"(?m)^.+$", r",\g<0>,,", CLEAN),
    "comment between rows": CLEAN.replace("Cy", "# second day, after rain\nCy"),
    "totals": f"{CLEAN}Total,0.875,17187.75,\nMax,2.25,15000.25,\n",
    "footnotes": f"{CLEAN}\nSource: the field office\n* weighed twice, by hand\n",
    "line break in a cell": CLEAN.replace("Ann", '"Ann\nSmith, Jr"'),
    "optional last cell": CLEAN.replace("label", "label,remark").replace("980,a", "980,a,damp"),
    "Markdown": "```\n"
    + re.sub(r"(?m)^.+$", r"| \g<0> |", f"{HEADER}\n---,---,---,---\n{BODY}").replace(",", " | ")
    + "```",
}


@pytest.mark.parametrize("variant", EQUIVALENT_FILES)
def test_equivalent_files_yield_same_dataset(load_csv, variant):
    data = load_csv(EQUIVALENT_FILES[variant])
    assert data.X.tolist() == X
    assert data.feature_names == ("größe", "weight")
    assert (data.class_names, data.y.tolist()) == (("a", "b"), [0, 0, 1, 1])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,2\n3,4\n", [[1, 2], [3, 4]]),
        ("1,2,3\n4,5,6\n", [[1, 2, 3], [4, 5, 6]]),
        ("1\t2\t3\n4\t\t5\t6\n7\t8\t9\n", [[1, 2, 3], [4, 5, 6], [7, 8, 9]]),
        ("0,002 0,069\n0,003 -0,262\n", [[0.002, 0.069], [0.003, -0.262]]),
        ("x label\n1.5 a\n2.5 b\n", [[1.5], [2.5]]),
        ("price\n1,5 €\n2 €\n", [[1.5], [2]]),
        ("1 100\n2 200\n", [[1, 100], [2, 200]]),
        ("x,site\n0,north\n1,south\n", [[0], [1]]),
        ("Field report\n\n1 5 2\n2 7 1\n", [[1, 5, 2], [2, 7, 1]]),
        ("Heights, spring\nx,y\n1,2\n3,4\n", [[1, 2], [3, 4]]),
        ("# data\n% of 3 sites\n1 2\n3 4\n", [[1, 2], [3, 4]]),
        ("x;price\n1;1,5 €\n2;1.200,00 €\n", [[1, 1.5], [2, 1200]]),
        ("100,200\n300,400\n", [[100, 200], [300, 400]]),
        ("1,5;2,5\n3,5;4,5\n", [[1.5, 2.5], [3.5, 4.5]]),
        ("x;y\n1,125;2,250\n3,375;4,500\n", [[1.125, 2.25], [3.375, 4.5]]),
        ("x\n1,5\n2\n", [[1.5], [2]]),
        ("Heights\n\ncm\n1.5\n2\n", [[1.5], [2]]),
        ("My points\n1.5 2\n3 4\n", [[1.5, 2], [3, 4]]),
        ("0,1\n0.5,2.5\n1.5,3.5\n", [[0.5, 2.5], [1.5, 3.5]]),
        (",0,1\n0,5,6\n1,7,9\n", [[5, 6], [7, 9]]),
        ("land,2019,2020\nChad,5,6\nPeru,7,9\n", [[5, 6], [7, 9]]),
        ("sample,400,410.5\ns1,5,6\ns2,7,9\n", [[5, 6], [7, 9]]),
        ("land,2019,2021,2022\nChad,1,2,3\nPeru,7.5,9,8\n", [[1, 2, 3], [7.5, 9, 8]]),
        ("land,2020,2015\nChad,5,6\nPeru,7,9\n", [[5, 6], [7, 9]]),
        ("Ann,1950,2010\nBob,1880,1955\n", [[1950, 2010], [1880, 1955]]),
        ("x;y\n1.125;950\n2.250;0.123\n", [[1.125, 950], [2.25, 0.123]]),
        ("x\ty\n950\t1\n1.125\t2.5\n", [[950, 1], [1.125, 2.5]]),
        ("x,y\n950,1\n1.125,2\n", [[950, 1], [1.125, 2]]),
        ("x,y\n19.1%,1\n0,2\n-150 %,4\n", [[0.191, 1], [0, 2], [-1.5, 4]]),
        ("x;y\n19,1%;1\n5%;2\n", [[0.191, 1], [0.05, 2]]),
        ('x,y\n" $(1,974.85)",1\n($2.50),2\n $-   ,4\n$3.00,1\n', [[-1974.85, 1], [-2.5, 2], [0, 4], [3, 1]]),
        ("x,y\n(974),(5%)\n12,7%\n3,(1)%\n", [[-974, -0.05], [12, 0.07], [3, -0.01]]),
        ('x,y\n(12.50),1\n"(1,234.50)",2\n(7),4\n', [[-12.5, 1], [-1234.5, 2], [-7, 4]]),
        ("x;y\n(12,50);(5%)\n(3,25);(7%)\n", [[-12.5, -0.05], [-3.25, -0.07]]),
        ("x;y\n(1.200,50 €);1\n3,00 €;2\n", [[-1200.5, 1], [3, 2]]),
        ("x,y\n1.50-,1\n3-,2\n4.25,4\n", [[-1.5, 1], [-3, 2], [4.25, 4]]),
        ("(1),(2)\n5,6\n7,9\n", [[5, 6], [7, 9]]),
        ("Chad,5,6\nPeru,7,9\n", [[5, 6], [7, 9]]),
        ("who,x\nAnn,1\nBob,5\nMax,2\n", [[1], [5], [2]]),
        ("x,grade\n1,average\n5,good\n2,average\n", [[1], [5], [2]]),
        ("colour,x\n#f00,1\n#0f0,5\n", [[1], [5]]),
        ('x,y\n0.5,"1,234"\n0.25,987\n', [[0.5, 1234], [0.25, 987]]),
        ("x,y\n" + "1,3\n2,5\n" * 3 + "9,24\n", [[1, 3], [2, 5]] * 3),
    ],
)
def test_parses_small_ambiguous_files(load_csv, text, expected):
    assert load_csv(text).X.tolist() == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (",,\n,,\n", "no rows"),
        (f"{HEADER}\n", "column names but no rows"),
        (
            'x,y\n1,"1,234"\n2,"5,678"\n',
            r"line 2, column 'y': '1,234' can mean 1234 or 1\.234.*--decimal point",
        ),
        (
            "x;y\n1,5;1.234\n2,5;987\n",
            r"line 2, column 'y': '1\.234' can mean 1234 or 1\.234.*--decimal comma",
        ),
        ("x;y\n1;1.5\n2;2,5\n3;3.5\n", "line 3, column 'y': '2,5' does not have the column's decimal separator"),
        ("x,y\n1,5,2,5\n3,5,4,5\n", "line 2: This line has 4 cells, but the header has 2"),
        ("x,y\n1,2\n3,4,5\n6,7\n", "line 3: This line has 3 cells"),
        ("1,2\n3,4,5\n6,7\n", "line 2: This line has more cells than most"),
        ("x,y\n,13072\n156.681,20000\n", "line 2, column 'x': The cell is blank"),
        ("x,y,class\n1,2,0\n3,1\n5,6,1\n", "line 3, column 'class': This line has only 2 cells; expected 3"),
        ("petal length width\n1 2\n3 4\n", "header has 3 names"),
        (CLEAN.replace("Bob", '"Bob'), "line 3: A quote"),
        (CLEAN.replace("Bob", '"Bob').replace("Di", '"Di'), "line 3: A quote"),
        ('x,y,site\n1,2,north\n3,4,"\n5,6,"\n7,8,south\n', "line 3: A quote"),
        ("x,y\n1 kg,2\n500 g,4\n2 kg,5\n", "line 3, column 'x': '500 g' is not in the column's most common unit"),
        ("x,y\n1,2\n3,4\ny,x\n5,6\n7,8\n", "line 4, column 'x': 'y' is not a number"),
        ("Ort;n\nA;950\nB;1.020\n", r"line 3, column 'n': '1\.020' can mean 1020 or 1\.020.*--decimal comma"),
        ("Ort\tn\nA\t950\nB\t1.020\n", r"line 3, column 'n': '1\.020' can mean"),
        ("Ort;n\n" + "A;950\n" * 2000 + "B;1.020\n", r"line 2002, column 'n': '1\.020' can mean"),
        ("town;n\nA;950\nB;1,020\n", "line 3, column 'n': '1,020' can mean.*--decimal point"),
        ("x,y\n10K,1\n1.2M,2\n11K,4\n", r"line 3, column 'x': '1\.2M' is not in the column's most common unit"),
        ("x,y\n$10K,1\n$2M,2\n$11K,4\n", r"line 3, column 'x': '\$2M' is not in"),
        ("x,y\n1.5K,1\n950,2\n2.5K,4\n", "line 3, column 'x': '950' is not in"),
        ("x,y\n10%,1\n0.5,2\n20%,4\n", r"line 3, column 'x': '0\.5' is not in"),
        ('"x,y"\n"1,2"\n"3,4"\n', "line 2: The whole row, '1,2', is in one cell"),
        ("1," * 100_001, "at most 100,000 columns"),
        ("name,town\nAnn,Leeds\n", "no numeric columns"),
        (CLEAN.encode("utf-16-le"), "--encoding utf-16-le"),
        (b"%PDF-1.7\n" + bytes(range(256)), "not text"),
        ("[[1, 2], [3, 4]]", "JSON"),
        ("1,2\n" * 3000 + "," * 3000, "most have far fewer"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_error_names_cause_of_invalid_file(load_csv, content, message):
    with pytest.raises(KmxError, match=message):
        load_csv(content)


def test_options_resolve_ambiguity(load_csv):
    text = 'x,y\n1,"1,234"\n2,"5,678"\n'
    assert load_csv(text, decimal="point").X[:, 1].tolist() == [1234, 5678]
    assert load_csv(text, decimal=",").X[:, 1].tolist() == [1.234, 5.678]
    assert load_csv("x;y\n1;1.234\n2;987\n", decimal="comma").X[:, 1].tolist() == [1234, 987]
    assert load_csv("7,9\n1,2\n", header=True).feature_names == ("7", "9")
    assert load_csv("0,1\n0.5,2.5\n", header=0).n_rows == 2
    assert load_csv("a,b\n8,9\nx,y\n1,2\n", header=3).X.tolist() == [[1, 2]]
    assert load_csv("x:y\n1:2\n", delimiter=":").X.tolist() == [[1, 2]]
    assert load_csv("重量,x\n1,2\n".encode("gbk"), encoding="gbk").feature_names == ("重量", "x")


def test_single_cell_implies_decimal_point_for_file(load_csv):
    rows = "x;y\n" + "1.125;2.250\n" * 2000
    assert load_csv(f"{rows}1.125;2.5\n").X[0].tolist() == [1.125, 2.25]
    assert load_csv(f"{rows}1.125;2.5\n", ignore="y").X[0].tolist() == [1.125]


def test_repeated_header_adds_note(load_csv):
    assert load_csv("x,y\n1,2\nx,y\n5,6\n").notes == ("Skipped repeats of the header: line 3.",)


def test_duplicate_headings_get_group_prefix(load_csv):
    data = load_csv(",2023,,2024,\nshop,Sales,Cost,Sales,Cost\nA,1,2,3,5\nB,5,6,7,9\n")
    assert data.feature_names == ("2023 Sales", "2023 Cost", "2024 Sales", "2024 Cost")


def test_each_inference_adds_note(load_csv):
    notes = " ".join(load_csv(f"Report\n{HEADER}\n,cm,g,\n{BODY}Total,1,2,\n".encode("cp1252")).notes)
    for expected in ("Windows-1252", "above line 2", "line 3, which holds units", "from line 8 on: 'Total'"):
        assert expected in notes


@pytest.mark.parametrize(("delimiter", "separator"), [(",", "."), (";", ","), ("  ", ".")])
def test_chunked_parsing_preserves_values_and_line_numbers(load_csv, delimiter, separator):
    values = np.random.RandomState(0).normal(size=(30_000, 2))
    rows = [
        delimiter.join([f"row{i}", *map(repr, row)]).replace(".", separator) for i, row in enumerate(values.tolist())
    ]
    rows[9000] = rows[9000].replace("row", '"two\nlines').replace(delimiter, f'"{delimiter}', 1)
    rows[15_000] += "\n\n# a pause"
    header = delimiter.join(["name", "x", "y"])
    assert np.array_equal(load_csv("\n".join([header, *rows, "", "Source: a test"])).X, values)
    rows[29_001] += "x"
    with pytest.raises(KmxError, match="line 29006, column 'y'"):
        load_csv("\n".join([header, *rows]))


@pytest.mark.parametrize("sign", "$£¥₹")
def test_decimal_point_currency_implies_thousands_comma(load_csv, sign):
    data = load_csv(f'x,y\n{sign}950,1\n"{sign}2,631",5\n"{sign}14,020",2\n')
    assert data.X[:, 0].tolist() == [950, 2631, 14020]


@pytest.mark.parametrize("content", ['x,y\n€950,1\n"€2,631",5\n', "x;y\n$950;1\n$2,631;5\n"])
def test_other_currency_amounts_are_ambiguous(load_csv, content):
    with pytest.raises(KmxError, match="can mean 2631"):
        load_csv(content)


def test_error_names_isolated_currency_sign(load_csv):
    with pytest.raises(KmxError, match=r"line 4.*'€40' has a currency sign, unlike most"):
        load_csv("x,y\n10,1\n25,5\n€40,2\n")


@pytest.mark.parametrize("first_line", ["3,4,setosa,virginica", "3,4,a,b,c", "3,5"])
def test_first_line_with_the_table_size_is_skipped(tmp_path, first_line):
    (path := tmp_path / "t.csv").write_text(f"{first_line}\n1.5,2,3,4,0\n2.5,3,1,5,1\n0.5,7,9,2,1\n")
    assert load_dataset(path).X.tolist() == [[1.5, 2, 3, 4, 0], [2.5, 3, 1, 5, 1], [0.5, 7, 9, 2, 1]]


def test_numeric_first_row_that_resembles_the_table_size_is_data(tmp_path):
    (path := tmp_path / "t.csv").write_text("3,4,8.5,1,0\n1.5,2,3,4,0\n2.5,3,1,5,1\n0.5,7,9,2,1\n")
    assert load_dataset(path).X.shape == (4, 5)
