"""The traits that distinguish a cluster from the others."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from kmx.analysis.profiles.statistics import Breakdown, Variable
from kmx.formatting.typed_values import format_typed_value
from kmx.numeric.circular import wrap_differences
from kmx.readers.categories import BLANK_LEVEL
from kmx.records import Floats, Ints

MAX_LEADING_TRAITS = 3
_MAX_TRAITS = 4
_MIN_LEADING_STRENGTH = 0.75
"""Relative to the strongest trait."""
_MIN_RELATIVE_STRENGTH = 0.4
_MIN_LEVEL_COUNT = 5
_MAX_MIDRANGE_VARIANCE_RATIO = 0.35
"""A cluster with at most this variance ratio and a small effect size occupies a narrow part of the variable's range."""
_MAX_CIRCULAR_VARIANCE_RATIO = 0.6
_COMPARATIVES = {
    "longitude": ("more westerly", "more easterly"),
    "date": ("earlier", "later"),
    "cyclic": ("earlier", "later"),
    "duration": ("shorter", "longer"),
}
_ADJECTIVES = {"date": ("early", "recent"), "duration": ("short", "long")}
_MIN_SEPARATION = 0.2
"""Two clusters differ in a column if their shares, or their mean ranks from -1 to 1, are this far apart."""
_MIN_VALUE_SEPARATION = 0.25
"""Their reported values must also be apart by this fraction of the cluster's difference from the overall value."""


@dataclass(frozen=True)
class Trait:
    breakdown: Breakdown
    cluster: int
    phrase: str
    """For example, `high income`."""
    strength: float
    shared_with: frozenset[int] = frozenset()
    """The other clusters of which `phrase` is about as true, or more so."""
    other_cluster: int | None = None
    """The cluster that `phrase` compares with, if it does not compare with all rows."""

    @property
    def value(self) -> float:
        return float(self.breakdown.values[self.cluster])


