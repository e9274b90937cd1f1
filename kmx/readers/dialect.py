"""Detecting the delimiter of a text file."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, dropwhile, islice, repeat

from kmx.errors import KmxError
from kmx.readers.patterns import COMMENT, CURRENCY, KNOWN_UNIT, METADATA, NUMBER, CellKind, classify_cell
from kmx.readers.table import normalize_name
from kmx.system.optional import import_optional

WHITESPACE = " "
NO_DELIMITER = "\x1f"
"""A control character that does not occur in text, so each line is one cell."""
_ALIASES = {"tab": "\t", r"\t": "\t", "space": WHITESPACE, "whitespace": WHITESPACE, "comma": ",", "semicolon": ";"}
_UNSPLIT_NUMBERS = re.compile(r"[\d.,+-]*\d[;|\s]+[\d\s.,;|+-]+")
_KNOWN_QUANTITY = re.compile(f"{CURRENCY} ?{NUMBER}|{NUMBER} ?{KNOWN_UNIT}")
_NUMERIC_FIELDS = re.compile(r"\d[ ,;|\t]+-?\d[\d.,]*\s*$|(?:^|[,;|\t])-?\d[\d.]*(?:[;|\t]|,\S|$)")
_SKIPPED_LINE = re.compile(f"{COMMENT}|{METADATA}")
_SAMPLE_LINES, _SAMPLE_BYTES = 400, 30_000


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str = '"'
    escape: str | None = None


def detect_dialect(content: bytes, delimiter: str | None, first_line: int, text_keys: Sequence[str] = ()) -> Dialect:
    """Return the dialect for `delimiter` or, if it is None, the best fit for `content` from `first_line` on.

    `text_keys` are the names of columns of free text.
    """
    if delimiter is not None:
        delimiter = _ALIASES.get(delimiter.lower(), delimiter)
        if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
            problem = f"delimiter must be one ASCII character other than a quote or line break; got {delimiter!r}."
            raise KmxError(problem, "Give one character, tab or space.")
        return Dialect(delimiter)
    if hint := re.match(rb'"?sep=([,;|\t])', content):
        return Dialect(hint[1].decode())
    lines = _sample_lines(content, first_line)
    names = {normalize_name(key) for key in text_keys if not key.isdecimal()}
    for candidate in (NO_DELIMITER, *"\t;|,") if lines and names else ():
        if names.intersection(normalize_name(name.strip('" ')) for name in lines[0].split(candidate)):
            return Dialect(candidate)
    is_prose = _is_prose(lines)
    # Sentences contain spaces and commas, so a delimiter must give most records the same field count.
    if is_prose and not any(_splits_most_records(lines, candidate) for candidate in "\t;|,"):
        return Dialect(NO_DELIMITER)
    counts = {candidate: sum(candidate in line for line in lines) for candidate in "\t;|,"}
    candidates = [candidate for candidate, count in counts.items() if count and 4 * count >= max(counts.values())]
    collapsed = [" ".join(line.split()) for line in lines]
    # Spaces also occur inside text, so they must be in as many lines as any other. Irregular tabs count as spaces.
    has_regular_tabs = counts["\t"] >= len(lines) / 2 and len({line.count("\t") for line in lines} - {0}) == 1
    has_spaces = sum(WHITESPACE in line for line in collapsed) >= max(*counts.values(), len(lines) / 2)
    if has_spaces and not has_regular_tabs and not is_prose:
        candidates.append(WHITESPACE)
    if not candidates or _is_single_column(lines):
        return Dialect(NO_DELIMITER)
    # CleverCSV scores unsplit numbers, as in 1,5 2,5 split at its commas, as valid text.
    candidates = [char for char in candidates if not _leaves_numbers_unsplit(lines[-5:], char)] or candidates
    if len(candidates) == 1:
        return Dialect(candidates[0])
    samples = {candidate: collapsed if candidate == WHITESPACE else lines for candidate in candidates}
    # Importing CleverCSV is slow, and it is not installed on every Python version.
    consistent = [candidate for candidate in candidates if _has_constant_field_count(samples[candidate], candidate)]
    if len(consistent) == 1:
        return Dialect(consistent[0])
    feature = f"Choosing between the delimiters {' and '.join(map(repr, candidates))}"
    import_optional("clevercsv", feature, "Give --delimiter")
    return Dialect(max(candidates, key=lambda candidate: _score_delimiter(samples[candidate], candidate)))


def _is_prose(lines: list[str]) -> bool:
    """Return whether `lines` consist mostly of words, in numbers that vary too much for space-delimited rows."""
    rows = [line.split() for line in lines]
    counts = Counter(map(len, rows))
    if len(counts) < 3 or 2 * max(counts.values()) > len(rows):
        return False
    # Rows of numbers may follow a long title.
    if sum(_NUMERIC_FIELDS.search(line[:1000]) is not None for line in lines) >= max(2, len(lines) / 10):
        return False
    tokens = [token for row in rows for token in row[:50]]
    return sum(token.strip("\"'.,;!?").isalpha() for token in tokens) > 0.6 * len(tokens)


def _splits_most_records(lines: list[str], delimiter: str) -> bool:
    """Return whether `delimiter` splits three quarters of the records in `lines` into equally many fields."""
    try:
        counts = Counter(map(len, csv.reader(lines, delimiter=delimiter, skipinitialspace=True)))
    except csv.Error:
        return False
    field_count, frequency = counts.most_common(1)[0]
    return field_count > 1 and frequency >= 0.75 * counts.total()


def _score_delimiter(lines: list[str], delimiter: str) -> float:
    """Return CleverCSV's consistency score for splitting `lines` at `delimiter`."""
    from clevercsv.consistency import ConsistencyDetector
    from clevercsv.dialect import SimpleDialect

    dialect = SimpleDialect(delimiter, '"', "")
    # CleverCSV misses quotes that follow a space, and its patterns take quadratic time on a long word.
    text = re.sub(f"{re.escape(delimiter)} +", delimiter, "\n".join(lines))
    text = re.sub(r'([^\s,;|"]{60})[^\s,;|"]+', r"\1", text)
    return float(ConsistencyDetector().compute_consistency_scores(text, [dialect])[dialect].Q or 0)


