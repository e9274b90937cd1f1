"""Writing the workbook of `-o`, and detecting an existing one with sheets that kmx did not write."""

import datetime
import io
import math
import re
import zipfile
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmx.errors import KmxError
from kmx.formatting.phrases import format_list, quote_text
from kmx.readers.table import Column, Table
from kmx.records import Floats
from kmx.report.records import Sheet

_MAX_ROWS, _MAX_COLUMNS, _MAX_CELL_LENGTH = 1_048_576, 16_384, 32_767
_MAX_SERIAL_DAYS = 2_958_465
_ROWS_SHEET = "Sheet1"
_SHEETS_PROPERTY = "kmx sheets"
"""The document property that lists the sheets that kmx wrote."""
_match_integer = re.compile(r"0|-?[1-9][0-9]{0,14}").fullmatch
_TIME_FORMATS = {
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.date: "yyyy-mm-dd",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}


def validate_size(path: Path, table: Table) -> None:
    max_length = max(pc.max(pc.utf8_length(column.text)).as_py() for column in table.columns)
    # Ten columns are reserved for the labels and details.
    if table.n_rows >= _MAX_ROWS or len(table.columns) > _MAX_COLUMNS - 10 or max_length > _MAX_CELL_LENGTH:
        problem = (
            f"A sheet cannot hold more than {_MAX_ROWS - 1:,} rows, {_MAX_COLUMNS - 10:,} columns or "
            f"{_MAX_CELL_LENGTH:,} characters per cell; "
            f"got {table.n_rows:,}, {len(table.columns):,} and {max_length:,}."
        )
        raise KmxError(problem, "Write .csv or .parquet instead.", path=path)


def validate_ownership(path: Path) -> None:
    """Reject an existing file at `path` unless it is a workbook whose sheets kmx wrote."""
    if not path.is_file() or not path.stat().st_size:
        return
    names, kmx_names = None, []
    read_errors = (OSError, KeyError, RuntimeError, zipfile.BadZipFile, zlib.error, ElementTree.ParseError)
    with suppress(*read_errors), zipfile.ZipFile(path) as book:
        sheets = ElementTree.fromstring(book.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        names = [sheet.get("name", "") for sheet in sheets]
        marker = ElementTree.fromstring(book.read("docProps/custom.xml")).find(f"*[@name='{_SHEETS_PROPERTY}']")
        kmx_names = [] if marker is None else "".join(marker.itertext()).split("/")
    foreign_names = [quote_text(name) for name in names or () if name not in kmx_names]
    if foreign_names or names is None:
        contents = (
            f"sheets that kmx did not write: {format_list(foreign_names)}" if foreign_names else "no readable workbook"
        )
        raise KmxError(f"This file holds {contents}.", "Name another, or replace it with --overwrite.", path=path)


def render_workbook(
    headings: list[str],
    columns: list[Column],
    numbers: Mapping[Column, Floats],
    units: Mapping[Column, str],
    sheets: Mapping[str, Sheet],
) -> bytes:
    import xlsxwriter

    stream = io.BytesIO()
    with xlsxwriter.Workbook(stream, {"in_memory": True, "remove_timezone": True}) as book:
        # A slash is a safe separator, since sheet names cannot contain one.
        book.set_custom_property(_SHEETS_PROPERTY, "/".join([_ROWS_SHEET, *sheets]))
        time_formats = {kind: book.add_format({"num_format": form}) for kind, form in _TIME_FORMATS.items()}
        bold = book.add_format({"bold": True})
        sheet = book.add_worksheet(_ROWS_SHEET)
        sheet.freeze_panes(1, 0)
        for j, column in enumerate(columns):
            unit = units.get(column)
            # The number format displays the unit that was parsed from the text.
            unit_format = unit and book.add_format({"num_format": "0.0#%" if unit == "%" else f'General" {unit}"'})
            _write_cell(sheet, 0, j, headings[j], bold, time_formats)
            for i, value in enumerate(_get_cell_values(column, numbers.get(column)), 1):
                _write_cell(sheet, i, j, value, unit_format or None, time_formats)
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for i, row in enumerate(rows):
                for j, value in enumerate(row):
                    _write_cell(sheet, i, j, value, None if i else bold, time_formats)
            sheet.autofit(600)
    return stream.getvalue()


def _get_cell_values(column: Column, numbers: Floats | None) -> list[Any]:
    """Return the values of `column`, with its parsed `numbers` in place of numeric text."""
    values = column.workbook_values or _convert_to_python(column)
    if numbers is not None:
        return [cell if math.isnan(number) else number for cell, number in zip(values, numbers.tolist(), strict=True)]
    if column.workbook_values or column.declared or not pa.types.is_large_string(column.cells.type):
        return values
    return [int(cell) if cell and _match_integer(cell) else cell for cell in values]


def _convert_to_python(column: Column) -> list[Any]:
    """Return the cells of `column` as Python objects, or as text if a date or a duration exceeds Python's range."""
    try:
        return column.cells.to_pylist()
    except OverflowError, ValueError:
        return column.text.to_pylist()


def _has_serial_number(value: Any) -> bool:
    """Return False for a date or a duration that spreadsheets cannot display or would read as another."""
    if isinstance(value, datetime.timedelta):
        return 0 <= value.days < _MAX_SERIAL_DAYS
    # Excel counts a 29 February 1900, and other programs do not.
    return not isinstance(value, datetime.date) or (value.year, value.month) >= (1900, 3)


def _write_cell(sheet: Any, row: int, column: int, value: Any, style: Any, time_formats: dict[Any, Any]) -> None:
    """Write `value` by its type. Text is never interpreted as a formula or a link."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and math.isfinite(value):
        sheet.write_number(row, column, value, style)
    elif isinstance(value, bool):
        sheet.write_boolean(row, column, value)
    elif isinstance(value, int) and abs(value) < 10**15:
        sheet.write_number(row, column, value, style)
    elif _has_serial_number(value) and (kind := next((kind for kind in time_formats if isinstance(value, kind)), None)):
        sheet.write_datetime(row, column, value, time_formats[kind])
        sheet.set_column(column, column, 19)
    elif value is not None and value == value and (text := str(value)):
        if text.startswith("<r>") and text.endswith("</r>"):
            # XlsxWriter would parse this as rich-text XML unless it is split into fragments.
            sheet.write_rich_string(row, column, text[0], text[1], text[2:])
        else:
            sheet.write_string(row, column, text, style)
