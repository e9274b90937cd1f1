"""Drift: the features and cluster shares in which new rows differ from a model's training rows.

A feature is summarized by counts of events: missing, each level, and at most each of a few thresholds. It has shifted
if the frequency of one event changed both significantly, over all events of all features, and by a relevant amount.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kmx.analysis.features import FeatureFormat
from kmx.numeric.disclosure import MIN_DISCLOSED_SIZE, select_threshold
from kmx.persistence.model_schema import DistributionDocument
from kmx.readers.arrow_arrays import Mask
from kmx.records import Floats, Ints
from kmx.report.analysis.values import format_percent

MAX_SUMMARY_ROWS = 50_000
_SIGNIFICANCE_LEVEL = 0.01
"""A bound on the probability of any false alarm. The bound is loose, so the actual rate is lower."""
_MIN_SHIFT = 0.1
_MIN_SHARE_SHIFT = 0.05
_MIN_ROWS = 5
_MIN_ROWS_WITHOUT_DISTRIBUTION = 20
_MIN_FACTOR = 1.5
_MAX_NARROW_FEATURES = 200
_QUANTILES, _WIDE_QUANTILES = np.linspace(0, 1, 21), np.linspace(0, 1, 5)


@dataclass(frozen=True)
class ColumnShift:
    column: str
    shift: float
    """The largest change in the fraction of rows with one level, with no value, or below one threshold."""
    factor: float | None
    """The ratio of new to old values, if the column looks like the old one in another unit."""
    text: str
    """The shift as a sentence."""


@dataclass(frozen=True, eq=False)
class Drift:
    columns: list[ColumnShift]
    """By descending shift."""
    old_shares: Floats | None
    """None if the model is older than version 3."""
    new_shares: Floats
    have_shares_shifted: bool


def summarize_distributions(X: Floats, formats: Sequence[FeatureFormat]) -> list[DistributionDocument]:
    """Count the events of each feature of `X`. No threshold has fewer than `MIN_DISCLOSED_SIZE` rows on either side."""
    quantiles = _QUANTILES if len(formats) <= _MAX_NARROW_FEATURES else _WIDE_QUANTILES
    documents: list[DistributionDocument] = []
    for column, feature in zip(np.sort(X.T.astype(float)), formats, strict=True):
        observed, thresholds = column[: column.searchsorted(np.nan)], []
        if feature.categories:
            counts = np.bincount(observed.astype(int), minlength=len(feature.levels))
        else:
            thresholds = _select_thresholds(observed, quantiles)
            counts = observed.searchsorted(thresholds, "right")
        documents.append(
            {"n_rows": len(column), "n_observed": len(observed), "thresholds": thresholds, "counts": counts.tolist()}
        )
    return documents


def _select_thresholds(ordered: Floats, quantiles: Floats) -> list[float]:
    if len(ordered) < 2 * MIN_DISCLOSED_SIZE:
        return []
    last = len(ordered) - MIN_DISCLOSED_SIZE
    values = np.unique(ordered[(quantiles * len(ordered)).astype(int).clip(MIN_DISCLOSED_SIZE, last) - 1])
    thresholds = {select_threshold(ordered, value) for value in values if ordered.searchsorted(value, "right") <= last}
    # A frequent extreme, such as the value of a constant column, is bounded on both sides to show a move beyond it.
    if ordered[0] == ordered[MIN_DISCLOSED_SIZE - 1]:
        thresholds.add(float(ordered[0] - 1e-12 * (abs(ordered[0]) or 1e-12)))
    if ordered[-1] == ordered[last]:
        thresholds.add(float(ordered[-1] + 1e-12 * abs(ordered[-1])))
    return sorted(thresholds)


def find_shifted_columns(
    X: Floats, is_unseen: Mask, formats: Sequence[FeatureFormat], distributions: Sequence[DistributionDocument]
) -> list[ColumnShift]:
    """Compare each feature of the new rows `X` with its training distribution."""
    if len(X) < _MIN_ROWS:
        return []
    n_tests, shifts = sum(len(distribution["counts"]) + 2 for distribution in distributions), []
    for j, (feature, old) in enumerate(zip(formats, distributions, strict=True)):
        observed, n_unseen = np.sort(X[~np.isnan(X[:, j]), j]), int(np.count_nonzero(is_unseen[:, j]))
        candidates = [_compare_missing(feature, old, len(observed) + n_unseen, len(X), n_tests)]
        if len(observed) + n_unseen >= _MIN_ROWS and old["n_observed"]:
            if feature.categories:
                candidates.append(_compare_levels(feature, old, observed, n_unseen, n_tests))
            elif len(observed):
                candidates.append(_compare_numbers(feature, old, observed, n_tests))
        shifts += sorted(filter(None, candidates), key=lambda shift: -shift.shift)[:1]
    return _merge_vector_components(shifts)


def find_rescaled_columns(
    X: Floats, formats: Sequence[FeatureFormat], means: Floats, minima: Sequence[float], maxima: Sequence[float]
) -> list[ColumnShift]:
    """Find the gross shifts that the training `means` and range reveal, for a model that has no distributions."""
    shifts = []
    for j, feature in enumerate(formats):
        observed = X[~np.isnan(X[:, j]), j]
        if feature.levels or len(observed) < _MIN_ROWS_WITHOUT_DISTRIBUTION:
            continue
        fraction_outside, mean = float(np.mean((observed < minima[j]) | (observed > maxima[j]))), observed.mean()
        is_collapsed = np.median(observed) != 0 and abs(means[j]) > 10 * abs(observed).max()
        if fraction_outside > 0.8 or is_collapsed:
            factor = mean / means[j] if means[j] and feature.has_ratios else 1
            if factor > 0 and abs(math.log10(factor)) > 0.5:
                power = 10.0 ** round(math.log10(factor))
                shifts.append(_describe_factor(feature, 1, power if 0.7 < factor / power < 1.4 else factor))
            else:
                text = f"'{feature.name}' has a mean of {feature.format_value(mean)}"
                text += f", against {feature.format_value(means[j])} before."
                shifts.append(ColumnShift(feature.name, fraction_outside, None, text))
    return _merge_vector_components(shifts)


def have_shares_shifted(old_sizes: Ints, n_old: int, new_sizes: Ints, n_new: int) -> bool:
    return bool(_test_events(old_sizes, n_old, new_sizes, n_new, len(old_sizes), _MIN_SHARE_SHIFT).any())


def _test_events(
    old_counts: Sequence[int] | Ints,
    n_old: int,
    new_counts: Ints,
    n_new: int,
    n_tests: int,
    min_shift: float = _MIN_SHIFT,
) -> Floats:
    """Return the change in each event's frequency, or 0 where it is below `min_shift` or not significant.

    The p-value is at most twice the likelihood ratio of the 2 x 2 table (Chernoff), with a Bonferroni correction.
    """
    old, new = np.asarray(old_counts, float), np.asarray(new_counts, float)
    table = np.array([[old, n_old - old], [new, n_new - new]])
    expected = table.sum(axis=0) * table.sum(axis=1, keepdims=True) / (n_old + n_new)
    log_ratios = (table * np.log(np.divide(table, expected, out=np.ones_like(table), where=table > 0))).sum(axis=(0, 1))
    changes = abs(new / n_new - old / n_old)
    return changes * ((log_ratios > math.log(2 * n_tests / _SIGNIFICANCE_LEVEL)) & (changes >= min_shift))


def _describe_event(feature: FeatureFormat, event: str, old_fraction: float, new_fraction: float) -> ColumnShift:
    fractions = f"{format_percent(new_fraction)} of the rows, against {format_percent(old_fraction)} before"
    return ColumnShift(
        feature.name, abs(new_fraction - old_fraction), None, f"'{feature.name}' {event} in {fractions}."
    )


def _describe_factor(feature: FeatureFormat, shift: float, factor: float) -> ColumnShift:
    ratio = float(f"{max(factor, 1 / factor):.2g}")
    change = f"about {ratio:,.12g} times {'larger' if factor > 1 else 'smaller'}"
    text = f"'{feature.name}' is {change} than in the clustered rows; check its unit."
    return ColumnShift(feature.name, shift, ratio if factor > 1 else 1 / ratio, text)


def _compare_missing(
    feature: FeatureFormat, old: DistributionDocument, n_observed: int, n_rows: int, n_tests: int
) -> ColumnShift | None:
    if not _test_events([old["n_observed"]], old["n_rows"], np.array([n_observed]), n_rows, n_tests).any():
        return None
    return _describe_event(feature, "is missing", 1 - old["n_observed"] / old["n_rows"], 1 - n_observed / n_rows)


def _compare_levels(
    feature: FeatureFormat, old: DistributionDocument, codes: Floats, n_unseen: int, n_tests: int
) -> ColumnShift | None:
    n_old, n_new = old["n_observed"], len(codes) + n_unseen
    old_counts = np.append(old["counts"], n_old - sum(old["counts"]))
    new_counts = np.append(np.bincount(codes.astype(int), minlength=len(feature.levels)), n_unseen)
    # Small changes in many levels add up, so relevance is judged by the total variation distance.
    changes = _test_events(old_counts, n_old, new_counts, n_new, n_tests, 0)
    differences = new_counts / n_new - old_counts / n_old
    if max(changes[differences > 0].sum(), changes[differences < 0].sum()) < _MIN_SHIFT:
        return None
    i = int((changes + 1e-9 * differences).argmax())
    event = f"is {feature.levels[i]}" if i < len(feature.levels) else "has a level that the model lacks"
    return _describe_event(feature, event, old_counts[i] / n_old, new_counts[i] / n_new)


def _compare_numbers(
    feature: FeatureFormat, old: DistributionDocument, ordered: Floats, n_tests: int
) -> ColumnShift | None:
    thresholds, n_old, n_new = np.array(old["thresholds"]), old["n_observed"], len(ordered)

    def test_factor(factor: float) -> Floats:
        return _test_events(old["counts"], n_old, ordered.searchsorted(thresholds * factor, "right"), n_new, n_tests)

    if not (changes := test_factor(1)).any():
        return None
    i, old_fractions = int(changes.argmax()), np.array(old["counts"]) / n_old
    # The new quantiles are a multiple of the old ones if only the unit changed.
    is_inner = (old_fractions > 0) & (old_fractions < 1) & (thresholds != 0)
    ratios = np.quantile(ordered, old_fractions[is_inner], method="inverted_cdf") / thresholds[is_inner]
    if feature.has_ratios and len(ratios := ratios[ratios > 0]) >= 3:
        estimate = float(np.median(ratios))
        power = 10.0 ** round(math.log10(estimate))
        # Beyond a factor of 100 no change in the population is plausible, whether or not the shape changed too.
        is_gross = abs(np.log10(ratios)).min() > 2
        for factor in [power] * (0.5 < estimate / power < 2) + [estimate]:
            if abs(math.log(factor)) >= math.log(_MIN_FACTOR) and (
                is_gross or not test_factor(factor * (1 + 1e-9)).any()
            ):
                return _describe_factor(feature, float(changes[i]), factor)
    new_fraction = ordered.searchsorted(thresholds[i], "right") / n_new
    limit = feature.format_threshold(thresholds[i])
    if not old_fractions[i]:
        # The threshold is just below the training minimum.
        limit = feature.format_value(thresholds[i] if abs(thresholds[i]) > 1e-20 else 0)
        return _describe_event(feature, f"is under {limit}", 0, new_fraction)
    if new_fraction < old_fractions[i]:
        return _describe_event(feature, f"is over {limit}", 1 - old_fractions[i], 1 - new_fraction)
    return _describe_event(feature, f"is at most {limit}", old_fractions[i], new_fraction)


def _merge_vector_components(shifts: list[ColumnShift]) -> list[ColumnShift]:
    """Return `shifts` in descending order, with only the largest of each column of vectors, under its name."""
    by_column: dict[str, ColumnShift] = {}
    for shift in sorted(shifts, key=lambda shift: -round(shift.shift, 2)):
        column = re.sub(r"\[\d+\]$", "", shift.column)
        by_column.setdefault(column, ColumnShift(column, float(shift.shift), shift.factor, shift.text))
    return list(by_column.values())
