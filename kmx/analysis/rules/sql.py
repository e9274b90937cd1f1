"""SQL that reads a column as kmx does, in the syntax that SQLite and PostgreSQL share.

Each expression starts from the column's text, so it works on a typed table and on an import of a CSV file as text.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmx.analysis.rules.tree import Condition, Node
from kmx.numeric.disclosure import MIN_DISCLOSED_SIZE
from kmx.readers.arrow_arrays import (
    Cells,
    Mask,
    convert_from_numpy,
    convert_to_numpy,
    factorize_text,
    make_text_array,
    match_cells,
)
from kmx.readers.loaded_file import LoadedFile
from kmx.readers.table import Column
from kmx.records import Floats

_MAX_LISTED_CELLS = 1000
_MAX_MISSING_MARKERS = 20
_MAX_REPLACEMENTS = 8
_MAX_UNDISCLOSED_MARKER_LENGTH = 4
_PLAIN_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_SIGNS = {"−": "-", "(": "-"}
_EPOCH = date(1970, 1, 1)
_DATE_LAYOUTS = ((0, 5, 8), (6, 3, 0), (6, 0, 3))
"""The offsets of the year, the month and the day in a date of ten characters."""


@dataclass(frozen=True, eq=False)
class NumberExpression:
    """SQL whose value is `keys` in the clustered rows. `to_key` maps a threshold in kmx's units to that scale."""

    sql: str
    keys: Floats
    to_key: Callable[[float], float] = float

    def match_rows(self, condition: Condition) -> Mask:
        if condition.threshold == np.inf:
            return condition.match_values(self.keys)
        return replace(condition, threshold=self.to_key(condition.threshold)).match_values(self.keys)

    def format_condition(self, condition: Condition) -> str:
        if condition.threshold == np.inf:
            return f"{self.sql} IS NOT NULL"
        threshold = repr(self.to_key(condition.threshold)).removesuffix(".0")
        return f"{self.sql} {'>' if condition.is_above else '<='} {threshold}"


@dataclass(frozen=True, eq=False)
class TextExpression:
    """SQL whose value is a cell's text. `value_by_text` has the value of each spelling, and `values` of each row."""

    sql: str
    values: Floats
    value_by_text: dict[str, float]

    def match_rows(self, condition: Condition) -> Mask:
        return condition.match_values(self.values)

    def format_condition(self, condition: Condition) -> str:
        texts = sorted(self.value_by_text)
        is_match = condition.match_values(np.array([self.value_by_text[text] for text in texts]))
        return f"{self.sql} IN ({', '.join(quote_literal(texts[i]) for i in np.flatnonzero(is_match))})"


type Expression = NumberExpression | TextExpression


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def quote_literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def format_statement(root: Node, expressions: dict[int, Expression], heading: str, names: Sequence[str]) -> str:
    """Return the SELECT statement that adds the prediction of `root` to the table `data` as the column `heading`."""

    def format_node(node: Node, indent: str) -> str:
        if node.condition is None:
            # A name has no line break, so it cannot end the comment.
            return f"{node.label} -- {names[node.label]}" if node.label >= 0 and names[node.label] else str(node.label)
        lines = ["CASE"]
        while node.condition is not None:
            condition = expressions[node.condition.feature].format_condition(node.condition)
            lines.append(f"  WHEN {condition} THEN {format_node(node.children[0], indent + '  ')}")
            node = node.children[1]
        return f"\n{indent}".join([*lines, f"  ELSE {format_node(node, indent)}", "END"])

    case = format_node(root, "") if root.condition else f"CASE WHEN 1 = 1 THEN {root.label} END"
    return f"SELECT *, {case} AS {heading} FROM data;\n"


def build_expression(file: LoadedFile, j: int, levels: Sequence[str], *, show_rows: bool) -> Expression | None:
    """Return the SQL for feature `j` of `file`, whose values may index `levels`; None if SQL cannot read it."""
    column, values = file.roles.features[j], file.dataset.X[:, j]
    if (name := _get_sql_name(file, column)) is None:
        return None
    # SQLite takes an unknown quoted name for a string unless it is qualified.
    sql = f"TRIM(CAST(data.{quote_identifier(name)} AS TEXT))"
    if not levels and (expression := _build_number_expression(file, j, sql, show_rows)):
        return expression
    cells, codes = factorize_text(_select_cells(column.text, file.row_mask))
    if len(cells) > _MAX_LISTED_CELLS or any("\0" in cell for cell in cells):
        return None
    is_disclosed = np.bincount(codes) >= (1 if show_rows or levels else MIN_DISCLOSED_SIZE)
    first_rows = np.unique(codes, return_index=True)[1]
    value_by_text = {cell.strip(" "): values[row] for cell, row in zip(cells, first_rows, strict=True)}
    row_values = np.array([value_by_text[cell.strip(" ")] for cell in cells])[codes]
    if not is_disclosed.all() or not np.array_equal(row_values, values, equal_nan=True):
        return None
    if not np.isnan(value_by_text.get("", np.nan)):
        sql = f"COALESCE({sql}, '')"
    variants = defaultdict(set)
    for text, value in [*value_by_text.items(), *((level, float(code)) for code, level in enumerate(levels))]:
        for variant in _list_typed_spellings(text):
            variants[variant].add(value)
    unambiguous = {text: matches.pop() for text, matches in variants.items() if len(matches) == 1}
    return TextExpression(sql, values, unambiguous | value_by_text)


