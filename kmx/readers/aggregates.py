"""Detecting rows and columns that aggregate others: totals, subtotals and summary statistics.

A name makes a row a candidate and its values confirm it, except that a trailing Total or Mean needs no confirmation.
"""

import re
from collections.abc import Callable, Collection, Mapping
from math import isnan

import numpy as np
from numpy.typing import NDArray

from kmx.formatting.phrases import format_list, quote_text
from kmx.readers.arrow_arrays import Mask, contains_pattern, match_cells, take_rows
from kmx.readers.patterns import CellKind, classify_cell, normalize_cell
from kmx.readers.table import Column, Grid, Table
from kmx.records import Floats, Ints

type _NameKinds = NDArray[np.int8]
type _Statistics = list[Callable[[Floats], float]]
_MAX_COLUMNS = 12
_MAX_NESTING_LEVELS = 4
_MAX_FALSE_MATCHES = 4
"""The number of data rows with names such as "Total Wine" that one subtotal's group may contain."""
_MAX_STATISTIC_ROWS = 20
_MAX_PIVOT_ROWS = 20_000
_SAMPLE_ROWS = 1000
_RELATIVE_TOLERANCE = 5e-3
_SUM = (
    "(?:grand |overall |sub-?)?totals?|(?:sub)?totaa?le?|sums?|(?:zwischen|gesamt)?summe|(?:ins)?gesamt"
    "|(?:gesamt|teil)ergebnis|итого?|всего|合计|总计|合計|小计|小計"
)
_MEAN = "mean|average|avg|mittelwert|durchschnitt|moyenne|平均"
_DEVIATION = r"std|st(?:d|andard)?[ ._]*(?:dev(?:iation)?|abw(?:eichung)?)"
_SUM_OR_MEAN = f"(?i:{_SUM}|{_MEAN})"
_PREFIX, _SUFFIX = r"(?:.*[^\pL])?", r"(?:[^\pL].*)?"
# From most to least specific; a row's name kind is the index of the first pattern that it matches.
_NAME_PATTERNS = [
    rf"(?i)\s*(?:{_SUM})[\s:.]*",
    rf"(?i){_PREFIX}(?:{_SUM})[\s:.]*",
    rf"(?i){_PREFIX}(?:{_SUM}){_SUFFIX}",
    rf"(?i){_PREFIX}(?:{_MEAN}){_SUFFIX}",
]
_AMBIGUOUS_SUM_KIND, _MEAN_KIND, _NO_MATCH = 2, 3, 4
_STATISTICS: dict[str, _Statistics] = {
    _SUM: [np.sum],
    _MEAN: [np.mean],
    "all": [np.sum, np.mean],
    "median": [np.median],
    "min(?:imum)?": [np.min],
    "max(?:imum)?": [np.max],
    "n|count|anzahl": [len],
    rf"s\.?d|{_DEVIATION}": [np.std, lambda column: float(np.std(column, ddof=1))],
    r"s\.?e|sem|var(?:iance)?|range|mode|cv|iqr|q[13]|(?:25|50|75)%|skew(?:ness)?|kurtosis"
    r"|st(?:d|andard)[ .]*err(?:or)?": [],
}
# The names of the other statistics, such as Max or SD, may also be names of people or regions.
_UNAMBIGUOUS_NAME = re.compile(rf"(?i)(?:grand |overall )?(?:{_SUM_OR_MEAN}|{_DEVIATION}|median)[\s:.]*")
_TOTAL_HEADING = re.compile(rf"(?i)(?:.* )?(?:{_SUM})|all")


