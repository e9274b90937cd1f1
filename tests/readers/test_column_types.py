"""Type inference, `--type`, and reading new rows with the types of a model."""

import datetime
import json
import shlex

import numpy as np
import pandas as pd
import pytest

from kmx.errors import KmxError
from kmx.readers import FileOptions, read_file
from kmx.readers.feature_schema import FeatureSchema

NAN = np.nan
RANDOM = np.random.RandomState(0)


@pytest.fixture
def read_columns(tmp_path):
    """Return a function that reads `columns` from a CSV file, before two columns of measurements."""

    def read_columns(columns, schema=None, mixed=True, **options):
        frame = pd.DataFrame({name: list(cells) for name, cells in columns.items()}, dtype=object)
        measurements = np.random.RandomState(1).rand(2, len(frame)).round(4)
        frame.assign(a=measurements[0], b=measurements[1]).to_csv(tmp_path / "t.csv", index=False)
        return read_file(tmp_path / "t.csv", FileOptions(**options), mixed, schema)

    return read_columns


def repeat_cells(cells, count=60):
    return [cells[index] for index in np.random.RandomState(2).permutation(count) % len(cells)]


def reload_schema(file):
    return FeatureSchema.load_fields(json.loads(json.dumps(file.build_feature_schema().dump_fields())))


@pytest.mark.parametrize(
    "scale",
    [
        "Strongly disagree,Disagree,Neither agree nor disagree,Agree,Strongly agree",
        "Strongly Disagree,Disagree,Agree,Strongly Agree",
        "Disagree strongly,Disagree a little,Neutral,Agree a little,Agree strongly",
        "Very dissatisfied,Somewhat dissatisfied,Neutral,Somewhat satisfied,Very satisfied",
        "very_unlikely,unlikely,likely,very_likely",
        "Not at all important,Slightly important,Moderately important,Very important,Extremely important",
        "Not at all satisfied,Not very satisfied,Fairly satisfied,Very satisfied",
        "Very difficult,Difficult,Neither easy nor difficult,Easy,Very easy",
        "Much worse,Worse,About the same,Better,Much better",
        "Not at all,Slightly,Moderately,Very,Extremely",
        "Never,Rarely,Sometimes,Often,Always",
        "Never,Rarely,Sometimes,Usually,Always",
        "Never,Monthly,Weekly,Daily",
        "Poor,Fair,Good,Very good,Excellent",
        "low,medium,high",
        "XS,S,M,L,XL,XXL",
        "Small,Medium,Large,Extra large",
        "1 - Poor,2,3,4,5 - Excellent",
        "1 = Never,2 = Sometimes,3 = Always",
        "Under 18,18-24,25-34,35-64,65+",
        "<$10k,$10k-$50k,$50k-$100k,$100k+",
        "0,1,2,3+",
    ],
)
def test_scale_is_encoded_by_rank(read_columns, scale):
    levels = scale.split(",")
    cells = repeat_cells(levels)
    file = read_columns({"answer": cells})
    assert (file.column_types["answer"].name, file.column_types["answer"].levels) == ("ordinal", tuple(levels))
    assert file.dataset.X[:, 0].tolist() == list(map(levels.index, cells))
    assert not file.dataset.categories


def test_unused_steps_keep_their_distance_and_nonresponse_is_missing(read_columns):
    first = ["Strongly disagree", "Disagree", "strongly agree", "Don't know"] * 5
    second = ["Agree", "Neutral", "Disagree", "Agree"] * 5
    file = read_columns({"q1": first, "q2": second, "q3": ["Never", "Often", "Always", "Never"] * 5})
    np.testing.assert_array_equal(file.dataset.X[:4, :3], [[0, 2, 0], [1, 1, 3], [4, 0, 4], [NAN, 2, 0]])


def test_stray_answer_is_missing(read_columns):
    file = read_columns({"q1": ["Agre", *["Strongly disagree", "Disagree", "Agree", "Strongly agree"] * 10]})
    np.testing.assert_array_equal(file.dataset.X[:5, 0], [NAN, 0, 1, 2, 3])


