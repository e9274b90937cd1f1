"""Resolving whether the decimal separator is a point or a comma, for ambiguous cells such as 1,234."""

import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, pairwise

import numpy as np
import pyarrow as pa

from kmx.errors import KmxError
from kmx.formatting.phrases import quote_text
from kmx.readers.arrow_arrays import Cells, concatenate_bytes, factorize_text, match_cells, take_rows
from kmx.readers.number_parsing import (
    CHOICE_LIST,
    MAX_MAGNITUDE,
    Feature,
    Features,
    ParsedColumn,
    convert_numbers,
    match_notations,
    normalize_cells,
)
from kmx.readers.options import format_option
from kmx.readers.table import Column, MatrixColumn, Table
from kmx.records import Floats

_AMBIGUOUS_NUMBER = r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"
_SEPARATOR_NAMES = {".": "point", ",": "comma"}
_THOUSANDS_SEPARATORS = {".": ",", ",": "."}
_POINT_CURRENCIES = frozenset("$£¥₹")
"""In a comma-delimited file, these imply a decimal point, as a cell such as 1.5 does."""
_SAMPLE_ROWS, _SAMPLE_COLUMNS = 1000, 100


class SeparatorResolver:
    """Converts `features` with the separator `decimal` or, if it is None, the separators detected in `table`."""

    def __init__(
        self,
        table: Table,
        features: Features,
        decimal: str | None,
        notes: list[str],
        known_separators: frozenset[str] = frozenset(),
    ) -> None:
        self._table, self._features, self._notes = table, features, notes
        self._explicit = {"point": ".", "comma": ","}.get(decimal or "", decimal)
        self.separators = frozenset(() if self._explicit else self._detect_separators(known_separators))

    def build_matrix(self) -> Floats:
        """Return the feature matrix, with NaN for cells that are non-numeric or exceed `MAX_MAGNITUDE`."""
        if (X := _get_shared_matrix(self._features)) is not None:
            is_in_range = -MAX_MAGNITUDE <= X.min() <= X.max() <= MAX_MAGNITUDE
            return X if is_in_range else np.where(np.abs(X) > MAX_MAGNITUDE, np.nan, X)
        columns = [self._resolve_values(column, feature) for column, feature in self._features.items()]
        X = np.empty((self._table.n_rows, len(columns)))
        # Transposing block by block stays within the CPU cache.
        block_size = max(256, 2**17 // max(1, len(columns)))

        def fill_block(start: int) -> None:
            block = np.array([values[start : start + block_size] for values in columns], float)
            if not -MAX_MAGNITUDE <= block.min() <= block.max() <= MAX_MAGNITUDE:
                block[np.abs(block) > MAX_MAGNITUDE] = np.nan
            X[start : start + block_size] = block.T

        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            list((pool.map if len(X) > block_size else map)(fill_block, range(0, len(X), block_size)))
        return X

    def _detect_separators(self, known_separators: frozenset[str]) -> set[str]:
        """Return `known_separators` plus those that unambiguous cells imply; semicolons alone imply a comma."""
        table = self._table
        numeric = {column: parsed for column, parsed in self._features.items() if isinstance(parsed, ParsedColumn)}
        separators = set(known_separators).union(*(parsed.separators for parsed in numeric.values()))
        if table.delimiter == "," and "," in separators - known_separators:
            self._reject_choice_lists(
                {column: parsed for column, parsed in numeric.items() if "," in parsed.separators}
            )
        textual = {column: parsed for column, parsed in numeric.items() if column.is_text and column.text_mask.any()}
        if "." in separators or any(
            _implies_separator(".", column, _get_number_text(column, parsed, _SAMPLE_ROWS))
            for column, parsed in islice(textual.items(), _SAMPLE_COLUMNS)
        ):
            return separators | {"."}
        if separators or table.delimiter == ",":
            return separators
        rows = {column: self._find_ambiguous_row(column, parsed) for column, parsed in textual.items()}
        if not (ambiguous := [(column, row) for column, row in rows.items() if row is not None]):
            return separators
        for separator in _SEPARATOR_NAMES:
            for column in table.columns:
                if _implies_separator(separator, column, _get_number_text(column, textual.get(column))):
                    return {separator}
        for column, row in ambiguous:
            cell = _get_number_text(column, textual[column])[row].as_py()
            # Semicolons imply a decimal comma, unless the column has values such as 950 and 1,020.
            if "." in cell or _has_three_digit_integers(column, textual[column]):
                raise self._build_ambiguity_error(column, row, cell)
        remedy = format_option("decimal", "point")
        self._notes.append(f"Read the comma in {cell} as a decimal separator; for thousands, use {remedy}.")
        return {","}

    def _reject_choice_lists(self, columns: Mapping[Column, ParsedColumn]) -> None:
        """Raise if every comma in `columns` separates small increasing integers, as in multiple-choice answers."""
        for column, parsed in columns.items():
            cells = [cell for cell in factorize_text(_get_number_text(column, parsed))[0] if "," in cell]
            if parsed.unit or not all(map(_is_choice_list, cells)):
                return
        column = next(iter(columns))
        row = int(match_cells(column.text, ".*,.*").argmax())
        cell = column.get_cell(row).strip()
        ignore = format_option("ignore", ",".join(str(column.position) for column in columns))
        problem = f"{quote_text(cell)} can mean {cell.replace(',', '.')} or the list {cell.replace(',', ' and ')}."
        remedy = f"For the first use {format_option('decimal', 'comma')}, for the second {ignore}."
        raise KmxError(problem, remedy, self._table.format_location(row, column))

    def _find_ambiguous_row(self, column: Column, parsed: ParsedColumn) -> int | None:
        """Return the first row of `column` with a cell such as 1.020 that may contain a thousands separator."""
        content, has_semicolons = concatenate_bytes(column.text), self._table.delimiter == ";"
        if not (b"." in content or (has_semicolons and b"," in content)):
            return None
        if not has_semicolons and not _has_three_digit_integers(column, parsed):
            return None
        rows = np.flatnonzero(match_cells(_get_number_text(column, parsed), _AMBIGUOUS_NUMBER) & column.text_mask)
        return int(rows[0]) if len(rows) else None

    def _resolve_values(self, column: Column, parsed: Feature) -> Floats:
        """Return the values of `column` under the explicit separator, or else its own, or else the file's."""
        if not isinstance(parsed, ParsedColumn) or (not column.is_text and parsed.text is None):
            return parsed.values
        self._validate_unit(column, parsed)
        explicit, detected = self._explicit, self.separators
        is_consistent = explicit != "." if parsed.separator == "," else explicit != "," and "," not in detected
        if (is_consistent and parsed.notations is None) or not column.text_mask.any():
            return parsed.values
        text = _get_number_text(column, parsed)
        notations = match_notations(text) if parsed.notations is None else parsed.notations
        point, comma = notations & column.text_mask
        point_count, comma_count = (point & ~comma).sum(), (comma & ~point).sum()
        majority = "," if comma_count > point_count else "." if point_count else None
        implied = explicit or majority or (next(iter(detected)) if len(detected) == 1 else None)
        separator, rows = implied or ".", np.flatnonzero(point & comma)
        if not explicit and len(rows := rows[match_cells(take_rows(text, rows), _AMBIGUOUS_NUMBER)]):
            # Reading a thousands separator multiplies a value by 1,000, so it requires evidence.
            rows = rows[match_cells(take_rows(text, rows), f".*[{_THOUSANDS_SEPARATORS[separator]}].*")]
            if len(rows) and not match_cells(text, ".*[.,].*[.,].*").any():
                cell = text[rows[0]].as_py()
                has_evidence = implied or (not detected and parsed.unit in _POINT_CURRENCIES)
                # Accept integers that were quoted for their commas, in a file with decimal points.
                if not (has_evidence and separator == "." and majority is None and self._table.delimiter == ","):
                    raise self._build_ambiguity_error(column, rows[0], cell)
                self._notes.append(f"In {column.title}, read {cell} as {cell.replace(',', '')}.")
        if separator == parsed.separator and column.text_mask.all():
            return parsed.values
        native_values = convert_numbers(text, notations[0] & ~column.text_mask, ".", "")
        text_values = convert_numbers(text, comma if separator == "," else point, separator, parsed.unit)
        return np.where(column.text_mask, text_values, native_values)

    def _validate_unit(self, column: Column, parsed: ParsedColumn) -> None:
        """Reject mixed units in `column`, and note the units, flags and parentheses that parsing removed."""
        notes, title = self._notes, column.title
        if (row := parsed.other_unit_row) is not None:
            cell = quote_text(column.get_cell(row))
            problem = f"{cell} is not in the column's most common unit, {quote_text(parsed.unit)}."
            remedy = f"Convert the column to one unit, or exclude it with {format_option('ignore', column.position)}."
            raise KmxError(problem, remedy, self._table.format_location(row, column))
        if parsed.unit == "%":
            notes.append(f"Read the percentages in {title} as fractions: 10% is 0.1.")
        elif parsed.unit:
            notes.append(f"Read {title} as numbers, without the unit {quote_text(parsed.unit)}.")
        if (row := parsed.flagged_row) is not None:
            notes.append(f"In {title}, read values such as {quote_text(column.get_cell(row))} without their flags.")
        if (row := parsed.parenthesized_row) is not None:
            notes.append(f"In {title}, read parentheses as a minus sign, as in {column.get_cell(row).strip()}.")

    def _build_ambiguity_error(self, column: Column, row: int, cell: str) -> KmxError:
        separator = cell[-4]
        problem = f"{quote_text(cell)} can mean {cell.replace(separator, '')} or {cell.replace(',', '.')}."
        option = format_option("decimal", _SEPARATOR_NAMES[_THOUSANDS_SEPARATORS[separator]])
        remedy = f"For the first use {option}, for the second {_SEPARATOR_NAMES[separator]}."
        return KmxError(problem, remedy, self._table.format_location(row, column))


def _get_shared_matrix(features: Features) -> Floats | None:
    """Return the array that backs all `features`, copied only if necessary; None if there is no such array."""
    views = [
        column.content
        for column, feature in features.items()
        if isinstance(column.content, MatrixColumn) and isinstance(feature, ParsedColumn)
    ]
    if len(views) < len(features) or any(view.matrix is not views[0].matrix for view in views):
        return None
    matrix, indices = views[0].matrix, [view.j for view in views]
    return np.require(matrix if indices == list(range(matrix.shape[1])) else matrix[:, indices], float, ["C", "W"])


def _get_number_text(column: Column, parsed: ParsedColumn | None, n_rows: int | None = None) -> Cells:
    """Return the first `n_rows` cells of `column` without padding, and without any unit that `parsed` found."""
    return normalize_cells(column.text[:n_rows]) if parsed is None or parsed.text is None else parsed.text[:n_rows]


def _is_choice_list(cell: str) -> bool:
    return bool(re.fullmatch(CHOICE_LIST, cell)) and all(int(a) < int(b) for a, b in pairwise(cell.split(",")))


def _implies_separator(separator: str, column: Column, text: Cells) -> bool:
    """Return whether `text`, the first cells of `column`, has a number in which `separator` must be decimal."""
    if separator.encode() not in concatenate_bytes(text):
        return False
    point, comma = match_notations(text) & column.text_mask[: len(text)]
    return bool((point & ~comma if separator == "." else comma & ~point).any())


def _has_three_digit_integers(column: Column, parsed: ParsedColumn) -> bool:
    rows = np.flatnonzero((np.abs(parsed.values) >= 100) & (parsed.values == np.rint(parsed.values)))
    return bool(match_cells(take_rows(_get_number_text(column, parsed), rows), "[+-]?[0-9]{3}").any())
