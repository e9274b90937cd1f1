"""Reshaping a table to one row per value of a column: pivoting a long table, or aggregating a log of events."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmx.column_types import NUMERIC, ColumnType, parse_column_type
from kmx.errors import KmxError
from kmx.formatting.phrases import format_count, format_list
from kmx.readers import column_names
from kmx.readers.arrow_arrays import Cells, cast_to_text, convert_from_numpy
from kmx.readers.categories import Categorical
from kmx.readers.column_selection import iterate_column_keys, split_type_settings
from kmx.readers.decimal_separators import SeparatorResolver
from kmx.readers.factors import (
    Factor,
    compute_means,
    compute_sums,
    factorize_cells,
    find_first_rows,
    measure_grid,
    round_values,
)
from kmx.readers.missing_codes import find_missing_codes
from kmx.readers.missing_values import apply_missing_policy
from kmx.readers.number_parsing import parse_columns
from kmx.readers.options import FileOptions
from kmx.readers.patterns import split_words
from kmx.readers.table import Column, DeclaredKind, Table
from kmx.readers.type_inference import infer_column_types
from kmx.readers.typed_columns import TypedColumn, convert_column
from kmx.records import Floats, Ints

_EVENT_NAME = re.compile(r"(invoice|order|transaction|receipt|basket|booking|purchase)(id|no|nr|num|number)?\.?")
SHARE_SUFFIX = " share"
"""Ends the name of a column with the fraction of a group's rows at one level."""
_MAX_KEY_CANDIDATES = 8
_MAX_PIVOT_COLUMNS = 100_000
_MIN_UNIQUE_FRACTION = 0.98
"""Of the rows, those that are alone in their cell of a pivot. The others are averaged."""


@dataclass(frozen=True)
class Grouping:
    """How a table was grouped. A model stores it, since new rows may be too few to infer it from."""

    column: str
    keys: list[str]
    """The columns whose values become columns; empty if the rows are aggregated."""
    constants: list[str]
    """The columns with one value per group, which are copied."""
    measures: dict[str, ColumnType]
    """The columns that are pivoted or aggregated."""
    last_day: float = 0
    """The latest date in the log, in days since 1970, from which recency is counted."""
    is_series: bool = False
    """Whether the pivoted columns are one measure at ordered times."""


@dataclass(frozen=True)
class GroupedTable:
    table: Table
    options: FileOptions
    """The options that remain for `table`."""
    grouping: Grouping
    source_types: dict[str, ColumnType]
    """The type of each column before grouping."""


def group_table(table: Table, options: FileOptions, stored: Grouping | None = None) -> GroupedTable:
    """Return one row for each value of the column `options.group_by`, or as `stored` specifies."""
    return _Grouper(table, options, stored).build_result()


