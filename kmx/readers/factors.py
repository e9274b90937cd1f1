"""Integer codes for the values of a column, and statistics of the rows that share a code."""

from dataclasses import dataclass

import numpy as np

from kmx.numeric.circular import compute_circular_means
from kmx.readers.arrow_arrays import Cells, factorize_text
from kmx.readers.categories import normalize_level
from kmx.records import Floats, Ints


@dataclass(frozen=True, eq=False)
class Factor:
    """Each row's index into `labels`, or -1 for a missing value."""

    labels: list[str]
    codes: Ints


def factorize_cells(text: Cells) -> Factor:
    """Factorize `text` in order of first occurrence. Letter case matters, as it does in identifiers."""
    cells, codes = factorize_text(text)
    code_by_label: dict[str, int] = {}
    labels = [cell if cell.isalnum() and cell.isascii() else normalize_level(cell) for cell in cells]
    mapping = [
        -1
        if label in ("", "NA", "N/A", "NaN", "nan", "NULL", "null")
        else code_by_label.setdefault(label, len(code_by_label))
        for label in labels
    ]
    return Factor(list(code_by_label), np.array(mapping, np.int64)[codes])


def measure_grid(groups: Factor, keys: Factor) -> tuple[float, float]:
    """Return the fraction of the rows with a distinct (group, key) pair, and the fraction of all pairs that occur."""
    is_present = (groups.codes >= 0) & (keys.codes >= 0)
    pair_count = len(np.unique((groups.codes * len(keys.labels) + keys.codes)[is_present]))
    return pair_count / max(1, int(is_present.sum())), pair_count / max(1, len(groups.labels) * len(keys.labels))


def find_first_rows(codes: Ints, count: int) -> Ints:
    """Return the first row with each of the `count` values of `codes`, or -1."""
    first_rows, rows = np.full(count, -1), np.flatnonzero(codes >= 0)[::-1]
    first_rows[codes[rows]] = rows
    return first_rows


def round_values(values: Floats) -> Floats:
    """Round `values` to 12 digits of the largest, since the last bits of a sum depend on the row order."""
    magnitude = np.fmax.reduce(np.abs(values), initial=0)
    return np.round(values, min(300, 11 - int(np.floor(np.log10(magnitude or 1)))))


def compute_sums(codes: Ints, values: Floats, count: int) -> Floats:
    """Return the sum of `values` for each of the `count` values of `codes`; NaN where all are missing."""
    is_present = (codes >= 0) & ~np.isnan(values)
    sums = np.bincount(codes[is_present], values[is_present], count)
    return round_values(np.where(np.bincount(codes[is_present], minlength=count) > 0, sums, np.nan))


def compute_means(codes: Ints, values: Floats, count: int, period: float = 0) -> Floats:
    """Return the mean of `values` for each of the `count` values of `codes`; with `period`, the circular mean."""
    is_present = (codes >= 0) & ~np.isnan(values)
    codes, values = codes[is_present], values[is_present]
    if period:
        return round_values(compute_circular_means(values, codes, count, period))
    with np.errstate(invalid="ignore"):
        return round_values(np.bincount(codes, values, count) / np.bincount(codes, minlength=count))