def count_trailing_statistics(grid: Grid, rows: Ints) -> int:
    """Count the trailing `rows` of `grid` that are statistics, from the first with an unambiguous name."""
    trailing_count = 0
    for count, row in enumerate(rows[:0:-1][:_MAX_STATISTIC_ROWS].tolist(), 1):
        cells = [normalize_cell(column[row].as_py()) for column in grid.columns[:_MAX_COLUMNS]]
        j, *other_texts = [j for j, cell in enumerate(cells) if classify_cell(cell) == CellKind.TEXT] or [0]
        is_unambiguous = _UNAMBIGUOUS_NAME.fullmatch(cells[j])
        if other_texts or not (is_unambiguous or _find_statistics(cells[j]) is not None):
            break
        # A name that also occurs in an earlier row, such as the grade "average", may be data.
        if match_cells(grid.get_text(j, rows[:-count]), rf"(?i)\s*\Q{cells[j]}\E\s*").any():
            break
        trailing_count = count if is_unambiguous else trailing_count
    return trailing_count


def _find_statistics(name: str) -> _Statistics | None:
    """Return the functions that `name` may denote: empty if it cannot be verified, None if it is no statistic."""
    return next((_STATISTICS[key] for key in _STATISTICS if re.fullmatch(rf"(?i)(?:{key})[\s:.]*", name)), None)


def find_data_rows(
    table: Table, features: list[Column], X: Floats, categorical_indices: Collection[int], notes: list[str]
) -> Mask:
    """Return a mask of the rows of `X` that are not aggregates of other rows."""
    row_mask = np.ones(len(X), bool)
    if not (numeric := [j for j in range(len(features)) if j not in categorical_indices]):
        return row_mask
    features, X = [features[j] for j in numeric], X[:, numeric] if categorical_indices else X
    # The first numeric column can contain names too, such as "2020 Total" among years.
    name_columns = [
        column
        for column in table.columns[:_MAX_COLUMNS]
        if column.is_text and (column not in features or (column is features[0] and isnan(X[:, 0].min())))
    ]
    first_columns = X[:, :_MAX_COLUMNS]
    for order in (range(len(X))[::-1], range(len(X))):
        row_mask[list(_find_leading_statistics(name_columns, first_columns, order))] = False
    name_kinds = _classify_row_names(name_columns, len(X))
    if (row_mask & (name_kinds != _NO_MATCH)).any():
        row_mask[_find_subtotals(first_columns, name_kinds, row_mask)] = False
    for row in (len(X) - 1 - int(row_mask[::-1].argmax()), int(row_mask.argmax())):
        row_mask[row] &= not _is_grand_total(X, row_mask, row)
    if name_columns and len(X) <= _MAX_PIVOT_ROWS:
        for step in (1, -1):
            rows = np.flatnonzero(row_mask)[::step]
            row_mask[rows[_find_pivot_subtotals(np.nan_to_num(first_columns[rows]))]] = False
    if not row_mask.all():
        notes.append(f"Dropped totals or statistics of other rows: {_describe_rows(table, name_columns, ~row_mask)}.")
    if (is_unconfirmed := row_mask & (name_kinds < _AMBIGUOUS_SUM_KIND)).any():
        notes.append(
            f"Kept {_describe_rows(table, name_columns, is_unconfirmed)} as data, since the adjacent rows do not sum "
            "to those values. Delete any row that is a total."
        )
    return row_mask


def _get_row_name(name_columns: list[Column], row: int) -> str:
    cells = (normalize_cell(column.get_cell(row)) for column in name_columns)
    return " ".join(cell for cell in cells if classify_cell(cell) == CellKind.TEXT)


def _describe_rows(table: Table, name_columns: list[Column], row_mask: Mask) -> str:
    rows = np.flatnonzero(row_mask)
    names = {row: _get_row_name(name_columns, row) for row in rows[:6]}
    descriptions = [table.format_line(row) + (name and f" ({quote_text(name)})") for row, name in names.items()]
    return format_list(descriptions, total_count=len(rows))


def _classify_row_names(name_columns: list[Column], n_rows: int) -> _NameKinds:
    """Return each row's index of the first `_NAME_PATTERNS` entry that matches in `name_columns`."""
    name_kinds = np.full(n_rows, _NO_MATCH, np.int8)
    for column in name_columns:
        if contains_pattern(column.text, _SUM_OR_MEAN):
            rows = np.flatnonzero(match_cells(column.text, f".*{_SUM_OR_MEAN}.*"))
            names = take_rows(column.text, rows)
            for kind, pattern in enumerate(_NAME_PATTERNS):
                matches = rows[match_cells(names, pattern)]
                name_kinds[matches] = np.minimum(name_kinds[matches], kind)
    return name_kinds


