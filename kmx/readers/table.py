"""The cells of a file and their locations."""

import re
import unicodedata
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from kmx.column_types import ColumnType
from kmx.errors import KmxError, suggest_name
from kmx.formatting.phrases import format_list, quote_text
from kmx.readers.arrow_arrays import TEXT_TYPE, Cells, Mask, cast_to_text, convert_from_numpy, take_rows
from kmx.readers.options import ColumnKey
from kmx.records import Ints

DeclaredKind = Literal["", "categories", "text", "dates", "a saved index", "not a feature", "the classes"]


@dataclass(frozen=True, eq=False)
class Grid:
    """Every row of a text file or a sheet, before layout detection. Shared fields are as in `Table` and `Column`."""

    source: str
    columns: list[Cells]
    lines: Ints
    delimiter: str | None = None
    workbook_values: list[list[Any]] | None = None
    notes: list[str] = field(default_factory=list)
    needs_bom: bool = False
    has_quoted_row_names: bool = False
    """Rows start with a quoted number and end with an unquoted cell, as R writes them."""

    def get_rows(self, rows: Ints) -> list[list[str | None]]:
        columns = [take_rows(column, rows).to_pylist() for column in self.columns]
        return [list(row) for row in zip(*columns, strict=True)]

    def get_text(self, j: int, rows: Ints) -> Cells:
        return cast_to_text(take_rows(self.columns[j], rows))

    def format_line(self, row: int) -> str:
        return _format_line(self.lines[row], self.delimiter)


def _format_line(number: int, delimiter: str | None) -> str:
    return f"{'row' if delimiter is None else 'line'} {number}"


class MatrixColumn(NamedTuple):
    """Column `j` of a numeric `matrix`, which is not copied until its cells are accessed."""

    matrix: Any
    """A NumPy array, or a SciPy CSC array until `sparse_matrices.densify_columns` replaces it."""
    j: int


@dataclass(frozen=True, eq=False)
class Column:
    heading: str
    """The unmodified header cell, or an empty string."""
    position: int
    """One-based."""
    content: Cells | MatrixColumn
    """Typed values from a typed format; or text, with null where a line has too few cells."""
    workbook_values: list[Any] | None = None
    """The native values, such as numbers and dates, if the source is a workbook."""
    declared: DeclaredKind = ""
    """The type or role in the file's metadata, which overrides type inference."""
    declared_type: ColumnType | None = None
    """The exact type, if the source knows it."""
    value_codes: Cells | None = None
    """The stored numbers, if `content` holds their value labels."""

    @cached_property
    def cells(self) -> Cells:
        return self.get_first_cells(None)

    def get_first_cells(self, count: int | None) -> Cells:
        if isinstance(self.content, MatrixColumn):
            return convert_from_numpy(self.content.matrix[:count, self.content.j])
        return self.content[:count]

    @property
    def is_text(self) -> bool:
        return not isinstance(self.content, MatrixColumn) and self.content.type in (TEXT_TYPE, "string")

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.content, MatrixColumn) and not isinstance(self.content.matrix, np.ndarray)

    @property
    def is_float32(self) -> bool:
        dtype = self.content.matrix.dtype if isinstance(self.content, MatrixColumn) else self.content.type
        return bool(dtype == "float32")

    @cached_property
    def name(self) -> str:
        return " ".join(unicodedata.normalize("NFC", self.heading).split()) or f"column {self.position}"

    @cached_property
    def key(self) -> str:
        return normalize_name(self.name)

    @cached_property
    def text(self) -> Cells:
        return cast_to_text(self.cells)

    @cached_property
    def text_mask(self) -> Mask:
        """The cells that the source stores as strings rather than as native numbers."""
        if self.workbook_values is None:
            return np.broadcast_to(self.is_text, len(self.cells))
        return np.array([isinstance(value, str) for value in self.workbook_values])

    def get_cell(self, row: int) -> str:
        return str(cast_to_text(self.cells.slice(row, 1))[0].as_py())

    @property
    def title(self) -> str:
        """The column's name as formatted in messages."""
        return f"column {quote_text(self.name)}" if self.heading.strip() else self.name


@dataclass(frozen=True, eq=False)
class Table:
    source: str
    """The file name and any sheet name, for error locations."""
    columns: list[Column]
    lines: Ints
    """Each row's one-based line number in the file."""
    delimiter: str | None = None
    """None unless the file is delimited text."""
    notes: list[str] = field(default_factory=list)
    needs_bom: bool = False
    """The text is non-ASCII and came from a program that reads UTF-8 only after a byte-order mark."""
    line_noun: str = ""
    """What `lines` count if not lines or rows: "column" in a transposed table."""
    index_base: int | None = None
    """For a LIBSVM file, which declares neither its first index nor its width: the index of the first column."""
    omitted_column_count: int = 0
    """The number of a sparse matrix's columns that are not in `columns`. The others keep their positions."""

    @property
    def n_rows(self) -> int:
        return len(self.lines)

    @property
    def source_width(self) -> int:
        return len(self.columns) + self.omitted_column_count

    @cached_property
    def columns_by_position(self) -> dict[int, Column]:
        return {column.position: column for column in self.columns}

    @cached_property
    def has_header(self) -> bool:
        return any(column.heading for column in self.columns)

    def format_line(self, row: int) -> str:
        return (
            f"{self.line_noun} {self.lines[row]}" if self.line_noun else _format_line(self.lines[row], self.delimiter)
        )

    def format_lines(self, rows: Ints) -> str:
        return format_list([self.format_line(row) for row in rows[:3]], 3, len(rows))

    def format_location(self, row: int, column: Column | None = None) -> str:
        return f"{self.source}, {self.format_line(row)}" + (f", {column.title}" if column else "")

    def find_columns(self, name: str) -> list[Column]:
        """Return the columns called exactly `name` or, if there are none, those that match after normalization."""
        exact_matches = self._columns_by_name.get(name)
        return exact_matches or [column for column in self.columns if column.key == normalize_name(name)]

    @cached_property
    def _columns_by_name(self) -> dict[str, list[Column]]:
        columns_by_name: dict[str, list[Column]] = {}
        for column in self.columns:
            columns_by_name.setdefault(column.name, []).append(column)
        return columns_by_name

    def get_column(self, key: ColumnKey) -> Column:
        """Return the column with the name or position `key`. A name, such as 2020, takes precedence."""
        if len(matches := self.find_columns(str(key))) > 1:
            positions = ", ".join(str(column.position) for column in matches)
            problem = f"Columns {positions} are all named {quote_text(str(key))}."
            raise KmxError(problem, "Give its position instead, or rename the columns.", self.source)
        if matches:
            return matches[0]
        number = {"first": "1", "last": "-1"}.get(str(key).lower(), str(key))
        remedy = f"Give a position from 1 to {self.source_width}, or -1 for the last."
        if re.fullmatch(r"-?\d{1,9}", number):
            position = int(number)
            if column := self.columns_by_position.get(position if position >= 0 else self.source_width + 1 + position):
                return column
        elif self.has_header:
            remedy = suggest_name(key, [column.name for column in self.columns])
        else:
            remedy = f"The file has no header. {remedy}"
        if self.omitted_column_count:
            remedy = "Name one of the selected columns of the sparse matrix, or select them with --features."
        raise KmxError(f"There is no column {quote_text(str(key))}.", remedy, self.source)


def normalize_name(name: str) -> str:
    """Case-fold `name` and remove its whitespace, underscores and hyphens."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())
