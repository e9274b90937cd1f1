"""Evaluation of the claims in a config, under each of their readings."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, product

from kmx.config.ranges import format_params
from kmx.config.tables import ClaimEntry
from kmx.formatting.phrases import format_count, join_names
from kmx.report import claim_text
from kmx.report.notes import capitalize_first, describe_methodology
from kmx.report.records import Cell, Table, Verdict, VerdictStatus
from kmx.report.statistics.comparisons import has_mixed_units
from kmx.report.summary import Column, Estimate, Summary, compute_mean
from kmx.report.tables.cells import Footnotes

_MAX_READINGS = 1000
_MAX_SUMMARY_NAMES_LENGTH = 50


@dataclass(frozen=True)
class _Reading:
    """One interpretation of a claim: a set of data sets and one parameter combination from each grid."""

    choices: tuple[str, ...]
    scopes: dict[str, list[str]]
    """The data sets of each evaluated case, by case name."""
    subject: Column
    baselines: Sequence[Column | None]
    """None if the baseline is a constant, or the subject on other data sets."""

    @property
    def name(self) -> str:
        return ", ".join(self.choices)


@dataclass(frozen=True)
class _Case:
    """The subject compared with one baseline, on one data set or on the mean of several."""

    scope: str
    baseline: str
    subject_value: float | None
    baseline_value: float | None
    warnings: dict[str, str]
    holds: bool | None = None
    slack: float = math.inf
    """The distance from the decision boundary; negative if the claim is false."""


def evaluate_claims(summary: Summary) -> list[Verdict]:
    claims = summary.plan.config.claims.values()
    return [_evaluate_claim(summary, claim, f"claim-{number}") for number, claim in enumerate(claims, 1)]


def _enumerate_readings(summary: Summary, claim: ClaimEntry) -> Iterator[_Reading]:
    subjects = summary.get_columns([claim.subject])
    groups = claim.readings or {"": claim.datasets or list(summary.plan.datasets)}
    for (group, datasets), subject in product(groups.items(), subjects):
        scopes = {"Mean": list(dict.fromkeys(datasets))} if claim.over == "mean" else {d: [d] for d in datasets}
        subject_params = subject.combination or {}
        choices = (*filter(None, [group]), *(format_params({key: value}) for key, value in subject_params.items()))
        # A parameter that both grids vary is compared at equal values.
        options = [
            [
                baseline
                for baseline in summary.get_columns([name])
                if all(subject_params.get(k, v) == v for k, v in (baseline.combination or {}).items())
            ]
            for name in dict.fromkeys(claim.versus or ())
        ]
        if not all(options):
            continue
        if len(groups) * len(subjects) * math.prod(map(len, options)) > _MAX_READINGS:
            yield _Reading(choices, scopes, subject, list(chain.from_iterable(options)) or [None])
            continue
        for baselines in product(*options):
            baseline_choices = [
                f"{format_params({key: value})} for {baseline.name}"
                for baseline in baselines
                for key, value in (baseline.combination or {}).items()
                if key not in subject_params
            ]
            yield _Reading((*choices, *baseline_choices), scopes, subject, baselines or [None])


def _pool_estimates(summary: Summary, datasets: list[str], column: Column, metric: str) -> Estimate:
    """Return the unweighted mean of `metric` over `datasets` for `column`."""
    estimates = [summary.get_estimate(dataset, column, metric) for dataset in datasets]
    if len(estimates) == 1:
        return estimates[0]
    means = [estimate.mean for estimate in estimates if estimate.mean is not None]
    warnings = {warning: "some runs" for estimate in estimates for warning in estimate.warnings}
    mean = compute_mean(means) if len(means) == len(estimates) else None
    return Estimate(mean, warnings=warnings, rounding_error=compute_mean([e.rounding_error for e in estimates]))


def _evaluate_relation(claim: ClaimEntry, subject_value: float, baseline_value: float) -> tuple[bool, float]:
    """Return whether `claim` holds for `subject_value` and `baseline_value`, and its slack, ignoring rounding error."""
    threshold = claim.factor * baseline_value
    difference = 0.0 if math.isclose(subject_value, threshold, rel_tol=1e-9) else subject_value - threshold
    on_margin = math.isclose(abs(difference), claim.margin, rel_tol=1e-9)
    if claim.relation == "close":
        return on_margin or abs(difference) < claim.margin, claim.margin - abs(difference)
    slack = (difference if claim.relation == "higher" else -difference) - claim.margin
    return not on_margin and slack > 0, slack


def _evaluate_case(
    summary: Summary, claim: ClaimEntry, reading: _Reading, scope: str, baseline: Column | None
) -> _Case:
    """Compare `reading.subject` with `baseline` on the data sets of `scope`."""
    datasets, other = reading.scopes[scope], baseline or reading.subject
    left, right = _pool_estimates(summary, datasets, reading.subject, claim.metric), Estimate(claim.versus_value)
    if claim.versus_value is None:
        right = _pool_estimates(summary, claim.versus_datasets or datasets, other, claim.versus_metric or claim.metric)
    sides = [(reading.subject, left), (other, right)]
    warnings = {f"{column.name}: {text}": n for column, estimate in sides for text, n in estimate.warnings.items()}
    name = "the other data sets" if claim.versus_datasets else ""
    if baseline:
        # The reading's name already contains the baseline's parameter combination.
        is_named = reading.choices and len(reading.baselines) == len(set(claim.versus or ()))
        name = baseline.name if is_named and baseline.combination else baseline.label
    if left.mean is None or right.mean is None:
        return _Case(scope, name, left.mean, right.mean, warnings)
    threshold = claim.factor * right.mean
    # A value that rounds to a quoted number equals it.
    value = threshold if abs(left.mean - threshold) < claim.factor * right.rounding_error else left.mean
    return _Case(scope, name, left.mean, right.mean, warnings, *_evaluate_relation(claim, value, right.mean))


def _evaluate_reading(summary: Summary, claim: ClaimEntry, reading: _Reading) -> list[list[_Case]]:
    """Return one case per baseline for each scope of `reading`."""
    return [[_evaluate_case(summary, claim, reading, scope, b) for b in reading.baselines] for scope in reading.scopes]


def _find_worst_case(cases: Sequence[_Case]) -> _Case:
    """Return the element of `cases` that fails by most, else an untested one, else the one with least slack."""
    return min(cases, key=lambda case: ((False, None, True).index(case.holds), float(f"{case.slack:.9g}")))


def _aggregate_status(cases: Sequence[_Case]) -> VerdictStatus:
    results = {case.holds for case in cases}
    if False in results:
        return "mixed" if True in results else "fails"
    return "holds" if results == {True} else "undecided"


def _evaluate_claim(summary: Summary, claim: ClaimEntry, name: str) -> Verdict:
    plan, footnotes, readings = summary.plan, Footnotes(), list(_enumerate_readings(summary, claim))
    metric = plan.metrics[claim.metric]

    def build_cell(case: _Case, with_baseline: bool = False) -> Cell:
        keys = footnotes.assign_letters(case.warnings)
        if case.subject_value is None or case.baseline_value is None:
            return Cell("", footnote_keys=keys)
        left, right = claim_text.format_distinct_values(case.subject_value, case.baseline_value, metric)
        values = f"tied at {left}" if left == right else f"{left} vs {right}"
        baseline = f" ({case.baseline})" if with_baseline else ""
        return Cell(
            f"{'yes' if case.holds else 'no'}: {values}{baseline}", is_best=bool(case.holds), footnote_keys=keys
        )

    statuses: dict[str, VerdictStatus] = {}
    if len(readings) == 1:
        (reading,) = readings
        case_rows = _evaluate_reading(summary, claim, reading)
        cases = list(map(_find_worst_case, case_rows))
        status, text = _aggregate_status(cases), _summarize_cases(cases, reading)
        reason = _explain_verdict(summary, claim, reading, cases)
        header, rows = "Data set", [(row[0].scope, list(map(build_cell, row))) for row in case_rows]
        headings = [f"{reading.subject.label} vs {case.baseline or f'{claim.versus_value:g}'}" for case in case_rows[0]]
    else:
        header, rows = "Reading", []
        for reading in readings:
            cases = list(map(_find_worst_case, _evaluate_reading(summary, claim, reading)))
            statuses[reading.name] = _aggregate_status(cases)
            verdict = Cell(statuses[reading.name], is_best=statuses[reading.name] == "holds")
            rows.append((reading.name, [verdict, *(build_cell(case, len(reading.baselines) > 1) for case in cases)]))
        headings = ["Verdict", *readings[0].scopes] if readings else []
        status, text, reason = _aggregate_readings(readings, statuses)

    datasets = list(dict.fromkeys(d for r in readings for scope in r.scopes.values() for d in scope))
    involved = summary.get_columns([claim.subject, *(claim.versus or ())])
    is_timed = "seconds" in (claim.metric, claim.versus_metric, claim.beside)
    legend = describe_methodology(summary, [metric], datasets, involved)
    if claim.over == "mean" and has_mixed_units(metric, [plan.datasets[dataset] for dataset in datasets]):
        legend = f"The {metric.noun} has each data set's own units, so the largest dominate its mean. {legend}".strip()
    if statuses and len(claim.versus or ()) > 1:
        legend = f"Each cell shows the baseline that is least favourable to the claim. {legend}".strip()
    columns = [("", heading) for heading in headings]
    evidence = Table(name, metric.noun, header, columns, rows, footnotes.texts, [], is_timed, legend)
    means = (summary.get_estimate(dataset, column, claim.metric).mean for dataset in datasets for column in involved)
    is_nonnegative = all(mean is None or mean >= 0 for mean in means)
    test = claim_text.describe_claim_test(claim, plan, is_nonnegative=is_nonnegative)
    return Verdict(claim.claim, test, status, text, evidence, claim.note, is_timed, reason, statuses)


def _summarize_cases(cases: Sequence[_Case], reading: _Reading) -> str:
    counts = Counter(case.holds for case in cases)
    if len(cases) == 1:
        result = {True: "true", False: "false", None: "not tested"}[cases[0].holds]
        return f"{result} {claim_text.describe_scope(reading.scopes[cases[0].scope])}"
    untested = f"; {counts[None]} could not be tested" if counts[None] else ""
    return f"true on {claim_text.format_fraction(counts[True], len(cases), 'data set')}{untested}"


def _explain_verdict(summary: Summary, claim: ClaimEntry, reading: _Reading, cases: Sequence[_Case]) -> str:
    """Describe the deciding values among `cases`, and those of the `claim.beside` metric if it is set."""

    def describe_case(case: _Case, test: ClaimEntry) -> str:
        assert case.subject_value is not None and case.baseline_value is not None
        sides = (reading.subject.label, case.subject_value), (case.baseline, case.baseline_value)
        return claim_text.describe_values(test, summary.plan.metrics[test.metric], *sides)

    decisive, sentences = _find_worst_case(cases), []
    if _aggregate_status(cases) == "mixed":
        sentences.append(f"It holds on {join_names([case.scope for case in cases if case.holds])}.")
    if decisive.holds is not None:
        scope_text = claim_text.describe_scope(reading.scopes[decisive.scope])
        if len(cases) == 1:
            opening = f"{capitalize_first(scope_text)},"
        elif len({case.slack for case in cases}) == 1:
            opening = f"{capitalize_first(scope_text)}, for example,"
        else:
            opening = f"It {'comes closest to failing' if decisive.holds else 'fails by most'} {scope_text}, where"
        sentences.append(f"{opening} {describe_case(decisive, claim)}.")
    if claim.beside:
        other = claim.model_copy(update={"metric": claim.beside, "versus_metric": None})
        others = list(map(_find_worst_case, _evaluate_reading(summary, other, reading)))
        if (decisive := _find_worst_case(others)).holds is not None:
            outcome_text = {"holds": "hold", "mixed": "hold in part"}.get(_aggregate_status(others), "fail")
            noun = summary.plan.metrics[claim.beside].noun
            scope_text = f"on {decisive.scope}, " if len(others) > 1 else ""
            sentences.append(f"By the {noun} it would {outcome_text}: {scope_text}{describe_case(decisive, other)}.")
    return " ".join(sentences)


def _aggregate_readings(
    readings: Sequence[_Reading], statuses: dict[str, VerdictStatus]
) -> tuple[VerdictStatus, str, str]:
    """Return the overall status, summary and reason of `readings`. A reading must hold on all its data sets."""
    if not readings:
        return "undecided", "not tested", "The grids share a parameter but have no value of it in common."
    counts = Counter(statuses.values())
    text = f"true under {claim_text.format_fraction(counts['holds'], len(readings), 'reading')}"
    if counts["undecided"]:
        text += f"; {counts['undecided']} could not be tested"
    if counts["holds"] == len(readings):
        return "holds", text, ""
    if not counts["holds"]:
        mixed_clause = f"; under {format_count(counts['mixed'], 'reading')} it holds on some" if counts["mixed"] else ""
        reason = f"No reading makes it hold on all its data sets{mixed_clause}." if len(readings[0].scopes) > 1 else ""
        return "undecided" if counts["undecided"] else "fails", text, reason
    holding = [reading.choices for reading in readings if statuses[reading.name] == "holds"]
    names = claim_text.describe_holding_readings(holding, [reading.choices for reading in readings])
    reason = f"It holds only under the {'readings' if len(holding) > 1 else 'reading'} with {names}."
    return "mixed", f"{text}, with {names}" if len(names) <= _MAX_SUMMARY_NAMES_LENGTH else text, reason
