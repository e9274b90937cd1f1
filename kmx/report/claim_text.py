"""English descriptions of claims, their values and their readings."""

import math
from collections.abc import Sequence
from itertools import combinations

from kmx.config.tables import ClaimEntry
from kmx.formatting.phrases import join_names
from kmx.plan import Plan
from kmx.records import Metric
from kmx.report.notes import capitalize_first
from kmx.report.tables.cells import format_number

_MAX_LISTED_RULES = 6
_MAX_SEARCHED_CHOICES = 8


def format_fraction(count: int, total: int, noun: str) -> str:
    """Format `count` of `total` as `2 of 4 readings`, `both readings` or `none of the 4 readings`."""
    if total == 2 and count != 1:
        return f"both {noun}s" if count else f"neither {noun}"
    quantity = f"all {count:,}" if count == total else f"{count:,} of {total:,}" if count else f"none of the {total:,}"
    return f"{quantity} {noun}s"


def describe_scope(datasets: Sequence[str]) -> str:
    return f"on {datasets[0]}" if len(datasets) == 1 else f"on average over {len(datasets)} data sets"


def format_distinct_values(subject_value: float, baseline_value: float, metric: Metric) -> tuple[str, str]:
    """Format `subject_value` and `baseline_value` with enough decimals to differ, unless they tie."""
    scale, digits = max(abs(subject_value), abs(baseline_value)), metric.digits or 1
    if math.isclose(subject_value, baseline_value, rel_tol=1e-9):
        return (format_number(subject_value, digits, scale),) * 2
    while format_number(subject_value, digits, scale) == format_number(baseline_value, digits, scale):
        digits += 1
    return format_number(subject_value, digits, scale), format_number(baseline_value, digits, scale)


def describe_values(claim: ClaimEntry, metric: Metric, subject: tuple[str, float], baseline: tuple[str, float]) -> str:
    """Describe the (name, value) pairs `subject` and `baseline`, as in `A has 142 against 86 for B`."""
    subject_value, baseline_value = map(_format_integer_value, format_distinct_values(subject[1], baseline[1], metric))
    if claim.versus_value is not None:
        return f"the {metric.noun} of {subject[0]} is {subject_value}"
    if subject_value == baseline_value and claim.versus and claim.factor == 1:
        return f"{subject[0]} ties with {baseline[0]} at {subject_value}"
    preposition = "on" if claim.versus_datasets else "for"
    text = f"{subject[0]} has {subject_value} against {baseline_value} {preposition} {baseline[0]}"
    if claim.relation == "close" or (claim.factor == 1 and not claim.margin):
        return text
    limit = claim.factor * baseline[1] + (claim.margin if claim.relation == "higher" else -claim.margin)
    bound = _format_integer_value(format_distinct_values(subject[1], limit, metric)[1])
    return f"{text}, and needs {'more' if claim.relation == 'higher' else 'less'} than {bound}"


def _format_integer_value(number: str) -> str:
    """Drop a trailing `.0` from `number` and add thousands separators; leave other values unchanged."""
    return f"{float(number):,.0f}" if number.endswith(".0") else number


def describe_claim_test(claim: ClaimEntry, plan: Plan, *, is_nonnegative: bool) -> str:
    """Describe the comparison that `claim` makes between means over seeds."""
    datasets = claim.datasets or list(plan.datasets)
    if claim.readings:
        datasets = next(iter(claim.readings.values()))
    scope = describe_scope(datasets) if claim.over == "mean" else f"on {join_names(datasets)}"
    if claim.over == "each" and len(datasets) > 4:
        scope = f"on each of {len(datasets)} data sets"
    noun = plan.metrics[claim.metric].noun
    return f"{capitalize_first(scope)}, the {noun} {_describe_relation(claim, plan, is_nonnegative)}."


def _describe_relation(claim: ClaimEntry, plan: Plan, is_nonnegative: bool) -> str:
    margin, direction = claim.margin, "above" if claim.relation == "higher" else "below"
    if claim.versus_value is not None:
        low, high = (claim.factor * claim.versus_value + step for step in (-margin, margin))
        if claim.relation != "close":
            return f"is {direction} {high if direction == 'above' else low:g} for {claim.subject}"
        extent = f"at most {high:g}" if low <= 0 and is_nonnegative else f"between {low:g} and {high:g}"
        return f"is {extent if margin else f'{high:g}'} for {claim.subject}"
    margin_clause = f", by more than {margin:g}" if margin else ""
    if claim.versus and claim.relation != "close" and claim.factor == 1 and not claim.versus_metric:
        return f"is {claim.relation} for {claim.subject} than for {join_names(claim.versus)}{margin_clause}"
    other_noun = plan.metrics[claim.versus_metric or claim.metric].noun
    quantity = f"the {other_noun}" if claim.versus_metric else "that"
    if claim.versus_datasets:
        subject_quantity = f"{'average ' if len(claim.versus_datasets) > 1 else ''}{other_noun}"
        other = f"its {subject_quantity} on {join_names(claim.versus_datasets, 4)}"
    else:
        baselines = claim.versus or []
        other = f"{quantity} of {join_names(baselines)}{' alike' if len(baselines) > 1 else ''}"
    if claim.factor != 1:
        other = f"{claim.factor:g} times {other}"
    if claim.relation == "close":
        comparator = f"differs by at most {margin:g} from" if margin else "equals"
        return f"of {claim.subject} {comparator} {other}"
    return f"of {claim.subject} is {direction} {other}{margin_clause}"


def describe_holding_readings(holding: Sequence[tuple[str, ...]], readings: Sequence[tuple[str, ...]]) -> str:
    """Describe `holding` by minimal sets of choices that none of the other `readings` contains."""
    failing = [set(reading) for reading in {*readings} - {*holding}]
    rules: list[tuple[str, ...]] = []
    for reading in holding:
        if not any({*rule} <= {*reading} for rule in rules):
            sizes = range(1, len(reading)) if len(reading) <= _MAX_SEARCHED_CHOICES else ()
            parts = (part for size in sizes for part in combinations(reading, size))
            rules.append(next((p for p in parts if not any({*p} <= other for other in failing)), reading))
    names = [f"({', '.join(rule)})" if len(rules) > 1 < len(rule) else join_names(rule) for rule in rules]
    overflow = f" or {len(names) - _MAX_LISTED_RULES} more combinations" if len(names) > _MAX_LISTED_RULES else ""
    return " or ".join(names[:_MAX_LISTED_RULES]) + overflow
