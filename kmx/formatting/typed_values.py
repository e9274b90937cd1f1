"""Formatting a value as its column's type implies: a duration as 1:15:59, an ordinal rank as its level."""

import numpy as np

from kmx.column_types import SECONDS_PER_DAY, SECONDS_PER_UNIT, ColumnType

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
MONTHS = tuple(
    "January February March April May June July August September October November December".split()  # noqa: SIM905
)


def format_typed_value(column_type: ColumnType, value: float) -> str | None:
    """Format the finite `value`, which is as in `Dataset.X`; return None if `column_type` prints as a number."""
    if levels := column_type.levels:
        index = round(value)
        return levels[index % len(levels) if column_type.period else min(max(index, 0), len(levels) - 1)]
    if column_type.name == "duration":
        return _format_duration(value * SECONDS_PER_UNIT[column_type.notation])
    if column_type.name == "date":
        return str(np.datetime64(int(np.clip(np.floor(value), -1e9, 1e9)), "D"))
    if column_type.name == "cyclic" and column_type.period == 24:
        return "{:02}:{:02}".format(*divmod(round(value * 60) % (24 * 60), 60))
    return None


def _format_duration(seconds: float) -> str:
    sign, seconds = "-" if seconds < 0 else "", abs(seconds)
    if seconds < 60:
        return f"{sign}{seconds:.3g} s"
    if seconds >= 4 * SECONDS_PER_DAY:
        return f"{sign}{seconds / SECONDS_PER_DAY:,.1f} days"
    minutes, seconds = divmod(round(seconds), 60)
    return f"{sign}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
