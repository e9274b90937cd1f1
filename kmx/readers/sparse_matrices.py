"""Selecting the columns of a large sparse matrix, so that only those are converted to dense values."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from kmx.formatting.phrases import format_count
from kmx.readers.column_selection import resolve_explicit_roles, resolve_requested_types
from kmx.readers.limits import validate_size
from kmx.readers.options import FileOptions
from kmx.readers.table import Column, MatrixColumn, Table
from kmx.records import Floats

MIN_SELECTED_COLUMNS, MAX_SELECTED_COLUMNS = 500, 2_000
_TARGET_CELLS = 50_000_000
"""With many rows, fewer columns are selected, so that the dense matrix has about this size."""
_MIN_NONZERO_ROWS = 3


def reduce_sparse_columns(table: Table, options: FileOptions) -> Table:
    """Return `table` with only the most variable of its sparse columns, and those that `options` names, as dense."""
    columns = [column for column in table.columns if column.is_sparse]
    if len(columns) <= MAX_SELECTED_COLUMNS:
        return densify_columns(table)
    named = {*resolve_explicit_roles(table, options), *resolve_requested_types(table, options)}
    if options.features:
        return densify_columns(table, named)
    if not (candidates := [column for column in columns if column not in named]):
        return densify_columns(table)
    matrix = stack_sparse_columns(candidates)
    variances = _compute_variances(matrix)
    is_usable = (variances > 0) & (matrix.count_nonzero(axis=0) >= _MIN_NONZERO_ROWS)
    max_count = np.clip(_TARGET_CELLS // table.n_rows, MIN_SELECTED_COLUMNS, MAX_SELECTED_COLUMNS)
    indices = np.lexsort((-variances, ~is_usable))[: min(max_count, is_usable.sum()) or max_count]
    note = f"Used the {len(indices):,} most variable of the sparse matrix's {len(columns):,} columns."
    if zero_row_count := int(np.count_nonzero(matrix[:, indices].count_nonzero(axis=1) == 0)):
        note += f" All of them are zero in {format_count(zero_row_count, 'row')}."
    return densify_columns(replace(table, notes=[*table.notes, note]), named.union(candidates[j] for j in indices))


def densify_columns(table: Table, selected: Collection[Column] | None = None) -> Table:
    """Return `table` with the `selected` sparse columns as dense ones, and without the others. None selects all."""
    if not any(column.is_sparse for column in table.columns):
        return table
    columns = [column for column in table.columns if selected is None or not column.is_sparse or column in selected]
    if sparse_columns := [column for column in columns if column.is_sparse]:
        validate_size(8 * table.n_rows * len(sparse_columns), table.source)
        matrix = stack_sparse_columns(sparse_columns).toarray("C")
        dense = {column: replace(column, content=MatrixColumn(matrix, j)) for j, column in enumerate(sparse_columns)}
        columns = [dense.get(column, column) for column in columns]
    return replace(table, columns=columns, omitted_column_count=table.source_width - len(columns))


def stack_sparse_columns(columns: list[Column]) -> Any:
    """Return the CSC array of `columns`, which are sparse columns of one matrix."""
    return columns[0].content.matrix[:, [column.content.j for column in columns]]


def _compute_variances(matrix: Any) -> Floats:
    """Return the variance of each column of the CSC `matrix`; for counts, after normalization and log(1 + x)."""
    matrix = matrix.astype(float)
    values = np.nan_to_num(matrix.data, copy=False, posinf=0, neginf=0)
    if values.min(initial=0) >= 0 and (values.round() == values).all():
        totals = np.maximum(matrix.sum(axis=1), 1)
        values[:] = np.log1p(values * (np.median(totals) / totals)[matrix.indices])
    # The squares must not overflow.
    values /= np.abs(values).max(initial=0) or 1
    return np.asarray(matrix.power(2).mean(axis=0) - matrix.mean(axis=0) ** 2)
