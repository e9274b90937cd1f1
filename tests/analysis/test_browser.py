"""The reports as a reader uses them, in headless Chromium."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kmx

PHONE = {"viewport": {"width": 390, "height": 800}}
GET_POINTS = """() => {
    const chart = Chart.getChart(document.querySelector("canvas"));
    return chart.data.datasets.flatMap((dataset, index) => chart.getDatasetMeta(index).data.map(
        ({x, y}) => ({x, y, color: dataset.pointBackgroundColor})));
}"""
GET_X_RANGE = """() => {
    const {min, max} = Chart.getChart(document.querySelector("canvas")).scales.x;
    return [min, max];
}"""
FIND_BROKEN_WORDS = r"""() => {
    const walker = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT), broken = [];
    while (walker.nextNode()) {
        for (const match of walker.currentNode.data.matchAll(/[A-Za-z]+/g)) {
            const range = new Range();
            range.setStart(walker.currentNode, match.index);
            range.setEnd(walker.currentNode, match.index + match[0].length);
            if (range.getClientRects().length > 1) broken.push(match[0]);
        }
    }
    return broken;
}"""


@pytest.fixture(scope="module")
def browser():
    if not (executable := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    sync_api = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def open_page(browser, tmp_path):
    """Return a function that opens an HTML file or a result's report. An error or a request fails the test."""
    problems, pages = [], []

    def open_source(source, context_options=None, **save_options):
        path = source if isinstance(source, Path) else tmp_path / f"report-{len(pages)}.html"
        if path is not source:
            source.save(report=path, **save_options)
        pages.append(page := browser.new_page(offline=True, **(context_options or {})))
        page.on("pageerror", problems.append)
        page.on("console", lambda message: problems.append(message.text))
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith("http") and problems.append(request.url))
        page.goto(path.as_uri())
        return page

    yield open_source
    for page in pages:
        page.close()
    assert problems == []


def read_table(page, selector):
    script = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent.trim()))"
    return page.locator(f"{selector} tbody tr").evaluate_all(script)


def download_csv(page, selector):
    with page.expect_download() as download:
        page.click(selector)
    with Path(download.value.path()).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def hover_point(page, point):
    page.locator("canvas").hover(position={"x": point["x"], "y": point["y"]})
    return page.inner_text("#tooltip")


def test_switching_k_updates_figure_profiles_overlap_and_rows(customers, open_page):
    result = kmx.cluster(customers)
    page = open_page(result)
    assert result.n_clusters == page.locator(".card").count() == 3
    page.click("#k-switch [data-k='5']")
    assert page.locator(".card").count() == page.locator("#legend button").count() == 5
    assert len({point["color"] for point in page.evaluate(GET_POINTS)} - {"transparent"}) == 5

    header, *records = download_csv(page, "#save-rows")
    rows = pd.DataFrame(records, columns=header)
    labels = rows["cluster"].astype(int)
    assert rows["name"].tolist() == customers["name"].tolist()
    assert rows["cluster at k = 3"].astype(int).tolist() == result.labels.tolist()
    expected_overlap = pd.crosstab(labels, result.labels).to_numpy().tolist()
    assert [[int(cell or 0) for cell in row[1:]] for row in read_table(page, ".overlap")] == expected_overlap
    assert [
        list(map(int, row[1:])) for row in download_csv(page, "[download='overlap-k5.csv']")[1:]
    ] == expected_overlap
    profiles = {row[0]: row for row in download_csv(page, "[download='profiles-k5.csv']")}
    expected_ages = customers["age"].groupby(labels).agg(profiles["age"][2])
    np.testing.assert_allclose(np.array(profiles["age"][4:], float), expected_ages, atol=0.01)
    assert [int(row[1]) for row in download_csv(page, "[download='clusters-k5.csv']")[1:]] == np.bincount(
        labels
    ).tolist()

    page.click(".notice [data-k='3']")
    assert (page.locator(".card").count(), page.locator(".overlap").count()) == (3, 0)
    assert [int(row[0]) for row in download_csv(page, "[download='choice-of-k.csv']")[1:]] == list(result.k_table.index)


