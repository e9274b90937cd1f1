"""Inferring each column's type from the file's metadata, the column's cells and its name."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import compress

import numpy as np
import pyarrow as pa

from kmx.column_types import NUMERIC, ColumnType
from kmx.readers import column_names, temporal_values
from kmx.readers.arrow_arrays import Cells, cast_to_text, concatenate_bytes, match_cells, take_rows
from kmx.readers.categories import (
    BLANK_LEVEL,
    MAX_DECLARED_LEVELS,
    MAX_LEVELS,
    Categorical,
    detect_categorical,
    encode_categorical,
    has_unchecked_cells,
)
from kmx.readers.identifiers import are_integers, classify_identifier, contains_dates, has_identifier_name
from kmx.readers.missing_values import match_missing_cells
from kmx.readers.number_parsing import ParsedColumn
from kmx.readers.ordinal_scales import detect_named_cycle, order_levels
from kmx.readers.patterns import MISSING, MISSING_CODES, normalize_cell, split_words
from kmx.readers.table import Column, MatrixColumn, Table
from kmx.readers.typed_columns import (
    TypedColumn,
    convert_column,
    encode_named_cycle,
    encode_ordinal,
    get_declared_levels,
    rank_levels,
)
from kmx.records import Floats

_NAME_WORDS = frozenset(["name", "surname"])
_FREE_TEXT_WORDS = frozenset(["comment", "comments", "note", "notes", "remark", "remarks"])
_SAMPLE_ROWS = 200
_MIN_CHECKED_ROWS = 3
_TIME_HINT = re.compile(rb"(?i)[0-9] ?[:adhmpsw]")
_MAX_RARE_FRACTION = 0.02
_MISSING_CELL = re.compile(MISSING)
_BINARY, _CATEGORICAL, _DATE, _ID, _TEXT = (
    ColumnType("binary"),
    ColumnType("categorical"),
    ColumnType("date"),
    ColumnType("id"),
    ColumnType("text"),
)


def infer_column_types(
    table: Table, parsed: Mapping[Column, ParsedColumn], id_candidates: Collection[Column], mixed: bool = True
) -> dict[Column, TypedColumn]:
    """Return the type and values of each column in `parsed`.

    Only the numeric columns among `id_candidates` can be identifiers. With `mixed`, categories count as features.
    """
    typed = {column: _infer_type(table, column, values) for column, values in parsed.items()}
    _complete_scales(typed)
    _pair_coordinates(typed)
    feature_count = sum(
        (mixed or not isinstance(other.content, Categorical)) and other.column_type.name not in ("id", "text", "date")
        for other in typed.values()
    )
    for column in id_candidates:
        numbers = parsed[column]
        is_numeric = numbers.kind == "numbers" and not column.declared and typed[column].column_type.name != "date"
        if is_numeric and (reason := classify_identifier(table, column, numbers.values, feature_count == 1)):
            typed[column] = TypedColumn(_ID, numbers, reason)
    return typed


def _infer_type(table: Table, column: Column, parsed: ParsedColumn) -> TypedColumn:
    if column.declared == "a saved index":
        return TypedColumn(_DATE if parsed.kind == "dates" else _ID, parsed, column.declared)
    if parsed.kind == "empty":
        return TypedColumn(_TEXT, parsed)
    if column.declared_type:
        return convert_column(table, column, column.declared_type, parsed)
    if isinstance(column.content, MatrixColumn) and (not column.heading or column.heading.endswith("]")):
        return TypedColumn(_BINARY if _are_indicators(parsed.values) else NUMERIC, parsed)
    if len(levels := get_declared_levels(column)) > 2:
        return TypedColumn(ColumnType("ordinal", levels), encode_ordinal(column, levels))
    words = split_words(column.name)
    if (parsed.kind != "numbers" or parsed.unit) and (temporal_type := _infer_time_type(column, parsed, words)):
        return convert_column(table, column, temporal_type, parsed)
    if parsed.kind == "dates" or column.declared == "dates":
        return TypedColumn(_DATE, parsed)
    if parsed.kind == "numbers" and column.declared not in ("categories", "text"):
        return _infer_number_type(column, parsed, words)
    return _infer_text_type(column, parsed, words)


def _sample_text(column: Column) -> Cells:
    count = len(column.cells)
    return cast_to_text(take_rows(column.cells, np.arange(0, count, max(1, count // _SAMPLE_ROWS))))


def _list_present_cells(text: Cells) -> list[str]:
    return [cell for cell in map(normalize_cell, text.to_pylist()) if not _MISSING_CELL.fullmatch(cell)]


def _infer_time_type(column: Column, parsed: ParsedColumn, words: list[str]) -> ColumnType | None:
    """Return the type of a column of durations or times of day."""
    if pa.types.is_duration(column.cells.type):
        return ColumnType("duration")
    sample = _sample_text(column)
    if not _TIME_HINT.search(concatenate_bytes(sample)):
        return None
    cells = _list_present_cells(sample)
    durations = [cell for cell in cells if not math.isnan(temporal_values.parse_duration(cell))]
    hours = [hour for hour in map(temporal_values.parse_clock, cells) if not math.isnan(hour)]
    if 2 * len(hours) > len(cells) and len(hours) >= len(durations):
        is_afternoon = max(hours) >= 12 and not column_names.has_duration_name(words)
        has_meridiem = len(hours) > len(durations)
        is_clock = is_afternoon or column_names.has_clock_name(words)
        # A duration of 25 minutes or more may be outside the sample.
        if has_meridiem or (is_clock and not _has_long_duration(column)):
            return ColumnType("cyclic", period=24, notation="clock")
    # 5m is also a length or an amount, and 3d or 1s a name, so durations need a clock or a longer or second unit.
    units = {unit for cell in durations for unit in re.findall(":|[a-z]+", cell.casefold())}
    is_unambiguous = len(units) > 1 or ":" in units or (parsed.kind != "numbers" and len("".join(units)) > 1)
    return ColumnType("duration") if 2 * len(durations) > len(cells) and is_unambiguous else None


def _has_long_duration(column: Column) -> bool:
    return bool(match_cells(column.text, r"\s*(?:2[5-9]|[3-9]\d|\d{3,}):\d\d.*").any())


def _infer_number_type(column: Column, parsed: ParsedColumn, words: list[str]) -> TypedColumn:
    values = parsed.values
    if (
        parsed.text is not None
        and not parsed.unit
        and (levels := detect_categorical(column))
        and levels.has_frequent_text_levels()
    ):
        return _infer_level_type(levels)
    if contains_dates(column, values):
        return TypedColumn(_DATE, parsed)
    if _is_checkbox(column, values, words):
        return TypedColumn(_BINARY, encode_categorical(column, (BLANK_LEVEL, f"{np.nanmax(values):.0f}")))
    if _are_indicators(values):
        return TypedColumn(_BINARY, parsed)
    if column_names.has_code_name(words) and not parsed.unit and are_integers(values):
        codes = detect_categorical(column, MAX_DECLARED_LEVELS)
        # With only two codes, any encoding gives the same distances.
        if codes and len(codes.levels) > 2:
            return TypedColumn(_CATEGORICAL, codes)
        if not codes and words[-1].endswith(("code", "cd")):
            return TypedColumn(_ID, parsed, "an ID")
    return TypedColumn(_infer_angular_type(values, words) or NUMERIC, parsed)


def _are_indicators(values: Floats) -> bool:
    """Return whether `values` are 0 and 1, apart from missing ones."""
    if (first := values[0]) > 1 or 0 < first < 1 or first < 0:
        return False
    for sample in (values[:: max(1, len(values) // 50)], values):
        if ((sample != 0) & (sample != 1) & ~np.isnan(sample)).any():
            return False
    return bool((values == 0).any() and (values == 1).any())


def _is_checkbox(column: Column, values: Floats, words: list[str]) -> bool:
    """Return whether `column` has only blanks and one small positive integer, the code of a checked option."""
    sample = values[:: max(1, len(values) // _SAMPLE_ROWS)]
    if not column.heading or not np.isnan(sample).any() or column_names.has_quantity_name(words):
        return False
    is_blank = np.isnan(values)
    codes = values[~is_blank]
    if len(codes) < _MIN_CHECKED_ROWS or not codes[0] == codes.min() == codes.max() or codes[0] not in range(1, 100):
        return False
    return has_unchecked_cells(is_blank) and bool(match_missing_cells(column, np.flatnonzero(is_blank)).all())


def _infer_angular_type(values: Floats, words: list[str]) -> ColumnType | None:
    """Return the type of a coordinate, or of a calendar field or direction whose `values` span over half its cycle."""
    coordinate, period = column_names.find_geographic_type(words), column_names.find_calendar_period(words)
    if not (coordinate or period or column_names.has_angle_name(words)):
        return None
    is_outside = (values < (-180 if coordinate or not period else 0)) | (values > (period or 360))
    values = values[np.isfinite(values) & ~(is_outside & np.isin(values, MISSING_CODES))]
    if not len(values):
        return None
    low, high = float(values.min()), float(values.max())
    if coordinate:
        is_valid = -180 <= low <= high <= 360 if coordinate.period else -90 <= low <= high <= 90
        return coordinate if is_valid else None
    if period:
        # Both 0 and the period occur in an elapsed time, such as months 0 to 12 of a trial; hours may be rounded up.
        is_rounded = period == 24 and not are_integers(values)
        is_valid = low >= 0 and high <= period and (high - low < period or is_rounded)
        is_valid &= period == 24 or (are_integers(values) and (period != 12 or low >= 1 or high == 11))
        return ColumnType("cyclic", period=period) if is_valid and high - low > period / 2 else None
    # Angles such as those of joints or slopes do not wrap.
    min_fraction = 0.9 if {"angle", "phase", "course", "orientation"}.intersection(words) else 0.5
    for turn in (360, 2 * math.pi):
        is_valid = (low >= 0 and high <= 1.001 * turn) or (low >= -0.501 * turn and high <= 0.501 * turn)
        if turn != 360:
            is_valid &= not are_integers(values) and (high - low > 0.95 * turn or "rad" in "".join(words))
        if is_valid and high - low > min_fraction * turn:
            return ColumnType("cyclic", period=turn)
    return None


def _infer_text_type(column: Column, parsed: ParsedColumn, words: list[str]) -> TypedColumn:
    if has_identifier_name(column):
        return TypedColumn(_ID, parsed, "an ID")
    if _FREE_TEXT_WORDS.intersection(words[-1:]):
        return TypedColumn(_TEXT, parsed)
    is_name = bool(_NAME_WORDS.intersection(words[-1:]))
    if not is_name and (categorical := detect_categorical(column, MAX_DECLARED_LEVELS)):
        return _infer_level_type(categorical)
    cells = _list_present_cells(_sample_text(column))
    distinct_count = len(set(cells))
    # A known scale or cycle needs no repetition as evidence.
    if distinct_count <= MAX_LEVELS and (typed := _infer_level_type(encode_categorical(column))).column_type.levels:
        return typed
    if sum(cell.count(" ") + 1 for cell in cells) >= 4 * len(cells):
        return TypedColumn(_TEXT, parsed)
    is_unique = distinct_count > 0.9 * len(cells) and np.isfinite(parsed.values).mean() < 0.05
    return TypedColumn(_ID if is_unique or is_name else _TEXT, parsed)


def _infer_level_type(categorical: Categorical) -> TypedColumn:
    """Return the type of a column with few distinct values. `_complete_scales` then encodes an ordinal one."""
    if column_type := _infer_level_order(categorical.levels):
        is_cyclic = column_type.name == "cyclic"
        return TypedColumn(
            column_type, encode_named_cycle(categorical, column_type.levels) if is_cyclic else categorical
        )
    # Rare levels, such as typos, are missing values and do not make a scale unordered.
    counts = categorical.count_levels()
    is_rare = counts <= max(1, _MAX_RARE_FRACTION * counts.sum() / 2)
    if 0 < counts[is_rare].sum() <= max(1, _MAX_RARE_FRACTION * counts.sum()) and np.count_nonzero(~is_rare) >= 4:
        labels = tuple(compress(categorical.levels, ~is_rare))
        if levels := order_levels(labels):
            return TypedColumn(ColumnType("ordinal", levels), rank_levels(categorical, labels))
    return TypedColumn(_BINARY if len(categorical.levels) == 2 else _CATEGORICAL, categorical)


@lru_cache(maxsize=64)
def _infer_level_order(labels: tuple[str, ...]) -> ColumnType | None:
    """Return the cyclic or ordinal type of `labels`. Cached, since the columns of a wide table share their labels."""
    return detect_named_cycle(labels) or (ColumnType("ordinal", levels) if (levels := order_levels(labels)) else None)


def _complete_scales(typed: dict[Column, TypedColumn]) -> None:
    """Encode the inferred ordinal columns of `typed`, and the two-level ones that use part of another's scale."""
    scales = {entry.column_type.levels for entry in typed.values() if entry.column_type.name == "ordinal"}
    labels = {level for scale in scales for level in scale}
    for column, entry in typed.items() if scales else ():
        if not isinstance(categorical := entry.content, Categorical) or column.declared_type:
            continue
        if entry.column_type.name == "ordinal" and not get_declared_levels(column):
            levels = order_levels(categorical.levels, labels)
        elif entry.column_type.name == "binary":
            supersets = sorted(scale for scale in scales if set(categorical.levels) <= set(scale))
            levels = supersets[0] if supersets else ()
        else:
            continue
        if levels:
            typed[column] = TypedColumn(ColumnType("ordinal", levels), rank_levels(categorical, levels))


def _pair_coordinates(typed: dict[Column, TypedColumn]) -> None:
    """Retype each coordinate of `typed` that has no counterpart: as cyclic if it is a wide longitude, or as numeric."""
    coordinates = {column: entry for column, entry in typed.items() if entry.column_type.name == "geographic"}
    keys = [(entry.column_type.location, entry.column_type.axis) for entry in coordinates.values()]
    for column, entry in coordinates.items():
        location, values = entry.column_type.location, entry.content.values
        if keys.count((location, "latitude")) == keys.count((location, "longitude")) == 1 or column.declared_type:
            continue
        # Without a latitude, "long" is an adjective.
        is_longitude = entry.column_type.period and "long" not in split_words(column.name)
        wraps = is_longitude and np.nanmax(values) - np.nanmin(values) > 180
        typed[column] = replace(entry, column_type=ColumnType("cyclic", period=360) if wraps else NUMERIC)
