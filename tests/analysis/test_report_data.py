"""What the interactive report holds, read from its file."""

import json
import re
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from matplotlib.path import Path as PolygonPath

import kmx
from kmx.analysis.alternatives import iterate_alternatives
from kmx.errors import KmxError
from kmx.report.analysis import row_data
from kmx.report.figures.basemap import clip_countries
from kmx.report.figures.clustering import draw_clustering
from kmx.report.figures.series import detect_series
from kmx.report.figures.style import apply_figure_style
from kmx.report.figures.view import Axis, build_map_view, choose_view

KMEANS = {"algorithm": "kmeans", "quick": True}


@pytest.fixture
def read_report(tmp_path):
    """Return a function that saves a result's report, and returns its source, its element tree and its JSON."""

    def read_saved_report(result, **options):
        result.save(report=(path := tmp_path / "report.html"), **options)
        soup = BeautifulSoup(source := path.read_text(encoding="utf-8"), "html.parser")
        return source, soup, json.loads(soup.find(id="report-data").string)

    return read_saved_report


def test_default_report_holds_names_but_no_values(customers, read_report):
    customers.loc[3, "spend"] = 312.3456
    result = kmx.cluster(customers.assign(email=[f"private{i}@example.org" for i in range(180)]))
    source, soup, data = read_report(result)
    assert data["rows"]["names"] == customers["name"].tolist()
    assert data["partitions"]["3"]["labels"] == result.labels.tolist()
    assert "name, cluster, confidence" in soup.find(id="disclosure").text
    assert not any(text in source for text in ("312.3456", "private3@"))
    source, soup, _ = read_report(result, report_values=True)
    assert all(text in source for text in ("312.3456", "private3@"))
    assert "share it as you would the data" in soup.find(id="disclosure").text


def test_default_report_withholds_the_mean_of_a_single_row(customers, read_report):
    customers.loc[0, "spend"] = 98765
    source, _, data = read_report(kmx.cluster(customers, 3, **KMEANS))
    assert data["partitions"]["3"]["sizes"][-1] == 1
    assert not re.search(r"98,765|\b98765\.", source)


def test_report_without_rows_has_no_per_row_data(customers, read_report):
    source, _, data = read_report(kmx.cluster(customers), rows=False)
    assert "Person" not in source
    assert data["rows"] is None
    assert all(partition["labels"] == [] for partition in data["partitions"].values())
    assert not any(view.keys() & {"points", "rows", "labels", "outliers"} for view in data["views"])


def test_curves_without_rows_withhold_a_single_amount_among_zeros(read_report):
    frame = pd.DataFrame(np.random.RandomState(0).rand(40, 8)).add_prefix("week ").assign(**{"week 3": 0.0})
    frame.loc[0, "week 3"] = 0.777
    _, _, data = read_report(kmx.cluster(frame, 1, **KMEANS), rows=False)
    (curve,) = data["views"][0]["shapes"]["1"]
    assert [j for j, code in enumerate(curve["mean"]["codes"]) if code is None] == [3]


def test_profiles_without_rows_never_differ_by_a_few_rows():
    X = np.random.RandomState(0).rand(600, 2)
    result = kmx.cluster(X, (2, 7), algorithm="kmeans")
    alternatives = [other for other in iterate_alternatives(result._analysis.withhold_rows()) if other.profiles]
    assert any((other.labels != other.profiled_labels).any() for other in alternatives)
    labelings = [result.labels.to_numpy(), *(other.profiled_labels for other in alternatives)]
    for first, second in combinations(labelings, 2):
        assert not np.isin(pd.crosstab(first, second), [1, 2, 3, 4]).any()


def test_names_splits_and_rules_are_shown(customers, read_report):
    result = kmx.cluster(customers, split=[0], name={1: "<b>Retirees"})
    _, soup, data = read_report(result)
    assert soup.select(".card h3")[1].text == "1: <b>Retirees"
    assert data["partitions"][str(result.n_clusters)]["labels"] == result.labels.tolist()
    assert "Retirees" not in str(data["partitions"]["2"])
    assert any("Retirees" in rule.text for rule in soup.select(".rules li"))
    assert soup.select_one("[download='rules.sql']")


def test_typed_axis_has_ticks_in_its_notation(read_report):
    frame = pd.DataFrame({"size": ["low", "medium", "high"] * 20, "weight": np.random.RandomState(0).rand(60)})
    _, _, data = read_report(kmx.cluster(frame, 3))
    assert [text for _, text in data["views"][0]["x"]["ticks"]] == ["low", "medium", "high"]


