import os
import re
import shutil
import subprocess
import sys
from base64 import b64decode
from dataclasses import replace
from html import unescape
from xml.etree import ElementTree

import numpy as np
import pytest

from kmx.records import Curve, Diagnostics
from kmx.report.figures import catalog, drawing
from kmx.report.pages.study import list_report_paths
from kmx.report.records import BETTER, Cell, Table
from kmx.report.tables.files import render_table_files

pytestmark = pytest.mark.filterwarnings("error")

SPECIAL_TEXT = "../<script>$x^{$&_%聚类"
SMALL_BLOBS = {"n_samples": 30}


def extract_svg_texts(content):
    return [node.text for node in ElementTree.fromstring(content).iterfind(".//{*}text")]


def extract_downloads(page):
    links = re.findall(r'download="(.*?)"[^>]*base64,(.*?)"', page)
    return {unescape(name): b64decode(content) for name, content in links}


def make_full_report(make_report, name, message="Out of memory", **config):
    curves = {"loss": Curve(name, name, [1, 2, 3], [9.0, 4.0, 3.5]), "k": Curve("k", name, [2, 3], [1, 5], 3)}

    def get_outcome_fields(run):
        if run.algorithm == "B" and run.dataset.name == "other":
            return {"status": "failed", "message": message}
        diagnostics = Diagnostics(curves=curves, notes=(message,)) if run.dataset.name == name else Diagnostics()
        return {"ari": run.seed / 10 * (run.dataset.name == name), "diagnostics": diagnostics}

    return make_report(
        get_outcome_fields,
        title=name,
        description=name,
        seeds=2,
        datasets=[{"name": name, "blobs": SMALL_BLOBS}, {"name": "other", "blobs": SMALL_BLOBS}],
        algorithms=[
            {"name": name, "use": "kmeans", "grid": {"n_clusters": [2, 3]}, "select": "ari"},
            {"name": "B", "use": "kmeans"},
        ],
        claims=[{"claim": name, "metric": "ari", "subject": name, "is": "higher", "versus": "B"}],
        **config,
    )


def test_page_is_self_contained_and_embeds_all_downloads(make_report):
    report = make_full_report(make_report, "d", figures=["pdf"])
    files = report.render_files()
    assert set(files) <= set(list_report_paths(report.plan))
    page = files.pop("report.html").decode()
    sections = ["tables", "figures", "statistics", "runs", "datasets", "provenance"]
    assert re.findall(r'<section id="(\w+)"', page) == sections
    assert all(link.startswith(("#", "data:")) for link in re.findall(r'(?:src|href)="(.*?)"', page))
    assert set(re.findall(r'href="#(.*?)"', page)) <= set(re.findall(r' id="(.*?)"', page))
    kinds = {name.removeprefix("figures/").split("-")[0] for name in files}
    assert kinds == {"clusters", "convergence", "k", "parameter", "ranks", "spread"}
    embedded = extract_downloads(page)
    images = {name: content for name, content in files.items() if not name.endswith(".tex")}
    assert all(embedded[name.removeprefix("figures/")] == content for name, content in images.items())
    for table in report.study.tables:
        texts = render_table_files(table, report.study)
        assert all(embedded[name] == texts[name].encode() for name in texts if not name.endswith(".md"))
    assert not any(b"/Type3" in content for content in files.values())


def test_page_starts_with_headline_and_verdicts(make_report):
    report = make_report(
        claims=[{"claim": "Good", "metric": "ari", "subject": "kmeans", "is": "higher", "versus_value": 0}]
    )
    report.study = replace(report.study, headline=["A leads.", "By a lot."], description="About this study")
    page = report.render_page().partition("<main>")[2]
    positions = [page.index(text) for text in ("A leads.", "By a lot.", ">holds<", "About this study", "<h2>")]
    assert positions == sorted(positions)


def test_names_are_escaped_in_html_and_file_paths(make_report):
    files = make_full_report(make_report, SPECIAL_TEXT, SPECIAL_TEXT).render_files()
    page = files.pop("report.html").decode()
    assert "<script" not in page
    assert SPECIAL_TEXT in unescape(page)
    assert all(re.fullmatch(r"figures/[^/]+\.svg", name) for name in files)
    assert all(any("/<scr" in text for text in extract_svg_texts(content)) for content in files.values())


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_figure_float_compiles_with_special_characters_in_name(make_report, tmp_path):
    figure = {"name": r"50% a_b~ \x{é}", "show": "clusters", "title": r"100% \undefined & #1"}
    files = make_report(figures=[figure]).render_files()
    (tmp_path / "figures").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    (float_text,) = (content.decode() for name, content in files.items() if name.endswith(".tex"))
    head = r"\documentclass{article}\usepackage{graphicx}\graphicspath{{figures/}}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{head}\n{float_text}\\end{{document}}", encoding="utf-8")
    process = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper"], cwd=tmp_path, capture_output=True)
    assert process.returncode == 0, process.stdout.decode(errors="replace")


@pytest.mark.parametrize(
    "message",
    [
        "No such file: '/home/jo/my secrets/weights.npy'",
        "Line 3 of /home/jo/secrets/weights.npy is odd",
        r"Cannot open C:\Users\jo\secrets\weights.npy",
    ],
)
def test_absolute_paths_are_redacted_in_page_and_downloads(make_report, message):
    page = make_full_report(make_report, "d", message).render_page()
    assert "weights.npy" in page
    assert b"weights.npy" in extract_downloads(page)["ari.tex"]
    assert not any(b"secrets" in content for content in [page.encode(), *extract_downloads(page).values()])