class _Grouper:
    def __init__(self, table: Table, options: FileOptions, stored: Grouping | None) -> None:
        self._table, self._options, self._stored, self._notes = table, options, stored, list(table.notes)
        self._column = table.get_column(options.group_by or (stored.column if stored else ""))
        self._groups = factorize_cells(self._column.text)
        self._group_count = len(self._groups.labels)
        if not stored and self._group_count == np.count_nonzero(self._groups.codes >= 0):
            problem = f"No value of {self._column.title} repeats, so there is nothing to group."
            raise KmxError(problem, "Omit group_by, or give it the column that names each sample.", table.source)
        if not self._group_count:
            raise KmxError(f"There is no value in {self._column.title}.", "Fill it in.", table.source)
        self._row_mask = self._groups.codes >= 0
        if len(rows := np.flatnonzero(~self._row_mask)):
            count = format_count(len(rows), "row")
            self._notes.append(f"Dropped {count} with no value in {self._column.title}: {table.format_lines(rows)}.")
        self._parsed = parse_columns([column for column in table.columns if column is not self._column])
        self._typed = self._type_columns()
        self._factors: dict[Column, Factor] = {}

    def _find_source_column(self, key: str) -> Column | None:
        """Return the column that `key` names before grouping; None if it may name one after."""
        is_source = self._table.find_columns(key) or re.fullmatch(r"-?\d+", key)
        return self._table.get_column(key) if is_source else None

    def _select_columns(self, role: str) -> list[Column]:
        keys = iterate_column_keys(self._table, self._options, role)
        return list(filter(None, map(self._find_source_column, keys)))

    def _type_columns(self) -> dict[Column, TypedColumn]:
        table, parsed = self._table, self._parsed
        if self._stored:
            requested = {table.get_column(name): column_type for name, column_type in self._stored.measures.items()}
        else:
            settings = split_type_settings(table, self._options)
            requested = {
                column: parse_column_type(text)
                for key, text in settings.items()
                if (column := self._find_source_column(key)) and column is not self._column
            }
            requested |= {column: ColumnType("id") for column in self._select_columns("id") if column in parsed}
        others = {column: values for column, values in parsed.items() if column not in requested}
        # Amounts in consecutive rows may resemble a running number.
        typed = infer_column_types(
            table, others, [column for column in others if not column_names.has_quantity_name(split_words(column.name))]
        )
        typed |= {column: convert_column(table, column, requested[column], parsed[column]) for column in requested}
        return {column: typed[column] for column in parsed}

    def _factorize_column(self, column: Column) -> Factor:
        """Factorize `column`, in the order of its levels, numbers or dates."""
        if column not in self._factors:
            if isinstance(content := self._typed[column].content, Categorical):
                used, codes = np.unique(np.nan_to_num(content.values, nan=-1).astype(np.int64), return_inverse=True)
                factor = Factor([content.levels[code] for code in used if code >= 0], codes - int(used[0] < 0))
            else:
                factor = factorize_cells(column.text)
            self._factors[column] = factor
        return self._factors[column]

    def _is_determined_by(self, column: Column, codes: Ints) -> bool:
        """Return whether `column` has at most one value for each of `codes`."""
        values = self._factorize_column(column).codes
        is_present = (codes >= 0) & (values >= 0)
        representatives = np.zeros(codes.max() + 1, np.int64)
        representatives[codes[is_present]] = values[is_present]
        return bool((representatives[codes[is_present]] == values[is_present]).all())

    def _combine_keys(self, keys: Sequence[Column]) -> Factor:
        first, *others = map(self._factorize_column, keys)
        for second in others:
            codes = np.where(
                (first.codes < 0) | (second.codes < 0), -1, first.codes * len(second.labels) + second.codes
            )
            first = Factor([f"{left} {right}" for left in first.labels for right in second.labels], codes)
        return first

    def _find_keys(self, varying: list[Column]) -> list[Column]:
        """Return the one or two columns that identify a row within its group, in the same way in most groups."""
        max_levels = min(_MAX_PIVOT_COLUMNS, 2 * self._table.n_rows // self._group_count)
        candidates = [column for column in varying if len(self._factorize_column(column).labels) <= max_levels]
        has_dates = any(self._typed[column].column_type.name == "date" for column in varying)
        for count in range(1, min(3, len(varying))):
            fills = {}
            for keys in combinations(candidates[:_MAX_KEY_CANDIDATES], count):
                if np.prod([len(self._factorize_column(key).labels) for key in keys]) <= max_levels:
                    unique_fraction, fill = measure_grid(self._groups, self._combine_keys(keys))
                    # A sparse grid of dates, or of numbers that may be measurements, is a log.
                    is_numeric = any(self._typed[key].column_type == NUMERIC for key in keys)
                    if unique_fraction >= _MIN_UNIQUE_FRACTION and fill >= (0.75 if has_dates or is_numeric else 0.5):
                        fills[keys] = fill
            if fills:
                return list(max(fills, key=fills.__getitem__))
        return []

    def _plan_grouping(self) -> tuple[list[Column], list[Column], list[Column]]:
        """Return the keys, the constant columns and the measures."""
        if stored := self._stored:
            constants = [column for name in stored.constants for column in self._table.find_columns(name)[:1]]
            get_column = self._table.get_column
            return list(map(get_column, stored.keys)), constants, list(map(get_column, stored.measures))
        ignored, labels = self._select_columns("ignore"), self._select_columns("label")
        columns = [column for column in self._typed if column not in ignored and self._parsed[column].kind != "empty"]
        constants = [
            column for column in columns if column in labels or self._is_determined_by(column, self._groups.codes)
        ]
        varying = [column for column in columns if column not in constants]
        keys = self._find_keys(varying)
        measures = [column for column in varying if column not in keys]
        if keys:
            codes = self._combine_keys(keys).codes
            # A column such as a product's unit describes the key, not the group.
            measures = [
                column
                for column in measures
                if self._typed[column].column_type.name != "id" and not self._is_determined_by(column, codes)
            ] or measures
        if selected := self._select_columns("features"):
            constants = [column for column in constants if column in selected or column in labels]
            measures = [column for column in measures if column in selected]
        return keys, constants, measures

    def _read_values(self, measures: list[Column]) -> dict[Column, Floats]:
        """Return the values of those `measures` that are numbers, durations or dates."""
        table, options, features = self._table, self._options, {}
        for column in measures:
            typed = self._typed[column]
            if typed.column_type.name == "date":
                typed = self._typed[column] = convert_column(table, column, typed.column_type, self._parsed[column])
            if typed.column_type.name not in ("id", "text") and not isinstance(typed.content, Categorical):
                features[column] = typed.content
        if not features:
            return {}
        X = SeparatorResolver(table, features, options.decimal, self._notes).build_matrix().copy()
        codes = find_missing_codes(table, features, X, self._row_mask, options, True, None, self._notes)
        code_masks = {j: np.isin(X[:, j], codes[j]) for j in codes}
        for j, is_code in code_masks.items():
            X[is_code, j] = np.nan
        policy = "stop" if options.missing == "error" else options.missing
        notes = self._notes if policy == "drop" else []
        self._row_mask = apply_missing_policy(table, features, X, self._row_mask, policy, False, code_masks, notes)
        X[~self._row_mask] = np.nan
        return dict(zip(features, X.T, strict=True))

    def build_result(self) -> GroupedTable:
        keys, constants, measures = self._plan_grouping()
        values = self._read_values(measures)
        days = [values[column] for column in measures if self._typed[column].column_type.name == "date"]
        last_day = (
            float(np.floor(np.nanmax(days[0], initial=self._stored.last_day if self._stored else -1e7))) if days else 0
        )
        columns = [self._copy_constant(self._column, "a saved index")]
        if keys:
            columns += self._pivot_measures(keys, measures, values)
            key_names = " and ".join(key.name for key in keys)
            action = f"Pivoted {format_list([column.name for column in measures])} by {key_names}"
        else:
            columns += self._aggregate_measures(measures, values, last_day)
            action = f"Aggregated {format_count(int(self._row_mask.sum()), 'row')}"
        columns += [self._copy_constant(column, column.declared) for column in constants]
        self._notes.append(f"{action} to one row for each of the {self._group_count:,} values of {self._column.title}.")
        if days and not keys:
            self._notes.append(f"Counted recency in days before {np.datetime64(int(last_day), 'D')}.")
        table = replace(
            self._table,
            columns=[replace(column, position=position) for position, column in enumerate(columns, 1)],
            lines=self._table.lines[find_first_rows(self._groups.codes, self._group_count)],
            notes=self._notes,
        )
        is_series = len(keys) == len(measures) == 1 and self._parsed[keys[0]].kind in ("numbers", "dates")
        grouping = Grouping(
            self._column.name,
            [column.name for column in keys],
            [column.name for column in constants],
            {column.name: self._typed[column].column_type for column in measures},
            0 if keys else last_day,
            is_series and self._typed[keys[0]].column_type.name in ("numeric", "date", "cyclic"),
        )
        types = {self._column.name: ColumnType("id")} | {
            column.name: typed.column_type for column, typed in self._typed.items()
        }
        return GroupedTable(table, self._build_remaining_options(table), grouping, types)

    def _build_remaining_options(self, grouped: Table) -> FileOptions:
        """Return the options without the columns that exist only before grouping."""

        def rename_key(key: str) -> str | None:
            source = self._find_source_column(key)
            return key if source is None else source.name if grouped.find_columns(source.name) else None

        changes: dict[str, Any] = {}
        for role in ("id", "ignore", "features", "label"):
            if keys := list(iterate_column_keys(self._table, self._options, role)):
                names = list(filter(None, map(rename_key, keys)))
                # A selected measure stands for all the columns that derive from it.
                is_resolved = not names or (role == "features" and len(names) < len(keys))
                changes[role] = None if is_resolved else names[0] if role == "label" else names
        settings = split_type_settings(self._table, self._options)
        changes["type"] = {name: text for key, text in settings.items() if (name := rename_key(key))}
        return replace(self._options, **changes)

    def _take_cells(self, column: Column, rows: Ints, heading: str, declared: DeclaredKind) -> Column:
        """Return the cells of `column` at `rows`, with a blank for -1."""
        cells = column.cells.take(_convert_to_cells(rows, rows < 0))
        native = column.workbook_values and [column.workbook_values[row] if row >= 0 else "" for row in rows.tolist()]
        return Column(heading, 0, cast_to_text(cells) if column.is_text else cells, native, declared)

    def _copy_constant(self, column: Column, declared: DeclaredKind) -> Column:
        codes = self._groups.codes
        if column is not self._column:
            codes = np.where(self._factorize_column(column).codes >= 0, codes, -1)
        return self._take_cells(column, find_first_rows(codes, self._group_count), column.name, declared)

    def _sort_keys(self, keys: list[Column], factor: Factor) -> Ints:
        """Return the indices of the labels of `factor` in their natural order, which does not depend on the rows'."""
        typed = self._typed[keys[0]]
        if len(keys) == 1 and not isinstance(typed.content, Categorical):
            with suppress(KmxError):
                if typed.column_type.name == "date":
                    typed = convert_column(self._table, keys[0], typed.column_type, self._parsed[keys[0]])
                values = typed.content.values[find_first_rows(factor.codes, len(factor.labels))]
                return np.argsort(values, kind="stable")
        return np.arange(len(factor.labels)) if len(keys) == 1 else np.argsort(factor.labels)

    def _pivot_measures(
        self, keys: list[Column], measures: list[Column], values: Mapping[Column, Floats]
    ) -> Iterator[Column]:
        factor = self._combine_keys(keys)
        shape = len(factor.labels), self._group_count
        codes = np.where(self._row_mask & (factor.codes >= 0), factor.codes * shape[1] + self._groups.codes, -1)
        first_rows = find_first_rows(codes, shape[0] * shape[1]).reshape(shape)
        if repeat_count := np.count_nonzero(codes >= 0) - np.count_nonzero(first_rows >= 0):
            self._notes.append(
                f"Averaged {format_count(int(repeat_count), 'row')} with an earlier row of the same keys."
            )
        order = [index for index in self._sort_keys(keys, factor) if (first_rows[index] >= 0).any()]
        for column in measures:
            column_type = self._typed[column].column_type
            means = None
            if column in values and column_type.name in ("numeric", "duration"):
                means = compute_means(codes, values[column], first_rows.size).reshape(shape)
            for index in order:
                heading = f"{column.name} {factor.labels[index]}"
                if means is not None:
                    yield _build_column(heading, means[index], column_type)
                else:
                    pivoted = self._take_cells(column, first_rows[index], heading, column.declared)
                    yield replace(
                        pivoted, declared_type=column_type if column_type.levels or column_type.period else None
                    )

    def _aggregate_measures(
        self, measures: list[Column], values: dict[Column, Floats], last_day: float
    ) -> Iterator[Column]:
        codes, count = np.where(self._row_mask, self._groups.codes, -1), self._group_count
        types = {column: self._typed[column].column_type for column in measures}
        dates = [column for column in measures if types[column].name == "date"]
        if dates:
            latest = np.full(count + 1, np.nan)
            np.fmax.at(latest, codes, values[dates[0]])
            yield _build_column("recency", last_day - np.floor(latest[:-1]), NUMERIC)
        events = next((column for column in measures if _names_events(column, types[column])), None)
        frequencies = np.bincount(codes + 1, minlength=count + 1)[1:]
        if events:
            # The lines of one invoice are one purchase.
            event_codes = self._factorize_column(events).codes
            event_codes = np.where(event_codes < 0, len(codes) + np.arange(len(codes)), event_codes)
            pairs = np.unique((codes * 2 * len(codes) + event_codes)[codes >= 0])
            frequencies = np.bincount(pairs // (2 * len(codes)), minlength=count)
            measures = [column for column in measures if column is not events]
        yield _build_column("frequency", frequencies.astype(float), NUMERIC)
        numeric = {column.name: values[column] for column in measures if types[column] == NUMERIC}
        for name, amounts in _derive_amounts(numeric).items():
            if column_names.has_additive_name(split_words(name)) or (dates and len(numeric) == 1):
                totals = compute_sums(codes, amounts, count)
                yield _build_column(f"{name}_total", totals, NUMERIC)
                yield _build_column(f"{name}_mean", round_values(totals / np.maximum(frequencies, 1)), NUMERIC)
            else:
                yield _build_column(f"{name}_mean", compute_means(codes, amounts, count), NUMERIC)
        # Beside recency, frequency and amounts, the many fractions of a category only describe the clusters.
        declared: DeclaredKind = "not a feature" if dates and numeric else ""
        for column in measures:
            column_type, content = types[column], self._typed[column].content
            if column_type.name in ("numeric", "date", "id", "text"):
                continue
            if isinstance(content, Categorical) and not column_type.levels:
                for code, level in enumerate(content.levels):
                    is_level = np.where(np.isnan(content.values), np.nan, content.values == code)
                    fractions = _build_column(
                        f"{column.name} {level}{SHARE_SUFFIX}", compute_means(codes, is_level, count), NUMERIC
                    )
                    yield replace(fractions, declared=declared)
                continue
            means = compute_means(codes, values.get(column, content.values), count, column_type.period)
            if column_type.name == "cyclic":
                column_type = ColumnType("cyclic", period=column_type.period)
            is_rank = column_type.name in ("ordinal", "binary")
            yield _build_column(f"{column.name}_mean", means, NUMERIC if is_rank else column_type)


def _names_events(column: Column, column_type: ColumnType) -> bool:
    """Return whether `column` is like order_no. Under a name such as basket, numbers may be amounts."""
    match = _EVENT_NAME.fullmatch(column.key)
    return bool(match and (match[2] or match[1] == "invoice" or column_type.name in ("id", "text")))


def _derive_amounts(numeric: dict[str, Floats]) -> dict[str, Floats]:
    """Return `numeric`, with a quantity and a unit price replaced by their product unless there is an amount."""

    def find_names(words: frozenset[str]) -> list[str]:
        return [name for name in numeric if words.intersection(split_words(name))]

    prices, counts = find_names(column_names.PRICE_WORDS), find_names(column_names.COUNT_WORDS)
    if find_names(column_names.AMOUNT_WORDS) or not len(prices) == len(counts) == 1 or prices == counts:
        return numeric
    others = {name: values for name, values in numeric.items() if name not in (*prices, *counts)}
    return {"amount": numeric[prices[0]] * numeric[counts[0]]} | others


def _convert_to_cells(values: np.ndarray, is_missing: np.ndarray) -> Cells:
    cells = convert_from_numpy(values)
    return pc.if_else(convert_from_numpy(is_missing), pa.nulls(len(values), cells.type), cells)


def _build_column(heading: str, values: Floats, column_type: ColumnType) -> Column:
    return Column(heading, 0, _convert_to_cells(values, np.isnan(values)), declared_type=column_type)
