"""Parsing durations, times of day and dates."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime
from math import nan

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmx.column_types import SECONDS_PER_DAY
from kmx.readers.arrow_arrays import Cells, cast_to_text, convert_from_numpy, convert_to_numpy, factorize_text
from kmx.readers.patterns import normalize_cell
from kmx.records import Floats

_DECIMAL = r"\d+(?:[.,]\d+)?"
_CLOCK = re.compile(r"(\d+):([0-5]\d)(?::([0-5]\d))?([.,]\d+)?(?: ?([ap])\.?m\.?)?|(\d\d?) ?([ap])\.?m\.?")
_SECONDS_BY_UNIT = {
    **dict.fromkeys(["w", "wk", "wks", "week", "weeks"], 7 * SECONDS_PER_DAY),
    **dict.fromkeys(["d", "day", "days"], SECONDS_PER_DAY),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60),
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1),
    "ms": 0.001,
}
_DURATION_PART = re.compile(rf"({_DECIMAL}) ?({'|'.join(sorted(_SECONDS_BY_UNIT, key=len, reverse=True))})\.?,? ?")
_TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_DATE_AND_TIME = r"^\s*(?P<date>.*?)(?:,?[ T]+(?P<time>\d\d?:\d\d(?::\d\d)?(?: ?[AaPp][Mm])?).*)?\s*$"
_UNAMBIGUOUS_FORMATS = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%d %b %y", "%Y %b %d", "%Y %m", "%b %Y", "%Y %b", "%b %y")
_FORMATS_BY_ORDER = {"day first": ("%d %m %Y", "%d %m %y"), "month first": ("%m %d %Y", "%m %d %y"), "": ()}
_EPOCH = date(1970, 1, 1).toordinal()
_SERIAL_EPOCH = 25_569
"""1970-01-01 as a spreadsheet's serial date."""
_NAN = convert_from_numpy(np.array([nan]))[0]


def parse_clock(cell: str) -> float:
    """Return the time of day in `cell`, such as 13:45 or 1:45 pm, in hours; or NaN."""
    if not (match := _CLOCK.fullmatch(cell.casefold())):
        return nan
    hours, meridiem = int(match[1] or match[6]), match[5] or match[7]
    if meridiem:
        hours = hours % 12 + 12 * (meridiem == "p") if hours <= 12 else 25
    value = hours + int(match[2] or 0) / 60 + int(match[3] or 0) / 3600
    return value % 24 if value <= 24 else nan


def parse_duration(cell: str, has_hours: bool = False) -> float:
    """Return the seconds in `cell`, such as 1:15:59, 1h 30m or PT90M; or NaN. 1:30 is m:ss unless `has_hours`."""
    text, seconds = cell.casefold().removeprefix("-"), 0.0
    # In ISO 8601, an M before the T is a month, which has no fixed length.
    if iso := re.fullmatch(r"p((?:\d+[wd])*)(?:t([\d.,hms]+))?", text):
        text = iso[1] + (iso[2] or "")
    if not text:
        return nan
    while part := _DURATION_PART.match(text):
        seconds += float(part[1].replace(",", ".")) * _SECONDS_BY_UNIT[part[2]]
        text = text[part.end() :]
    if text:
        if not (match := _CLOCK.fullmatch(text)) or match[5] or match[7]:
            return nan
        fields = [int(field) for field in match.groups()[:3] if field]
        fields += [0] if has_hours and len(fields) == 2 and not match[4] else []
        seconds += sum(field * 60**power for power, field in enumerate(reversed(fields)))
        seconds += float((match[4] or "0").replace(",", "."))
    return -seconds if cell.startswith("-") else seconds


def parse_distinct_cells(text: Cells, parse: Callable[[str], float]) -> Floats:
    """Apply `parse` once to each distinct cell of `text`."""
    cells, codes = factorize_text(text)
    return np.array([parse(normalize_cell(cell)) for cell in cells], float)[codes]


def convert_ticks_to_seconds(cells: Cells) -> Floats:
    """Convert `cells`, which are Arrow durations or timestamps, to seconds."""
    ticks = pc.cast(pc.cast(cells, pa.int64()), pa.float64(), safe=False)
    return convert_to_numpy(pc.coalesce(ticks, _NAN)) / _TICKS_PER_SECOND[cells.type.unit]


