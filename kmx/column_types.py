"""The type of a column, which determines its encoding, its distance and its profile."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

from kmx.errors import KmxError, suggest_name

TypeName = Literal[
    "numeric", "binary", "categorical", "ordinal", "cyclic", "geographic", "duration", "date", "text", "id"
]
SECONDS_PER_DAY = 86_400
SECONDS_PER_UNIT = {"": 1, "milliseconds": 0.001, "minutes": 60, "hours": 3600, "days": SECONDS_PER_DAY}
"""By the `ColumnType.notation` of a duration."""


@dataclass(frozen=True)
class ColumnType:
    """A column's type, and with it the meaning of the column's values in `Dataset.X`.

    A numeric, cyclic or geographic value is the number in the file. A duration is in seconds and a date in days
    since 1970-01-01. A value of a type with `levels` is an index into them. `Dataset.categories` has the levels of a
    categorical column, and those of a binary one unless it holds the numbers 0 and 1.
    """

    name: TypeName
    levels: tuple[str, ...] = ()
    """In order: the levels of an ordinal column, or the names in a cyclic one, such as weekdays."""
    period: float = 0
    """The period of a cyclic column; 360 for a longitude."""
    notation: str = ""
    """How the file writes the values.

    For a date, "day first" or "month first". For a duration that is a plain number, a key of `SECONDS_PER_UNIT`, in
    which its values then are. For a cyclic column, "clock" (hours) or "date" (the hour, weekday or month of a date).
    """
    axis: Literal["", "latitude", "longitude"] = ""
    location: str = ""
    """The key that a latitude shares with its longitude, such as "pickup"."""


NUMERIC = ColumnType("numeric")


def parse_column_type(text: str) -> ColumnType:
    """Parse `text`, such as `numeric`, `cyclic:24` or `ordinal:low,medium,high`."""
    name, _, argument = (part.strip() for part in text.partition(":"))
    type_name = next((choice for choice in get_args(TypeName) if choice == name.lower()), None)
    if type_name is None:
        raise KmxError(f"There is no column type '{name}'.", suggest_name(name, get_args(TypeName)))
    if type_name == "cyclic":
        return ColumnType("cyclic", period=_parse_period(argument))
    if not argument:
        return ColumnType(type_name)
    if type_name == "ordinal":
        levels = tuple(level.strip() for level in argument.split(","))
        if not all(levels) or not 2 <= len({level.casefold() for level in levels}) == len(levels):
            problem = f"ordinal expects two or more distinct levels; got '{argument}'."
            raise KmxError(problem, "List them from lowest to highest, as in ordinal:low,medium,high.")
        return ColumnType("ordinal", levels)
    if type_name == "geographic" and argument in ("latitude", "longitude"):
        return build_geographic_type(argument == "longitude")
    if type_name == "date" and argument in ("day-first", "month-first"):
        return ColumnType("date", notation=argument.replace("-", " "))
    choices = {"geographic": "latitude or longitude", "date": "day-first or month-first"}.get(type_name, "no argument")
    raise KmxError(f"The type {type_name} takes {choices}; got '{argument}'.", f"Write only {type_name}.")


def build_geographic_type(is_longitude: bool, location: str = "") -> ColumnType:
    if is_longitude:
        return ColumnType("geographic", period=360, axis="longitude", location=location)
    return ColumnType("geographic", axis="latitude", location=location)


def _parse_period(text: str) -> float:
    try:
        period = float(text)
    except ValueError:
        period = math.nan
    if not 0 < period < math.inf:
        problem = f"cyclic expects a positive period; got '{text}'."
        raise KmxError(problem, "Write cyclic:24 for hours, or cyclic:360 for degrees.")
    return period
