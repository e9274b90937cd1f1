import shutil
import subprocess
import unicodedata
from dataclasses import replace

import numpy as np
import pytest

from kmx.report.records import Cell, Table
from kmx.report.tables.files import render_table_files
from kmx.report.tables.latex import render_table_latex
from kmx.report.tables.markdown import render_table_markdown

SPECIAL_TEXT = ["<script>", "[red]", "*&_%#$^~{}", r"\input{x}", "a|b\nc", 'ε ≤ "é"']


def make_special_character_table(n_columns):
    cells = [Cell("-0.123", "0.010", is_best=True, footnote_keys="a")] * n_columns
    columns = [("group", f"{SPECIAL_TEXT[j % len(SPECIAL_TEXT)]} {j}") for j in range(n_columns)]
    return Table(
        "t_%",
        SPECIAL_TEXT[2],
        "Data set",
        columns,
        [(name, cells) for name in SPECIAL_TEXT * 10],
        {"a": "%"},
        SPECIAL_TEXT,
    )


def test_markdown_escapes_special_characters():
    from markdown_it import MarkdownIt

    tokens = MarkdownIt().enable("table").parse(render_table_markdown(make_special_character_table(1)))
    texts = {"".join(c.content for c in t.children if c.type == "text") for t in tokens if t.children}
    assert {name.replace("\n", " ") for name in SPECIAL_TEXT} <= texts


@pytest.fixture
def compile_latex(tmp_path):
    """Return a function that compiles a document `body` and returns the pdflatex log."""
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")

    def run_pdflatex(body, packages="booktabs,graphicx", options=""):
        preamble = rf"\documentclass[{options}]{{article}}\usepackage{{{packages}}}\begin{{document}}"
        (tmp_path / "d.tex").write_text(f"{preamble}\n{body}\\end{{document}}", encoding="utf-8")
        command = ["pdflatex", "-halt-on-error", "-draftmode", "d.tex"]
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace", input="")
        assert process.returncode == 0, process.stdout[-2000:]
        return process.stdout

    return run_pdflatex


@pytest.fixture
def render_study_latex(make_scored_study, make_dataset_entries):
    """Return a function that renders the LaTeX tables of a study with 17 data sets and 9 algorithms."""

    def render_tables(**table):
        rng, names = np.random.RandomState(0), [f"Algorithm {n}" for n in range(9)]
        config = {"datasets": make_dataset_entries(17), "seeds": 5, "tables": [{"name": "t", **table}]}
        study = make_scored_study(lambda run: rng.rand(), names, reference=names[0], **config)
        return [render_table_files(table, study)[f"{table.name}.tex"] for table in study.tables]

    return render_tables


def test_reference_table_renders_as_one_float_with_full_caption(render_study_latex):
    latex = render_study_latex()[0]
    assert latex.count(r"\begin{table") == latex.count(r"\toprule") == 1
    assert "ARI of 9 algorithms on 17 data sets. Mean" in latex
    assert "n\\_clusters" not in latex


@pytest.mark.parametrize("options", ["onecolumn", "twocolumn"])
def test_latex_tables_compile_without_overflow(render_study_latex, compile_latex, options):
    layouts = [{"span": "column", "spread": "below"}, {"spread": "none", "max_columns": 4, "max_rows": 12}]
    customized = [render_study_latex(latex=layout, percent=True, rows="algorithms")[0] for layout in layouts]
    tables = [*render_study_latex(), *customized, render_table_latex(make_special_character_table(14), "s")]
    log = compile_latex("\\clearpage\n".join(tables), options=options)
    assert "Overfull" not in log
    assert "too large" not in log


def test_latex_options_override_default_layout(render_study_latex, compile_latex):
    latex = render_study_latex(
        latex={"span": "sideways", "spread": "none", "caption": "Mine & yours", "max_columns": 5}
    )[0]
    assert latex.count(r"\toprule") == 2
    assert r"\pm" not in latex
    assert r"{Mine \& yours}" in latex
    compile_latex(latex, "booktabs,rotating")


def test_latin_and_greek_text_compiles_with_only_booktabs(render_study_latex, compile_latex):
    blocks = [range(0x20, 0x250), range(0x386, 0x3CF), range(0x1E00, 0x1F00), range(0x2010, 0x2300)]
    letters = "".join(chr(code) for block in blocks for code in block if code < 0x2070 or not chr(code).isalpha())
    title = "Dąbrowski, Nguyễn Phương Hải, Þór, «Əli» ≥ ∅ ▪▫ " + unicodedata.normalize("NFD", "Ștefănescu")
    table = replace(make_special_character_table(2), title=title, notes=[" ".join(letters)])
    body = r"\listoftables" + render_table_latex(table, "s") + render_study_latex()[0]
    # The second pass reads the captions from the list-of-tables file.
    for _ in range(2):
        compile_latex(body, "booktabs")
