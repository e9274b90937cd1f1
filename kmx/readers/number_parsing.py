"""Parsing one column as numbers, with any decimal separator, digit grouping and unit."""

import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from math import isnan
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmx.readers import patterns
from kmx.readers.arrow_arrays import (
    Cells,
    Mask,
    contains_pattern,
    convert_from_numpy,
    convert_to_numpy,
    factorize_text,
    make_text_array,
    make_text_scalar,
    match_cells,
    swap_points_and_commas,
    take_rows,
)
from kmx.readers.categories import Categorical
from kmx.readers.table import Column, MatrixColumn
from kmx.records import Floats

MAX_MAGNITUDE = 1e140
"""Above this, a sum of squares can overflow."""
CHOICE_LIST = "[1-9][0-9]?(?:,[1-9][0-9]?)*"
"""The answers to a multiple-choice question, such as 1,2,4."""
_MAX_UNITS = 5
_SAMPLE_ROWS = 1000
_MIN_THREADED_ROWS = 20_000
_COMMA_ONLY_NUMBER = re.compile(f"(?!(?:{patterns.POINT_NUMBER})$){patterns.COMMA_NUMBER}")
_COMMON_MISSING = pc.SetLookupOptions(make_text_array(["", "NA", "N/A", "n/a", "?", "-", "null", "NULL", "#N/A"]))
_FLOAT_CAST = pc.CastOptions.safe(pa.float64())
_DIGITS = f"[0-9.,+{patterns.GROUPING}-]*[0-9](?:[eE][+-]?[0-9]+)?[.,]?"
_MAGNITUDE_UNIT = re.compile(f"{patterns.CURRENCY}?{patterns.MAGNITUDE}")
_NAN = convert_from_numpy(np.array([np.nan]))[0]


@dataclass(frozen=True, eq=False)
class ParsedColumn:
    """A column parsed in isolation. `SeparatorResolver` then resolves ambiguous cells such as 1,234."""

    values: Floats
    """NaN where a cell is not a number."""
    kind: Literal["numbers", "text", "dates", "empty"]
    text: Cells | None = None
    """The cells without padding and unit; None if all could be cast directly."""
    notations: Mask | None = None
    """The result of `match_notations`; None if every cell is an ungrouped number with `separator`."""
    separator: str = "."
    """The decimal separator used for `values`."""
    separators: frozenset[str] = frozenset()
    """The decimal separators that at least one text cell requires."""
    unit: str = ""
    other_unit_row: int | None = None
    parenthesized_row: int | None = None
    """The first row whose parentheses were read as a minus sign."""
    flagged_row: int | None = None
    """The first row from which a `patterns.FLAG` was removed."""


@dataclass(frozen=True, eq=False)
class ConvertedColumn:
    """Values that are not written as numbers, such as durations. NaN where a cell is missing or invalid."""

    values: Floats
    expected: str
    """What a valid cell is, for error messages, such as "a date"."""


type Feature = ParsedColumn | Categorical | ConvertedColumn
type Features = Mapping[Column, Feature]


def parse_columns(columns: Sequence[Column]) -> dict[Column, ParsedColumn]:
    """Parse each of `columns`, in a thread pool if they are long."""
    if not columns or isinstance(columns[0].content, MatrixColumn) or len(columns[0].cells) < _MIN_THREADED_ROWS:
        return {column: parse_column(column) for column in columns}
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return dict(zip(columns, pool.map(parse_column, columns), strict=True))


def parse_column(column: Column) -> ParsedColumn:
    cells = column.content if column.value_codes is None else column.value_codes
    if isinstance(cells, MatrixColumn):
        values: Floats | None = cells.matrix[:, cells.j]
    elif pa.types.is_temporal(cells.type):
        return ParsedColumn(np.full(len(cells), np.nan), "dates")
    elif pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        values = convert_to_numpy(pc.coalesce(pc.cast(cells, pa.float64(), safe=False), _NAN))
    else:
        values = _parse_float_literals(column.text)
    if values is None:
        if parsed := _parse_decimal_commas(column) or _detect_non_numeric_column(column):
            return parsed
        text = normalize_cells(column.text)
        if (values := _parse_float_literals(text)) is None:
            return _parse_formatted_numbers(text, column.text_mask)
    return ParsedColumn(values, "empty" if isnan(values[0]) and np.isnan(values).all() else "numbers")


def _parse_decimal_commas(column: Column) -> ParsedColumn | None:
    """Parse `column` as ungrouped numbers if one of its first cells requires a decimal comma."""
    if not any(map(_COMMA_ONLY_NUMBER.fullmatch, column.text[:50].to_pylist())) or not column.text_mask.all():
        return None
    # With the separators swapped, any point makes the cast fail.
    values = _parse_float_literals(swap_points_and_commas(column.text))
    return None if values is None else ParsedColumn(values, "numbers", separator=",", separators=frozenset(","))


