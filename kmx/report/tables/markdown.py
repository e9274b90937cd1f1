"""Tables and verdicts as Markdown."""

import re

from kmx.report.records import Cell, Table, Verdict
from kmx.report.tables.layout import format_cell, group_columns, take_columns

# An underscore inside a word starts no emphasis, so names such as n_clusters stay readable.
_SPECIAL = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=](?!\d)|(?<=^\d)[.)](?= )")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def escape_markdown(text: str) -> str:
    printable = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    return _SPECIAL.sub(r"\\\g<0>", printable).translate(_ENTITIES)


def _render_cell(cell: Cell) -> str:
    text = format_cell(cell) if cell.value is not None and cell.text[:1] != "<" else escape_markdown(format_cell(cell))
    text = f"**{text}**" if cell.is_best else f"<ins>{text}</ins>" if cell.is_second else text
    return (
        text
        + (f" {cell.marker}" if cell.marker else "")
        + (f"<sup>{cell.footnote_keys}</sup>" if cell.footnote_keys else "")
    )


def _render_grid(header: list[str], rows: list[list[str]], align: str = "--:") -> str:
    lines = [header, [":--", *[align] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _render_blocks(table: Table) -> list[str]:
    """Render one Markdown table per column group of `table`, as headers cannot span columns, then its notes."""
    blocks = []
    for group, columns in group_columns(table):
        part = take_columns(table, columns)
        header = [escape_markdown(text) for text in (table.row_header, *(heading for _, heading in part.columns))]
        blocks += [f"**{escape_markdown(group)}**"] if group else []
        rows = [[escape_markdown(label), *map(_render_cell, cells)] for label, cells in part.rows]
        blocks.append(_render_grid(header, rows))
    notes = [f"<sup>{letter}</sup> {escape_markdown(text)}" for letter, text in table.footnotes.items()]
    notes += map(escape_markdown, filter(None, [table.legend, *table.notes]))
    return [*blocks, "\n".join(f"- {note}" for note in notes)]


def _join_blocks(blocks: list[str]) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"


def render_table_markdown(table: Table) -> str:
    return _join_blocks([f"# {escape_markdown(table.title)}", *_render_blocks(table)])


def render_claims_markdown(title: str, verdicts: list[Verdict], *, timed: bool) -> str:
    """Render the `verdicts` that match `timed`. The untimed document also lists the timed claims."""
    overview, sections = [], []
    for number, verdict in enumerate(verdicts, 1):
        heading, status = f"{number}. {escape_markdown(verdict.claim)}", f"**{verdict.status}**: {verdict.summary}"
        if verdict.is_timed == timed:
            overview.append([heading, status])
            sections += [f"## {heading}", f"Test: {escape_markdown(verdict.test)}", f"Verdict: {status}."]
            sections += [*map(escape_markdown, (verdict.reason, verdict.note)), *_render_blocks(verdict.evidence)]
        elif verdict.is_timed:
            overview.append([heading, "depends on the machine: see claims-timed.md, which each run writes"])
    overview_grid = _render_grid(["Claim", "Verdict"], overview, ":--")
    return _join_blocks([f"# Claims: {escape_markdown(title)}", overview_grid, *sections])
