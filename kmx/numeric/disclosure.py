"""Statistical disclosure control: summaries of a column from which no single row's value can be recovered."""

import math

import numpy as np
from numpy.typing import NDArray

from kmx.records import Floats, Ints

MIN_DISCLOSED_SIZE = 5
"""The minimum number of rows behind a statistic, a value or a level that is disclosed without the rows."""


def select_round_number(low: float, high: float) -> float:
    """Return the number with the fewest significant digits in the middle half of the interval `low` to `high`."""
    middle, tolerance = float(low / 2 + high / 2), float(high / 4 - low / 4)
    if tolerance <= 0:
        return middle
    first = -math.ceil(math.log10(max(abs(low), abs(high)))) - 1
    candidates = (round(middle, decimals) for decimals in range(first, first + 19))
    return next((number for number in candidates if abs(number - middle) <= tolerance), middle) + 0.0


def select_threshold(ordered: Floats, value: float) -> float:
    """Return a round number that has the same rows of the sorted `ordered` at or below it as `value` has.

    It is `value` itself only if that is an integer which many rows share.
    """
    start, end = ordered.searchsorted(value), ordered.searchsorted(value, "right")
    following = ordered[end] if end < len(ordered) else value + (abs(value) or 1)
    if end - start >= MIN_DISCLOSED_SIZE and float(value).is_integer() and following - value <= 1:
        return float(value)
    return select_round_number(value, following)


def compute_coarse_median(ordered: Floats) -> float:
    """Return a round number between the two central values of the sorted, non-empty `ordered`."""
    return select_round_number(ordered[max(0, len(ordered) // 2 - 1)], ordered[len(ordered) // 2])


def compute_coarse_range(values: Floats) -> tuple[float, float]:
    """Return round bounds for `values` that are no extreme value, unless `MIN_DISCLOSED_SIZE` rows share it.

    They start at the fifth value from each end, and double their span until no value is a span outside of them.
    """
    ordered = np.sort(values[~np.isnan(values)])
    if len(ordered) < 2 * MIN_DISCLOSED_SIZE:
        return (compute_coarse_median(ordered),) * 2 if len(ordered) else (0.0, 0.0)
    low, high = -_bound_upper_tail(-ordered[::-1]) + 0.0, _bound_upper_tail(ordered)
    while high > low and ordered[-1] > 2 * high - low:
        high += high - low
    while high > low and ordered[0] < 2 * low - high:
        low -= high - low
    return low, high


def _bound_upper_tail(ordered: Floats) -> float:
    value = ordered[-MIN_DISCLOSED_SIZE]
    end = int(ordered.searchsorted(value, "right"))
    if end - ordered.searchsorted(value) >= MIN_DISCLOSED_SIZE:
        return float(value)
    # The interval is limited, since its middle would otherwise locate a distant extreme.
    limit = value + (value - ordered[MIN_DISCLOSED_SIZE - 1]) / 10
    return select_round_number(value, min(ordered[end], limit) if end < len(ordered) else limit)


def find_rare_values(values: Floats) -> NDArray[np.bool_]:
    """Return a mask of the entries of `values` whose value occurs fewer than `MIN_DISCLOSED_SIZE` times."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts[codes] < MIN_DISCLOSED_SIZE) & ~np.isnan(values)


def withhold_values(values: Floats, groups: list[Ints], *, is_categorical: bool) -> Floats:
    """Return `values` with NaN for every row that a statistic of its group could expose, or that is in no group.

    All published statistics must come from the result, so that subtraction recovers nothing either.
    """
    disclosed = np.full(len(values), np.nan)
    for rows in groups:
        disclosed[rows] = values[rows]
    is_rare = find_rare_values(disclosed)
    if is_categorical:
        disclosed[is_rare] = np.nan
    for rows in groups:
        observed = rows[~np.isnan(disclosed[rows])]
        # If the other values are common ones, such as 0, the group's sum exposes the few rare values.
        if len(observed) < MIN_DISCLOSED_SIZE or _is_sum_disclosive(disclosed[observed], is_rare[observed]):
            disclosed[rows] = np.nan
    return disclosed


def _is_sum_disclosive(values: Floats, is_rare: NDArray[np.bool_]) -> bool:
    common = values[~is_rare]
    return bool(0 < np.count_nonzero(is_rare) < 3 and (common == common[0]).all())


def coarsen_values(values: Floats) -> Floats:
    """Replace each rare entry of `values` by a central value of its `MIN_DISCLOSED_SIZE` neighbors in sorted order."""
    order = values.argsort()[: np.count_nonzero(~np.isnan(values))]
    coarse = np.full(len(values), np.nan)
    if len(order) >= MIN_DISCLOSED_SIZE:
        ordered, is_rare = values[order], find_rare_values(values)[order]
        starts = np.arange(len(order)) // MIN_DISCLOSED_SIZE * MIN_DISCLOSED_SIZE
        middles = np.minimum(starts, len(order) - MIN_DISCLOSED_SIZE) + MIN_DISCLOSED_SIZE // 2
        # The mean of a rare value and a common one, such as 0, would expose the rare one.
        below, above = middles - 1, middles + 1
        centers = np.select(
            [~is_rare[below], ~is_rare[above]], [ordered[below], ordered[above]], (ordered[below] + ordered[above]) / 2
        )
        coarse[order] = np.where(is_rare, centers, ordered)
    return coarse