def _detect_non_numeric_column(column: Column) -> ParsedColumn | None:
    """Classify a long `column` as text or dates from a sample that has no number and is under 90% missing."""
    text = column.text
    if len(text) < 4 * _SAMPLE_ROWS:
        return None
    rows = np.arange(0, len(text), len(text) // _SAMPLE_ROWS)
    sample = normalize_cells(take_rows(text, rows))
    parsed = _parse_formatted_numbers(sample, column.text_mask[rows])
    has_no_number = parsed.kind in ("text", "dates") and np.isnan(parsed.values).all()
    if has_no_number and match_cells(sample, patterns.MISSING).mean() < 0.9:
        return ParsedColumn(np.full(len(text), np.nan), parsed.kind)
    return None


def _parse_float_literals(text: Cells) -> Floats | None:
    """Cast `text` to floats, with NaN for common missing-value markers; return None if any other cell fails."""
    if len(text) > _SAMPLE_ROWS and _parse_float_literals(text[:8]) is None:
        return None
    values = _cast_to_floats(text)
    if values is None and pc.any(is_missing := pc.is_in(text, options=_COMMON_MISSING)).as_py():
        return _cast_to_floats(pc.if_else(is_missing, make_text_scalar("nan"), text))
    return values


def _cast_to_floats(text: Cells) -> Floats | None:
    try:
        # Arrow converts every cell before it reports a failure, so a short prefix is tried first.
        if len(text) > _SAMPLE_ROWS:
            pc.cast(text[:8], options=_FLOAT_CAST)
        return convert_to_numpy(pc.cast(text, options=_FLOAT_CAST))
    except pa.ArrowInvalid:
        return None


def normalize_cells(text: Cells) -> Cells:
    """Apply `patterns.normalize_cell` to each cell of `text`."""
    if pc.all(pc.string_is_ascii(text)).as_py():
        return pc.ascii_trim(text, patterns.PADDING.encode("ascii", "ignore").decode())
    return pc.replace_substring(pc.utf8_normalize(pc.utf8_trim(text, patterns.PADDING), "NFKC"), "−", "-")


def match_notations(text: Cells) -> Mask:
    """Return a (2, len(`text`)) mask of the cells that are valid with a decimal point and with a decimal comma."""
    return np.array([match_cells(text, patterns.POINT_NUMBER), match_cells(text, patterns.COMMA_NUMBER)])


def _partition_cells(text: Cells) -> tuple[Mask, Cells]:
    """Return the notations of `text` and the cells that are valid in neither."""
    notations = match_notations(text)
    return notations, take_rows(text, np.flatnonzero(~notations.any(axis=0)))


def _parse_formatted_numbers(text: Cells, text_mask: Mask) -> ParsedColumn:
    """Parse `text` with digit grouping, units, flags or accounting notation. `text_mask` is as in `Column`."""
    notations, unparsed = _partition_cells(text)
    parenthesized_row = flagged_row = None
    if contains_pattern(unparsed, rf"\(|{patterns.ACCOUNTING_ZERO}"):
        text, parenthesized_row = _rewrite_accounting_notation(text)
        notations, unparsed = _partition_cells(text)
    # Accounting exports put the minus sign last. Without decimals, 65- may be a range and 2- a grade.
    if match_cells(unparsed, r".*[0-9][.,][0-9]+-").any() and not match_cells(text, "-.+").any():
        text = _replace_pattern(text, f"^({patterns.NUMBER})-$", r"-\1")
        notations, unparsed = _partition_cells(text)
    is_flagged = match_cells(unparsed, patterns.NUMBER + patterns.FLAG)
    if _are_suffixes_flags(unparsed, is_flagged, bool(notations.any())):
        flagged_row = int(np.flatnonzero(~notations.any(axis=0))[is_flagged.argmax()])
        text = _replace_pattern(text, f"^({patterns.NUMBER}){patterns.FLAG}$", r"\1")
        notations, unparsed = _partition_cells(text)
    present_count = len(text) - match_cells(unparsed, patterns.MISSING).sum()
    if not present_count or match_cells(unparsed, patterns.DATE).sum() > present_count / 2:
        return ParsedColumn(np.full(len(text), np.nan), "dates" if present_count else "empty")
    has_units = match_cells(unparsed, patterns.QUANTITY).sum() > len(text) - len(unparsed)
    unit, other_unit_row = _find_unit(text) if has_units else ("", None)
    if (unit == "%" or _MAGNITUDE_UNIT.fullmatch(unit)) and other_unit_row is None:
        # Next to 10% or 10K, a bare 5 is ambiguous.
        bare_rows = np.flatnonzero(notations.any(axis=0) & ~match_cells(text, "[+-]?[0.,]+"))
        other_unit_row = int(bare_rows[0]) if len(bare_rows) else None
    if unit:
        text = _replace_pattern(
            _replace_pattern(text, f" ?{patterns.CURRENCY} ?"), rf"([0-9]) ?{patterns.UNIT}$", r"\1"
        )
        notations = match_notations(text)
    if match_cells(unparsed, CHOICE_LIST).any() and match_cells(text, f"{CHOICE_LIST}|{patterns.MISSING}").all():
        return ParsedColumn(np.full(len(text), np.nan), "text")
    number_count = notations.any(axis=0).sum() + match_cells(unparsed, patterns.INEXACT_NUMBER).sum()
    kind: Literal["numbers", "text"] = "numbers" if number_count >= present_count / 2 else "text"
    point, comma = notations & text_mask
    counts = {".": (point & ~comma).sum(), ",": (comma & ~point).sum()}
    separator = "," if counts[","] > counts["."] else "."
    separators = frozenset(filter(counts.get, counts))
    values = convert_numbers(text, notations[int(separator == ",")], separator, unit)
    return ParsedColumn(
        values, kind, text, notations, separator, separators, unit, other_unit_row, parenthesized_row, flagged_row
    )


def _are_suffixes_flags(unparsed: Cells, is_flagged: Mask, has_bare_numbers: bool) -> bool:
    """Return whether the suffixes at `is_flagged` are flags. A constant suffix, or one among units, is a unit."""
    if not is_flagged.any() or (match_cells(unparsed, patterns.QUANTITY) & ~is_flagged).any():
        return False
    return (
        has_bare_numbers or len(_replace_pattern(take_rows(unparsed, np.flatnonzero(is_flagged)), ".* ").unique()) > 1
    )


def _rewrite_accounting_notation(text: Cells) -> tuple[Cells, int | None]:
    """Rewrite $(5) as -$5 and $- as $0 in `text`; also return the first parenthesized row."""
    rows = np.flatnonzero(match_cells(text, patterns.ACCOUNTING_NEGATIVE))
    text = _replace_pattern(text, f"^{patterns.ACCOUNTING_NEGATIVE}$", r"-\1\2\3")
    return _replace_pattern(text, f"^(?:{patterns.ACCOUNTING_ZERO})$", r"\1\20"), int(rows[0]) if len(rows) else None


def _find_unit(text: Cells) -> tuple[str, int | None]:
    """Return the most common unit in `text` and the first row with another; names such as 1a or 3rd have none."""
    rows = np.flatnonzero(match_cells(text, patterns.QUANTITY) & ~match_cells(text, patterns.NUMBER))
    quantities = take_rows(text, rows)
    units, codes = factorize_text(_replace_pattern(quantities, f"^[+-]?({patterns.CURRENCY})? ?{_DIGITS} ?", r"\1"))
    are_known = all(re.fullmatch(patterns.KNOWN_UNIT, unit) and not re.fullmatch("[A-Z]", unit) for unit in units)
    # 10K next to 2M is an amount, but 1B next to 2M may be a seat number.
    if all(map(_MAGNITUDE_UNIT.fullmatch, units)):
        are_known |= (len(units) > 1 and "k" in "".join(units).lower()) or all(len(unit) > 1 for unit in units)
    if len(units) > _MAX_UNITS or not (are_known or match_cells(quantities, r".*[0-9][ .,].*").mean() > 0.5):
        return "", None
    mode = int(np.bincount(codes).argmax())
    return units[mode], int(rows[codes != mode][0]) if len(units) > 1 else None


def _replace_pattern(text: Cells, pattern: str, replacement: str = "") -> Cells:
    return pc.replace_substring_regex(text, pattern, replacement)


def convert_numbers(text: Cells, is_valid: Mask, separator: str, unit: str) -> Floats:
    """Convert the cells of `text` at `is_valid`, which must be numbers with `separator`; the rest become NaN."""
    numbers = take_rows(text, np.flatnonzero(is_valid))
    if separator == ",":
        numbers = pc.replace_substring(pc.replace_substring(numbers, ".", ""), ",", ".")
    # An exponent gives exactly the float that a workbook stores; division can differ in the last bit.
    if uses_exponent := unit == "%" and not contains_pattern(numbers, "[eE]"):
        numbers = pc.binary_join_element_wise(numbers, make_text_scalar("e-2"), make_text_scalar(""))
    if (floats := _cast_to_floats(numbers)) is None:
        floats = _cast_to_floats(_replace_pattern(numbers, f"[,{patterns.GROUPING}]"))
    values = np.full(len(text), np.nan)
    values[is_valid] = floats
    return values / 100 if unit == "%" and not uses_exponent else values
