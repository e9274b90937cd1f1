"""The variables by which a column of each type describes clusters."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from kmx.analysis.profiles.statistics import Variable
from kmx.column_types import NUMERIC, ColumnType
from kmx.formatting.typed_values import MONTHS, WEEKDAYS
from kmx.readers.temporal_values import extract_calendar_field
from kmx.records import Dataset, Floats


def build_variable(dataset: Dataset, j: int, role: Literal["feature", "left out"], unit: str = "") -> Variable:
    """Return the variable of column `j` of `dataset`, which is not yet encoded."""
    name, values, column_type = dataset.feature_names[j], dataset.X[:, j], dataset.column_types.get(j, NUMERIC)
    if column_type.name == "cyclic" and column_type.levels:
        return Variable(name, role, values, column_type.levels)
    if column_type.name == "geographic" and not np.fmax.reduce(values) - np.fmin.reduce(values) > 180:
        # Away from the antimeridian, a high longitude is an eastern one.
        return Variable(name, role, values)
    return Variable(name, role, values, dataset.categories.get(j, ()), unit, column_type)


def iterate_calendar_variables(dataset: Dataset) -> Iterator[Variable]:
    """Yield the weekday, the month and the hour of each date column of `dataset`, where they recur."""
    for j, column_type in dataset.column_types.items():
        if column_type.name == "date" and np.isfinite(days := dataset.X[:, j]).any():
            yield from _iterate_calendar_fields(dataset.feature_names[j], days)


def _iterate_calendar_fields(name: str, days: Floats) -> Iterator[Variable]:
    observed = days[np.isfinite(days)]
    span, distinct_days = np.ptp(observed), np.unique(np.floor(observed))
    # Periods such as 2024-03 are read as their first day, whose weekday means nothing.
    if span >= 7 and np.diff(distinct_days).min() < 28:
        yield Variable(f"{name} weekday", "left out", extract_calendar_field(days, 7), WEEKDAYS)
    if span >= 60:
        yield Variable(f"{name} month", "left out", extract_calendar_field(days, 12), MONTHS)
    if span >= 1 and (observed % 1).any():
        hours = extract_calendar_field(days, 24)
        yield Variable(f"{name} hour", "left out", hours, column_type=ColumnType("cyclic", period=24))
