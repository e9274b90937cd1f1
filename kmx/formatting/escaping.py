"""Escape user-supplied text for file names, terminals and spreadsheets."""

import hashlib
import re
from urllib.parse import quote

_MAX_STEM_BYTES = 150
_UNSAFE_IN_FILE_NAME = re.compile(
    r"[^\w .,+=()@-]|^[. -]|[. ]$|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$)).", re.IGNORECASE
)
# Bidirectional overrides would reorder the rest of a line.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")

FORMULA_START_PATTERN = r"\s*[=+\-@]|[\t\r]"
INNER_FORMULA_PATTERN = r"""[ "]*(?:[=@]|[+-](?:[^,;\t\r\n]*[(|!]|[0-9.]+[-+*/^&]|[A-Za-z$]))"""
NUMBER_PATTERN = r"\s*[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?\s*"


def encode_file_stem(name: str) -> str:
    """Encode `name` as one path component that is valid on every platform and unique per name."""

    def percent_encode_match(match: re.Match[str]) -> str:
        return f"%{ord(match[0]):02X}" if match[0].isascii() else quote(match[0])

    stem = _UNSAFE_IN_FILE_NAME.sub(percent_encode_match, name).encode()
    if len(stem) > _MAX_STEM_BYTES:
        stem = stem[:_MAX_STEM_BYTES] + b"~" + hashlib.sha256(stem).hexdigest()[:8].encode()
    return stem.decode(errors="ignore")


def escape_control_characters(text: str) -> str:
    """Replace the control characters in `text`, except line feeds, by backslash escapes."""
    return _CONTROL_CHARACTER.sub(lambda match: repr(match[0])[1:-1], text)


def escape_formula(text: str, delimiter: str = ",") -> str:
    """Escape `text` so that no spreadsheet evaluates it as a formula in a CSV file that uses `delimiter`."""
    # A spreadsheet that expects another delimiter ignores the field's quotes and splits the field there.
    other_delimiters = ",;\t\r\n".replace(delimiter, "")
    text = re.sub(f"([{other_delimiters}])(?={INNER_FORMULA_PATTERN})", r"\1'", text)
    return f"'{text}" if re.match(FORMULA_START_PATTERN, text) and not re.fullmatch(NUMBER_PATTERN, text) else text
