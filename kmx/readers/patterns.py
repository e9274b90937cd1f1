"""Regular expressions for numbers, missing values and dates, and the conventional names of special columns.

Each public pattern is valid in both Python's `re` and Arrow's RE2.
"""

import re
import unicodedata
from enum import IntEnum

PADDING = " \t\n\r\x00\x1a\u00a0\u2009\u200b\u200e\u200f\u202f\u3000\ufeff"
GROUPING = " '’"


def _build_number_pattern(decimal: str, thousands: str) -> str:
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{thousands}{GROUPING}][0-9]{{3}})+"
    return rf"[+-]?(?:[0-9]+|{grouped})(?:[{decimal}][0-9]+)?(?:[eE][+-]?[0-9]+)?"


# A point may lack the digits on one side, as in .5; a comma that does is a delimiter.
POINT_NUMBER = _build_number_pattern(".", ",") + r"|[+-]?(?:[0-9]+\.|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
COMMA_NUMBER = _build_number_pattern(",", ".")
NUMBER = f"(?:{POINT_NUMBER}|{COMMA_NUMBER})"
CURRENCY = "[$€£¥₹₩₽]"
UNIT = rf"(?:[A-Za-zμΩÅ°%‰]|{CURRENCY})(?:[A-Za-zμΩ°/·.^23]{{0,9}})"
MAGNITUDE = "(?:[KkMB]|bn|mn)"
QUANTITY = rf"[+-]?(?:{CURRENCY} ?{NUMBER}{MAGNITUDE}?|{NUMBER} ?{UNIT})"
"""A number with a unit or currency symbol."""
_SYMBOL = f"(?: ?(?:{CURRENCY}|%))?"
ACCOUNTING_NEGATIVE = rf"({CURRENCY}?) ?\( ?((?:{CURRENCY} ?)?{NUMBER}{_SYMBOL}) ?\)({_SYMBOL})"
"""A parenthesized amount; concatenating its groups gives the absolute value."""
ACCOUNTING_ZERO = f"({CURRENCY}) *-|- *({CURRENCY})"
FLAG = " [bcdefnprsuz]{1,3}"
"""The suffix with which statistical offices mark a value as estimated, provisional and so on."""
INEXACT_NUMBER = rf"[<>~≈≤≥(]=? ?{NUMBER}\)?|{NUMBER}(?:\*+|-| ?± ?{NUMBER})"
"""A censored or annotated value, such as `<0.01`: evidence of a numeric column, but never parsed."""
KNOWN_UNIT = (
    rf"(?:[kcmμnd]?(?:m[23]?|g|l|L|s|mol|Hz|Pa|V|A|W|J|N)|[KCF%‰]|°[CF]?|{CURRENCY}|(?i:h|min|sec|days?|deg"
    r"|y(?:ea)?rs?|ppm|ppb|in|ft|lbs?|oz|usd|eur|gbp|pcs|count|kcal|bpm|mmhg|hpa|bar))(?:/[A-Za-zμ23^]+)*"
)
MISSING = (
    r"(?i:|n[/.]?[ad]\.?|[+-]?nan|[+-]?inf(?:inity)?|null|none|missing|<na>|[?.–—-]+|:(?: [a-z])?"
    r"|#(?:n/a|div/0!|value!|ref!|name\?|num!|null!|#+))"
)
MISSING_CODES = (-9, -99, -99.9, -99.99, -999, -999.9, -9999, -99999, 99, 999, 9999, 99999)
"""The numbers that conventionally encode a missing value."""
COMMENT = r"(?:[#%]$|#\s|//|```)"
METADATA = r"[!^][A-Za-z]"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR = "(?:19|20)[0-9]{2}"
DATE = (
    r"(?i:(?:[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{1,4}|[0-9]{4}-[0-9]{2}|[0-9]{1,2}:[0-9]{2})(?:[ T:].*)?"
    rf"|[0-9]{{1,2}}[ .-]*{_MONTH}[ ,0-9:-]*|{_MONTH}[ -][0-9][ ,0-9:-]*"
    rf"|{_YEAR}[ -]?(?:Q[1-4]|H[12]|W[0-9]{{1,2}}|{_MONTH})|(?:Q[1-4]|H[12])[ /-]{_YEAR})"
)

LABEL_NAMES = ("label", "class", "target", "labels", "classlabel", "truelabel", "trueclass", "groundtruth")
ID_WORDS = frozenset(["id", "uid", "uuid", "guid", "identifier"])
ROW_NAMES = frozenset(
    """index idx no nr num number key code serial row rowname rownames line name obs observation case record
    entry item sample specimen subject patient participant respondent customer client user student employee
    account order product person gene probe""".split()  # noqa: SIM905
)
"""Common headings of a column that names or numbers the rows."""


class CellKind(IntEnum):
    BLANK = 0
    MISSING = 1
    NUMBER = 2
    QUANTITY = 3
    TEXT = 4


NUMERIC_KINDS = (CellKind.NUMBER, CellKind.QUANTITY)
SIMPLE_NUMBER = r"-?[0-9]+(?:\.[0-9]*|,[0-9]+)?"
_SIMPLE_NUMBER = re.compile(SIMPLE_NUMBER)
_KIND_PATTERNS = [
    (re.compile(NUMBER), CellKind.NUMBER),
    (re.compile(MISSING), CellKind.MISSING),
    (re.compile(DATE), CellKind.TEXT),
    (re.compile(f"{QUANTITY}|{ACCOUNTING_ZERO}"), CellKind.QUANTITY),
    # Below a heading, (000) and (2020) are annotations, not negative amounts.
    (re.compile(rf"\((?!00|(?:19|20)[0-9]{{2}}\)){NUMBER}\)"), CellKind.NUMBER),
    (re.compile(rf"(?=.*(?:{CURRENCY}|%)){ACCOUNTING_NEGATIVE}"), CellKind.QUANTITY),
]


def normalize_cell(cell: str | None) -> str:
    """Strip the padding from `cell`, and normalize full-width characters and the Unicode minus sign."""
    cell = (cell or "").strip(PADDING)
    return cell if cell.isascii() else unicodedata.normalize("NFKC", cell).replace("−", "-")


def classify_cell(cell: str | None) -> CellKind:
    if cell and _SIMPLE_NUMBER.fullmatch(cell):
        return CellKind.NUMBER
    if not (text := normalize_cell(cell)):
        return CellKind.BLANK
    for pattern, kind in _KIND_PATTERNS:
        if pattern.fullmatch(text):
            return kind
    return CellKind.TEXT


def parse_integers(cells: list[str | None]) -> list[int]:
    """Return `cells` as integers, or an empty list unless all are unsigned integers."""
    texts = [normalize_cell(cell) for cell in cells]
    return list(map(int, texts)) if all(re.fullmatch(r"[0-9]{1,9}", text) for text in texts) else []


def split_words(name: str) -> list[str]:
    """Split `name`, such as PatientID or sample_no., into lowercase words."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", normalize_cell(name))
    return re.findall(r"[^\W_]+", spaced.casefold())
