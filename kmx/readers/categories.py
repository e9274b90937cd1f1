"""Detecting and encoding categorical columns."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from kmx.readers.arrow_arrays import Mask, factorize_text
from kmx.readers.patterns import CellKind, classify_cell, normalize_cell
from kmx.readers.table import Column
from kmx.records import Floats, Ints

MAX_LEVELS = 30
MAX_DECLARED_LEVELS = 200
BLANK_LEVEL = "(blank)"
"""The negative level of a checkbox column, whose cells are either checked or empty."""
_MIN_UNCHECKED_FRACTION = 0.05
_SAMPLE_ROWS = 5000
_TRUE_WORDS = frozenset(["yes", "y", "true", "ja", "oui", "wahr", "1"])
_FALSE_WORDS = frozenset(["no", "n", "false", "nein", "non", "falsch", "0"])
_CHECKED_WORDS = _TRUE_WORDS | {"x", "✓", "✔"}
_MISSING_LEVEL = re.compile(r"|n[/.]?a\.?|nan|null|<na>|[?.–—-]+|#n/a|#\w+[!?]")


@dataclass(frozen=True, eq=False)
class Categorical:
    levels: tuple[str, ...]
    values: Floats
    """Each row's index into `levels`; NaN for a missing or unseen value."""
    unseen: Mask
    """The rows whose value is not among the levels passed to `encode_categorical`."""

    def count_levels(self) -> Ints:
        return np.bincount(self.values[~np.isnan(self.values)].astype(np.int64), minlength=len(self.levels))

    def is_informative(self) -> bool:
        """Return whether the most frequent level covers less than 99.5% of the rows."""
        counts = self.count_levels()
        return bool(counts.max(initial=0) < 0.995 * counts.sum())

    def has_frequent_text_levels(self) -> bool:
        """Return whether text levels among a few integers are too frequent to be typos, as in 0, 1, 2, 3+."""
        counts = self.count_levels()
        is_text = np.array(
            [classify_cell(level) not in (CellKind.NUMBER, CellKind.MISSING) for level in self.levels], bool
        )
        are_counts = all(level.isdecimal() for level in np.array(self.levels)[~is_text]) and len(is_text) <= 12
        return bool(are_counts and is_text.any() and (counts[is_text] >= max(5, counts.sum() / 20)).all())


def encode_categorical(column: Column, levels: Sequence[str] | None = None) -> Categorical:
    """Encode `column` by `levels`, ignoring case and spacing. By default each distinct value is a level."""
    cells, codes = factorize_text(column.text)
    names = [normalize_level(cell) for cell in cells]
    vocabulary = {name.casefold() for name in (names if levels is None else levels)}
    if levels is None and len(names) < 10 and _is_checkbox(names, codes):
        vocabulary.add(BLANK_LEVEL)
    keys = _compute_level_keys(names, vocabulary)
    if levels is None:
        variants: dict[str, Counter[str]] = defaultdict(Counter)
        for key, name, count in zip(keys, names, np.bincount(codes).tolist(), strict=True):
            if key:
                variants[key][BLANK_LEVEL if key == BLANK_LEVEL else name or BLANK_LEVEL] += count
        # Ties are broken alphabetically, so that the levels do not depend on row order.
        levels = [max(sorted(counts), key=counts.__getitem__) for _, counts in sorted(variants.items())]
    code_by_key = {key: code for code, key in enumerate(_compute_level_keys(levels, vocabulary))}
    # A model of an earlier release may have two levels with one key.
    code_by_name = {name: code for code, name in enumerate(levels)}
    pairs = zip(names, keys, strict=True)
    values = np.array([code_by_name.get(name, code_by_key.get(key, np.nan)) for name, key in pairs], float)
    return Categorical(tuple(levels), values[codes], (np.isnan(values) & np.array(keys, bool))[codes])


def has_unchecked_cells(is_blank: Mask) -> bool:
    """Return whether a column of one value has too many blanks to be a constant with missing values."""
    return bool(is_blank.mean() >= _MIN_UNCHECKED_FRACTION)


def _is_checkbox(names: Sequence[str], codes: np.ndarray) -> bool:
    """Return whether the cells `names[codes]` are one option's text and blanks."""
    keys = _compute_level_keys(names, {name.casefold() for name in names})
    return len(set(keys) - {""}) == 1 and "" in keys and has_unchecked_cells(~np.array(keys, bool)[codes])


def detect_categorical(column: Column, max_levels: int = MAX_LEVELS) -> Categorical | None:
    """Encode `column` if it has at most `max_levels` values and they repeat, unlike names or free text."""
    max_levels = MAX_DECLARED_LEVELS if column.declared == "categories" else max_levels
    # A sample rejects a long high-cardinality column without encoding it.
    if len(column.text[:_SAMPLE_ROWS].unique()) > 10 * max_levels:
        return None
    categorical = encode_categorical(column)
    present_count = np.count_nonzero(~np.isnan(categorical.values))
    return categorical if len(categorical.levels) <= min(max_levels, max(2, present_count / 2)) else None


def normalize_level(cell: str) -> str:
    # pandas writes an integer column that has a missing value as 1.0, 2.0.
    return re.sub(r"^(-?\d+)\.0$", r"\1", " ".join(normalize_cell(cell).split()))


def _strip_punctuation(key: str) -> str:
    """Remove the punctuation that ends a word in `key`, as in "north."."""
    return stripped if (stripped := key.rstrip(".,;: "))[-1:].isalpha() else key


def _compute_level_keys(names: Sequence[str], vocabulary: Collection[str]) -> list[str]:
    """Map `names` to canonical keys, or to "" if missing. `vocabulary` has the column's case-folded values."""
    words = {word for word in vocabulary if not _MISSING_LEVEL.fullmatch(word)} - {BLANK_LEVEL}
    words, keys = set(map(_strip_punctuation, words)), [_strip_punctuation(name.casefold()) for name in names]
    if len(words) == 1 and words <= _CHECKED_WORDS:
        unchecked = _FALSE_WORDS | {"", BLANK_LEVEL}
        keys = ["yes" if key in _CHECKED_WORDS else "no" if key in unchecked else key for key in keys]
    elif BLANK_LEVEL in vocabulary:
        return [BLANK_LEVEL if _MISSING_LEVEL.fullmatch(key) else key for key in keys]
    elif words <= _TRUE_WORDS | _FALSE_WORDS:
        keys = ["yes" if key in _TRUE_WORDS else "no" if key in _FALSE_WORDS else key for key in keys]
    # NA is a region code next to EU, and - is a sign next to +.
    literals = {"na"} if words and all(re.fullmatch("[a-z]{2}", word) for word in words) else set()
    literals |= {"na"} if words & {"eu", "emea", "apac"} else set()
    literals |= {"-"} if "+" in words else set()
    return ["" if _MISSING_LEVEL.fullmatch(key) and key not in literals else key for key in keys]