def test_finds_rows_and_lists_members_and_outliers(customers, open_page):
    customers.loc[7, "name"], customers.loc[100, "visits"] = "Côte d'Ivoire", 400
    result = kmx.cluster(customers, 3)
    page = open_page(result)
    page.fill("#row-search", "COTE")
    expected = ["Côte d'Ivoire", str(result.labels[7]), f"{result.rows.confidence[7]:.0%}", ""]
    assert read_table(page, "#row-table") == [expected]
    page.press("#row-search", "Enter")
    assert f"Côte d'Ivoire · Cluster {result.labels[7]}" in page.inner_text("#selected-row")
    page.click("[data-members='2']")
    assert [row[0] for row in read_table(page, "#row-table")] == customers["name"][result.labels == 2].tolist()
    page.select_option("#row-filter", "outliers")
    outliers = [row[0] for row in read_table(page, "#row-table")]
    assert "Person 100" in outliers
    assert outliers == customers["name"][result.rows.unusual].tolist()


def test_hover_names_a_row_and_zoom_changes_the_axes(customers, open_page):
    result = kmx.cluster(customers, 3)
    page = open_page(result)
    for point in page.evaluate(GET_POINTS)[::45]:
        name, cluster = hover_point(page, point).splitlines()[:2]
        assert cluster.startswith(f"Cluster {result.labels[int(name.split()[1])]}")
    original = page.evaluate(GET_X_RANGE)
    page.click("#zoom-in")
    zoomed = page.evaluate(GET_X_RANGE)
    assert np.ptp(zoomed) < 0.8 * np.ptp(original)
    page.drag_and_drop(
        "canvas", "canvas", source_position={"x": 300, "y": 99}, target_position={"x": 200, "y": 99}, steps=5
    )
    assert page.evaluate(GET_X_RANGE)[0] > zoomed[0]
    page.click("#zoom-reset")
    assert page.evaluate(GET_X_RANGE) == original
    page.locator("canvas").dispatch_event("wheel", {"deltaY": -100, "ctrlKey": True, "clientX": 500, "clientY": 500})
    assert np.ptp(page.evaluate(GET_X_RANGE)) < np.ptp(original)


def test_values_are_listed_and_sortable_on_request(customers, open_page):
    page = open_page(kmx.cluster(customers, 3), report_values=True)
    page.click("#row-table thead >> text=spend")
    listed = download_csv(page, "#save-rows")
    column = listed[0].index("spend")
    assert [float(row[column]) for row in listed[1:]] == sorted(customers["spend"])
    assert "spend: " in hover_point(page, page.evaluate(GET_POINTS)[0])


def test_user_text_stays_text(customers, open_page):
    names = ["</script><script>alert(1)</script>", "<img src=x onerror=alert(2)>", "=1+1", '<!-- "a", b', "__proto__"]
    customers.loc[: len(names) - 1, "name"] = names
    frame = customers.rename(columns={"age": "<i>age</i>", "spend": "@SUM(A1)"}).replace("gold", "<u>gold")
    page = open_page(kmx.cluster(frame), report_values=True)
    page.click("#k-switch [data-k='4']")
    assert [row[0] for row in read_table(page, "#row-table")[: len(names)]] == names
    page.click("#row-table tbody button >> nth=1")
    assert names[1] in page.inner_text("#selected-row")
    assert "<i>age</i>: " in hover_point(page, page.evaluate(GET_POINTS)[0])
    assert page.locator("main :is(i, u, img, script)").count() == 0
    header, *records = download_csv(page, "#save-rows")
    assert [record[0] for record in records[: len(names)]] == [name.replace("=1", "'=1") for name in names]
    assert "'@SUM(A1)" in header
    assert "'@SUM(A1)" in [row[0] for row in download_csv(page, "[download='profiles-k4.csv']")]


def test_main_answer_shows_without_javascript(customers, open_page):
    page = open_page(kmx.cluster(customers), {"java_script_enabled": False})
    assert "3 clusters in 180 rows" in page.inner_text("h1")
    assert [card.is_visible() for card in page.locator(".card").all()] == [True] * 3
    assert page.is_visible("figure img")
    assert page.is_visible(".heat")
    assert not any(page.is_visible(selector) for selector in ("#k-switch", "#row-search", "canvas"))


