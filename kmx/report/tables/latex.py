"""Tables as LaTeX floats. table.tex.j2 measures and scales them at compile time."""

import textwrap
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from kmx.formatting.escaping import encode_file_stem
from kmx.report.records import Cell, Table
from kmx.report.tables.latex_text import escape_latex, format_label
from kmx.report.tables.layout import group_columns, is_summary, split_into_panels

_MAX_LABEL_WIDTH = 40
_MAX_HEADING_WIDTH = 11
# Values, including standard deviations, that fit one column of a two-column page.
_MAX_SINGLE_COLUMN_VALUES = 5
_MAX_PANEL_COLUMNS = 12
# Above this column count, each metric gets its own panel.
_MAX_UNSPLIT_COLUMNS = 9
_MAX_STACKED_ROWS = 32


class _Panel(NamedTuple):
    alignment: str
    lines: list[str]


def _can_stack_std(panels: list[_Panel]) -> bool:
    """Return whether `panels` have standard deviations and fit a page with those on a second line."""
    lines = [line for panel in panels for line in panel.lines]
    return len(lines) <= _MAX_STACKED_ROWS and any(r"\sd{" in line for line in lines)


@cache
def _load_template() -> Any:
    from jinja2 import StrictUndefined, Template

    text = Path(__file__).with_name("table.tex.j2").read_text(encoding="utf-8")
    delimiters = "<%", "%>", "<<", ">>", "<#", "#>"
    return Template(text, *delimiters, trim_blocks=True, undefined=StrictUndefined)


def render_table_latex(table: Table, study_name: str) -> str:
    layout = table.layout
    has_std = layout.spread != "none" and any(cell.std_text for _, cells in table.rows for cell in cells)
    parts = [table]
    if len(table.columns) > (layout.max_columns or _MAX_UNSPLIT_COLUMNS):
        parts = split_into_panels(table, lambda _: 1, layout.max_columns or _MAX_PANEL_COLUMNS)
    n_numbers = max(len(part.columns) for part in parts) * (2 if has_std and layout.spread != "below" else 1)
    has_text = any(_is_text_cell(cell) for _, cells in table.rows for cell in cells)
    span = layout.span or ("page" if n_numbers > _MAX_SINGLE_COLUMN_VALUES or has_text else "column")
    footnotes = [rf"\textsuperscript{{{letter}}}\,{escape_latex(text)}" for letter, text in table.footnotes.items()]
    footer = table.legend if layout.footer is None else layout.footer
    notes = " ".join(table.notes[: layout.n_notes])
    marked_cells = [cell for _, cells in table.rows for cell in cells if cell.marker]
    return _load_template().render(
        kind={"column": "table", "page": "table*", "sideways": "sidewaystable*"}[span],
        title=escape_latex(table.title),
        caption=escape_latex(layout.caption or f"{table.title.rstrip('.')}. {layout.caption_legend}".strip()),
        label=format_label("tab", study_name, encode_file_stem(table.name)),
        size=layout.size,
        # A significance marker extends into the column separator.
        column_separator=6.5 if any(cell.footnote_keys for cell in marked_cells) else 5.5 if marked_cells else 4,
        spread=layout.spread if has_std else "none",
        floats=_pack_floats(parts, layout.max_rows),
        can_stack_std=_can_stack_std,
        notes=[text for text in (" ".join(footnotes), escape_latex(footer), escape_latex(notes)) if text],
    )