def _get_sql_name(file: LoadedFile, column: Column) -> str | None:
    """Return the name of `column` in a table imported from `file`; None if it has none of its own."""
    if not file.table.has_header:
        return column.name if column in file.table.columns else None
    # SQLite ignores the case of names, and PostgreSQL keeps their first 63 bytes.
    key = column.heading.lower().encode()[:63]
    is_unique = [other for other in file.table.columns if other.heading.lower().encode()[:63] == key] == [column]
    return column.heading if is_unique and key and b"\0" not in key else None


def _list_typed_spellings(text: str) -> list[str]:
    """Return `text`, and what it becomes in a database column of numbers or booleans."""
    if (word := text.lower()) in ("true", "false"):
        return [text, word, word.title(), *_list_typed_spellings(str(int(word == "true")))]
    if _PLAIN_NUMBER.fullmatch(text) and abs(number := float(text)) < 1e15:
        return [text, repr(number), repr(number).removesuffix(".0")]
    return [text]


def _select_cells(cells: Cells, mask: Mask) -> Cells:
    return cells if mask.all() else cells.filter(convert_from_numpy(mask))


def _build_number_expression(file: LoadedFile, j: int, sql: str, show_rows: bool) -> NumberExpression | None:
    """Return the expression that converts the text `sql` to the values of feature `j`, if any does."""
    column, values, codes = file.roles.features[j], file.dataset.X[:, j], file.missing_codes.get(j, [])
    is_observed = np.zeros_like(file.row_mask)
    is_observed[file.row_mask] = ~np.isnan(values)
    markers = {"": MIN_DISCLOSED_SIZE}
    if not is_observed.all():
        cells, indices = factorize_text(_select_cells(column.text, ~is_observed))
        markers = {
            cell.strip(" "): count for cell, count in zip(cells, np.bincount(indices).tolist(), strict=True)
        } | markers
    is_typed = not column.is_text and (
        pa.types.is_floating(column.cells.type) or pa.types.is_integer(column.cells.type)
    )
    cells_of_rows = _select_cells(column.cells if is_typed else column.text, is_observed)
    observed = values[~np.isnan(values)]
    for convert, parse, to_key in _iterate_notations(cells_of_rows, is_typed):
        if (keys := parse(cells_of_rows)) is None or (to_key := to_key or _find_scaling(keys, observed)) is None:
            continue
        if not np.allclose(keys[:2000], [to_key(value) for value in observed[:2000]], rtol=1e-6, atol=0):
            continue
        # A dropped row may have a valid number, which stays one.
        invalid = sorted(text for text in markers if parse(make_text_array([text])) is None)
        is_private = [
            markers[text] < MIN_DISCLOSED_SIZE and len(text) > _MAX_UNDISCLOSED_MARKER_LENGTH for text in invalid
        ]
        if len(invalid) > _MAX_MISSING_MARKERS or (any(is_private) and not show_rows) or "\0" in "".join(invalid):
            return None
        for text in dict.fromkeys([*invalid, *(["NaN"] if "nan" in invalid else [])]):
            sql = f"NULLIF({sql}, {quote_literal(text)})"
        sql = convert(sql)
        for code in codes:
            sql = f"NULLIF({sql}, {to_key(code)!r})"
        all_keys = np.full(len(values), np.nan)
        all_keys[~np.isnan(values)] = keys
        return NumberExpression(sql, all_keys, to_key)
    return None


def _find_scaling(keys: Floats, values: Floats) -> Callable[[float], float] | None:
    """Return the function that multiplies `values` into `keys`, such as by 100 for percentages; None if none does."""
    largest = abs(values).argmax()
    factor = float(f"{keys[largest] / values[largest]:.6g}") if values[largest] else 1
    if factor <= 0 or not np.allclose(keys, values * factor, rtol=1e-6, atol=0):
        return None
    return float if factor == 1 else lambda value: float(f"{value * factor:.13g}")


type _Notation = tuple[Callable[[str], str], Callable[[Cells], Floats | None], Callable[[float], float] | None]
"""A conversion of text in SQL, its equivalent on cells, and the map from kmx's values if that is no scaling."""


