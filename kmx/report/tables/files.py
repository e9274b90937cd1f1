"""The output files of a table."""

from dataclasses import replace

from kmx.formatting.escaping import encode_file_stem
from kmx.report.records import Study, Table
from kmx.report.tables.latex import render_table_latex
from kmx.report.tables.markdown import render_table_markdown
from kmx.report.tables.sheets import build_table_sheet, render_csv


def render_table_files(table: Table, study: Study) -> dict[str, str]:
    """Return `table` as Markdown, CSV and LaTeX, keyed by file name."""
    stem = encode_file_stem(table.name)
    return {
        f"{stem}.md": render_table_markdown(table),
        f"{stem}.csv": render_csv(build_table_sheet(table, rounded=True)),
        f"{stem}.tex": render_table_latex(table if study.latex_notes else replace(table, notes=[]), study.name),
    }
