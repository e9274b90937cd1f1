"""`transpose` and `group_by`, against pandas."""

import json

import numpy as np
import pandas as pd
import pytest

from kmx.errors import KmxError
from kmx.readers import FileOptions, read_file
from kmx.readers.feature_schema import FeatureSchema


@pytest.fixture
def read_frame(tmp_path):
    def read_frame(frame, schema=None, **options):
        frame.to_csv(tmp_path / "t.csv", index=False)
        return read_file(tmp_path / "t.csv", FileOptions(**options), True, schema)

    return read_frame


def convert_to_frame(file):
    return pd.DataFrame(file.dataset.X, file.get_row_names(range(file.dataset.n_rows)), file.dataset.feature_names)


def reload_schema(file):
    return FeatureSchema.load_fields(json.loads(json.dumps(file.build_feature_schema().dump_fields())))


@pytest.fixture
def purchases():
    random = np.random.RandomState(0)
    invoices = random.randint(200, size=500)
    customers, days = random.randint(40, size=200)[invoices], random.randint(365, size=200)[invoices]
    return pd.DataFrame(
        {
            "InvoiceNo": 5000 + invoices,
            "customer_id": [f"C{customer}" for customer in customers],
            "date": pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D"),
            "Quantity": random.randint(1, 20, 500),
            "UnitPrice": random.uniform(1, 30, 500).round(2),
            "aisle": random.choice(["food", "toys"], 500),
            "country": np.array(["DE", "FR"])[customers % 2],
        }
    )


@pytest.fixture
def sales():
    index = pd.MultiIndex.from_product([[f"S{i}" for i in range(12)], ["tea", "rice", "soap"]], names=["shop", "item"])
    return pd.DataFrame({"sales": np.random.RandomState(0).rand(36).round(3)}, index).reset_index()


def test_log_gives_recency_frequency_and_amounts(read_frame, purchases):
    file = read_frame(purchases, group_by="customer_id")
    groups = purchases.assign(amount=purchases.Quantity * purchases.UnitPrice).groupby("customer_id", sort=False)
    expected = pd.DataFrame(
        {
            "recency": (purchases.date.max() - groups.date.max()).dt.days,
            "frequency": groups.InvoiceNo.nunique(),
            "amount_total": groups.amount.sum(),
            "amount_mean": groups.amount.sum() / groups.InvoiceNo.nunique(),
            "country": groups.country.first() == "FR",
        }
    )
    pd.testing.assert_frame_equal(convert_to_frame(file), expected.astype(float), check_names=False)
    assert file.read_excluded_columns().feature_names == ("aisle food share", "aisle toys share")
    assert (file.column_types["date"].name, file.column_types["recency"].name) == ("date", "numeric")


def test_one_customer_is_aggregated_as_in_the_whole_log(read_frame, purchases):
    file = read_frame(purchases, group_by="customer_id")
    one = read_frame(purchases[purchases.customer_id == "C3"], reload_schema(file))
    np.testing.assert_allclose(one.dataset.X[0], convert_to_frame(file).loc["C3"])


def test_options_name_columns_before_or_after_grouping(read_frame, purchases):
    def list_features(**options):
        return read_frame(purchases, group_by=2, **options).dataset.feature_names

    assert list_features(features="recency,frequency") == ("recency", "frequency")
    assert list_features(ignore=["UnitPrice", "recency", "country"]) == ("frequency", "Quantity_total", "Quantity_mean")
    assert list_features(features="date,Quantity") == ("recency", "frequency", "Quantity_total", "Quantity_mean")
    assert read_frame(purchases, group_by=2, label="country").dataset.class_names == ("DE", "FR")


def test_long_table_is_pivoted_in_any_row_order(read_frame, sales):
    assert "--group-by shop" in read_frame(sales).dataset.notes[0]
    shuffled = sales.drop(4).sample(frac=1, random_state=0)
    expected = shuffled.pivot(index="shop", columns="item", values="sales").add_prefix("sales ")
    file = read_frame(shuffled, group_by="shop")
    pd.testing.assert_frame_equal(convert_to_frame(file).sort_index(), expected, check_names=False)
    assert not any("--group-by" in note for note in file.dataset.notes)
    new = read_frame(sales[:2], reload_schema(file))
    np.testing.assert_array_equal(new.dataset.X, [[sales.sales[1], np.nan, sales.sales[0]]])


def test_pivoted_series_are_in_time_order(read_frame):
    frame = pd.DataFrame({"meter": list("ab") * 3, "step": [10, 10, 2, 2, 1, 1], "load": np.arange(6) + 0.5})
    file = read_frame(frame, group_by="meter")
    assert (file.dataset.feature_names, file.grouping.is_series) == (("load 1", "load 2", "load 10"), True)


def test_pivot_by_two_keys_and_pivot_of_a_scale(read_frame, sales):
    years = pd.concat([sales.assign(year=2023), sales.assign(year=2024, sales=sales.sales + 1)])
    assert read_frame(years, group_by="shop").dataset.X.shape == (12, 6)
    answers = sales.assign(sales=np.array(["low", "medium", "high"])[np.random.RandomState(0).randint(3, size=36)])
    expected = answers.sales.map({"low": 0, "medium": 1, "high": 2}).to_numpy().reshape(12, 3)[:, [1, 2, 0]]
    np.testing.assert_array_equal(read_frame(answers, group_by="shop").dataset.X, expected)


def test_grouping_rejects_unique_values_and_invalid_cells(read_frame, sales):
    with pytest.raises(KmxError, match="nothing to group"):
        read_frame(sales[::3], group_by="shop")
    sales = sales.astype({"sales": object})
    sales.loc[5, "sales"] = "1o"
    with pytest.raises(KmxError, match="line 7, column 'sales': '1o'"):
        read_frame(sales, group_by="shop")


@pytest.mark.parametrize("genes", [["TP53", "MYC", "EGFR"], [7157, 4609, 1956]])
def test_transpose_matches_pandas(read_frame, genes):
    values = pd.DataFrame(np.random.RandomState(0).rand(3, 4).round(3), columns=["s1", "s2", "s3", "s4"])
    frame = pd.concat([pd.DataFrame({"gene_id": genes, "description": ["one", "two", "three"]}), values], axis=1)
    file = read_frame(frame, transpose=True, ignore="s2")
    expected = values.drop(columns="s2").set_axis(list(map(str, genes))).T
    pd.testing.assert_frame_equal(convert_to_frame(file), expected)
    np.testing.assert_array_equal(read_frame(frame[::-1], reload_schema(file)).dataset.X, values.T)


def test_transposed_rows_get_their_own_types(tmp_path):
    (path := tmp_path / "t.csv").write_text("name,p,q,r\nheight,1.5,2.5,3.5\nwidth,3,1,8\nclass,u,v,u\n")
    dataset = read_file(path, FileOptions(transpose=True)).dataset
    assert (dataset.X.tolist(), dataset.y.tolist()) == ([[1.5, 3], [2.5, 1], [3.5, 8]], [0, 1, 0])