def _iterate_notations(cells: Cells, is_typed: bool) -> Iterator[_Notation]:
    """Yield the notations that `cells` may be in: plain numbers, numbers with symbols, clock times and dates."""
    yield _cast_sql, _parse_numbers, None
    if is_typed:
        return
    affixes = pc.list_flatten(pc.split_pattern_regex(pc.unique(cells), r"[0-9.,+-]+")).unique().to_pylist()
    affixes = sorted(filter(None, affixes), key=lambda text: (-len(text), text))
    if len(affixes) <= _MAX_REPLACEMENTS and "\0" not in "".join(affixes):
        replacements = [(text, next((new for old, new in _SIGNS.items() if old in text), "")) for text in affixes]
        for separators in ([], [(",", "")], [(",", ".")], [(".", ""), (",", ".")]):
            yield _build_replacement_notation([*replacements, *separators])
    for n_fields in (2, 3):
        yield _build_clock_notation(n_fields)
    yield from map(_build_date_notation, _DATE_LAYOUTS)


def _cast_sql(sql: str) -> str:
    return f"CAST({sql} AS DOUBLE PRECISION)"


def _parse_numbers(cells: Cells) -> Floats | None:
    """Return `cells` as finite numbers; None if any is not a plain number."""
    with suppress(pa.ArrowInvalid):
        is_text = pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)
        numbers = convert_to_numpy(pc.cast(pc.utf8_trim(cells, " ") if is_text else cells, pa.float64(), safe=False))
        return numbers if np.isfinite(numbers).all() else None
    return None


def _build_replacement_notation(replacements: list[tuple[str, str]]) -> _Notation:
    def convert_sql(sql: str) -> str:
        for old, new in replacements:
            sql = f"REPLACE({sql}, {quote_literal(old)}, {quote_literal(new)})"
        return _cast_sql(sql)

    def parse_cells(cells: Cells) -> Floats | None:
        cells = pc.utf8_trim(cells, " ")
        for old, new in replacements:
            cells = pc.replace_substring(cells, old, new)
        return _parse_numbers(cells)

    return convert_sql, parse_cells, None


def _build_clock_notation(n_fields: int) -> _Notation:
    """Return the notation `h:mm` or `h:mm:ss`, in the unit of its last field."""
    tail = 3 * (n_fields - 1)

    def convert_sql(sql: str) -> str:
        total = _cast_sql(f"SUBSTR({sql}, 1, LENGTH({sql}) - {tail})")
        for offset in range(tail - 2, 0, -3):
            total = f"({total} * 60 + {_cast_sql(f'SUBSTR({sql}, LENGTH({sql}) - {offset}, 2)')})"
        return total

    def parse_cells(cells: Cells) -> Floats | None:
        fields = _parse_fields(cells, rf"[0-9]+(:[0-9]{{2}}){{{n_fields - 1}}}", [(0, -tail), (-5, -3), (-2, None)])
        return None if fields is None else fields @ ([60, 0, 1] if n_fields == 2 else [3600, 60, 1])

    return convert_sql, parse_cells, None


def _build_date_notation(offsets: tuple[int, int, int]) -> _Notation:
    """Return the notation of a date with its fields at `offsets`, as the number yyyymmdd."""
    spans = [(start, start + length) for start, length in zip(offsets, (4, 2, 2), strict=True)]
    pattern = r"[0-9]{2}\D[0-9]{2}\D[0-9]{4}" if offsets[0] else r"[0-9]{4}\D[0-9]{2}\D[0-9]{2}( 00:00:00[.0]*)?"

    def convert_sql(sql: str) -> str:
        return _cast_sql(" || ".join(f"SUBSTR({sql}, {start + 1}, {end - start})" for start, end in spans))

    def parse_cells(cells: Cells) -> Floats | None:
        fields = _parse_fields(cells, pattern, spans)
        return None if fields is None else fields @ [10_000, 100, 1]

    def to_key(days: float) -> float:
        day = _EPOCH + timedelta(days=int(np.clip(np.floor(days), -719_000, 2_900_000)))
        return day.year * 10_000.0 + day.month * 100 + day.day

    return convert_sql, parse_cells, to_key


def _parse_fields(cells: Cells, pattern: str, spans: Sequence[tuple[int, int | None]]) -> Floats | None:
    """Return the numbers at `spans` of each of `cells`, with 0 for an empty span; None unless all match `pattern`."""
    cells = pc.utf8_trim(cells, " ")
    if not match_cells(cells, pattern).all():
        return None
    fields = (pc.utf8_lpad(pc.utf8_slice_codeunits(cells, start, end), 1, "0") for start, end in spans)
    return np.column_stack([convert_to_numpy(pc.cast(field, pa.float64())) for field in fields])
