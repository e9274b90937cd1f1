"""Detecting numeric columns that contain IDs, row numbers or dates rather than measurements."""

import math
import re

import numpy as np
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from kmx.readers.arrow_arrays import cast_to_text, match_cells
from kmx.readers.column_names import has_quantity_name
from kmx.readers.patterns import ID_WORDS, ROW_NAMES, split_words
from kmx.readers.table import Column, Table
from kmx.records import Floats

IDENTIFIER_REASONS = ("an ID", "a saved index", "a row number", "a code with leading zeros")
"""The exclusion reasons of columns that identify rows."""
_SAVED_INDEX = re.compile(r"(?i)unnamed: ?\d+|__index_level_\d+__|level_0|\.\.\.1|#|№|序号|编号")
_CODE_NAME = re.compile(
    r"zip(code)?|post(al)?code|plz|postleitzahl|codepostal|(tele)?phone(number)?|telefon|fax|ssn|isbn|iban"
    r"|sku|ean(13)?|upc|gtin|barcode|.*nummer|.{4,}nr\.?"
)
_CODE_WORDS = frozenset(["sku", "plz", "zip", "zipcode", "postcode", "ean", "upc", "barcode"])
_DATE_WORDS = frozenset(["date", "datetime", "timestamp", "datum", "dob"])
_EVENT_WORDS = frozenset(
    """dt day since until start end due joined created updated modified registered signup born birthday hired
    opened closed ordered shipped expires expiry""".split()  # noqa: SIM905
)
_UNIX_TIME_WORDS = _EVENT_WORDS | {"time", "ts", "at", "on", "epoch", "unix", "utc", "last", "seen", "login"}
_MIN_UNIX_TIME, _MIN_UNNAMED_UNIX_TIME, _MAX_UNIX_TIME = 3e8, 1.1e9, 2.2e9
"""1979, 2004 and 2039 in seconds."""
_GENERIC_NAME = re.compile(r"(?i)[xv]\.?|x\.?1|f1|var1")
_X_TO_Y = str.maketrans("xX", "yY")
_MIN_SORTED_ROWS = 20
_MIN_SERIAL_DATE, _MAX_SERIAL_DATE = 25_569, 54_789
"""1970 and 2050 as spreadsheet serial dates."""
_AGGREGATE_WORDS = frozenset(["n", "num", "count", "total", "per", "pro", "anzahl", "mean", "avg", "peak"])
_WORD_ENDING_IN_ID = re.compile(
    r".*(?:paid|acid|lipid|liquid|fluid|solid|grid|valid|humid|rapid|hybrid|[lnr]oid|(?:ox|chlor|glycer|pept)id)"
    r"|(?:min|max|last|high|low|best|top|avg)?(?:bid|aid|mid)"
)
_NUMBERING_WORDS = ("no", "nr", "num", "number", "code", "key")


def are_integers(values: Floats) -> bool:
    return not abs(math.modf(values[0])[0]) > 0 and not (np.abs(np.modf(values)[0]) > 0).any()


def is_progression(numbers: ArrayLike) -> bool:
    """Return whether `numbers` increase by a constant step."""
    steps = np.diff(numbers)
    return bool(steps[0] > 0 and (steps == steps[0]).all())


def contains_dates(column: Column, values: Floats) -> bool:
    """Return whether `values` are YYYYMMDD dates, or serial dates or Unix times in a `column` named as a date."""
    if values[0] < 10_000 or has_identifier_name(column) or not np.isfinite(values).any():
        return False
    low, high, words = np.nanmin(values), np.nanmax(values), split_words(column.name)
    if (_DATE_WORDS.intersection(words) and low >= 10_000) or _are_unix_times(values, words):
        return True
    is_event = _EVENT_WORDS.intersection(words) and not _AGGREGATE_WORDS.intersection(words)
    if is_event and _MIN_SERIAL_DATE <= low <= high <= _MAX_SERIAL_DATE:
        return True
    if not (19_000_101 <= low < high <= 21_001_231 and are_integers(values)):
        return False
    month, day = np.divmod(values[np.isfinite(values)] % 10_000, 100)
    return bool(((month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)).all())


def _are_unix_times(values: Floats, words: list[str]) -> bool:
    """Return whether `values` are recent Unix times in seconds or a finer unit, in a column named `words`."""
    low, high = np.nanmin(values), np.nanmax(values)
    ticks = next(
        (ticks for ticks in (1, 1e3, 1e6, 1e9) if _MIN_UNIX_TIME <= low / ticks <= high / ticks <= _MAX_UNIX_TIME), 0
    )
    if not ticks or has_quantity_name([word for word in words if word not in ("ms", "seconds")]):
        return False
    if _UNIX_TIME_WORDS.intersection(words) or "time" in "".join(words):
        return True
    # Without a name, the evidence is many distinct integers that span days, all within a factor of 2.
    sample = values[:1000]
    is_recent = low / ticks >= _MIN_UNNAMED_UNIX_TIME and high - low >= 86_400 * ticks
    return bool(is_recent and are_integers(sample) and len(np.unique(sample)) >= max(20, 0.9 * len(sample)))


