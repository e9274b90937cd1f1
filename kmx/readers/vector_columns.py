"""Columns with a vector in each cell, such as embeddings."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmx.errors import KmxError
from kmx.formatting.phrases import format_count, quote_text
from kmx.readers import arrow_arrays
from kmx.readers.arrow_arrays import TEXT_TYPE, Cells, cast_to_text, convert_to_numpy, match_cells, take_rows
from kmx.readers.limits import validate_size
from kmx.readers.options import format_option
from kmx.readers.patterns import MISSING
from kmx.readers.table import Column, MatrixColumn, Table

_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_VECTOR = rf"\s*\[\s*{_NUMBER}(?:[\s,]+{_NUMBER})+[\s,]*\]\s*"
_VECTOR_PREFIX = re.compile(rf"\s*\[\s*{_NUMBER}[\s,]+{_NUMBER}[\s,\]]")
_SAMPLE_ROWS = 20


def expand_vector_column(table: Table, column: Column) -> list[Column]:
    """Return one column per vector component, named like embedding[1]; or [] if `column` has no vectors."""
    if isinstance(column.content, MatrixColumn) or not _contains_vectors(column.get_first_cells(_SAMPLE_ROWS)):
        return []
    remedy = f"Correct it, or exclude the column with {format_option('ignore', column.position)}."
    if column.is_text:
        rows = np.flatnonzero(~match_cells(column.text, rf"\s*{MISSING}\s*"))
        text = take_rows(column.text, rows)
        if not (is_vector := match_cells(text, _VECTOR)).all():
            row = rows[is_vector.argmin()]
            problem = f"{quote_text(column.get_cell(row))} is not a complete list of numbers."
            raise KmxError(problem, remedy, table.format_location(row, column))
        lists = pc.ascii_split_whitespace(pc.ascii_trim(pc.replace_substring(text, ",", " "), "[] \t\n"))
    else:
        rows = np.flatnonzero(convert_to_numpy(column.cells.is_valid()))
        lists = take_rows(column.cells, rows)
    lengths = convert_to_numpy(pc.list_value_length(lists))
    width = int(np.median(lengths))
    if (mismatches := np.flatnonzero(lengths != width)).size:
        problem = (
            f"This list has {format_count(lengths[mismatches[0]], 'number')}; expected {width:,}, as in most rows."
        )
        raise KmxError(problem, remedy, table.format_location(rows[mismatches[0]], column))
    numbers = pc.list_flatten(lists)
    dtype = np.float32 if numbers.type == pa.float32() else np.float64
    nan = arrow_arrays.convert_from_numpy(np.full(1, np.nan, dtype))[0]
    matrix = vectors = convert_to_numpy(pc.coalesce(pc.cast(numbers, nan.type, safe=False), nan)).reshape(-1, width)
    if len(rows) < table.n_rows:
        validate_size(8 * table.n_rows * width, table.source)
        matrix = np.full((table.n_rows, width), np.nan, dtype)
        matrix[rows] = vectors
    return [Column(f"{column.name}[{j + 1}]", column.position, MatrixColumn(matrix, j)) for j in range(width)]


def _contains_vectors(cells: Cells) -> bool:
    """Return whether most `cells` are equally long lists with fractions or at least 8 numbers, unlike tag lists."""
    if pa.types.is_nested(cells.type):
        value_type = getattr(cells.type, "value_type", pa.null())
        if not (pa.types.is_floating(value_type) or pa.types.is_integer(value_type)):
            return False
    elif cells.type not in (TEXT_TYPE, pa.string()) or b"[" not in arrow_arrays.concatenate_bytes(cast_to_text(cells)):
        return False
    nonblank = [cell for cell in cast_to_text(cells).to_pylist() if cell]
    lists = [cell for cell in nonblank if _VECTOR_PREFIX.match(cell)]
    if 2 * len(lists) <= len(nonblank):
        return False
    lengths = [len(re.findall(_NUMBER, cell)) for cell in lists]
    mode = max(lengths, key=lengths.count)
    return lengths.count(mode) >= 0.75 * len(lists) and (mode >= 8 or any("." in cell for cell in lists))
