"""Transposing a table whose columns are the samples, such as a matrix of genes by patients."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from kmx.errors import KmxError
from kmx.formatting.phrases import format_list
from kmx.readers.arrow_arrays import TEXT_TYPE, convert_from_numpy, make_text_array
from kmx.readers.column_selection import iterate_column_keys
from kmx.readers.decimal_separators import SeparatorResolver
from kmx.readers.identifiers import classify_identifier
from kmx.readers.missing_values import match_missing_cells, reject_short_lines
from kmx.readers.number_parsing import ParsedColumn, parse_columns
from kmx.readers.options import FileOptions
from kmx.readers.sparse_matrices import stack_sparse_columns
from kmx.readers.table import Column, MatrixColumn, Table

_MAX_TEXT_COLUMNS = 100_000


def transpose_table(table: Table, options: FileOptions) -> Table:
    """Return `table` with one row per column. Its row names become the header, and its header the column `sample`."""
    dense_columns = [column for column in table.columns if not column.is_sparse]
    reject_short_lines(table, dense_columns, np.ones(table.n_rows, bool))
    parsed, notes = parse_columns(dense_columns), list(table.notes)
    first = table.columns[0]
    is_named = not first.is_sparse and (
        parsed[first].kind != "numbers"
        or (table.has_header and bool(classify_identifier(table, first, parsed[first].values, is_only_feature=False)))
    )
    names = next(
        (column for column in table.columns if column.declared == "a saved index"), first if is_named else None
    )
    ignored = {column for key in iterate_column_keys(table, options, "ignore") for column in table.find_columns(key)}
    samples = [
        column
        for column in table.columns
        if column.is_sparse or (column is not names and parsed[column].kind != "empty")
    ]
    if first.is_sparse:
        ignored.update(dense_columns)
    # A text column among numeric ones annotates the features, as a gene's description does.
    elif 2 * sum(parsed[column].kind == "numbers" for column in samples) > len(samples):
        ignored |= {column for column in samples if not np.isfinite(parsed[column].values).any()}
    if skipped := [column.name for column in samples if column in ignored]:
        notes.append(f"Transposed the table without {format_list(skipped)}.")
    if not (samples := [column for column in samples if column not in ignored]):
        raise KmxError("There is no column to transpose besides the row names.", "Omit transpose.", table.source)
    headings = names.text.to_pylist() if names else [""] * table.n_rows
    columns = []
    if table.has_header:
        columns.append(Column("sample", 1, make_text_array([column.name for column in samples]), None, "a saved index"))
    if first.is_sparse:
        matrix = stack_sparse_columns(samples).T.tocsc()
        contents = [MatrixColumn(matrix, j) for j in range(table.n_rows)]
    elif all(_is_clean(column, parsed[column]) for column in samples):
        resolver = SeparatorResolver(table, {column: parsed[column] for column in samples}, options.decimal, notes)
        matrix = np.ascontiguousarray(resolver.build_matrix().T)
        contents = [MatrixColumn(matrix, j) for j in range(table.n_rows)]
    elif table.n_rows > _MAX_TEXT_COLUMNS:
        problem = f"A table with text among its numbers can be transposed up to {_MAX_TEXT_COLUMNS:,} rows."
        raise KmxError(problem, "Remove the text, or omit transpose.", table.source)
    else:
        cells = pa.chunked_array([chunk for column in samples for chunk in column.text.chunks], TEXT_TYPE)
        cells = cells.take(convert_from_numpy(np.arange(len(cells)).reshape(len(samples), -1).T.ravel()))
        contents = [cells.slice(j * len(samples), len(samples)) for j in range(table.n_rows)]
    pairs = enumerate(zip(headings, contents, strict=True), len(columns) + 1)
    columns += [Column(heading, position, content) for position, (heading, content) in pairs]
    lines = np.array([column.position for column in samples])
    return replace(table, columns=columns, lines=lines, notes=notes, line_noun="column")


def _is_clean(column: Column, parsed: ParsedColumn) -> bool:
    """Return whether every cell of `column` is a unitless number or a missing value."""
    rows = np.flatnonzero(np.isnan(parsed.values))
    return parsed.kind == "numbers" and not parsed.unit and bool(match_missing_cells(column, rows).all())
