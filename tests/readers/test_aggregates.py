"""Aggregate rows are dropped; data rows with similar names are kept."""

import numpy as np
import pytest

from kmx.readers import FileOptions, load_dataset

NORTH, SOUTH = "A,1,2\nB,2,1\n", "C,30,31\nD,31,30\n"
ROWS = NORTH + SOUTH
X = [[1, 2], [2, 1], [30, 31], [31, 30]]


@pytest.fixture
def load_csv(tmp_path):
    def load_csv(rows, header="shop,a,b", **options):
        path = tmp_path / "t.csv"
        path.write_text(f"{header}\n{rows}", encoding="utf-8")
        return load_dataset(path, FileOptions(**options))

    return load_csv


@pytest.mark.parametrize(
    "rows",
    [
        f"{NORTH}North Total,3,3\n{SOUTH}South Total,61,61\nGrand Total,64,64\n",
        f"{NORTH}Total,3,3\n{SOUTH}Total,61,61\nTotal,64,64\n",
        f"{NORTH}Summe Nord,3,3\n{SOUTH}Summe Süd,61,61\n",
        f"{NORTH}Subtotal,3,\n{SOUTH}Subtotal,61,\n",
        f"Total,64,64\nNorth total,3,3\n{NORTH}South total,61,61\n{SOUTH}",
        f"Total,64,64\n{ROWS}",
        f"Mean,16,16\nSD,16.8,16.8\n{ROWS}",
        f"{ROWS}Mean,16,16\nStd Dev,16.8,16.8\n",
        f"{ROWS}Mean,16,16\nMin,1,1\nMax,31,31\nN,4,4\n",
        f"{ROWS}Min,1,1\nMax,31,31\nMean,16,16\n",
        f"{ROWS}count,4,4\nmean,16,16\nstd,16.8,16.8\nmin,1,1\n25%,1.8,1.8\n50%,16,16\nmax,31,31\n",
    ],
)
def test_totals_and_statistics_are_dropped_with_a_note(load_csv, rows):
    data = load_csv(rows)
    assert data.X.tolist() == X
    assert any("totals" in note for note in data.notes)


@pytest.mark.parametrize(
    "rows",
    [
        f"{NORTH}Total Wine,3,4\n{SOUTH}",
        f"Total Wine,5,6\n{ROWS}",
        f"{ROWS}Total Wine,31,30\n",
        f"{ROWS}Max,31,31\n",
        f"{ROWS}Min,7,8\nMax,9,9\n",
        f"{ROWS}SD,7,8\nSE,9,9\n",
        f"N,7,8\n{ROWS}",
        "poor,1,1\naverage,3,3\ngood,5,5\n",
    ],
)
def test_keeps_data_rows_named_like_aggregates(load_csv, rows):
    assert load_csv(rows).n_rows == rows.count("\n")


def test_keeps_false_name_match_among_subtotals(load_csv):
    data = load_csv(f"A,1,2\nTotal Wine,5,9\nB,2,1\nNorth Total,8,12\n{SOUTH}South Total,61,61\nMax,4,4\nMean,9,9\n")
    assert data.X.tolist() == [[1, 2], [5, 9], *X[1:], [4, 4]]


def test_coincidental_sums_drop_no_rows(load_csv):
    numbers = np.random.RandomState(0).randint(1, 6, (2000, 2))
    assert load_csv("".join(f"Total Wine {i},{a},{b}\n" for i, (a, b) in enumerate(numbers))).n_rows == 2000


def test_unconfirmed_total_is_kept_with_note(load_csv):
    data = load_csv(f"{NORTH}North Total,9,9\n{SOUTH}")
    assert data.n_rows == 5
    assert "Kept line 4 ('North Total') as data" in data.notes[-1]


def test_dropping_subtotals_preserves_labels_and_missing_values(load_csv):
    rows = "2020,1,0.5,p\n2020,3,,p\n2020 Total,4,,\n2021,30,1.5,q\n2021,31,1,q\n2021 Total,61,1.2,\n"
    data = load_csv(rows, "year,a,rate,class", missing="mean")
    np.testing.assert_array_equal(data.X, [[2020, 1, 0.5], [2020, 3, np.nan], [2021, 30, 1.5], [2021, 31, 1]])
    assert data.y.tolist() == [0, 0, 1, 1]


def test_drops_leading_grand_total_with_any_name(load_csv):
    assert load_csv(f"World,128,128\n{ROWS}{ROWS}").X.tolist() == X + X