def has_identifier_name(column: Column) -> bool:
    key, words = column.key, split_words(column.name)
    is_compound = (key.endswith("id") and key[:-2] in ROW_NAMES) or (key[:2] == "id" and key[2:] in _NUMBERING_WORDS)
    is_code = _CODE_NAME.fullmatch(key) or (_CODE_WORDS.intersection(words[-1:]) and len(words) == 2)
    has_id_word = ID_WORDS.intersection(words[:1] + words[-1:])
    return bool(has_id_word or is_compound or (is_code and not _AGGREGATE_WORDS.intersection(words[:-1])))


def classify_identifier(table: Table, column: Column, values: Floats, is_only_feature: bool) -> str:
    """Return one of `IDENTIFIER_REASONS` for `column`, or "". If `is_only_feature`, only its name is evidence."""
    if not are_integers(values):
        return ""
    if has_identifier_name(column):
        return "an ID"
    if _SAVED_INDEX.fullmatch(column.name) or (table.has_header and not column.heading and column.position == 1):
        return "a saved index"
    if is_only_feature:
        return ""
    if column.key in ("x", "y", "z"):
        # R names a saved index X. Beside Y it is a coordinate, and x may be a regular grid.
        is_index = column.key == "x" and not any(
            other.name == column.name.translate(_X_TO_Y) for other in table.columns[:100]
        )
        is_index = is_index and _are_sorted_identifiers(column, values)
        return "a saved index" if is_index and (column.name == "X" or not is_progression(values)) else ""
    first_cells = cast_to_text(column.get_first_cells(1000)) if column.is_text else None
    # Only a cell of three or more characters can have leading zeros, and the lengths are cheaper than the pattern.
    if (
        first_cells
        and pc.max(pc.binary_length(first_cells)).as_py() > 2
        and match_cells(first_cells, r"\s*0[0-9]{2,}\s*").any()
    ):
        return "a code with leading zeros"
    finite, words = values[np.isfinite(values)], split_words(column.name)
    if len(finite) < 2 or not all(np.diff(np.sort(sample)).all() for sample in (finite[:1000], finite)):
        return ""
    is_numbering = len(words) > 1 and (words[-1] in _NUMBERING_WORDS or words[0] == "serial")
    # Matches storeid, but not Amount Paid, amountpaid or lipid.
    has_id_suffix = len(words) == 1 and words[0].endswith("id") and not _WORD_ENDING_IN_ID.fullmatch(words[0])
    if column.key.rstrip(".") in ROW_NAMES or is_numbering or (has_id_suffix and len(finite) >= 20):
        return "an ID"
    if _are_row_numbers(finite, column.position, len(table.columns)):
        return "a row number"
    return "an ID" if _are_sorted_identifiers(column, values) else ""


def _are_sorted_identifiers(column: Column, values: Floats) -> bool:
    """Return whether the integers `values` strictly increase as IDs do, unlike a sorted quantity."""
    if len(values) < _MIN_SORTED_ROWS or not (np.diff(values) > 0).all() or values[0] < 0:
        return False
    if _GENERIC_NAME.fullmatch(column.name):
        return True
    # IDs that were issued in sequence are evenly spread, whereas a quantity thins out in its tails.
    span = values[-1] - values[0]
    is_even = np.abs((values - values[0]) / span - np.linspace(0, 1, len(values))).max() < max(
        0.06, 1.4 / len(values) ** 0.5
    )
    is_dense = span < 50 * len(values) and values[0] > span
    return bool(is_even and is_dense and not has_quantity_name(split_words(column.name)))


def _are_row_numbers(numbers: Floats, position: int, width: int) -> bool:
    """Return whether the unique integers `numbers` enumerate rows. Fewer than 20 need an outer `position`."""
    if (count := len(numbers)) < 6:
        return False
    numbers = numbers[::-1] if numbers[0] > numbers[-1] else numbers
    is_regular = is_progression(numbers)
    is_consecutive = is_regular and numbers[1] - numbers[0] == 1
    if is_consecutive and (count >= 20 or (numbers[0] in (0, 1) and position in (1, width))):
        return True
    # Row numbers stay dense when the rows are sorted by another column, or a few are deleted.
    is_dense = count >= 20 and np.ptp(numbers) < 1.2 * count
    return position == 1 and bool(is_dense or (is_regular and numbers[0] >= 100))