def test_ordered_categorical_keeps_declared_order(tmp_path):
    levels = ["pawn", "knight", "rook", "queen"]
    frame = pd.DataFrame({"piece": pd.Categorical(["queen", "pawn", "rook", None], levels, True), "a": [1.5, 2, 3, 4]})
    frame.to_parquet(tmp_path / "t.parquet")
    for source in (frame, tmp_path / "t.parquet"):
        np.testing.assert_array_equal(read_file(source, mixed=True).dataset.X[:, 0], [3, 0, 2, NAN])


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("lap", ["1:15:59", "0:00:30", "25:00:00"], [4559, 30, 90_000]),
        ("song", ["3:05", "59:59", "1:00:01"], [185, 3599, 3601]),
        ("sleep_hours", ["7:30", "8:00", "6:15"], [27_000, 28_800, 22_500]),
        ("sprint", ["1:02.5", "0:58.25", "1:10.0"], [62.5, 58.25, 70]),
        ("film", ["1h 30m", "45m", "2h"], [5400, 2700, 7200]),
        ("wait", ["45 min", "2 h", "30 min"], [2700, 7200, 1800]),
        ("video", ["PT1H2M", "PT45S", "P1DT1S"], [3720, 45, 86_401]),
        ("age", ["1 days 02:00:00", "0 days 00:00:10", "2 days, 0:00:00"], [93_600, 10, 172_800]),
    ],
)
@pytest.mark.parametrize("mixed", [True, False])
def test_duration_is_read_in_seconds(read_columns, name, cells, expected, mixed):
    file = read_columns({name: cells}, mixed=mixed)
    assert (file.column_types[name].name, file.dataset.X[:, 0].tolist()) == ("duration", expected)


def test_native_durations_and_times_match_text(tmp_path):
    frame = pd.DataFrame(
        {
            "lap": pd.to_timedelta([90, 4000, 100_000], "s"),
            "bedtime": [datetime.time(23, 30), datetime.time(0, 15), datetime.time(22)],
            "a": [1.5, 2.5, 0.5],
        }
    )
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_csv(tmp_path / "t.csv", index=False)
    for source in (frame, tmp_path / "t.parquet", tmp_path / "t.csv"):
        assert read_file(source).dataset.X[:, :2].tolist() == [[90, 23.5], [4000, 0.25], [100_000, 22]]


@pytest.mark.parametrize(
    ("name", "cells", "period"),
    [
        ("hour", [0, 5, 12, 23], 24),
        ("pickupHour", [0.5, 6.25, 23.9, 24.0], 24),
        ("hour_of_day", [1, 22, -99, 23], 24),
        ("start", ["08:15", "09:00", "11:30"], 24),
        ("seen", ["1:30 PM", "11:05 am", "12:00 AM"], 24),
        ("wind_direction_deg", [5, 100, 355], 360),
        ("bearing", [-170.5, 20, 179], 360),
        ("heading", [0.02, 3.1, 6.27], 2 * np.pi),
        ("month", [1, 6, 12], 12),
        ("day_of_week", [0, 3, 6], 7),
        ("day", ["Mon", "Tue", "Wed", "Thurs", "Sun"], 7),
        ("wind", ["N", "NE", "E", "SE", "S", "SW", "NNW"], 16),
        ("longitude", [-179.5, 170, 179], 360),
    ],
)
def test_infers_cyclic_column(read_columns, name, cells, period):
    column_type = read_columns({name: repeat_cells(cells)}).column_types[name]
    assert (column_type.name, column_type.period) == ("cyclic", period)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("hours", [0, 5, 12, 23]),
        ("hours_per_week", [1, 12, 23]),
        ("calls_per_hour", [0, 12, 23]),
        ("visits_last_month", [1, 6, 12]),
        ("month", [0, 3, 6, 12]),
        ("hr", [55, 70, 90]),
        ("knee_angle", [5, 90, 200]),
        ("bearing_temperature", [20, 100, 300]),
        ("aspect", [0.5, 1.5, 4.25]),
        ("long", [10.5, 20.5, 300.5]),
        ("lat", [10.5, 20.5, 30.5]),
        ("price", [1042, 5310, 8894]),
        ("engine", [1598, 1998, 2494]),
        ("lines_of_code", [1042, 5310, 8894]),
        ("distance_to_store", [3, 5, 12]),
        ("city", [18, 21, 30]),
        ("revenue", RANDOM.randint(1_200_000_000, 1_700_000_000, 60)),
        ("length", ["5m", "12m", "7m"]),
    ],
)
def test_quantity_stays_numeric(read_columns, name, cells):
    file = read_columns({name: repeat_cells(cells)})
    assert (file.column_types[name].name, file.dataset.feature_names[0]) == ("numeric", name)