def test_report_without_rows_draws_ellipses_and_switches_k(customers, open_page):
    page = open_page(kmx.cluster(customers), rows=False)
    assert page.locator("#row-table").count() == 0
    page.click("#k-switch [data-k='2']")
    assert page.locator(".card table").count() == 2
    assert page.evaluate("Chart.getChart(document.querySelector('canvas')).data.datasets.length") == 2
    assert hover_point(page, page.evaluate(GET_POINTS)[0]).startswith("Cluster 0")


def test_series_get_curves_whose_tooltip_has_the_mean(open_page):
    random, hours = np.random.RandomState(0), np.arange(24)
    X = 50 + 20 * np.sin(hours / 4 + 3 * (np.arange(90) < 30)[:, None]) + random.normal(size=(90, 24))
    page = open_page(kmx.cluster(pd.DataFrame(X, columns=[f"{hour}:00" for hour in hours]), 2))
    assert page.locator("[data-view]").all_inner_texts() == ["Mean curves", "Neighbor embedding", "Projection"]
    # The third data set is the mean of cluster 0, after the two edges of its band.
    assert f"5:00: mean {X[30:, 5].mean():.3g}," in hover_point(page, page.evaluate(GET_POINTS)[2 * 24 + 5])
    page.click("text=Neighbor embedding")
    assert len(page.evaluate(GET_POINTS)) == 90


def test_map_points_are_anonymous_unless_values_are_requested(open_page):
    positions = np.repeat([[48.9, 2.3], [40.4, -3.7]], 30, axis=0) + np.random.RandomState(0).normal(0, 0.5, (60, 2))
    frame = pd.DataFrame(positions, columns=["lat", "lon"]).assign(name=[f"Shop {i}" for i in range(60)])
    result = kmx.cluster(frame, 2)
    for report_values, expected in ((False, "Cluster"), (True, "Shop")):
        page = open_page(result, report_values=report_values)
        assert page.get_attribute("canvas", "aria-label").startswith("Map")
        assert hover_point(page, page.evaluate(GET_POINTS)[0]).startswith(expected)


def test_notebook_frame_is_interactive(customers, open_page, tmp_path):
    (path := tmp_path / "notebook.html").write_text(f"<meta charset='utf-8'>{kmx.cluster(customers)._repr_html_()}")
    frame = open_page(path).frame_locator("iframe")
    frame.locator("#k-switch [data-k='4']").click()
    frame.locator("#contents >> text=Find a row").click()
    frame.locator("#row-search").fill("Person 179")
    assert (frame.locator(".card").count(), frame.locator("#row-table tbody tr").count()) == (4, 1)


@pytest.mark.parametrize("color_scheme", ["light", "dark"])
def test_phone_layout_has_no_overflow_and_no_broken_word(customers, open_page, color_scheme):
    names = {"age": "PURCHASES_INSTALLMENTS_FREQUENCY_LAST_YEAR", "spend": "NumCatalogPurchasesSinceEnrollment"}
    page = open_page(kmx.cluster(customers.rename(columns=names)), PHONE | {"color_scheme": color_scheme})
    page.click("#k-switch [data-k='4']")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.evaluate(FIND_BROKEN_WORDS) == []
    assert page.locator("#legend").evaluate("legend => legend.scrollWidth <= legend.clientWidth")


def test_study_figures_are_legible_on_a_phone(open_page, tmp_path):
    kmx.run({"name": "study", "datasets": ["iris"], "algorithms": ["kmeans", "ap"], "seeds": 2}, out=tmp_path)
    page = open_page(tmp_path / "study" / "report.html", PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.evaluate(FIND_BROKEN_WORDS) == []
    scales = page.locator("figure img").evaluate_all("images => images.map(image => image.width / image.naturalWidth)")
    # Tick labels have 6.5 points, and a point is 4/3 CSS pixels.
    assert 6.5 * 4 / 3 * min(scales) >= 10