def _find_subtotals(X: Floats, name_kinds: _NameKinds, row_mask: Mask) -> Ints:
    """Return the rows with a match in `name_kinds` that aggregate adjacent rows of `X`, innermost groups first."""
    candidates, rows = np.flatnonzero(row_mask & (name_kinds != _NO_MATCH)), np.flatnonzero(row_mask)
    sizes = np.zeros(len(X), int)
    for _ in range(_MAX_NESTING_LEVELS):
        indices = np.flatnonzero(name_kinds[rows] != _NO_MATCH)
        sizes[rows[indices]] = level_sizes = _compute_group_sizes(X[rows], indices, name_kinds[rows[indices]])
        if not level_sizes.any():
            break
        rows = rows[sizes[rows] == 0]
    # Among many data rows with such a name, a few match a sum by coincidence.
    for kind in range(_NO_MATCH):
        same_kind = candidates[name_kinds[candidates] == kind]
        if 2 * np.count_nonzero(sizes[same_kind]) < len(same_kind) or not (sizes[same_kind] > 1).any():
            sizes[same_kind] = 0
    return np.flatnonzero(sizes)


def _compute_group_sizes(X: Floats, rows: Ints, name_kinds: _NameKinds) -> Ints:
    """Return how many rows of `X` each of `rows` aggregates: those above it, below it or all others; 0 if none."""
    sums, counts = np.zeros((2, len(X) + 1, X.shape[1]))
    np.nancumsum(X, axis=0, out=sums[1:])
    np.cumsum(~np.isnan(X), axis=0, out=counts[1:])
    actual, is_mean = X[rows], name_kinds == _MEAN_KIND
    is_nonzero = np.abs(actual) > 0
    # Rates and prices are not additive, so half of the values must match, or a majority for an ambiguous name.
    min_matches = np.maximum(is_nonzero.sum(axis=1) + (name_kinds >= _AMBIGUOUS_SUM_KIND), 1) / 2
    sizes = np.zeros(len(rows), int)

    def update_sizes(total: Floats, count: Floats, size: Ints | int) -> None:
        expected = np.where(is_mean[:, None], total / np.maximum(count, 1), total)
        matches = (np.abs(expected - actual) <= _RELATIVE_TOLERANCE * np.abs(actual)) & is_nonzero
        is_aggregate = (matches.sum(axis=1) >= min_matches) & (size >= np.where(is_mean, 3, 1))
        np.maximum(sizes, is_aggregate * size, out=sizes)

    boundaries = np.concatenate([[-1], rows, [len(X)]])
    for step in range(1, _MAX_FALSE_MATCHES + 2):
        above, below = (boundaries.take(np.arange(len(rows)) + 1 + offset, mode="clip") for offset in (-step, step))
        for start, stop in ((above + 1, rows), (rows + 1, below)):
            update_sizes(sums[stop] - sums[start], counts[stop] - counts[start], stop - start)
    update_sizes(sums[-1] - actual, counts[-1:] - 1, len(X) - 1)
    return sizes


def _find_leading_statistics(name_columns: list[Column], X: Floats, order: range) -> range:
    """Return the longest prefix of `order` in which each row of `X` equals its named statistic of the other rows."""
    statistics: list[_Statistics] = []
    for row in order[: max(0, min(_MAX_STATISTIC_ROWS, len(X) - 3))]:
        if not (functions := _find_statistics(_get_row_name(name_columns, row))):
            break
        statistics.append(functions)
    for count in range(len(statistics), 0, -1):
        # A single data row named Max or average may equal that statistic by coincidence.
        if count == 1 and statistics[0][0] not in (len, np.std, np.sum):
            break
        columns = [column[~np.isnan(column)] for column in (X if order.step > 0 else X[::-1])[count:].T]
        if all(_matches_statistic(X[order[i]], columns, statistics[i]) for i in range(count)):
            return order[:count]
    return order[:0]