@pytest.mark.parametrize(
    ("name", "cells", "type_name", "is_feature"),
    [
        ("store_code", [1042, 5310, 8894], "categorical", True),
        ("Region", [1, 2, 3], "categorical", True),
        ("branch no", [10, 20, 35], "categorical", True),
        ("product_code", RANDOM.randint(1000, 9999, 60), "id", False),
        ("side", ["North", "South", "East", "West"], "categorical", True),
        ("status", ["S", "M", "D"], "categorical", True),
        ("area", ["1 - North", "2 - South", "3 - East"], "categorical", True),
        ("Q4_1", ["Python", ""], "binary", True),
        ("Q4_2", [1, ""], "binary", True),
        ("member", [0, 1], "binary", True),
        ("created_at", RANDOM.randint(1_600_000_000, 1_700_000_000, 60), "date", False),
        ("ts", RANDOM.randint(1_600_000_000, 1_700_000_000, 60) * 1000, "date", False),
        ("t0", RANDOM.randint(1_600_000_000, 1_700_000_000, 60), "date", False),
        ("review", [f"this is sentence number {i} of many" for i in range(60)], "text", False),
    ],
)
def test_infers_type_and_role(read_columns, name, cells, type_name, is_feature):
    file = read_columns({name: repeat_cells(cells)})
    assert (file.column_types[name].name, name in file.dataset.feature_names) == (type_name, is_feature)


def test_coordinates_are_paired_by_location(read_columns):
    names = ["pickup_lat", "dropoffLng", "pickup_lon", "dropoffLat"]
    types = read_columns(dict.fromkeys(names, (40.5, 41.25, 39.75))).column_types
    assert [(types[name].location, types[name].axis[:3]) for name in names] == [
        ("pickup", "lat"),
        ("dropoff", "lon"),
        ("pickup", "lon"),
        ("dropoff", "lat"),
    ]


def test_time_after_date_is_part_of_the_timestamp(read_columns):
    file = read_columns({"Date": ["2024-01-05"] * 3, "Time": ["01:00", "13:00", "23:00"]})
    assert file.dataset.feature_names == ("a", "b")


def test_increasing_integers_are_identifiers_unless_they_are_a_quantity(read_columns):
    random = np.random.RandomState(0)
    issued, skewed = 61_000 + random.randint(1, 40, 100).cumsum(), np.unique(random.lognormal(10, 1, 100).astype(int))
    for name, cells, type_name in [("X", issued, "id"), ("ref", issued, "id"), ("income", issued, "numeric")]:
        assert read_columns({name: cells}).column_types[name].name == type_name
    assert read_columns({"size": issued % 7 + 0.5, "X": issued}).column_types["X"].name == "id"
    assert read_columns({"einkommen": skewed}).column_types["einkommen"].name == "numeric"
    assert read_columns({"X": issued, "Y": issued[::-1] % 50}).column_types["X"].name == "numeric"


