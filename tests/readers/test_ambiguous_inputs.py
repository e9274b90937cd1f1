"""Ambiguous inputs, and the options that their errors and notes suggest."""

import re

import numpy as np
import pandas as pd
import pytest
import yaml

from kmx.errors import KmxError
from kmx.readers import FileOptions, load_dataset, read_file

EXPECTED_X = [[10, 21], [11, 20], [12, 22], [11, 23], [40, 61], [41, 60], [42, 63], [43, 62]]


@pytest.fixture
def load_csv(tmp_path):
    def load_csv(text, mixed=False, **options):
        path = tmp_path / "t.csv"
        path.write_text(text, encoding="utf-8")
        return load_dataset(path, FileOptions(**options), mixed)

    return load_csv


def parse_suggested_options(message):
    """Parse each config setting that `message` suggests."""
    return [yaml.safe_load(setting) for setting in re.findall(r"config: `(.*?)`", str(message))]


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize(
    "name",
    [
        "id_number.csv",
        "fea_gnd.mat",
        "pivot_subtotals.xlsx",
        "tables_stacked.xlsx",
        "tables_side_by_side.xlsx",
        "r_row_names.txt",
        "eight_rows.txt",
    ],
)
def test_all_formats_yield_same_matrix(cases, name, mixed):
    assert load_dataset(cases / "files" / name, mixed=mixed).X.tolist() == EXPECTED_X


@pytest.mark.parametrize(
    ("name", "n_rows", "features", "classes"),
    [
        ("amount_paid.csv", 24, "Age|Amount Paid", ""),
        ("pivot_sum.xlsx", 8, "Q1|Q2", ""),
        ("inline_comment.arff", 30, "a|b", "x|y"),
        ("string_digits.arff", 30, "a|b", ""),
        ("dense.libsvm", 8, r"x\[1]|x\[2]", "1|2"),
        ("three_row_header.xlsx", 8, "(Spring|Autumn) (Leaf|Root) [NP]", ""),
        ("series_matrix.txt", 40, "GSM[1-4]", ""),
        ("flagged_values.tsv", 8, "202[123]", ""),
        ("vector_column.csv", 45, r"embedding\[[123]]", ""),
        ("noise_word.csv", 64, "x|y", "a|b"),
    ],
)
def test_detects_rows_features_and_classes(cases, name, n_rows, features, classes):
    file = read_file(cases / "files" / name)
    data = file.dataset
    assert (data.n_rows, "|".join(data.class_names)) == (n_rows, classes)
    assert all(re.fullmatch(features, feature) for feature in data.feature_names)
    assert not [column.name for column in file.roles.excluded if re.fullmatch(features, column.name)]
    assert len(set(data.feature_names)) == data.X.shape[1] > 1


def test_skips_extra_header_rows_of_survey_export(cases):
    for options in (FileOptions(), FileOptions(header=1), FileOptions(missing="mean")):
        data = load_dataset(cases / "files" / "survey_export.csv", options)
        assert (data.n_rows, data.feature_names[-1]) == (40, "Q1_4")


def test_parquet_metadata_declares_categoricals_and_index(cases):
    path = cases / "files" / "integer_categories.parquet"
    assert "region" not in load_dataset(path).feature_names
    data = load_dataset(path, mixed=True)
    assert list(data.categories) == [data.feature_names.index("region")]
    assert "station" not in load_dataset(cases / "files" / "named_index.parquet", mixed=True).feature_names


def test_noise_label_selects_unlabeled_rows(cases, load_csv):
    path = cases / "files" / "noise_minus1.csv"
    data = load_dataset(path)
    assert len(data.class_names) == 3
    (setting,) = parse_suggested_options(data.notes)
    with_noise_label = load_dataset(path, FileOptions(**setting))
    assert with_noise_label.y.tolist() == load_dataset(path.with_name("noise_word.csv")).y.tolist()
    assert np.count_nonzero(with_noise_label.y == -1) == 4
    assert load_csv("x,class\n1,signal\n2,noise\n").class_names == ("noise", "signal")
    assert load_csv("x,class\n1,0\n2,1\n3,2\n", noise_label=0).y.tolist() == [-1, 0, 1]
    assert "No row has the noise label '-1'" in " ".join(load_csv("x,class\n1,0\n2,1\n", noise_label=-1).notes)


@pytest.mark.parametrize(
    ("name", "is_id"),
    [
        *((name, False) for name in ["Amount Paid", "amountpaid", "Uric acid", "lipid", "Winning bid", "idle"]),
        *((name, True) for name in ["storeid", "IDNumber", "idnumber", "IDCliente", "jobid"]),
    ],
)
def test_distinguishes_id_suffix_from_words_ending_in_id(load_csv, name, is_id):
    rows = "".join(f"{i % 7}.5,{(i * 7919) % 9973}\n" for i in range(1, 30))
    assert (name in load_csv(f"a,{name}\n{rows}").feature_names) != is_id


