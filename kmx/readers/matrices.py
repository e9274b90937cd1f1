"""Pairwise similarities or distances, from a square matrix or an edge list."""

from pathlib import Path
from typing import Literal

import numpy as np

from kmx.errors import KmxError
from kmx.formatting.phrases import format_count, quote_text
from kmx.readers.arrow_arrays import Mask, factorize_text, match_cells
from kmx.readers.class_labels import encode_labels
from kmx.readers.column_roles import Roles
from kmx.readers.decimal_separators import SeparatorResolver
from kmx.readers.file_parsing import read_table
from kmx.readers.layout import NO_HEADER_NOTE
from kmx.readers.loaded_file import LoadedFile
from kmx.readers.missing_values import build_missing_value_error
from kmx.readers.number_parsing import parse_column, parse_columns
from kmx.readers.options import FileOptions, format_option
from kmx.readers.patterns import CellKind, classify_cell, normalize_cell
from kmx.readers.sparse_matrices import densify_columns
from kmx.readers.table import Column, Table, normalize_name
from kmx.records import Dataset, Floats, Ints

PairwiseKind = Literal["similarities", "distances"]
_SIMILARITIES_REMEDY = "If larger means more similar, use `holds: similarities`."


def load_matrix(path: Path | str, kind: PairwiseKind, options: FileOptions | None = None) -> Dataset:
    """Load the square matrix of `kind` at `path` as similarities."""
    return read_matrix(Path(path), kind, options or FileOptions()).dataset


def read_matrix(path: Path, kind: PairwiseKind, options: FileOptions) -> LoadedFile:
    """Read the square matrix at `path`, which may have a header, row names and a label column."""
    table = densify_columns(read_table(path, options, _infer_header_from_shape))
    label = None if options.label is None else table.get_column(options.label)
    columns, n_rows = [column for column in table.columns if column is not label], table.n_rows
    if len(columns) == n_rows + 1:
        columns = _align_columns_to_row_names(table, columns)
    if len(columns) != n_rows:
        problem = (
            f"Expected a square matrix; got {format_count(n_rows, 'row')} and {format_count(len(columns), 'column')}."
        )
        remedy = f"Use `edges` for a list of pairs and `file` for points, or check {format_option('header', 'LINE')}."
        raise KmxError(problem, remedy, table.source)
    values, notes = _parse_values(table, columns, kind, options, may_be_blank=np.eye(n_rows, dtype=bool))
    _validate_diagonal(table, values, kind)
    similarities = np.nan_to_num(0.0 - values if kind == "distances" else values, neginf=-np.inf)
    row_mask = np.ones(n_rows, bool)
    y, names = encode_labels(label, row_mask, notes, options.noise_label) if label else (None, ())
    dataset = Dataset(path.stem, similarities, y, names, pairwise=True, source=table.source, notes=tuple(notes))
    return LoadedFile(dataset, table, Roles([], label, {}), row_mask, options)


def _infer_header_from_shape(table: Table) -> int | None:
    """Return the header line (0 for none) that makes `table` square if its numeric first row was misclassified."""
    first, *others = table.columns
    if table.has_header:
        if len(others) != table.n_rows or any(classify_cell(column.heading) != CellKind.NUMBER for column in others):
            return None
        has_blank_diagonal = not normalize_cell(first.heading) and not normalize_cell(others[0].get_cell(0))
        return 0 if classify_cell(first.heading) == CellKind.NUMBER or has_blank_diagonal else None
    if len(others) + 1 != table.n_rows or table.n_rows < 3:
        return None
    # A blank corner is the heading of the row names, unless the whole diagonal is blank.
    is_blank = [not normalize_cell(column.get_cell(j)) for j, column in enumerate(table.columns)]
    return int(table.lines[0]) if is_blank[0] and not any(is_blank[1:]) else None


def _align_columns_to_row_names(table: Table, columns: list[Column]) -> list[Column]:
    """Drop the first of `columns` if it has row names, and sort the rest in row order if their names match."""
    first, *others = columns
    row_names = [normalize_name(name) for name in first.text.to_pylist()]
    # An extra numeric column may instead mean that a row is missing.
    has_name_heading = not first.heading.strip() or sorted(row_names) == sorted(column.key for column in others)
    if parse_column(first).kind == "numbers" and not (table.has_header and has_name_heading):
        return columns
    by_name = {column.key: column for column in others}
    return [by_name[name] for name in row_names] if sorted(row_names) == sorted(by_name) else others


def _parse_values(
    table: Table, columns: list[Column], kind: PairwiseKind, options: FileOptions, may_be_blank: Mask
) -> tuple[Floats, list[str]]:
    """Return the validated values of `columns`, with infinity for an absent edge, and the reader's notes."""
    notes = [note for note in table.notes if not note.startswith(NO_HEADER_NOTE)]
    values = SeparatorResolver(table, parse_columns(columns), options.decimal, notes).build_matrix()
    no_edge, sign = (-np.inf, "[-−]") if kind == "similarities" else (np.inf, r"\+?")
    for j in np.flatnonzero(np.isnan(values).any(axis=0)).tolist():
        values[match_cells(columns[j].text, rf"(?i)\s*{sign}(inf|infinity|∞)\s*"), j] = no_edge
    if (is_missing := np.isnan(values) & ~may_be_blank).any():
        remedy = f"Give every pair a number, or {no_edge} for no edge; a triangular matrix is not mirrored."
        raise build_missing_value_error(table, columns, is_missing, remedy)
    if kind == "distances":
        # Rounding can leave distances such as 1 - correlation slightly below zero.
        is_negative = values < -1e-9 * np.max(values, initial=0, where=np.isfinite(values))
        if is_negative.any():
            row, j = divmod(int(is_negative.argmax()), len(columns))
            problem = f"A distance must be non-negative; got {values[row, j]:g}."
            raise KmxError(problem, _SIMILARITIES_REMEDY, table.format_location(row, columns[j]))
    return values, notes