class TraitSelector:
    """Selects traits for clusters of `sizes` rows. `observed_counts` has their non-missing rows for each variable."""

    def __init__(self, sizes: Ints, observed_counts: Mapping[Variable, Ints]) -> None:
        self._sizes, self._observed_counts = sizes, observed_counts

    def select_traits(self, breakdowns: list[Breakdown], cluster: int) -> tuple[list[Trait], int]:
        """Return the traits of `cluster`, at most one per variable, and how many leading ones distinguish it.

        The leading traits are strong ones that no other cluster shares, or else those that together exclude the most
        clusters, followed by a comparison with a cluster that they do not exclude.
        """
        candidates = filter(None, (self._find_trait(breakdown, cluster) for breakdown in breakdowns))
        by_variable: dict[Variable, Trait] = {}
        for trait in sorted(candidates, key=lambda trait: -round(trait.strength, 9)):
            by_variable.setdefault(trait.breakdown.variable, trait)
        traits = list(by_variable.values())
        traits = [trait for trait in traits if trait.strength >= _MIN_RELATIVE_STRENGTH * traits[0].strength]
        unshared = [trait for trait in traits if not trait.shared_with]
        leading = [trait for trait in unshared if trait.strength >= _MIN_LEADING_STRENGTH * traits[0].strength]
        unexcluded_clusters = frozenset(() if leading else range(len(self._sizes))) - {cluster}
        while unexcluded_clusters and traits and len(leading) < MAX_LEADING_TRAITS:
            best = max(traits, key=lambda trait: trait.strength**2 * len(unexcluded_clusters - trait.shared_with))
            if unexcluded_clusters <= best.shared_with:
                break
            leading.append(best)
            unexcluded_clusters &= best.shared_with
        if (
            unexcluded_clusters
            and leading
            and (comparison := self._compare_clusters(breakdowns, cluster, min(unexcluded_clusters), leading))
        ):
            leading[MAX_LEADING_TRAITS - 1 :] = [comparison]
        variables = {trait.breakdown.variable for trait in leading}
        others = [trait for trait in traits if trait.breakdown.variable not in variables]
        return [*leading, *others][:_MAX_TRAITS], min(len(leading), MAX_LEADING_TRAITS)

    def _compare_clusters(
        self, breakdowns: list[Breakdown], cluster: int, other_cluster: int, selected_traits: list[Trait]
    ) -> Trait | None:
        """Return the largest difference from `other_cluster`, preferring a variable that `selected_traits` lacks."""
        traits, selected_variables = [], {trait.breakdown.variable for trait in selected_traits}
        for breakdown in breakdowns:
            variable, difference = breakdown.variable, breakdown.values[cluster] - breakdown.values[other_cluster]
            if period := variable.column_type.period:
                difference = float(wrap_differences(np.array(difference), period))
            size = abs(difference) / (1 if breakdown.statistic == "share" else 2 * breakdown.dispersion or np.inf)
            if size >= _MIN_SEPARATION / 2 and 2 * self._observed_counts[variable][cluster] >= self._sizes[cluster]:
                if breakdown.statistic == "share":
                    level = f"{variable.name}=1" if breakdown.level is None else f"{variable.name} {breakdown.level}"
                    words = f"{'more' if difference > 0 else 'less'} often {level}"
                else:
                    kind = variable.column_type.axis or variable.column_type.name
                    adjectives = _COMPARATIVES.get(kind, ("lower", "higher"))
                    words = f"{adjectives[int(difference > 0)]} {variable.name}"
                strength = min(1, size) / (2 if variable in selected_variables else 1)
                traits.append(
                    Trait(breakdown, cluster, f"{words} than #{other_cluster}", strength, other_cluster=other_cluster)
                )
        return max(traits, key=lambda trait: trait.strength, default=None)

    def _find_trait(self, breakdown: Breakdown, cluster: int) -> Trait | None:
        observed_counts = self._observed_counts[breakdown.variable]
        # A statistic of a minority of its rows does not describe a cluster.
        if 2 * observed_counts[cluster] < self._sizes[cluster] or np.isnan(breakdown.values[cluster]):
            return None
        if breakdown.statistic == "share":
            return _find_frequency_trait(breakdown, cluster, self._sizes[cluster], observed_counts)
        if breakdown.statistic == "circular mean":
            return _find_circular_trait(breakdown, cluster)
        return _find_numeric_trait(breakdown, cluster, observed_counts)


def _find_frequency_trait(breakdown: Breakdown, cluster: int, size: int, observed_counts: Ints) -> Trait | None:
    direction, count = breakdown.directions[cluster], round(breakdown.values[cluster] * observed_counts[cluster])
    strength, variable = abs(breakdown.effect_sizes[cluster]), breakdown.variable
    if direction > 0 and (count == size or count >= _MIN_LEVEL_COUNT):
        adverb = "always" if count == size else "mostly" if count > 0.6 * size else "more often"
    elif direction < 0 and len(variable.levels) != 2 and breakdown.overall * observed_counts.sum() >= _MIN_LEVEL_COUNT:
        adverb = "never" if count == 0 else "seldom" if breakdown.values[cluster] < 0.25 else "less often"
        # The absence of a level is less informative than its presence.
        strength /= 1 if breakdown.level is None else 2
    else:
        return None
    if breakdown.level == BLANK_LEVEL:
        # A checked option says more about a cluster than the many that are unchecked.
        strength /= 2
    phrase = f"{adverb} {variable.name}=1" if breakdown.level is None else f"{variable.name} {adverb} {breakdown.level}"
    margins = direction * (breakdown.values[cluster] - breakdown.values)
    return Trait(breakdown, cluster, phrase, strength, _list_other_clusters(margins < _MIN_SEPARATION / 2, cluster))


