"""Converting a column to the values of a given type."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import nan

import numpy as np
import pyarrow as pa

from kmx.column_types import SECONDS_PER_UNIT, ColumnType
from kmx.errors import KmxError
from kmx.formatting.phrases import format_list, quote_text
from kmx.formatting.typed_values import MONTHS, WEEKDAYS
from kmx.readers import column_names, temporal_values
from kmx.readers.arrow_arrays import cast_to_text, match_cells
from kmx.readers.categories import MAX_DECLARED_LEVELS, Categorical, encode_categorical, normalize_level
from kmx.readers.number_parsing import ConvertedColumn, Feature, ParsedColumn
from kmx.readers.options import format_type_option
from kmx.readers.ordinal_scales import detect_named_cycle, find_cycle_index, is_nonresponse, order_levels
from kmx.readers.patterns import split_words
from kmx.readers.table import Column, MatrixColumn, Table
from kmx.records import Floats

_CALENDAR_LEVELS = {24: (), 7: WEEKDAYS, 12: MONTHS}


@dataclass(frozen=True, eq=False)
class TypedColumn:
    column_type: ColumnType
    content: Feature
    """The column's values. An inferred date is converted only on demand, so it is still a ParsedColumn."""
    id_reason: str = ""
    """For an inferred id, one of `IDENTIFIER_REASONS`."""


def convert_column(table: Table, column: Column, column_type: ColumnType, parsed: ParsedColumn) -> TypedColumn:
    """Convert `column` to `column_type`, and complete that type with the levels or the notation of its cells."""
    match column_type.name:
        case "categorical" | "binary":
            return _convert_categorical(table, column, column_type)
        case "ordinal":
            return _convert_ordinal(table, column, column_type)
        case "cyclic":
            return _convert_cyclic(table, column, column_type, parsed)
        case "duration":
            return convert_duration(column, column_type, parsed)
        case "date":
            return _convert_date(table, column, column_type, parsed)
        case "numeric" if parsed.kind in ("dates", "text") and not np.isfinite(parsed.values).any():
            if np.isfinite((typed := convert_duration(column, ColumnType("duration"), parsed)).content.values).any():
                return typed
            if parsed.kind == "dates":
                return _convert_date(table, column, ColumnType("date"), parsed)
            remedy = f"If it has categories, use {format_type_option(column.name, 'categorical')}."
            raise KmxError("No cell is a number.", remedy, table.format_location(0, column))
    return TypedColumn(column_type, parsed)


def _encode_levels(table: Table, column: Column) -> Categorical:
    categorical = encode_categorical(column)
    if (count := len(categorical.levels)) > MAX_DECLARED_LEVELS:
        problem = f"A categorical feature may have at most {MAX_DECLARED_LEVELS} levels; got {count:,}."
        remedy = (
            f"To cluster on its meaning, use {format_type_option(column.name, 'text')}. "
            "Otherwise remove it from --features and --type."
        )
        raise KmxError(problem, remedy, table.format_location(0, column))
    return categorical


def _convert_categorical(table: Table, column: Column, column_type: ColumnType) -> TypedColumn:
    categorical = _encode_levels(table, column)
    if column_type.name == "binary" and len(categorical.levels) > 2:
        levels = format_list([quote_text(level) for level in categorical.levels])
        problem = f"A binary column has two values; got {len(categorical.levels)}: {levels}."
        remedy = f"Use {format_type_option(column.name, 'categorical')}."
        raise KmxError(problem, remedy, table.format_location(0, column))
    return TypedColumn(column_type, categorical)


def get_declared_levels(column: Column) -> tuple[str, ...]:
    """Return the levels of `column` in order, if it is an ordered dictionary, and otherwise ()."""
    cells = column.content
    if isinstance(cells, MatrixColumn) or not (pa.types.is_dictionary(cells.type) and cells.type.ordered):
        return ()
    dictionaries = pa.chunked_array([chunk.dictionary for chunk in cells.chunks], cells.type.value_type)
    return tuple(dict.fromkeys(filter(None, map(normalize_level, cast_to_text(dictionaries).to_pylist()))))


def _convert_ordinal(table: Table, column: Column, column_type: ColumnType) -> TypedColumn:
    if not (levels := column_type.levels or get_declared_levels(column)):
        labels = _encode_levels(table, column).levels
        try:
            levels = tuple(sorted(labels, key=lambda label: float(label.replace(",", "."))))
        except ValueError:
            levels = order_levels(labels)
        if not levels:
            option = format_type_option(column.name, f"ordinal:{','.join(labels[:12])}")
            remedy = f"List them from lowest to highest, as in {option}."
            raise KmxError("The order of the levels is unknown.", remedy, table.format_location(0, column)) from None
    ordinal = encode_ordinal(column, levels, ranks_new_levels=False)
    if ordinal.unseen.any():
        row = int(ordinal.unseen.argmax())
        problem = f"{quote_text(column.get_cell(row).strip())} is not among the levels {format_list(levels, 12)}."
        raise KmxError(problem, "Add it to the levels of --type, in order.", table.format_location(row, column))
    return TypedColumn(replace(column_type, levels=levels), ordinal)