def _validate_diagonal(table: Table, values: Floats, kind: PairwiseKind) -> None:
    """Raise if the diagonal of `values` contradicts `kind`."""
    diagonal = values.diagonal()
    if kind == "distances":
        if len(values) > 1 and (diagonal > 0).all() and (diagonal >= np.nanmax(values, axis=1)).all():
            problem = "Expected distances, but each row's maximum is on the diagonal."
            raise KmxError(problem, _SIMILARITIES_REMEDY, table.source)
    elif not diagonal.any() and (values >= 0).all() and np.count_nonzero(values) > 0.75 * (values.size - len(values)):
        problem = "Expected similarities, but the diagonal is 0 and the other values are positive, as distances are."
        remedy = "Use `holds: distances`; or, if larger does mean more similar, leave the diagonal blank."
        raise KmxError(problem, remedy, table.source)


def load_edges(
    path: Path | str, kind: PairwiseKind, symmetric: bool = False, options: FileOptions | None = None
) -> Dataset:
    """Load the (item, item, value) rows at `path` as sparse similarities. `symmetric` adds the reverse edges."""
    from scipy.sparse import csr_array

    options = options or FileOptions()
    table = densify_columns(read_table(Path(path), options))
    if len(table.columns) != 3:
        problem = f"An edge list must have 3 columns (item, item, value); got {len(table.columns)}."
        raise KmxError(problem, "Remove the others, or use `matrix` for a square table.", table.source)
    values, notes = _parse_values(table, table.columns[2:], kind, options, may_be_blank=np.zeros((1, 1), bool))
    similarities = 0.0 - values[:, 0] if kind == "distances" else values[:, 0]
    endpoints, item_count = _encode_endpoints(table, notes)
    (i, j), rows = endpoints.T, np.arange(table.n_rows)
    if symmetric:
        i, j, similarities, rows = np.r_[i, j], np.r_[j, i], np.tile(similarities, 2), np.tile(rows, 2)
    pairs, first, inverse = np.unique(i * item_count + j, return_index=True, return_inverse=True)
    if len(conflicts := np.flatnonzero(similarities != similarities[first][inverse])):
        earlier, later = sorted((int(rows[conflicts[0]]), int(rows[first[inverse[conflicts[0]]]])))
        problem = f"This pair has another value on {table.format_line(earlier)}."
        remedy = "Keep one of them" + (", or use `symmetric: false`." if symmetric else ".")
        raise KmxError(problem, remedy, table.format_location(later))
    i, j, similarities = i[first], j[first], similarities[first]
    if not symmetric and (i != j).any() and not np.isin((j * item_count + i)[i != j], pairs).any():
        problem = "symmetric is false and no pair is listed in both directions, so every edge would be one-way."
        raise KmxError(problem, "Use `symmetric: true`, or list the reverse pairs too.", table.source)
    is_edge = np.isfinite(similarities)
    matrix = csr_array((similarities[is_edge], (i[is_edge], j[is_edge])), shape=(item_count, item_count))
    return Dataset(Path(path).stem, matrix, pairwise=True, source=table.source, notes=tuple(notes))


def _encode_endpoints(table: Table, notes: list[str]) -> tuple[Ints, int]:
    """Return the zero-based item indices of each edge in `table`, of shape (n_rows, 2), and the item count."""
    columns = table.columns[:2]
    numbers = np.column_stack([parse_column(column).values for column in columns])
    if (np.abs(numbers) < 2**53).all():
        if (is_fraction := numbers != np.rint(numbers)).any():
            row, j = divmod(int(is_fraction.argmax()), 2)
            problem = f"An item must be a name or an integer; got {quote_text(columns[j].get_cell(row))}."
            remedy = "Put the columns in the order item, item, value."
            raise KmxError(problem, remedy, table.format_location(row, columns[j]))
        items, codes = np.unique(numbers, return_inverse=True)
        if items[0] != 0 or items[-1] != len(items) - 1:
            notes.append(f"The {len(items):,} items are in numerical order, {items[0]:.0f} to {items[-1]:.0f}.")
        return codes.reshape(-1, 2), len(items)
    factors = [factorize_text(column.text) for column in columns]
    factors = [([normalize_cell(name) for name in names], indices) for names, indices in factors]
    code_by_name = {name: code for code, name in enumerate(sorted({*factors[0][0], *factors[1][0]}))}
    codes = np.column_stack([np.array([code_by_name[name] for name in names])[indices] for names, indices in factors])
    if "" in code_by_name:
        raise build_missing_value_error(table, columns, codes == code_by_name[""], "Name both items of each pair.")
    notes.append(f"The {len(code_by_name):,} items are in the order of their names.")
    return codes, len(code_by_name)