def test_values_need_a_report_with_rows(customers):
    result = kmx.cluster(customers, 3, **KMEANS)
    with pytest.raises(KmxError, match="needs a report with rows"):
        result.save(report="r.html", rows=False, report_values=True)
    with pytest.raises(KmxError, match="needs rows=True"):
        result.build_report(rows=False, report_values=True)


def test_recommended_k_is_a_button(read_report):
    _, soup, data = read_report(kmx.cluster(np.random.RandomState(0).rand(200, 2)))
    button = soup.select_one(".lead button")
    assert button.text == f"k = {button['data-k']}"
    assert button["data-k"] in data["partitions"]
    assert " -k" not in soup.main.text


def test_large_input_is_sampled_and_says_so(read_report, monkeypatch):
    monkeypatch.setattr(row_data, "_MAX_ROWS", 12_000)
    result = kmx.cluster(np.random.RandomState(0).rand(30_000, 3), 4, **KMEANS)
    _, soup, data = read_report(result)
    assert "a sample of 12,000 of the 30,000 rows" in soup.find(id="disclosure").text
    assert "of the 30,000 rows" in data["views"][0]["caption"]
    rows = [int(name.split()[1]) - 1 for name in data["rows"]["names"]]
    assert data["partitions"]["4"]["labels"] == result.labels[rows].tolist()


def test_ten_thousand_rows_with_long_names_and_three_views_fit_in_3_mb(read_report):
    X = np.random.RandomState(0).normal(size=(10_000, 30)).cumsum(axis=1)
    frame = (
        pd.DataFrame(X).add_prefix("t").assign(name=[f"A customer with a rather long name, {i}" for i in range(10_000)])
    )
    source, _, data = read_report(kmx.cluster(frame, (18, 24), algorithm="kmeans", params={"n_init": 1}))
    assert (len(data["views"]), len(data["rows"]["names"])) == (3, 10_000)
    assert len(data["partitions"]) > 3
    assert len(source.encode()) < 3_000_000


@pytest.mark.parametrize(
    ("names", "is_expected"),
    [
        ([f"sales_{month}" for month in ("jan", "feb", "mar", "apr", "may", "jun")], True),
        ([str(year) for year in range(2010, 2018)], True),
        ([f"Week {week}" for week in range(1, 9)], True),
        ([f"Q{question}" for question in range(1, 9)], False),
        (["market", "margin", "decision", "money", "sunk", "novelty"], False),
        ([f"gene{gene}" for gene in range(2030)], False),
    ],
)
def test_series_are_detected_by_column_names(names, is_expected):
    assert (detect_series(np.random.RandomState(0).rand(50, len(names)), names) is not None) == is_expected


def test_band_is_one_standard_deviation_and_skips_missing_values():
    X = np.random.RandomState(0).normal(size=(40, 60)).cumsum(axis=1)
    X[0, 5] = np.nan
    mean, lower, upper = detect_series(X, [f"f{j}" for j in range(60)]).compute_bands(np.arange(40) % 2, [0], 2)[0]
    np.testing.assert_allclose([mean, upper - lower], [np.nanmean(X[::2], axis=0), 2 * np.nanstd(X[::2], axis=0)])


def test_map_is_continuous_across_the_antimeridian_and_skips_missing_coordinates():
    view = build_map_view(np.zeros(4, int), Axis("lon", [178, -179, 179, 0]), Axis("lat", [-17, -18, -16, np.nan]))
    assert np.ptp(view.points[:3, 0]) == pytest.approx(3)
    assert np.isnan(view.points[3]).all()


def test_basemap_has_land_under_cities_and_none_in_the_sea():
    polygons = [PolygonPath(polygon) for polygon in clip_countries(np.array([-30, 30]), np.array([30, 60]), 500)]
    paris, madrid, atlantic = (2.35, 48.85), (-3.7, 40.4), (-20, 45)
    assert [sum(path.contains_point(point) for path in polygons) for point in (paris, madrid, atlantic)] == [1, 1, 0]


def test_static_legend_wraps_between_words():
    text = "0: high PURCHASES_INSTALLMENTS_FREQUENCY, low CASH_ADVANCE_FREQUENCY, high ONEOFF_PURCHASES_FREQUENCY (99)"
    view = choose_view(np.random.RandomState(0).rand(20, 2), np.zeros(20, int), ["a", "b"], {})
    with apply_figure_style():
        figure, _ = draw_clustering(view, {0: text})
        (legend,) = figure.legends
        assert figure.bbox.containsx(legend.get_window_extent().x1)
    assert legend.get_texts()[0].get_text().split() == text.split()