def _matches_statistic(row: Floats, columns: list[Floats], functions: _Statistics) -> bool:
    """Return whether each value in `row` equals one of `functions` applied to its entry of `columns`."""
    matches = [
        any(abs(function(column) - value) <= _compute_tolerance(value) for function in functions)
        for value, column in zip(row, columns, strict=True)
        if len(column) > 1 and not np.isnan(value)
    ]
    return bool(matches) and all(matches)


def _compute_tolerance(value: float) -> float:
    """Return the relative tolerance for `value` plus half a unit in its last decimal place."""
    decimals = len(np.format_float_positional(value).partition(".")[2])
    return _RELATIVE_TOLERANCE * abs(value) + (0.5 * 10.0**-decimals if decimals else 0)


def _is_grand_total(X: Floats, row_mask: Mask, row: int) -> bool:
    """Return whether `row` of `X` is the sum of the other rows in `row_mask`, regardless of its name."""
    if np.count_nonzero(row_mask) < (6 if X.shape[1] > 1 else 12) or not X[row].any():
        return False
    sums = (column.sum(where=row_mask & ~np.isnan(column)) - column[row] for column in X.T)
    return all(np.isclose(total, value, rtol=1e-4, atol=0) for total, value in zip(sums, X[row], strict=True))


def _find_pivot_subtotals(X: Floats) -> Ints:
    """Return the rows of `X` that each sum the rows after them, if such groups cover `X` as in a pivot table."""
    rows = np.arange(len(X))
    # Inner subtotals are counted again, so a group of depth 2 sums to twice its subtotal.
    for depth in range(_MAX_NESTING_LEVELS - 1, 0, -1):
        sums, starts = np.cumsum(X[rows], axis=0), [0]
        while (start := starts[-1]) < len(rows) - 1 and X[rows[start]].any():
            expected = depth * X[rows[start]]
            ends = start + 1 + np.flatnonzero(np.isclose(sums[start + 1 :, 0] - sums[start, 0], expected[0], rtol=1e-6))
            if not len(ends := ends[np.isclose(sums[ends] - sums[start], expected, rtol=1e-6).all(axis=1)]):
                break
            # All-zero rows belong to the preceding group.
            starts.append(int(ends[-1]) + 1)
        # A few small numbers match by coincidence, and duplicate rows always match.
        group_count = len(starts) - 1
        is_significant = group_count * X.shape[1] >= 4 and group_count > 1 and len(rows) >= (depth + 2) * group_count
        if starts[-1] == len(rows) and is_significant:
            rows = np.delete(rows, starts[:-1])
    return np.setdiff1d(np.arange(len(X)), rows, assume_unique=True)


def find_total_columns(values: Mapping[Column, Floats]) -> list[Column]:
    """Return the columns in `values` that are named as totals and aggregate two or more adjacent columns."""
    columns, totals = list(values), []
    for j, column in enumerate(columns):
        if _TOTAL_HEADING.fullmatch(column.name):
            for side in (columns[:j][::-1], columns[j + 1 :]):
                terms = np.array([values[other][:_SAMPLE_ROWS] for other in side if other not in totals])
                if len(terms) > 1 and _is_sum_or_mean(values[column][:_SAMPLE_ROWS], terms):
                    totals.append(column)
                    break
    return totals


def _is_sum_or_mean(values: Floats, terms: Floats) -> bool:
    """Return whether at least 85% of `values` are the sum or the mean of the first two or more `terms`."""
    sums, counts = np.nancumsum(terms, axis=0)[1:], np.cumsum(~np.isnan(terms), axis=0)[1:]
    expected = np.concatenate([sums, sums / np.maximum(counts, 1)])
    return bool(np.isclose(expected, values, rtol=_RELATIVE_TOLERANCE).mean(axis=1).max() >= 0.85)