def test_grid_paths_are_redacted_in_figures(make_report):
    entry = {"use": "sklearn.cluster.AgglomerativeClustering"}
    files = make_report(algorithms=[entry | {"grid": {"memory": [f"/home/secrets/{n}" for n in "abc"]}}]).render_files()
    assert len(files) == 3
    assert not any(
        b"secrets" in c for c in [*files.values(), *extract_downloads(files["report.html"].decode()).values()]
    )


def test_draw_rows_false_omits_scatter_plots(make_report):
    assert "figures/clusters-d.svg" in make_report().render_files()
    assert list(make_report(draw_rows=False).render_files()) == ["report.html"]


def test_restricted_and_pairwise_datasets_are_not_plotted(make_report):
    report = make_report(
        datasets=[{"name": name, "blobs": SMALL_BLOBS} for name in "ab"],
        figures=[{"name": "all", "show": "clusters"}],
    )
    report.plan.datasets["a"] = replace(report.plan.datasets["a"], redistributable=False)
    report.plan.datasets["b"] = replace(report.plan.datasets["b"], pairwise=True)
    assert list(report.render_files()) == ["report.html"]
    assert all(text in report.render_page() for text in ("may not be redistributed", "no data for these figures: all"))


def test_failures_are_counted_and_grouped(make_report):
    def get_outcome_fields(run):
        return {"converged": False} if run.dataset.name == "z" else {"status": "failed", "message": "No memory"}

    files = make_report(
        get_outcome_fields, datasets=[{"name": name, "blobs": SMALL_BLOBS} for name in "xyz"]
    ).render_files()
    page = " ".join(files["report.html"].decode().split())
    assert "2 failed" in page
    assert "Failed: kmeans</b>, 2 runs on x, y." in page
    assert "not converged" in extract_svg_texts(files["figures/clusters-z.svg"])


def test_only_changed_figures_are_rerendered(make_report, monkeypatch):
    def make_labeled_report(labels):
        return make_report(lambda run: {"labels": labels, "ari": run.seed}, seeds=2, figures=["pdf", "png"])

    first = make_labeled_report(np.arange(30) % 3)
    files = first.render_files()
    rendered_plots, render = [], drawing.render_plot
    monkeypatch.setattr(drawing, "render_plot", lambda *args: rendered_plots.append(args[0]) or render(*args))
    assert (first.render_files(files), rendered_plots) == (files, [])
    changed = make_labeled_report(np.arange(30) % 2).render_files(files)
    assert len(rendered_plots) == 1
    assert changed["figures/clusters-d.png"] != files["figures/clusters-d.png"]


def test_large_study_is_truncated_with_notices(make_report, monkeypatch):
    monkeypatch.setattr(catalog, "MAX_DATASETS", 2)
    monkeypatch.setattr(catalog, "LARGE_STUDY_DATASET_COUNT", 1)
    report = make_report(
        datasets=[{"name": "large", "blobs": {"n_samples": 20_000}}, "iris", "wine"],
        algorithms=[
            {"use": "kmeans", "grid": {"n_clusters": list(range(1, 41))}},
            {"name": "Last", "use": "kmeans"},
        ],
    )
    rows = [(f"row {i}", [Cell("1")]) for i in range(999)] + [("Mean", [Cell("1", is_summary=True)])]
    report.study = replace(report.study, tables=[Table("t", "T", "", [("", "c")], rows)])
    files = report.render_files()
    page = files["report.html"].decode()
    for notice in ("1 of the 3 data", "15 of the 41", "of the 20,000 rows", "first 300 rows", ">Mean<"):
        assert notice in page
    assert "Last" in extract_svg_texts(files["figures/clusters-large.svg"])
    assert len(page) < 2_500_000


def test_html_table_keeps_markers_and_splits_wide_column_groups(make_report):
    report = make_report(draw_rows=False)
    columns = [("ari", "A"), *(("nmi", f"c{i}") for i in range(50))]
    wide = Table("t", "T", "", columns, [("row", [Cell(str(i)) for i in range(51)])])
    cells = [Cell("0.91", "0.02", is_best=True, footnote_keys="a"), Cell("0.8", is_second=True, marker=BETTER)]
    marked = Table("m", "M", "", [("", "A"), ("", "B")], [("row", cells)], {"a": "A note"}, legend="The marks")
    report.study = replace(report.study, tables=[wide, marked])
    page = report.render_page()
    assert re.findall('class="group">(.*?)<', page) == ["ari", "nmi"]
    assert re.findall(r"<td>(\d+)", page) == [str(i) for i in range(41)]
    assert "40 columns" in page
    assert re.search(f"<b>0.91</b><small[^>]*>&nbsp;± 0.02<sup>a</sup>.*<u>0.8</u>.*{BETTER}", page)
    assert "The marks" in page


def test_rendering_prints_no_warning_without_home_directory(tmp_path):
    (tmp_path / "file").touch()
    env = {key: value for key, value in os.environ.items() if not key.startswith(("XDG_", "MPL"))}
    code = "from kmx.report.figures.style import *; print(len(render_figure(Figure(), ['svg'])))"
    env["HOME"] = str(tmp_path / "file" / "home")
    process = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert (process.returncode, process.stderr, process.stdout) == (0, "", "1\n")


def test_text_columns_and_significance_markers_get_css_classes(make_report):
    report = make_report()
    rows = [("a", [Cell("1/2"), Cell("0.8", marker=BETTER)]), ("b", [Cell("10/" * 10), Cell("0.7", marker="▪")])]
    report.study = replace(report.study, tables=[Table("t", "T", "", [("", "Sizes"), ("", "ARI")], rows)])
    page = report.render_page()
    assert '<td class="prose">1/2' in page and 'class="prose">Sizes' in page
    assert page.count('class="sign tested"') == page.count('class="sign"') == 1
