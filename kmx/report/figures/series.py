"""Detecting that the columns of a table form a series, and the mean curve of each cluster."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from kmx.numeric.sampling import sample_evenly
from kmx.numeric.signals import find_image_width, is_series
from kmx.records import Floats, Ints

_MIN_COLUMNS = 6
_MAX_COLUMNS = 250
_MAX_TESTED_ROWS = 300
_CALENDAR_NAME = re.compile(
    r"(?i)(?<![a-z])(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sept?(ember)?|oct(ober)?"
    r"|(nov|dec)(ember)?|(mon|tue|tues|wed|wednes|thu|thurs|fri|sat|satur|sun)(day)?)(?![a-z])"
)
_TIME = re.compile(
    r"(?i)\d\d?:\d\d|\b\d\d?[-/.]\d\d?[-/.]\d\d|(?<![\d.])(19|20)\d\d(?!\d)"
    r"|(?<![a-z])(t|h|hr|hour|day|wk|week|month|quarter|year|time|minute)[ _.-]?\d|\d ?(h|min|nm)\b"
)

type Band = tuple[Floats, Floats, Floats]
"""The mean curve, and the curves one standard deviation below and above it."""


@dataclass(frozen=True)
class Series:
    """Sampled rows whose columns are ordered, such as times or wavelengths."""

    names: Sequence[str]
    values: Floats
    """Shape (n_rows, n_columns), in the file's units; NaN where missing."""
    note: str = ""
    title: str = "Mean curves"

    def compute_bands(self, labels: Ints, clusters: Iterable[int], min_size: int) -> dict[int, Band]:
        """Return the band of each of `clusters` in `labels`, with NaN where it has fewer than `min_size` values."""
        # A band below zero would mislead for counts and amounts.
        floor, bands = -np.inf if (self.values < 0).any() else 0, {}
        for cluster in clusters:
            rows = np.ma.masked_invalid(self.values[labels == cluster])
            if (is_shown := rows.count(axis=0) >= min_size).any():
                mean, deviation = np.where(is_shown, [rows.mean(axis=0).data, rows.std(axis=0).data], np.nan)
                bands[cluster] = mean, np.maximum(mean - deviation, floor), mean + deviation
        return bands


def detect_series(X: Floats, names: Sequence[str], *, is_declared: bool = False) -> Series | None:
    """Return the rows `X` as a series if `is_declared`, if the columns `names` are times, or if they vary smoothly."""
    if not (is_declared or find_time_columns(names) or _is_smooth(X)):
        return None
    columns = sample_evenly(np.arange(len(names)), _MAX_COLUMNS)
    note = "The mean of each cluster, with a band of one standard deviation."
    if len(columns) < len(names):
        note += f" {len(columns)} evenly spaced columns of {len(names):,} are drawn."
    return Series([names[j] for j in columns], X[:, columns].astype(float), note)


def find_time_columns(names: Sequence[str]) -> list[int]:
    """Return the indices of the `names` that differ only in a time, as `sales_jan` and `sales_feb` do.

    The result is empty unless they are several, and at least half of `names`.
    """
    by_pattern: dict[str, list[int]] = {}
    for j, name in enumerate(names):
        if _CALENDAR_NAME.search(name) or _TIME.search(name):
            by_pattern.setdefault(re.sub(r"[\d#]+", "#", _CALENDAR_NAME.sub("#", name)), []).append(j)
    columns = max(by_pattern.values(), key=len, default=[])
    return columns if len(columns) >= max(_MIN_COLUMNS, len(names) / 2) else []


def _is_smooth(X: Floats) -> bool:
    sample = np.ma.masked_invalid(X[sample_evenly(np.arange(len(X)), _MAX_TESTED_ROWS)].astype(float))
    imputed = np.where(sample.mask, sample.mean(axis=0).filled(0), sample.data)
    return is_series(imputed) and find_image_width(imputed) is None