def encode_ordinal(column: Column, levels: tuple[str, ...], ranks_new_levels: bool = True) -> Categorical:
    """Encode `column` by the ordered `levels`. With `ranks_new_levels`, another step of their scale gets a rank."""
    ordinal = encode_categorical(column, levels)
    if not ordinal.unseen.any():
        return ordinal
    others = encode_categorical(column)
    values, unseen = ordinal.values.copy(), ordinal.unseen.copy()
    for code in np.unique(others.values[unseen & ~np.isnan(others.values)])[:MAX_DECLARED_LEVELS]:
        label, rows = others.levels[int(code)], others.values == code
        if is_nonresponse(label):
            unseen[rows] = False
        elif ranks_new_levels and (
            scale := [name for name in order_levels([*levels, label]) if name in (*levels, label)]
        ):
            index = scale.index(label)
            if tuple(scale[:index] + scale[index + 1 :]) == levels:
                values[rows], unseen[rows] = -1 if index == 0 else index if index == len(levels) else index - 0.5, False
    return Categorical(levels, values, unseen)


def _map_codes(categorical: Categorical, indices: Sequence[int | None]) -> Floats:
    """Return the entry of `indices` for the level of each row of `categorical`; NaN for None or a missing value."""
    return np.array([*indices, None], float)[np.nan_to_num(categorical.values, nan=-1).astype(np.int64)]


def rank_levels(categorical: Categorical, levels: tuple[str, ...]) -> Categorical:
    """Re-encode `categorical` by the ordered `levels`. Its other levels are nonresponse, which is missing."""
    ranks = [levels.index(label) if label in levels else None for label in categorical.levels]
    return Categorical(levels, _map_codes(categorical, ranks), categorical.unseen)


def encode_named_cycle(categorical: Categorical, levels: tuple[str, ...]) -> Categorical:
    """Re-encode `categorical` by the names `levels` of a cycle."""
    values = _map_codes(categorical, [find_cycle_index(label, levels) for label in categorical.levels])
    return Categorical(levels, values, np.isnan(values) & ~np.isnan(categorical.values))


def _convert_cyclic(table: Table, column: Column, column_type: ColumnType, parsed: ParsedColumn) -> TypedColumn:
    if column_type.levels and column_type.notation != "date" and parsed.kind != "numbers":
        return TypedColumn(column_type, encode_named_cycle(encode_categorical(column), column_type.levels))
    if parsed.kind in ("numbers", "empty") and column_type.notation != "date" and not column_type.levels:
        return TypedColumn(column_type, parsed)
    if column_type.period == 24 and column_type.notation != "date":
        hours = temporal_values.parse_distinct_cells(column.text, temporal_values.parse_clock)
        if np.isfinite(hours).any():
            return TypedColumn(replace(column_type, notation="clock"), ConvertedColumn(hours, "a time of day"))
    if (parsed.kind == "dates" or column_type.notation == "date") and column_type.period in _CALENDAR_LEVELS:
        days = _convert_date(table, column, ColumnType("date"), parsed).content.values
        values = temporal_values.extract_calendar_field(days, column_type.period)
        levels = _CALENDAR_LEVELS[int(column_type.period)]
        return TypedColumn(replace(column_type, levels=levels, notation="date"), ConvertedColumn(values, "a date"))
    if parsed.kind == "text" and not column_type.levels:
        categorical = encode_categorical(column)
        if cycle := detect_named_cycle(categorical.levels, min_count=1):
            return TypedColumn(cycle, encode_named_cycle(categorical, cycle.levels))
    problem = f"{quote_text(column.get_cell(0).strip())} is not a value of a cycle of period {column_type.period:g}."
    remedy = "Give numbers, times of day, names of weekdays or months, or dates with the period 24, 7 or 12."
    raise KmxError(problem, remedy, table.format_location(0, column))


def convert_duration(column: Column, column_type: ColumnType, parsed: ParsedColumn) -> TypedColumn:
    words = split_words(column.name)
    unit = column_names.find_duration_unit(words)
    if parsed.kind == "numbers" and not parsed.unit and not match_cells(column.text, r".*(?::|[a-df-z]$).*").any():
        return TypedColumn(replace(column_type, notation=column_type.notation or unit), parsed)
    if pa.types.is_duration(column.cells.type):
        seconds = temporal_values.convert_ticks_to_seconds(column.cells)
    else:
        parse = partial(temporal_values.parse_duration, has_hours=unit == "hours" or "sleep" in words)
        seconds = temporal_values.parse_distinct_cells(column.text, parse)
        seconds[match_cells(column.text, r"\s*0\s*")] = 0
    return TypedColumn(column_type, ConvertedColumn(seconds / SECONDS_PER_UNIT[column_type.notation], "a duration"))


def _convert_date(table: Table, column: Column, column_type: ColumnType, parsed: ParsedColumn) -> TypedColumn:
    order: str | None = column_type.notation
    if parsed.kind == "numbers":
        days = temporal_values.convert_numeric_dates(parsed.values)
    else:
        days, order = temporal_values.parse_dates(column.cells, column_type.notation)
    if order is None:
        row = int(np.isfinite(days).argmax())
        problem = f"In dates such as {quote_text(column.get_cell(row).strip())}, the day or the month may come first."
        remedy = f"Use {format_type_option(column.name, 'date:day-first')}, or date:month-first."
        raise KmxError(problem, remedy, table.format_location(row, column))
    return TypedColumn(
        replace(column_type, notation=order), ConvertedColumn(np.where(abs(days) < 1e7, days, nan), "a date")
    )
