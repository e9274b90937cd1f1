"""Template rendering shared by the study report and the clustering report."""

import re
from base64 import b64encode
from dataclasses import replace
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from kmx.formatting.escaping import encode_file_stem
from kmx.formatting.phrases import format_count
from kmx.report.records import Table
from kmx.report.tables.layout import group_columns, take_columns, truncate_rows

MAX_TABLE_ROWS = 300
MAX_TABLE_COLUMNS = 40
_MAX_UNSPLIT_COLUMNS = 12
_MAX_UNBROKEN_LENGTH = 16
_WORD_BOUNDARY = re.compile(r"(?<=[_/])|(?<=\.)(?=[^\W\d])|(?<=[A-Za-z]{11}[a-z])(?=[A-Z][a-z][A-Za-z]{6})")
_MEDIA_TYPES = {
    "csv": "text/csv;charset=utf-8",
    "pdf": "application/pdf",
    "png": "image/png",
    "svg": "image/svg+xml",
    "tex": "application/x-tex",
}


def render_page(template: str, **values: Any) -> bytes:
    """Render the file `template` in templates/ with `values`, all of which are HTML-escaped."""
    return create_environment().get_template(template).render(values).encode(errors="replace")


def create_environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "group_columns": group_columns,
        "breakable": _add_break_opportunities,
        "counted": format_count,
        "to_data_url": _encode_data_url,
        "file_stem": encode_file_stem,
        "split_table": _split_table,
        "find_text_columns": _find_text_columns,
        "compute_suffix_widths": _compute_suffix_widths,
    }
    environment.globals |= {"max_rows": MAX_TABLE_ROWS, "max_columns": MAX_TABLE_COLUMNS}
    return environment


def _add_break_opportunities(text: str) -> Markup:
    """Escape `text`, and let a line break between the words of each long name such as CASH_ADVANCE_FREQUENCY."""
    return Markup(" ").join(
        Markup('<span class="name">{}</span>').format(Markup("<wbr>").join(_WORD_BOUNDARY.split(name)))
        if len(name) > _MAX_UNBROKEN_LENGTH
        else name
        for name in str(text).split(" ")
    )


def _encode_data_url(content: str | bytes, suffix: str) -> str:
    encoded = b64encode(content.encode() if isinstance(content, str) else content).decode()
    return f"data:{_MEDIA_TYPES.get(suffix, 'text/plain;charset=utf-8')};base64,{encoded}"


def _split_table(table: Table) -> list[Table]:
    """Truncate `table` to the page limits, and split it by column group if it is wide."""
    table = replace(table, rows=truncate_rows(table, MAX_TABLE_ROWS))
    if len(table.columns) <= _MAX_UNSPLIT_COLUMNS:
        return [table]
    return [take_columns(table, columns[:MAX_TABLE_COLUMNS]) for _, columns in group_columns(table)]


def _find_text_columns(table: Table) -> list[bool]:
    """Return, for each column of `table`, whether its text is long enough to be left-aligned and wrapped."""
    return [any(len(cells[j].text) > 24 for _, cells in table.rows) for j in range(len(table.columns))]


def _compute_suffix_widths(table: Table) -> list[int]:
    """Return the width in characters to reserve after the values in each column of `table`, to align them."""
    columns = zip(*(cells for _, cells in table.rows), strict=True)
    return [
        max(len(c.std_text + c.footnote_keys) + 2 * bool(c.std_text) + 2 * bool(c.marker) for c in column)
        for column in columns
    ]
