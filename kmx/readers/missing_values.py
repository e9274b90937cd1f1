"""Missing and non-numeric feature values: reject them, drop their rows, or leave them as NaN for imputation."""

from collections.abc import Mapping

import numpy as np

from kmx.errors import KmxError
from kmx.formatting.phrases import format_count, quote_text
from kmx.readers.arrow_arrays import Mask, convert_to_numpy, match_cells, take_rows
from kmx.readers.categories import Categorical
from kmx.readers.number_parsing import MAX_MAGNITUDE, ConvertedColumn, Features, normalize_cells
from kmx.readers.options import format_option
from kmx.readers.patterns import CURRENCY, MISSING, NUMBER, CellKind, classify_cell
from kmx.readers.table import Column, Table
from kmx.records import Floats, Ints

_CURRENCY_AMOUNT = f"[+-]?(?:{CURRENCY} ?{NUMBER}|{NUMBER} ?{CURRENCY})"


def apply_missing_policy(
    table: Table,
    features: Features,
    X: Floats,
    row_mask: Mask,
    policy: str | None,
    mixed: bool,
    code_masks: Mapping[int, Mask],
    notes: list[str],
) -> Mask:
    """Return `row_mask` without the rows that `policy` drops; any remaining NaN in `X` is left for imputation.

    `code_masks` marks, by feature index, the rows that contained a missing-value code such as -99.
    """
    is_missing = np.isnan(X)
    if not is_missing.any():
        return row_mask
    columns = list(features)
    is_missing[~row_mask] = False
    for j, feature in enumerate(features.values()):
        if isinstance(feature, Categorical):
            is_missing[feature.unseen, j] = False
    if not is_missing.any():
        return row_mask

    def drop_rows(is_dropped: Mask, reason: str) -> Mask:
        if not (remaining := row_mask & ~is_dropped).any():
            column = columns[int(is_missing.sum(axis=0).argmax())]
            remedy = f"Most are in {column.title}: exclude it with {format_option('ignore', column.position)}."
            raise KmxError(f"Every row has {reason}.", remedy, table.source)
        if len(rows := np.flatnonzero(is_dropped)):
            notes.append(f"Dropped {format_count(len(rows), 'row')} with {reason}: {table.format_lines(rows)}.")
        return remaining

    # A column that only a few overlong lines reach would cause every other row to be dropped.
    has_overflow_column = table.delimiter and any(
        not column.heading and 2 * column.cells.null_count > table.n_rows for column in columns
    )
    remedy = f"Correct it, or use {format_option('missing', 'drop')} or --missing mean."
    if policy == "stop" or has_overflow_column:
        raise build_missing_value_error(table, columns, is_missing, remedy, features)
    if policy == "drop":
        return drop_rows(is_missing.any(axis=1), "a missing or non-numeric value")
    reject_short_lines(table, columns, row_mask)
    if policy is None:
        is_invalid = is_missing.copy()
        for j, (column, feature) in enumerate(features.items()):
            if len(rows := np.flatnonzero(is_missing[:, j])):
                is_invalid[rows, j] = not isinstance(feature, Categorical) and ~match_missing_cells(column, rows)
            if j in code_masks:
                is_invalid[code_masks[j], j] = False
        if is_invalid.any():
            raise build_missing_value_error(table, columns, is_invalid, remedy, features)
    if mixed:
        row_mask = drop_rows(2 * is_missing.sum(axis=1) > len(columns), "mostly missing values")
        is_missing[~row_mask] = False
    if len(rows := np.flatnonzero(is_missing.any(axis=1))):
        count = format_count(int(is_missing.sum()), "missing or non-numeric value" if policy else "missing value")
        notes.append(f"Found {count} to impute: {table.format_lines(rows)}.")
    return row_mask


def match_missing_cells(column: Column, rows: Ints) -> Mask:
    """Return which `rows` of `column` are blank or a marker such as NA, as opposed to other text or infinity."""
    cells = normalize_cells(take_rows(column.text, rows))
    return match_cells(cells, MISSING) & ~match_cells(cells, "(?i).*inf.*")


def reject_short_lines(table: Table, columns: list[Column], row_mask: Mask) -> None:
    """Raise if a line in `row_mask` ends before one of `columns`, since its cells may be shifted."""
    for column in columns:
        if table.delimiter and column.is_text and column.cells.null_count:
            rows = np.flatnonzero(convert_to_numpy(column.cells.is_null()) & row_mask)
            if len(rows):
                raise _build_short_line_error(table, int(rows[0]), column)


def _build_short_line_error(table: Table, row: int, column: Column) -> KmxError:
    cell_count = sum(other.cells[row].is_valid for other in table.columns)
    problem = f"This line has only {format_count(cell_count, 'cell')}; expected {len(table.columns)}."
    return KmxError(problem, "Add the missing cells, or delete the line.", table.format_location(row, column))


def build_missing_value_error(
    table: Table, columns: list[Column], is_missing: Mask, remedy: str, features: Features | None = None
) -> KmxError:
    """Build the error for the first true entry of `is_missing`, of shape (n_rows, len(`columns`))."""
    row, j = divmod(int(is_missing.argmax()), len(columns))
    column = columns[j]
    if table.delimiter and not column.cells[row].is_valid:
        if column.heading or column.cells.null_count < table.n_rows / 2:
            return _build_short_line_error(table, row, column)
        row = int(convert_to_numpy(column.cells.is_valid()).argmax())
        problem = f"This line has more cells than most; expected {column.position - 1}."
        return KmxError(problem, "Quote cells that contain the delimiter.", table.format_location(row))
    cell = column.get_cell(row).strip()
    kind, feature = classify_cell(cell), features[column] if features else None
    if kind == CellKind.BLANK:
        problem = "The cell is blank" + ("" if column.workbook_values is None else " or a formula error")
        problem += "; expected a value."
    elif isinstance(feature, ConvertedColumn):
        problem = f"{quote_text(cell)} is not {feature.expected}."
    elif isinstance(feature, Categorical):
        problem = f"{quote_text(cell)} is a missing value."
    elif kind == CellKind.NUMBER and ("e" in cell.lower() or len(cell) > 100):
        problem = f"{quote_text(cell)} is too large; expected a magnitude of at most {MAX_MAGNITUDE:g}."
    elif kind == CellKind.NUMBER:
        problem = f"{quote_text(cell)} does not have the column's decimal separator."
    elif match_cells(normalize_cells(column.text.slice(row, 1)), _CURRENCY_AMOUNT).all():
        problem = f"{quote_text(cell)} has a currency sign, unlike most of its column."
    else:
        problem = f"{quote_text(cell)} is not a number."
    if (total := int(is_missing.sum())) > 1:
        problem += f" In total, {total:,} values are missing or non-numeric."
    # A row in the second half is not a header, and selecting it as one would drop the rows above it.
    may_be_header = 2 * row < len(is_missing) and is_missing[row].all()
    if may_be_header and all(classify_cell(other.get_cell(row)) == CellKind.TEXT for other in columns[:20]):
        remedy += f" If this row is the header, use {format_option('header', table.lines[row])}."
    elif feature and np.isnan(feature.values).all():
        # No policy leaves a value to cluster on.
        option = format_option("ignore", column.position)
        remedy = f"Remove the column from --features and --type, and exclude it with {option}."
    elif is_missing[:, j].sum() > max(2, 0.3 * len(is_missing)):
        remedy += f" To exclude the column, use {format_option('ignore', column.position)}."
    return KmxError(problem, remedy, table.format_location(row, column))