@pytest.mark.parametrize(
    ("name", "counts", "expected"),
    [
        ("q1", {1: 20, 2: 20, 3: 20, 4: 20, 5: 20, 8: 3, 9: 4}, {8, 9}),
        ("q1", {1: 20, 2: 20, 3: 20, 4: 20, 7: 3, 9: 4}, {7, 9}),
        ("q1", dict.fromkeys(range(1, 8), 15) | {9: 5}, {9}),
        ("smoker", {1: 40, 2: 50, 9: 3}, {9}),
        ("q1", dict.fromkeys(range(1, 10), 10), set()),
        ("q1", {1: 20, 2: 20, 3: 20, 8: 30, 9: 30}, set()),
        ("siblings", {0: 30, 1: 40, 2: 20, 3: 8, 4: 3, 5: 1, 9: 1}, set()),
        ("rooms", {1: 20, 2: 20, 3: 20, 4: 20, 5: 20, 9: 4}, set()),
        ("nights", {1: 20, 2: 20, 3: 20, 4: 20, 9: 4}, set()),
        ("price", {9: 40, 19: 20, 29: 20, 999: 5}, set()),
        ("quota", {9: 20, 19: 20, 29: 20, 999: 60}, set()),
        ("age", {25: 30, 40: 30, 61: 30, 999: 5}, {999}),
    ],
)
def test_missing_codes_are_told_from_values(read_columns, name, counts, expected):
    cells = np.repeat(list(counts), list(counts.values()))
    values = read_columns({"other": np.arange(len(cells)) % 7 + 0.5, name: cells}).dataset.X[:, 1]
    assert set(cells[np.isnan(values)].tolist()) == expected


def test_items_of_one_scale_share_the_evidence_for_codes(read_columns):
    ratings = [1, 2, 3, 4, 5] * 20
    file = read_columns({"q1": [*ratings, 9], "q2": [*ratings, 8], "q3": [*ratings, 1]})
    np.testing.assert_array_equal(file.dataset.X[-1, :3], [NAN, NAN, 1])
    assert np.isnan(read_columns({"q1": [1, 1], "q2": [1, 1], "q3": [9, 1]}, reload_schema(file)).dataset.X[0, 2])
    wider = read_columns({"q1": [*ratings, 9], "q2": [*ratings, 6], "q3": [*ratings, 7], "q4": [*ratings, 8]})
    assert wider.dataset.X[-1, :4].tolist() == [9, 6, 7, 8]


def test_trailing_punctuation_makes_no_level(read_columns):
    file = read_columns({"side": ["North", "North.", "north,", "North", "C", "C++", "C#"] * 3})
    assert file.dataset.categories[0] == ("C", "C#", "C++", "North")


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-03-13", "1999-12-01 18:00:00"],
        ["2024-03-13T00:00:00+02:00", "1999-12-01T18:00:00.000Z"],
        ["13/03/2024", "01/12/1999 18:00"],
        ["3/13/24", "12/1/99 6:00 PM"],
        ["13 March 2024", "Dec 1, 1999 18:00"],
        [45364, 36495.75],
        [1710288000, 944071200],
        [1710288000000, 944071200000],
    ],
)
def test_selected_date_is_read_in_days(read_columns, cells):
    expected = (np.array(["2024-03-13", "1999-12-01T18"], "datetime64[h]").astype(int) / 24).tolist()
    assert read_columns({"date": cells}, features="date,a").dataset.X[:, 0].tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("setting", "cells", "expected"),
    [
        ("ordinal:pawn,rook,queen", ["Queen", "pawn", "rook"], [2, 0, 1]),
        ("ordinal:<=5,6-9,>=10", [">=10", "<=5", "6-9"], [2, 0, 1]),
        ("ordinal", [100, 5, 20], [2, 0, 1]),
        ("categorical", [7, 3, 5], [2, 0, 1]),
        ("binary", ["u", "v", "u"], [0, 1, 0]),
        ("numeric", [1, 2, 3], [1, 2, 3]),
        ("cyclic:100", [99, 1, 50], [99, 1, 50]),
        ("cyclic:7", ["2024-03-11", "2024-03-17", "1969-12-31"], [0, 6, 2]),
        ("cyclic:12", ["2024-03-11", "2024-12-17", "1969-01-31"], [2, 11, 0]),
        ("cyclic:24", ["2024-03-11 06:30", "2024-03-17 23:00", "2024-01-01"], [6.5, 23, 0]),
        ("duration", ["13:30", "14:00", "15:00"], [810, 840, 900]),
    ],
)
@pytest.mark.parametrize("mixed", [True, False])
def test_type_option_overrides_inference_and_is_saved(read_columns, setting, cells, expected, mixed):
    file = read_columns({"id": cells}, mixed=mixed, type=f"id={setting}")
    assert (file.column_types["id"].name, file.dataset.X[:, 0].tolist()) == (setting.split(":")[0], expected)
    assert read_columns({"id": cells[1:]}, reload_schema(file)).dataset.X[:, 0].tolist() == expected[1:]


