"""Splitting delimited text into cells.

Arrow parses the chunks in which every line is one row of constant width. Python's `csv` parses the rest: titles,
footnotes, short lines, and cells that contain line breaks.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from kmx.errors import KmxError
from kmx.readers.arrow_arrays import TEXT_TYPE, Cells, count_byte_pairs, make_text_array
from kmx.readers.dialect import WHITESPACE, Dialect
from kmx.readers.options import format_option
from kmx.readers.table import Grid
from kmx.records import Ints

MAX_COLUMNS = 100_000
_HEAD_BYTES = 2000
_CHUNK_BYTES = 100_000

csv.field_size_limit(2**31 - 1)


class _Chunk(NamedTuple):
    columns: list[Cells]
    lines: Ints
    end_offset: int
    next_line: int
    last_row_width: int

    def get_arrays(self, j: int) -> list[pa.Array]:
        """Return the arrays of column `j`, or nulls if no row of this chunk is that wide."""
        return self.columns[j].chunks if j < len(self.columns) else [pa.nulls(len(self.lines), TEXT_TYPE)]


def split_cells(content: bytes, dialect: Dialect, source: str) -> Grid:
    """Split `content`, UTF-8 text with LF line endings, into a grid according to `dialect`."""
    parser = _ChunkParser(content, dialect, source)
    chunks = list(parser.iterate_chunks())
    width = max(len(chunk.columns) for chunk in chunks)
    lines = np.concatenate([chunk.lines for chunk in chunks])
    parser.validate_shape(len(lines), width)
    columns = [
        pa.chunked_array([array for chunk in chunks for array in chunk.get_arrays(j)], TEXT_TYPE) for j in range(width)
    ]
    has_quoted_row_names = re.search(rb'(?m)^"[0-9.]+".*[^"\n]$', content[:_CHUNK_BYTES]) is not None
    return Grid(source, columns, lines, dialect.delimiter, has_quoted_row_names=has_quoted_row_names)


def _collapse_whitespace(content: bytes, has_quotes: bool) -> bytes:
    """Strip trailing spaces from the lines of `content`; unless `has_quotes`, also collapse runs of spaces."""
    content = content.replace(b"\t", b" ") + b"\n"
    if has_quotes:
        return re.sub(rb"(?<! ) +\n", b"\n", content)
    codes = np.frombuffer(content, np.uint8)
    is_kept = codes != ord(" ")
    # Keep the first space after each cell, then remove those that end a line.
    is_kept[1:] |= is_kept[:-1] & (codes[:-1] != ord("\n"))
    codes = codes[is_kept]
    previous = np.flatnonzero(codes[1:] == ord("\n"))
    trailing = previous[codes[previous] == ord(" ")]
    return (np.delete(codes, trailing) if len(trailing) else codes).tobytes()


class _ChunkParser:
    def __init__(self, content: bytes, dialect: Dialect, source: str) -> None:
        self.dialect, self.source = dialect, source
        has_quotes, is_spaced = dialect.quote.encode() in content, dialect.delimiter == WHITESPACE
        self.content = _collapse_whitespace(content, has_quotes) if is_spaced else content
        # Often only the header is quoted, so searches for quotes can stop early.
        self.quotes_end = self.content.rfind(dialect.quote.encode()) + 1
        # Arrow does not recognize a quote that follows a space.
        delimiter = re.escape(dialect.delimiter)
        padded_quote = re.compile(f"{delimiter} +{dialect.quote}[^{dialect.quote}{delimiter}\n]".encode())
        # The pattern is slow, so it is only tried if some quote follows a space.
        has_spaced_quote = count_byte_pairs(memoryview(self.content)[: self.quotes_end], f" {dialect.quote}".encode())
        self.is_padded = has_quotes and (
            is_spaced or bool(has_spaced_quote and padded_quote.search(self.content, 0, self.quotes_end + 1))
        )

    def iterate_chunks(self) -> Iterator[_Chunk]:
        """Yield consecutive chunks, shrinking the size where Arrow fails and falling back to `csv` at the minimum."""
        yield (previous := self._parse_with_csv(0, _HEAD_BYTES, 1))
        size = len(self.content)
        while previous.end_offset < len(self.content):
            min_size = max(_CHUNK_BYTES, 200 * previous.last_row_width)
            chunk = self._parse_with_arrow(previous, size) if previous.last_row_width and not self.is_padded else None
            if chunk is None and size > min_size:
                size = max(size // 8, min_size)
                continue
            size *= 2 if chunk else 1
            yield (previous := chunk or self._parse_with_csv(previous.end_offset, min_size, previous.next_line))

    def validate_shape(self, n_rows: int, width: int) -> None:
        if width > MAX_COLUMNS:
            problem = f"A line has {width:,} cells; expected at most {MAX_COLUMNS:,} columns in a text file."
            raise KmxError(problem, "Check the delimiter, or save the table as .npy.", self.source)
        if n_rows * width > 10 * len(self.content) + 1_000_000:
            problem = f"Some lines have {width:,} cells and most have far fewer; expected rows of equal width."
            raise KmxError(problem, "Check that the file contains one table.", self.source)

    def _parse_with_arrow(self, previous: _Chunk, size: int) -> _Chunk | None:
        """Parse about `size` bytes after `previous`; return None unless each line is one row of the same width."""
        content, dialect, start = self.content, self.dialect, previous.end_offset
        stop = content.find(b"\n", start + size) + 1 or len(content)
        names = list(map(str, range(previous.last_row_width)))
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(pa.py_buffer(content)[start:stop]),
                pyarrow.csv.ReadOptions(column_names=names, block_size=min(2**30, max(2**21, len(names) << 13))),
                pyarrow.csv.ParseOptions(
                    delimiter=dialect.delimiter,
                    quote_char=dialect.quote,
                    escape_char=dialect.escape or False,
                    ignore_empty_lines=False,
                ),
                pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, TEXT_TYPE)),
            )
        except pa.ArrowInvalid:
            return None
        if self.quotes_end > start or dialect.escape:
            # A multiline cell leaves fewer rows than lines, or a line break in the last row.
            line_count = np.count_nonzero(np.frombuffer(content, np.uint8)[start : stop - 1] == ord("\n")) + 1
            if table.num_rows != line_count or "\n" in table.column(len(names) - 1)[-1].as_py():
                return None
        lines = previous.next_line + np.arange(table.num_rows)
        return _Chunk(table.columns, lines, stop, previous.next_line + len(lines), len(names))

    def _parse_with_csv(self, start: int, size: int, line: int) -> _Chunk:
        """Parse about `size` bytes from offset `start`, which is at line number `line`."""
        stream = io.BytesIO(self.content)
        stream.seek(start)
        record_lines: list[str] = []

        def iterate_lines() -> Iterator[str]:
            for text in stream:
                record_lines.append(text.decode())
                yield record_lines[-1]

        records, lines = [], []
        for record in self._parse_records(iterate_lines(), strict=False):
            if len(record_lines) > 1 and self._has_unclosed_quote(record_lines, record):
                problem = f"A quote ({self.dialect.quote}) opens on this line and is not closed."
                remedy = f"Close or remove it, or check {format_option('delimiter', 'CHARACTER')}."
                raise KmxError(problem, remedy, f"{self.source}, line {line}")
            if record:
                records.append(record)
                lines.append(line)
            line += len(record_lines)
            record_lines.clear()
            if stream.tell() >= start + size:
                break
        n_rows, width = len(records), max(map(len, records), default=0)
        self.validate_shape(n_rows, width)
        cells = make_text_array([cell for column in zip_longest(*records) for cell in column])
        columns = [cells.slice(j * n_rows, n_rows) for j in range(width)]
        return _Chunk(columns, np.array(lines, np.int64), stream.tell(), line, len(records[-1]) if records else 0)

    def _has_unclosed_quote(self, lines: list[str], record: list[str]) -> bool:
        """Return whether the multiline `record` is malformed, or each of its `lines` is a complete row."""
        try:
            list(self._parse_records(lines, strict=True))
        except csv.Error:
            return True
        delimiter, count_per_row = self.dialect.delimiter, len(record) - 1
        quoted_count = sum(cell.count(delimiter) for cell in record if "\n" in cell)
        return 0 < count_per_row <= quoted_count and all(line.count(delimiter) == count_per_row for line in lines)

    def _parse_records(self, lines: Iterable[str], strict: bool) -> Iterator[list[str]]:
        return csv.reader(
            lines,
            delimiter=self.dialect.delimiter,
            quotechar=self.dialect.quote,
            escapechar=self.dialect.escape,
            skipinitialspace=self.is_padded,
            strict=strict,
        )