def convert_numeric_dates(values: Floats) -> Floats:
    """Convert `values`, which are years, serial dates, YYYYMM(DD) or Unix times, to days since 1970."""
    present = values[np.isfinite(values) & (values != 0)]
    magnitude = float(np.median(np.abs(present))) if len(present) else 0
    # Exports write 0 for "never".
    values = np.where(values == 0, nan, values)
    for low, high, date_format in ((1e3, 3e3, "%Y"), (190_001, 210_013, "%Y%m"), (1e7, 3e7, "%Y%m%d")):
        if low <= magnitude < high:
            unique, codes = np.unique(values, return_inverse=True)
            return np.array([_parse_date(f"{value:.0f}", (date_format,)) for value in unique.tolist()])[codes]
    if magnitude < 1e6:
        return values - _SERIAL_EPOCH
    ticks_per_second = next((ticks for ticks in _TICKS_PER_SECOND.values() if magnitude < 1e11 * ticks), 1e9)
    return values / ticks_per_second / SECONDS_PER_DAY


def parse_dates(cells: Cells, order: str = "") -> tuple[Floats, str | None]:
    """Return `cells` in days since 1970, in their local time, and the order of day and month.

    The order is the one that the cells prove, or else `order`; it is None if they need one and both are possible.
    """
    if (pa.types.is_timestamp(cells.type) and not cells.type.tz) or pa.types.is_date(cells.type):
        timestamps = cells if pa.types.is_timestamp(cells.type) else pc.cast(cells, pa.timestamp("ms"), safe=False)
        return convert_ticks_to_seconds(timestamps) / SECONDS_PER_DAY, order
    text = cast_to_text(cells)
    with suppress(pa.ArrowInvalid):
        # Arrow converts every cell before it reports a failure, so a short prefix is tried first.
        pc.cast(text[:8], pa.timestamp("s"))
        return convert_ticks_to_seconds(pc.cast(text, pa.timestamp("s"))) / SECONDS_PER_DAY, order
    parts = pc.extract_regex(text, _DATE_AND_TIME)
    dates, codes = factorize_text(cast_to_text(pc.struct_field(parts, "date")))
    hours = np.nan_to_num(parse_distinct_cells(cast_to_text(pc.struct_field(parts, "time")), parse_clock))
    normalized = [_normalize_date(cell) for cell in dates]
    days = {
        name: np.array([_parse_date(cell, (*formats, *_UNAMBIGUOUS_FORMATS)) for cell in normalized])
        for name, formats in _FORMATS_BY_ORDER.items()
        if name
    }
    day_first, month_first = days.values()
    detected: str | None = order
    if (surplus := np.isnan(month_first).sum() - np.isnan(day_first).sum()) != 0:
        detected = "day first" if surplus > 0 else "month first"
    elif not order and not np.array_equal(day_first, month_first, equal_nan=True):
        # No locale writes the month first with periods.
        detected = "day first" if any("." in cell for cell in dates) else None
    return days[detected or "day first"][codes] + hours / 24, detected


def _normalize_date(cell: str) -> str:
    """Return the fields of `cell` with single spaces, abbreviated month names and a quarter's first month."""
    text = re.sub(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(?:st|nd|rd|th)", "", normalize_cell(cell).casefold())
    if (year := re.search(r"\d{4}", text)) and (part := re.search(r"([qhw])(\d\d?)\b", text)):
        if part[1] == "w":
            with suppress(ValueError):
                return date.fromisocalendar(int(year[0]), int(part[2]), 1).strftime("%Y %m %d")
        return f"{year[0]} {(int(part[2]) - 1) * (3 if part[1] == 'q' else 6) + 1}"
    return " ".join(field if field.isdecimal() else field[:3] for field in re.findall(r"\d+|[a-z]+", text))


def _parse_date(text: str, formats: tuple[str, ...]) -> float:
    for date_format in formats:
        if date_format.count(" ") == text.count(" "):
            with suppress(ValueError):
                return datetime.strptime(text, date_format).toordinal() - _EPOCH
    return nan


def extract_calendar_field(days: Floats, period: float) -> Floats:
    """Return the hour (`period` 24), the weekday from Monday (7) or the month from 0 (12) of `days` since 1970."""
    if period == 24:
        return np.round(days % 1 * SECONDS_PER_DAY) / 3600 % 24
    if period == 7:
        return (np.floor(days) + 3) % 7
    months = np.floor(np.nan_to_num(days)).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
    return np.where(np.isnan(days), nan, months % 12)
