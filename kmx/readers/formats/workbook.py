"""One sheet of a workbook: xlsx, xls, xlsb or ods."""

import datetime
import io
import math
import re
from typing import Any
from xml.etree import ElementTree
from zipfile import BadZipFile, ZipFile

import numpy as np

from kmx.errors import KmxError, suggest_name
from kmx.formatting.phrases import format_list, quote_text
from kmx.readers.arrow_arrays import make_text_array
from kmx.readers.formats import npy
from kmx.readers.header import SAMPLE_ROWS
from kmx.readers.limits import read_zip_member_sizes, validate_size
from kmx.readers.options import format_option
from kmx.readers.patterns import NUMERIC_KINDS, classify_cell
from kmx.readers.table import Grid, normalize_name

type _CellRange = tuple[tuple[int, int], tuple[int, int]]

HAS_SHEETS = True
_ODS_NAMESPACE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_SHEET_OPTION = format_option("sheet", "NAME")


def matches_content(content: bytes) -> bool:
    return content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")) and not npy.matches_content(content)


def parse_content(content: bytes, source: str, sheet: str | int | None) -> Grid:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    sheet_remedy = f"Select a sheet that contains a table with {_SHEET_OPTION}."
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        worksheets = [info for info in workbook.sheets_metadata if info.typ == SheetTypeEnum.WorkSheet]
        if sheet is None:
            names = [info.name for info in worksheets if info.visible == SheetVisibleEnum.Visible]
        else:
            names = [_find_sheet(workbook.sheet_names, sheet, source)]
            if names[0] not in (info.name for info in worksheets):
                raise KmxError(
                    f"Sheet {quote_text(names[0])} has no cells; expected a worksheet.", sheet_remedy, source
                )
        ods_merges = _find_ods_merges(content) if "content.xml" in read_zip_member_sizes(content) else None
        rows_by_sheet = {name: _read_sheet_rows(workbook, name, ods_merges, source) for name in names}
    except (CalamineError, OSError, ElementTree.ParseError, BadZipFile) as error:
        remedy = "Extract it if it is an archive, remove any password or distant cell, or save it as CSV."
        raise KmxError(f"Cannot read this as a workbook: {error}.", remedy, source) from error
    except BaseException as error:
        # Rust's PanicException cannot be imported, and is no Exception.
        if not isinstance(error, OverflowError) and type(error).__name__ != "PanicException":
            raise
        problem = f"A date, a duration or another cell is out of range: {error}."
        raise KmxError(problem, "Correct the cell that displays as ####, or format it as a number.", source) from None
    counts = {name: _count_numbers(rows) for name, rows in rows_by_sheet.items()}
    if not counts:
        raise KmxError("No sheet is visible.", sheet_remedy, source)
    # A sheet of notes may contain a few numbers too.
    candidates = [name for name, count in counts.items() if 4 * count >= max(counts.values())]
    selected = min(candidates, key=lambda name: not rows_by_sheet[name])
    if not (rows := rows_by_sheet[selected]):
        raise KmxError(f"Sheet {quote_text(selected)} is empty.", sheet_remedy, source)
    values = [list(column) for column in zip(*rows, strict=True)]
    columns = [make_text_array([_format_cell(value) for value in column]) for column in values]
    others = [quote_text(name) for name, count in counts.items() if count and name != selected]
    notes = [f"Read sheet {quote_text(selected)}; for {format_list(others)}, use {_SHEET_OPTION}."] if others else []
    return Grid(f"{source}, sheet {quote_text(selected)}", columns, np.arange(1, len(rows) + 1), None, values, notes)


def _read_sheet_rows(
    workbook: Any, name: str, ods_merges: dict[str, list[_CellRange]] | None, source: str
) -> list[list[Any]]:
    """Return the rows of sheet `name`, repeating a vertically merged cell in each row that it spans."""
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=ods_merges is None)
    validate_size(8 * math.prod(index + 1 for index in sheet.end or ()), source)
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in (sheet.merged_cell_ranges if ods_merges is None else ods_merges.get(name)) or ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _find_ods_merges(content: bytes) -> dict[str, list[_CellRange]]:
    """Return the vertically merged ranges of each sheet of the ODS file `content`, which Calamine does not report."""
    with ZipFile(io.BytesIO(content)) as archive:
        xml = archive.read("content.xml")
    if not re.search(rb'number-rows-spanned="(?!1")', xml):
        return {}

    def get_count(element: ElementTree.Element, name: str) -> int:
        text = element.get(f"{_ODS_NAMESPACE}number-{name}", "")
        return int(text[:10]) if text.isdecimal() else 1

    merges: dict[str, list[_CellRange]] = {}
    for table in ElementTree.fromstring(xml).iter(f"{_ODS_NAMESPACE}table"):
        ranges, top = merges.setdefault(table.get(f"{_ODS_NAMESPACE}name", ""), []), 0
        for row in table.iter(f"{_ODS_NAMESPACE}table-row"):
            left = 0
            for cell in row:
                if (height := get_count(cell, "rows-spanned")) > 1:
                    ranges.append(((top, left), (top + height - 1, left)))
                left += get_count(cell, "columns-repeated")
            top += get_count(row, "rows-repeated")
    return merges


def _find_sheet(names: list[str], key: str | int, source: str) -> str:
    for name in sorted(names, key=lambda name: name != key):
        if normalize_name(name) == normalize_name(str(key)):
            return name
    if str(key).isdecimal() and 1 <= int(key) <= len(names):
        return names[int(key) - 1]
    raise KmxError(f"There is no sheet {quote_text(str(key))}.", suggest_name(key, names), source)


def _count_numbers(rows: list[list[Any]]) -> int:
    """Count the numeric cells in the first `rows`, capped at 60, which any data table reaches."""
    cells = (value for row in rows[:SAMPLE_ROWS] for value in row[:20])
    return min(60, sum(classify_cell(_format_cell(value)) in NUMERIC_KINDS for value in cells))


def _format_cell(value: Any) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    return str(value)
