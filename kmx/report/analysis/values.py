"""Formatting the numbers of an analysis."""

import math
from typing import TYPE_CHECKING

from kmx.formatting.typed_values import format_typed_value

if TYPE_CHECKING:
    from kmx.analysis.profiles.statistics import Breakdown
    from kmx.analysis.profiles.traits import Trait


def format_percent(fraction: float) -> str:
    """Format `fraction` as a percentage that is 0% or 100% only if it is exactly that."""
    return "<1%" if 0 < fraction < 0.005 else ">99%" if 0.995 <= fraction < 1 else f"{fraction:.0%}"


def format_score(score: float | None) -> str:
    return "–" if score is None or math.isnan(score) else f"{score:z.2f}"


def format_statistic(breakdown: Breakdown, value: float) -> str:
    """Format `value` with the unit of `breakdown`, to a precision that resolves its dispersion."""
    if math.isnan(value):
        return "–"
    if breakdown.statistic == "share":
        return format_percent(value)
    if text := format_typed_value(breakdown.variable.column_type, value):
        return text
    unit = breakdown.variable.unit
    factor = 100 if unit == "%" else 1
    magnitude = factor * max(abs(breakdown.overall), abs(value))
    dispersion = factor * breakdown.dispersion or magnitude or 1
    decimals = max(0, 2 - math.floor(math.log10(max(3 * dispersion, magnitude * 1e-12, 1e-300))))
    if decimals > 8 or magnitude >= 1e15:
        digits = 3 + math.floor(math.log10(max(magnitude / dispersion, 1)))
        number = f"{factor * value:.{min(digits, 12)}g}"
    else:
        number = f"{factor * value:z{',' if 1e4 <= abs(factor * value) < 1e9 else ''}.{decimals}f}"
    return number + unit if unit in ("", "%") else f"{number} {unit}"


def format_trait_values(trait: Trait) -> str:
    """Format the cluster's value of `trait`, followed by the overall value in parentheses."""
    breakdown = trait.breakdown
    value, overall = format_statistic(breakdown, trait.value), format_statistic(breakdown, breakdown.overall)
    if trait.other_cluster is not None:
        return f"at {value} ({overall})"
    # The phrase of a cyclic trait already states its value.
    return f"({overall})" if breakdown.statistic == "circular mean" else f"{value} ({overall})"


def format_trait(trait: Trait) -> str:
    return f"{trait.phrase} {format_trait_values(trait)}"
