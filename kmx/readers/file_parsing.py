"""Parsing a file into a `Table` of cells: decompression, decoding, format detection and layout."""

import codecs
import gzip
import io
import re
import sys
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from kmx.errors import KmxError
from kmx.formatting.phrases import quote_text
from kmx.readers.arrow_arrays import count_byte_pairs, match_cells
from kmx.readers.delimited import split_cells
from kmx.readers.dialect import NO_DELIMITER, detect_dialect
from kmx.readers.formats import detect_format
from kmx.readers.layout import extract_table, extract_text_table
from kmx.readers.limits import read_zip_member_sizes, validate_size
from kmx.readers.options import FileOptions, format_option
from kmx.readers.patterns import normalize_cell
from kmx.readers.table import Grid, Table
from kmx.system.text import decode_text

STANDARD_INPUT = "-"
_BOMS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def read_table(
    path: Path,
    options: FileOptions,
    infer_header: Callable[[Table], int | None] | None = None,
    text_keys: Sequence[str] = (),
) -> Table:
    """Read the table at `path`, detecting the format from its content rather than its extension.

    `infer_header` receives the detected table and returns a corrected header line, 0 for no header, or None.
    `text_keys` are the columns of free text, whose cells may look like titles, comments or unsplit rows.
    """
    if options.header is not None and options.header < 0:
        raise KmxError(f"header must be non-negative; got {options.header}.", "Give a line from 1, or 0 for none.")
    if isinstance(grid := read_cells(path, options, text_keys), Table):
        return grid
    if text_keys and (table := extract_text_table(grid, options.header, text_keys)):
        return table
    table = extract_table(grid, options.header)
    if infer_header and options.header is None and (header_line := infer_header(table)) is not None:
        table = extract_table(grid, header_line)
    if len(table.columns) == 1 and not options.decimal:
        _validate_single_column(table)
    return table


def _validate_single_column(table: Table) -> None:
    """Raise or add a note if the only column of `table` may be several unsplit columns, as with 1,5."""
    column = table.columns[0]
    heading, cell = normalize_cell(column.heading), normalize_cell(column.get_cell(0))
    if any(heading.count(delimiter) == cell.count(delimiter) > 0 for delimiter in ",;\t"):
        remedy = (
            "Remove any quotes around whole lines, or use the spreadsheet's Text to Columns. "
            f"If it is one column, use {format_option('decimal', 'comma')}."
        )
        raise KmxError(f"The whole row, {quote_text(cell)}, is in one cell.", remedy, table.format_location(0))
    if table.delimiter == NO_DELIMITER and match_cells(column.text[:1000], ".*[0-9],[0-9].*").any():
        table.notes.append(f"Read one column; if commas are delimiters, use {format_option('delimiter', 'comma')}.")


def read_cells(path: Path, options: FileOptions, text_keys: Sequence[str] = ()) -> Grid | Table:
    """Read `path` as a `Table` if its format declares the columns, and otherwise as a `Grid`."""
    source = "standard input" if str(path) == STANDARD_INPUT else path.name
    content = _read_bytes(path, source)
    needs_bom, has_bom = False, content.startswith(_BOMS)
    if not (file_format := detect_format(content, is_text=False)):
        utf8 = _transcode_to_utf8(content, source, options.encoding)
        needs_bom = utf8 != content and not utf8.isascii()
        content = _normalize_line_endings(utf8) if b"\r" in utf8 else utf8
        del utf8
        file_format = detect_format(content, is_text=True)
    if options.sheet is not None and not hasattr(file_format, "HAS_SHEETS"):
        raise KmxError(f"sheet is {options.sheet!r}, but this file is not a workbook.", "Omit sheet.", source)
    if file_format:
        return file_format.parse_content(content, source, options.sheet)
    grid = split_cells(content, detect_dialect(content, options.delimiter, options.header or 1, text_keys), source)
    if needs_bom and not has_bom and not options.encoding:
        grid.notes.append(f"Read as Windows-1252; if names look wrong, use {format_option('encoding', 'NAME')}.")
    return replace(grid, needs_bom=needs_bom)


def _normalize_line_endings(content: bytes) -> bytes:
    """Replace each CRLF and each CR in `content` with LF."""
    # Replacing one byte is several times faster than replacing two.
    stripped = content.replace(b"\r", b"")
    if len(content) - len(stripped) == count_byte_pairs(content, b"\r\n"):
        return stripped
    return content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _read_bytes(path: Path, source: str) -> bytes:
    try:
        if str(path) == STANDARD_INPUT:
            content = _read_within_limit(sys.stdin.buffer, source)
        else:
            with path.open("rb") as file:
                content = _read_within_limit(file, source, path.stat().st_size)
    except OSError as error:
        raise KmxError(f"Cannot read: {error.strerror or error}.", "Check the file's path.", path=path) from error
    if content.startswith(b"\x1f\x8b"):
        try:
            content = _read_within_limit(gzip.open(io.BytesIO(content)), source)  # noqa: SIM115
        except (OSError, EOFError, zlib.error) as error:
            raise KmxError(f"Cannot decompress: {error}.", "Check that the file is complete.", source) from error
    validate_size(sum(read_zip_member_sizes(content).values()), source)
    if content.isspace() or content in (b"", *_BOMS):
        raise KmxError("The file is empty.", "Check that it is complete.", source)
    return content


def _read_within_limit(stream: BinaryIO | gzip.GzipFile, source: str, expected_size: int = 0) -> bytes:
    blocks, size = [], 0
    validate_size(expected_size, source)
    while block := stream.read(max(expected_size - size, 1 << 24)):
        blocks.append(block)
        validate_size(size := size + len(block), source)
    return b"".join(blocks)


def _transcode_to_utf8(content: bytes, source: str, encoding: str | None) -> bytes:
    try:
        utf8 = (
            content if content.isascii() and not encoding else decode_text(content, encoding).encode(errors="replace")
        )
    except (LookupError, UnicodeError) as error:
        remedy = f"Correct {format_option('encoding', 'NAME')}."
        raise KmxError(f"Cannot decode with encoding {encoding!r}: {error}.", remedy, source) from error
    prefix = utf8[:4096].decode(errors="ignore")
    if len(re.findall(r"[\x00-\x08\x0e-\x19]", prefix)) > len(prefix) / 16:
        remedy = (
            "Save it as CSV, xlsx, Parquet or Feather version 2. "
            f"For UTF-16 without a byte-order mark, use {format_option('encoding', 'utf-16-le')}."
        )
        raise KmxError("This is not text or a supported binary format.", remedy, source)
    if re.match(r"\s*(\[\s*\[|<\?xml|<!(?i:doctype)|<html|<table)", prefix):
        raise KmxError("This is a JSON array of arrays, XML or HTML; expected a table.", "Save it as CSV.", source)
    return utf8
