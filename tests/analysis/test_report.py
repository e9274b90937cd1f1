import base64
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import openpyxl
import pandas as pd
import pytest
from bs4 import BeautifulSoup

import kmx
from kmx.report.analysis.figure import render_plot
from kmx.report.analysis.views import iterate_views
from kmx.report.figures.clustering import draw_clustering
from kmx.report.figures.style import apply_figure_style
from kmx.report.figures.view import Axis, choose_view

KMEANS = {"algorithm": "kmeans", "quick": True}


def extract_svg_texts(svg):
    return [node.text for node in ElementTree.fromstring(svg).iterfind(".//{*}text")]


def render_svg(result):
    return render_plot(result._analysis, ["svg"]).files["svg"]


def render_page(result, **options):
    result.save(report="r.html", **options)
    soup = BeautifulSoup(Path("r.html").read_text(), "html.parser")
    return soup, " ".join(extract_svg_texts(base64.b64decode(soup.img["src"].partition(",")[2])))


def test_report_is_complete_and_self_contained(customers):
    soup, figure = render_page(kmx.cluster(Path("t.csv").absolute(), 3))
    assert [h.text for h in soup("h2")] == [
        "Figure",
        "The clusters",
        "Profiles",
        "Rows",
        "Rules",
        "How many clusters",
        "Method",
    ]
    for words in ("t.csv: 3 clusters in 180 rows", "Typical: Person", "plan: gold", "Silhouette"):
        assert words in soup.text
    assert "age" in figure
    links = [tag.get("src") or tag.get("href") for tag in soup.select("[src], [href]")]
    assert all(link.startswith(("#", "data:")) for link in links)


def test_report_redacts_directories(customers, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import warnings\n"
        "class Mine:\n"
        "    def __init__(self, cache=''):\n"
        "        warnings.warn(f'cannot use {cache}')\n"
        "    def fit_predict(self, X):\n"
        "        return X[:, 0] > 40\n"
    )
    options = {"algorithm": f"{tmp_path}/mine.py:Mine", "params": {"cache": f"{tmp_path}/cache.bin"}}
    soup, _ = render_page(kmx.cluster(tmp_path / "t.csv", quick=True, **options))
    assert "mine.py:Mine" in soup.text
    assert "cannot use" in soup.text
    assert tmp_path.name not in str(soup)


def test_report_without_rows_discloses_no_row(customers):
    frame = customers[::4].reset_index(drop=True)
    frame.loc[0, "spend"] = 98765
    result = kmx.cluster(frame, 3, **KMEANS)
    soup, figure = render_page(result, report_values=True)
    assert ("Person 0" in soup.text, "Person 8" in figure, "98,765" in soup.text) == (True, True, True)
    soup, figure = render_page(result, rows=False)
    assert not any(words in soup.text + figure for words in ("Person", "98,765", "98765"))
    assert "too small to describe" in soup.text


def test_column_names_are_escaped_under_any_matplotlib_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame({"$x^{$": [0, 1, 9, 10], "<b>花\x01": [0, 1, 9, 8], "who": [*"abc", "<script>"]})
    with matplotlib.rc_context({"text.usetex": True}):
        result = kmx.cluster(frame, 2, **KMEANS)
        soup, figure = render_page(result)
    assert "$x^{$" in figure
    assert "<script>" in soup.text
    assert len(soup("script")) == 4
    assert "<script>" not in result._repr_html_()


def test_workbook_has_rows_first_then_summary_sheets(customers):
    kmx.cluster("t.csv", 3).save("out.xlsx")
    assert openpyxl.load_workbook("out.xlsx").sheetnames[1:] == [
        "Profiles",
        "Breakdown",
        "Choice of k",
        "Method",
    ]
    sheets = pd.read_excel("out.xlsx", None, engine="openpyxl")
    assert list(sheets["Sheet1"]) == [*customers, "cluster", "cluster_confidence", "cluster_unusual"]
    assert sheets["Profiles"]["size"].tolist() == [90, 60, 30]
    assert sheets["Breakdown"].set_index("column")["cluster 0"]["age"] == pytest.approx(customers.age[:90].mean())
    assert kmx.cluster("out.xlsx", 3, sheet=1).to_dict()["features"] == ["age", "spend", "visits", "plan"]


@pytest.mark.parametrize(("name", "start"), [("a.PNG", b"\x89PNG"), ("a.pdf", b"%PDF"), ("a.jpg", b"\xff\xd8")])
def test_plot_format_follows_suffix(tmp_path, name, start):
    kmx.cluster(np.eye(3), 2, **KMEANS).save(plot=tmp_path / name)
    assert [path.read_bytes()[: len(start)] for path in tmp_path.iterdir()] == [start]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (30, 1), (30, 2), (4, 300)])
@pytest.mark.parametrize("constant", [False, True])
def test_plot_handles_degenerate_inputs(shape, constant):
    X = np.ones(shape) if constant else np.random.RandomState(0).rand(*shape)
    assert f"0: all rows ({len(X)})" in extract_svg_texts(render_svg(kmx.cluster(X, 1, **KMEANS)))


def test_plot_samples_large_input_and_reports_it():
    svg = render_svg(kmx.cluster(np.random.RandomState(0).rand(30_000, 2), 40, **KMEANS))
    assert any("of the 30,000 rows" in text for text in extract_svg_texts(svg))
    assert len(svg) < 1_000_000


def test_longitude_is_on_the_x_axis():
    frame = pd.DataFrame({"Lat": [50.51, 60.25, 55.13], "Lon": [-3.15, 9.25, 1.37]})
    (view,) = iterate_views(kmx.cluster(frame, 2, **KMEANS)._analysis, np.arange(3))
    assert (view.kind, view.x.label, view.points[1].tolist()) == ("map", "Lon", [9.25, 60.25])


def test_projection_separates_clusters_along_low_variance_feature():
    random, labels = np.random.RandomState(0), np.arange(400) % 2
    X = np.column_stack([random.randn(400, 3) * 2, labels * 3 + random.randn(400) / 4])
    view = choose_view(X, labels, ["a", "b", "c", "gap"], {})
    assert view.x.label == "higher gap →"
    assert view.points[labels == 0, 0].max() < view.points[labels == 1, 0].min()


def test_limits_exclude_extreme_row_and_annotations_avoid_small_cluster():
    X = np.vstack([np.random.RandomState(0).randn(500, 2), np.full((3, 2), 6.0), [[1e6, 0]]])
    labels = np.array([0] * 500 + [1] * 3 + [0])
    with apply_figure_style():
        figure, caption = draw_clustering(choose_view(X, labels, ["x", "y"], {}), {})
        (axes,) = figure.axes
        figure.draw_without_rendering()
        badges = [text.get_bbox_patch().get_window_extent() for text in axes.texts]
    assert axes.get_xlim()[1] < 20
    assert "1 row outside the axes" in caption
    assert [badge.contains(*axes.transData.transform([6, 6])) for badge in badges] == [False, False]


def test_logarithmic_axis_has_ticks_in_original_units():
    values = np.exp(np.random.RandomState(0).uniform(0, 9, (300, 2)))
    view = choose_view(np.log(values), np.zeros(300, int), ["a", "b"], {"a": Axis("a", values[:, 0])})
    with apply_figure_style():
        (axes,) = draw_clustering(view, {})[0].axes
    tick_values = [float(label.get_text()) for label in axes.get_xticklabels()]
    assert len(tick_values) > 3
    np.testing.assert_allclose(axes.get_xticks(), np.log(tick_values), atol=0.01)