def test_types_id_and_date_exclude_a_column(read_columns):
    file = read_columns({"u": [1.5, 2.5], "v": [45000, 45001]}, type={"u": "id", 2: "date"})
    assert file.dataset.feature_names == ("a", "b")
    assert [column_type.name for column_type in file.column_types.values()] == ["id", "date", "numeric", "numeric"]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("c", "expects COLUMN=TYPE"),
        ("d=numeric", "no column 'd'"),
        ("c=ordnal", "ordinal"),
        ("c=cyclic", "positive period"),
        ("c=cyclic:24", "not a value of a cycle"),
        ("c=ordinal", "order of the levels is unknown"),
        ("c=ordinal:u,v", "line 4, column 'c': 'w' is not among"),
        ("c=binary", "two values; got 3"),
        ("c=duration", "'u' is not a duration"),
        ("a=geographic", "a latitude and a longitude"),
    ],
)
def test_invalid_type_raises(read_columns, setting, message):
    with pytest.raises(KmxError, match=message):
        read_columns({"c": ["u", "v", "w"]}, type=setting)


def test_new_rows_use_the_stored_levels_and_date_order(read_columns):
    columns = {"size": ["S", "M", "L"] * 2, "day": ["13/01/2024"] * 6, "option": ["Python", ""] * 3}
    schema = reload_schema(read_columns(columns, features="size,day,option,a"))
    file = read_columns({"size": ["XL", "m", "teal"], "day": ["02/01/1970"] * 3, "option": [""] * 3}, schema)
    np.testing.assert_array_equal(file.dataset.X[:, :3], [[3, 1, 0], [1, 1, 0], [NAN, 1, 0]])
    assert file.unseen[0].tolist() == [False, False, True]


def follow_advice(path, mixed, **options):
    """Read `path`, adding the first option that each error advises, and return the result."""
    for _ in range(3):
        try:
            return read_file(path, FileOptions(**options), mixed)
        except KmxError as error:
            key, value = shlex.split("--" + error.remedy.split(" --", 1)[1].split(" (config")[0])[:2]
            if key == "--scale":
                mixed = True
            else:
                options[key[2:].replace("-", "_")] = value
    pytest.fail(f"The advice did not converge: {options}")


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("c\nu\nv\nu\nv\n", {}, [0, 1, 0, 1]),
        ("c,d\nu,1\nv,2\nw,3\n", {"features": "c"}, [0, 1, 2]),
        ("c,d\n0:01:00,1\n0:02:00,2\n", {"features": "c"}, [60, 120]),
        ("c,d\n0:01:00,1\nsoon,2\n0:02:00,3\n", {}, [60, 120]),
        ("c\n1970-01-02\n1970-01-05\n", {}, [1, 4]),
        ("c\n02/01/1970\n05/01/1970\n", {}, [1, 4]),
        ("c,d\nu,1.5\nv,2.5\nw,3.5\n", {"type": "c=binary"}, [0, 1, 2]),
        ("c,d\nu,1.5\nv,2.5\nw,3.5\n", {"type": "c=ordinal"}, [0, 1, 2]),
        ("c,d\nu,1.5\nv,2.5\nw,3.5\n", {"type": "c=numeric"}, [0, 1, 2]),
        ("id\n7\n9\n", {}, [7, 9]),
    ],
)
@pytest.mark.parametrize("mixed", [True, False])
def test_advice_leads_to_the_values(tmp_path, text, options, expected, mixed):
    (path := tmp_path / "t.csv").write_text(text)
    assert follow_advice(path, mixed, **options).dataset.X[:, 0].tolist() == expected