def _pack_floats(parts: list[Table], max_rows: int) -> list[list[_Panel]]:
    """Pack `parts` into floats of at most `max_rows` rows, splitting a longer part evenly."""
    floats: list[list[_Panel]] = []
    remaining_rows = 0
    for part in parts:
        n_rows = len(part.rows)
        n_chunks = max(1, (n_rows + max_rows - 1) // max_rows)
        for chunk in range(n_chunks):
            rows = part.rows[n_rows * chunk // n_chunks : n_rows * (chunk + 1) // n_chunks]
            if not floats or len(rows) > remaining_rows:
                floats.append([])
                remaining_rows = max_rows
            floats[-1].append(_render_panel(replace(part, rows=rows)))
            # The next panel's header takes about three rows.
            remaining_rows -= len(rows) + 3
    return floats


def _render_panel(table: Table) -> _Panel:
    def render_heading(text: str, align: str, widest_std: str) -> str:
        text = table.layout.headings.get(text, text)
        if widest_std:
            return rf"\multicolumn{{1}}{{c}}{{{_render_wrapped_text(text, _MAX_HEADING_WIDTH, 'c')}}}"
        return _render_wrapped_text(text, _MAX_HEADING_WIDTH, align)

    columns = [[cells[j] for _, cells in table.rows] for j in range(len(table.columns))]
    aligns = ["l" if any(map(_is_text_cell, column)) else "r" for column in columns]
    shows_std = table.layout.spread != "none"
    widest_stds = [max((cell.std_text for cell in column), key=len) if shows_std else "" for column in columns]
    lines = []
    if any(group for group, _ in table.columns):
        groups = [(table.layout.headings.get(group, group), indices) for group, indices in group_columns(table)]
        spans = [rf"\multicolumn{{{len(indices)}}}{{c}}{{{escape_latex(name)}}}" for name, indices in groups]
        lines.append(_render_row(["", *spans]))
        lines.append("".join(rf"\cmidrule(lr){{{indices[0] + 2}-{indices[-1] + 2}}}" for _, indices in groups))
    headings = map(render_heading, (text for _, text in table.columns), aligns, widest_stds, strict=False)
    lines += [_render_row([escape_latex(table.row_header), *headings]), r"\midrule"]
    for i, (label, cells) in enumerate(table.rows):
        if i and is_summary(cells) and not is_summary(table.rows[i - 1][1]):
            lines.append(r"\midrule")
        row_heading = _render_wrapped_text(label, _MAX_LABEL_WIDTH, "l")
        lines.append(_render_row([row_heading, *map(_render_cell, cells, widest_stds, strict=False)]))
    return _Panel("l" + "".join(aligns), lines)


def _is_text_cell(cell: Cell) -> bool:
    return bool(cell.text) and cell.value is None and not cell.is_summary


def _render_row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _render_wrapped_text(text: str, width: int, align: str) -> str:
    """Escape `text` and wrap it at `width` characters in a nested tabular with alignment `align`."""
    if len(text) <= width:
        return escape_latex(text)
    lines = textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False) or [""]
    body = r" \\ ".join(map(escape_latex, lines))
    return body if len(lines) == 1 else rf"\begin{{tabular}}[b]{{@{{}}{align}@{{}}}}{body}\end{{tabular}}"


def _render_cell(cell: Cell, widest_std: str) -> str:
    text = cell.text if cell.text.replace(".", "").isdecimal() and cell.text.isascii() else escape_latex(cell.text)
    if cell.value is not None and text.startswith("-"):
        text = f"$-${text[1:]}"
    if cell.is_best or cell.is_second:
        text = rf"\{'textbf' if cell.is_best else 'underline'}{{{text}}}"
    # Phantom digits keep the means in a column aligned.
    if cell.std_text and widest_std:
        padding = "0" * (len(widest_std) - len(cell.std_text))
        text += rf"\sd{{{cell.std_text}\hphantom{{{padding}}}}}" if padding else rf"\sd{{{cell.std_text}}}"
    suffix = escape_latex(cell.marker) + (rf"\textsuperscript{{{cell.footnote_keys}}}" if cell.footnote_keys else "")
    # Up to two marks fit in the column separator, which keeps the digits aligned.
    text += rf"\rlap{{{suffix}}}" if 0 < len(cell.marker + cell.footnote_keys) <= 2 else suffix
    return text + (rf"\hphantom{{\sd{{{widest_std}}}}}" if widest_std and cell.text and not cell.std_text else "")