def _sample_lines(content: bytes, first_line: int) -> list[str]:
    lines: list[str] = []
    size = 0
    for line in islice(io.BytesIO(content), first_line - 1, first_line + 10 * _SAMPLE_LINES):
        if len(lines) > (2 if size > _SAMPLE_BYTES else _SAMPLE_LINES):
            break
        # CleverCSV rejects NUL and very long cells.
        text = line[:_SAMPLE_BYTES].decode(errors="ignore").rstrip("\n").replace("\0", "")
        if text.strip() and not _SKIPPED_LINE.match(text):
            lines.append(text)
            size += len(line)
    return lines


def _has_constant_field_count(lines: list[str], delimiter: str) -> bool:
    """Return whether `delimiter` splits all `lines` below any title into equally many fields."""
    rows = csv.reader((line.replace("\r", "") for line in lines), delimiter=delimiter, skipinitialspace=True)
    try:
        counts = list(dropwhile(lambda count: count < 2, map(len, rows)))
    except csv.Error:
        return False
    return len(set(counts)) == 1 and 2 * len(counts) > len(lines)


def _leaves_numbers_unsplit(lines: list[str], delimiter: str) -> bool:
    """Return whether `delimiter` leaves a cell with several numbers in each of `lines` that may be data."""
    unquoted = [re.sub('"[^"]*"', "", line) for line in lines]
    rows = [line.split(delimiter if delimiter != WHITESPACE else None) for line in unquoted]
    is_unsplit = [
        any(_UNSPLIT_NUMBERS.fullmatch(cell.strip()) and classify_cell(cell) == CellKind.TEXT for cell in row[:20])
        for row in rows
    ]
    # Titles, headers and footnotes consist mostly of words.
    is_data = [len(re.findall(r"[^\W\d]\w*", line)) < len(re.findall(r"\b\d+\b", line)) for line in unquoted]
    return any(is_unsplit) and all(compress(is_unsplit, is_data if any(is_data) else repeat(True)))


def _is_single_column(lines: list[str]) -> bool:
    """Return whether `lines` are numbers such as 1,5 under one heading, which sniffers read as two columns."""
    is_number = [
        classify_cell(line) == CellKind.NUMBER or bool(_KNOWN_QUANTITY.fullmatch(line.strip())) for line in lines[:50]
    ]
    first = is_number.index(True) if any(is_number) else 0
    has_heading = first > 0 and "," not in lines[first - 1] and not re.search(r"\d \d", lines[first])
    return has_heading and sum(is_number[first:]) > 0.9 * len(is_number[first:])