def test_excludes_descending_row_numbers(load_csv):
    rows = [f"{i % 7}.5,{i}\n" for i in range(1, 30)]
    assert load_csv("a,n\n" + "".join(rows[::-1])).feature_names == ("a",)


NORTH, SOUTH = "A,1,2\nB,2,4\n", "C,30,31\nD,31,35\n"


@pytest.mark.parametrize(
    "rows",
    [
        f"{NORTH}North,3,6\n{SOUTH}South,61,66\n",
        f"West,3,6\nNorth,3,6\n{NORTH}East,61,66\nSouth,61,66\n{SOUTH}Grand Total,64,72\n",
        f"{NORTH}{SOUTH}All,16,18\n",
        f"{NORTH}{SOUTH}\n\nWeather\nsite,rain,sun,wind\nP,800,3,1\nQ,900,4,2\n",
    ],
)
def test_drops_unnamed_subtotals_and_later_tables(load_csv, rows):
    assert load_csv(f"shop,a,b\n{rows}").X.tolist() == [[1, 2], [2, 4], [30, 31], [31, 35]]


def test_duplicate_rows_are_not_subtotals(load_csv):
    assert load_csv("shop,a,b\n" + "A,1,2\nB,1,2\nC,5,7\nD,5,7\n" * 3).n_rows == 12


def test_excludes_total_column_only_if_sums_match(load_csv):
    assert load_csv("a,b,Total\n1,2,3\n4,5,9\n2,2,4\n").feature_names == ("a", "b")
    assert load_csv("a,b,Total\n1,2,3\n4,5,20\n2,2,7\n").feature_names == ("a", "b", "Total")
    assert load_csv("a,b,Total\n1,2,3\n4,5,9\n", features="a,Total").feature_names == ("a", "Total")


def test_distinguishes_adjacent_table_from_spacer_column(load_csv):
    for mixed in (False, True):
        assert load_csv("a,b,,c,d\n1,2,,7,8\n3,5,,9,9\n,,,6,5\n", mixed).X.tolist() == [[1, 2], [3, 5]]
    assert load_csv("a,b,,c,d\n1,2,,7,8\n3,5,,9,9\n").X.shape == (2, 4)


def test_suggested_header_option_selects_second_table(cases):
    path = cases / "files" / "tables_stacked.xlsx"
    (setting,) = parse_suggested_options(load_dataset(path).notes)
    assert load_dataset(path, FileOptions(**setting)).feature_names == ("Rainfall", "Altitude")


def test_strips_flags_and_rejects_mixed_units(load_csv):
    data = load_csv("geo\ta\tb\nAT\t5.5 b\t1 p\nBE\t6\t2 ep\nCZ\t7\t: c\nDE\t8\t4 p\n", mixed=True)
    np.testing.assert_array_equal(data.X, [[5.5, 1], [6, 2], [7, np.nan], [8, 4]])
    with pytest.raises(KmxError, match="most common unit"):
        load_csv("x,y\n1.2 b,1\n950 m,2\n800 m,4\n7,3\n")


def test_choice_lists_are_not_parsed_as_decimals(cases, load_csv):
    path = cases / "files" / "multiselect.csv"
    with pytest.raises(KmxError, match="or the list 1 and 2") as raised:
        load_dataset(path)
    as_number, as_list = (
        load_dataset(path, FileOptions(**setting)) for setting in parse_suggested_options(raised.value)
    )
    assert (as_number.X[0].tolist(), as_list.X[0].tolist()) == ([5, 2, 1.2], [5, 2])
    assert load_csv('a,b\n1.5,"1,2"\n2,"1,2,4"\n3,3\n4,2\n').feature_names == ("a",)
    assert load_csv('a,b\n"0,5","1,2"\n2,3\n').X.tolist() == [[0.5, 1.2], [2, 3]]


def test_missing_code_is_read_as_missing_value(cases):
    path = cases / "files" / "missing_codes.csv"
    with_nan = load_dataset(path, mixed=True).X
    assert (np.nanmin(with_nan), np.isnan(with_nan).sum()) == (1, path.read_text().count("-99"))
    with pytest.raises(KmxError, match="line 2, column 'q1': '-99' looks like a code") as raised:
        load_dataset(path)
    dropped, unchanged = (
        load_dataset(path, FileOptions(**setting)).X for setting in parse_suggested_options(raised.value)
    )
    assert (len(dropped), dropped.min(), unchanged.min()) == (np.isfinite(with_nan).all(axis=1).sum(), 1, -99)
    known = read_file(path, mixed=True).build_feature_schema()
    new = pd.DataFrame({"q1": [-99], "q2": 1, "q3": 2, "q4": 3})
    np.testing.assert_array_equal(read_file(new, mixed=True, schema=known).dataset.X, [[np.nan, 1, 2, 3]])