def _find_circular_trait(breakdown: Breakdown, cluster: int) -> Trait | None:
    """Return the trait of a cluster that is concentrated at one point of a cycle, which has no high or low."""
    column_type, mean = breakdown.variable.column_type, breakdown.values[cluster]
    effect_size = breakdown.effect_sizes[cluster]
    if effect_size < _MIN_SEPARATION or breakdown.variance_ratios[cluster] > _MAX_CIRCULAR_VARIANCE_RATIO:
        return None
    rounded = round(mean, 0 if column_type.period >= 7 else 1)
    phrase = f"{breakdown.name} around {format_typed_value(column_type, rounded) or format(rounded, 'zg')}"
    is_shared = abs(wrap_differences(breakdown.values - mean, column_type.period)) < breakdown.dispersion / 4
    return Trait(breakdown, cluster, phrase, effect_size, _list_other_clusters(is_shared, cluster))


def _find_numeric_trait(breakdown: Breakdown, cluster: int, observed_counts: Ints) -> Trait | None:
    direction, effect_size = breakdown.directions[cluster], abs(breakdown.effect_sizes[cluster])
    values, variance_ratios = breakdown.values, breakdown.variance_ratios
    if variance_ratios[cluster] <= _MAX_MIDRANGE_VARIANCE_RATIO and effect_size < 0.4:
        margins = _compute_rank_differences(breakdown, cluster, observed_counts)
        is_below = (margins >= _MIN_SEPARATION) & (values < values[cluster])
        is_above = (margins <= -_MIN_SEPARATION) & (values > values[cluster])
        strength = 0.6 * (1 - variance_ratios[cluster])
        if is_below.any() and is_above.any():
            shared_with = _list_other_clusters(~is_below & ~is_above, cluster)
            return Trait(breakdown, cluster, f"mid {breakdown.name}", strength, shared_with)
        if not direction and (variance_ratios > 1).any():
            # For example, the center of a ring: its mean is that of the ring.
            shared_with = _list_other_clusters(variance_ratios < 2 * _MAX_MIDRANGE_VARIANCE_RATIO, cluster)
            return Trait(breakdown, cluster, f"narrow range of {breakdown.name}", strength / 2, shared_with)
    if not direction:
        return None
    # Among clusters that differ in the same direction, "very" marks one that differs more than twice as much.
    differences = abs(values - breakdown.overall)
    offsets = direction * (values - breakdown.overall)
    if 2 * differences[cluster] < breakdown.dispersion and np.nanmax(offsets) > 5 * differences[
        cluster
    ] > 0 > np.nanmin(offsets):
        # Close to the overall value, and between clusters that lie far on each side, it is neither high nor low.
        is_shared = abs(values - values[cluster]) < breakdown.dispersion / 2
        return Trait(
            breakdown, cluster, f"mid {breakdown.name}", effect_size / 2, _list_other_clusters(is_shared, cluster)
        )
    peers = differences[breakdown.directions == direction]
    is_extreme = differences[cluster] == peers.max() > 2 * peers.min() and effect_size >= 0.7
    low, high = _ADJECTIVES.get(breakdown.variable.column_type.name, ("low", "high"))
    phrase = f"{'very ' if is_extreme else ''}{high if direction > 0 else low} {breakdown.name}"
    is_shared = direction * (values[cluster] - values) < _MIN_VALUE_SEPARATION * differences[cluster]
    if not is_extreme:
        margins = direction * _compute_rank_differences(breakdown, cluster, observed_counts)
        is_shared |= (margins < _MIN_SEPARATION) & (breakdown.directions == direction)
    return Trait(breakdown, cluster, phrase, effect_size, _list_other_clusters(is_shared, cluster))


def _compute_rank_differences(breakdown: Breakdown, cluster: int, observed_counts: Ints) -> Floats:
    """Return the mean rank of `cluster` minus that of each cluster, on a scale of ranks from -1 to 1."""
    mean_ranks = breakdown.effect_sizes * (1 - observed_counts / observed_counts.sum())
    return mean_ranks[cluster] - mean_ranks


def _list_other_clusters(mask: np.ndarray, cluster: int) -> frozenset[int]:
    return frozenset(np.flatnonzero(mask).tolist()) - {cluster}