@pytest.mark.parametrize(
    ("typical", "extreme", "missing_count"),
    [
        ([1, 2, 3, 4, 5], [99, 98], 2),
        ([0, 3, 7, 10, 5], [-9], 1),
        ([-4.5, 12, 20.5, 31, 7], [-999], 1),
        ([18, 35, 60, 77, 88], [999, 999], 2),
        ([18, 35, 60, 77, 88], [99, 99], 0),
        ([5.5, 20, 45, 80, 60], [999], 0),
        ([-80, -20, 45, 80, 60], [-99, -99], 0),
    ],
)
def test_infers_missing_codes_only_far_outside_range(load_csv, typical, extreme, missing_count):
    text = "a,b,c\n" + "".join(f"0.5,1.5,{value}\n" for value in typical * 4 + extreme)
    assert np.isnan(load_csv(text, mixed=True).X).sum() == missing_count
    assert np.isnan(load_csv(text, mixed=True, missing_codes=[extreme[0]]).X).sum() == extreme.count(extreme[0])


def test_expands_vectors_in_text_and_list_columns(tmp_path, load_csv):
    vectors = np.random.RandomState(0).rand(3, 12).round(4)
    frame = pd.DataFrame({"words": [5, 9, 7], "embedding": list(vectors), "tags": [[1], [1, 2], [3, 4]]})
    frame.to_parquet(tmp_path / "v.parquet")
    frame.to_csv(tmp_path / "v.csv")
    training = read_file(frame)
    for source in (frame, tmp_path / "v.parquet", tmp_path / "v.csv"):
        assert np.array_equal(read_file(source).dataset.X, vectors)
        assert np.array_equal(read_file(source, schema=training.build_feature_schema()).dataset.X, vectors)
    assert read_file(frame, FileOptions(features="words,embedding")).dataset.X.shape == (3, 13)
    rows = "n,v\n" + '7,"[0.5, 1]"\n' * 4
    assert load_csv(f"{rows}8,\n", mixed=True).n_rows == 4
    for cell, message in (
        ("[0.5, 1, 2]", "has 3 numbers; expected 2"),
        ("[0.5, ...]", "not a complete list"),
    ):
        with pytest.raises(KmxError, match=f"line 6, column 'v'.*{message}"):
            load_csv(f'{rows}8,"{cell}"\n')


@pytest.mark.parametrize(
    ("text", "option_index", "expected"),
    [
        ("x,y\n1,2\n3,\n5,6\n", 0, [[1, 2], [5, 6]]),
        ("x,y\n1,?\n3,?\n5,?\n7,8\n", -1, [[1], [3], [5], [7]]),
        ('x,y\n1,"1,234"\n2,"5,678"\n', 0, [[1, 1234], [2, 5678]]),
        ("x;y\n1,5;1.234\n2,5;987\n", 0, [[1.5, 1234], [2.5, 987]]),
        ("x,y\n1 kg,2\n500 g,4\n2 kg,5\n", 0, [[2], [4], [5]]),
        ("a,b\n8,9\nx,y\n1,2\n3,4\n", -1, [[1, 2], [3, 4]]),
        ('n,v\n7,"[0.5, 1]"\n8,"[0.5, 1]"\n9,"[0.5, 1]"\n5,"[1.5, 2, 3]"\n', 0, [[7], [8], [9], [5]]),
    ],
)
def test_option_suggested_by_error_yields_expected_rows(load_csv, text, option_index, expected):
    with pytest.raises(KmxError) as raised:
        load_csv(text)
    assert load_csv(text, **parse_suggested_options(raised.value)[option_index]).X.tolist() == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("7,9\n1,2\n3,5\n", [[1, 2], [3, 5]]),
        ("0,1\n0.5,2.5\n", [[0, 1], [0.5, 2.5]]),
        ("x;y\n1,125;2,250\n3,375;4,500\n", [[1125, 2250], [3375, 4500]]),
        ("My points\n1,5\n3,7\n", [[1, 5], [3, 7]]),
    ],
)
def test_option_suggested_by_note_yields_alternative_parse(load_csv, text, expected):
    assert load_csv(text, **parse_suggested_options(load_csv(text).notes)[0]).X.tolist() == expected


def test_remedies_resolve_text_table_and_unnamed_row_numbers(load_csv):
    text = "a,b\nred,s\nblue,m\nred,m\nblue,s\n"
    with pytest.raises(KmxError, match="--scale auto"):
        load_csv(text)
    assert load_csv(text, mixed=True).X.shape == (4, 2)
    text = "height width\n105 10 21\n3 11 20\n"
    with pytest.raises(KmxError, match="can be called id"):
        load_csv(text)
    assert load_csv(f"id {text}").X.tolist() == EXPECTED_X[:2]


def test_schema_retains_explicit_missing_codes():
    frame = pd.DataFrame({"a": [1.5, 0, 2.5], "b": [4.5, 5, 6]})
    training = read_file(frame, FileOptions(missing_codes=0), mixed=True)
    assert np.isnan(read_file(frame, mixed=True, schema=training.build_feature_schema()).dataset.X[1, 0])
