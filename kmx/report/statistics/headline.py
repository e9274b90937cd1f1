"""The opening sentences of a report: the best algorithm, and whether its advantage is significant."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from kmx.formatting.phrases import format_count, join_names
from kmx.records import Metric
from kmx.report.notes import describe_methodology
from kmx.report.records import Comparison, Verdict
from kmx.report.statistics.comparisons import compare_all_algorithms, list_quality_metrics
from kmx.report.statistics.rank_tables import describe_exclusions
from kmx.report.statistics.rank_tests import (
    ALPHA,
    MIN_FRIEDMAN_DATASETS,
    RankTest,
    run_rank_tests,
)
from kmx.report.statistics.seed_tests import run_seed_test
from kmx.report.summary import Summary, orient_score
from kmx.report.tables.cells import format_number, format_p_value

_UNDERPOWERED_CLAUSE = ", but there are too few data sets to show a significant difference"


def build_headline(summary: Summary, comparisons: Sequence[Comparison], verdicts: Sequence[Verdict]) -> list[str]:
    """Describe the first metric of `comparisons` in full, and the others in one sentence per distinct result."""
    header = summary.plan.config.header
    metrics = [comparison.metric for comparison in comparisons]
    if not header.statistics:
        metrics = list_quality_metrics(summary)
        # Without a configured order, external metrics come first.
        if "metrics" not in header.model_fields_set:
            metrics.sort(key=lambda metric: not metric.requires_labels_true)
    by_metric = {comparison.metric.name: comparison for comparison in comparisons}
    sentences: list[str] = []
    nouns_by_result: dict[str, list[str]] = {}
    for metric in metrics:
        comparison = by_metric.get(metric.name) or compare_all_algorithms(summary, metric)
        test = run_rank_tests(comparison)
        description = list(_describe_rank_tests(comparison, test) if test else _describe_seed_test(summary, metric))
        if not sentences:
            sentences = description
        elif description:
            nouns_by_result.setdefault(description[0].removeprefix(f"By {metric.noun}"), []).append(metric.noun)
    sentences += [f"By {join_names(nouns)}{result}" for result, nouns in nouns_by_result.items()]
    return [*_deduplicate_power_notes(sentences), *_summarize_verdicts(verdicts)]


def _deduplicate_power_notes(sentences: Sequence[str]) -> Iterator[str]:
    seen: set[str] = set()
    for sentence in sentences:
        start, _, requirement = sentence.partition(_UNDERPOWERED_CLAUSE)
        yield f"{start}." if requirement and requirement in seen else sentence
        seen.add(requirement)


def _describe_rank_tests(comparison: Comparison, test: RankTest) -> Iterator[str]:
    noun, best = comparison.metric.noun, min(test.ranks.values())
    if math.isnan(best):
        return
    leaders = [name for name, rank in test.ranks.items() if rank == best]
    leader = comparison.reference if comparison.reference in leaders else leaders[0]
    assert leader is not None
    scope = format_count(len(test.datasets), "data set")
    if len(leaders) == len(test.ranks):
        yield f"By {noun}, no algorithm leads: all have the same average rank over {scope}."
    else:
        others = [name for name in leaders if name != leader]
        leads = f"shares the lead with {join_names(others)}" if others else "leads"
        significance_clause = _describe_significance(leader, test, is_reference=leader == comparison.reference)
        yield f"By {noun}, {leader} {leads} (average rank {best:.2f} over {scope}){significance_clause}."
    if comparison.reference and comparison.reference != leader and test.reference_pairs:
        rank = test.ranks.get(comparison.reference)
        rank_clause = f"has an average rank of {rank:.2f}" if rank else "is not ranked"
        significance_clause = _describe_significance(comparison.reference, test, is_reference=True)
        yield f"The reference, {comparison.reference}, {rank_clause}{significance_clause}."
    yield from _describe_friedman_test(test)
    yield from describe_exclusions(comparison, test)
    if comparison.methodology:
        yield comparison.methodology


def _describe_significance(name: str, test: RankTest, *, is_reference: bool) -> str:
    """Return the clause that describes the pairwise results of algorithm `name` in `test`."""
    pairs = test.reference_pairs if is_reference else test.pairs
    matching_pairs = [pair for pair in pairs if name in (pair.first, pair.second)]
    if not matching_pairs:
        return ""
    n_tested = max(pair.n_tested for pair in matching_pairs)
    if n_tested < test.get_min_datasets(for_reference=is_reference):
        has_sweep = n_tested != max(pair.wins + pair.ties + pair.losses for pair in matching_pairs)
        sweep_clause = ", and a sweep counts as one" if has_sweep else ""
        return f"{_UNDERPOWERED_CLAUSE}: that takes {test.describe_min_datasets()}{sweep_clause}"
    better: list[str] = []
    worse: list[str] = []
    undecided: list[str] = []
    for pair in matching_pairs:
        is_first = name == pair.first
        group = undecided if not pair.is_significant else better if pair.is_first_better == is_first else worse
        group.append(pair.second if is_first else pair.first)
    if not (better or worse):
        others = "any other algorithm" if len(undecided) > 1 else undecided[0]
        return f", but does not differ significantly from {others}"
    if len(better) == len(matching_pairs) > 1:
        return ", and is significantly better than every other algorithm"
    clauses = [f"{word} than {join_names(names)}" for word, names in (("better", better), ("worse", worse)) if names]
    undecided_clause = f"; it is not shown to differ from {join_names(undecided)}" if undecided else ""
    return f", and is significantly {', and '.join(clauses)}{undecided_clause}"


def _describe_friedman_test(test: RankTest) -> Iterator[str]:
    """Yield sentences that relate Friedman's test to the pairwise tests in `test`."""
    if test.friedman is None or test.n_tested < MIN_FRIEDMAN_DATASETS or not test.pairs:
        return
    p, n_pairs, n_differing = test.friedman[1], len(test.pairs), sum(pair.is_significant for pair in test.pairs)
    overall = f"Friedman's test finds {'an' if p <= ALPHA else 'no'} overall difference ({format_p_value(p, 'p ')})"
    count_clause = f"{n_differing} of the {n_pairs} pairs {'differs' if n_differing == 1 else 'differ'}"
    if p <= ALPHA and n_differing:
        yield f"{overall}, and {count_clause} after Holm's correction."
    elif p <= ALPHA:
        yield (
            f"{overall}, yet none of the {n_pairs} pairs differs after Holm's correction: the algorithms are "
            "not all equivalent, but there are too few data sets to identify the pairs that differ."
        )
    elif n_differing:
        yield (
            f"{overall}, yet {count_clause} after Holm's correction: a pairwise test also uses the size "
            "of each difference, and does not depend on the other algorithms."
        )
    elif test.n_tested < test.get_min_datasets():
        yield f"{overall}. Testing all {n_pairs} pairs takes at least {test.get_min_datasets()} data sets."
    else:
        yield f"{overall}, and none of the {n_pairs} pairs differs. That does not show them to be equal."
    among_all = {frozenset((pair.first, pair.second)) for pair in test.pairs if pair.is_significant}
    if any(pair.is_significant and {pair.first, pair.second} not in among_all for pair in test.reference_pairs):
        yield (
            f"The reference's tests show more because they are corrected for its "
            f"{len(test.reference_pairs)} pairs, not for all {n_pairs}."
        )


def _describe_seed_test(summary: Summary, metric: Metric) -> Iterator[str]:
    """Compare the two best algorithms by `metric` over seeds, for a study with values on only one data set."""
    columns = summary.get_columns()
    for dataset in summary.plan.datasets:
        estimates = [(column.label, summary.get_estimate(dataset, column, metric.name)) for column in columns]
        estimates = [(label, estimate) for label, estimate in estimates if estimate.is_complete]
        if len(estimates) < 2:
            continue
        estimates.sort(key=lambda item: -orient_score(item[1].mean or 0.0, metric))
        (first, best), (second, second_best) = estimates[:2]
        a, b = (format_number(e.mean or 0.0, metric.digits, abs(best.mean or 0.0)) for e in (best, second_best))
        result = run_seed_test(best, second_best, "t", paired=dataset in summary.regenerated_datasets)
        if a == b or best.is_tied_by_rounding(second_best):
            yield f"By {metric.noun}, {first} and {second} share the lead on {dataset}, with {a}."
        else:
            significance = "The difference cannot be tested with these seeds"
            if result:
                verdict = "significant" if result[0] <= ALPHA else "not significant"
                significance = f"The difference is {verdict} over the seeds (t-test, {format_p_value(result[0], 'p ')})"
            yield f"By {metric.noun}, {first} leads on {dataset}, with {a} against {b} for {second}. {significance}."
        yield from filter(None, [describe_methodology(summary, [metric], [dataset], columns, with_departures=False)])
        return


def _summarize_verdicts(verdicts: Sequence[Verdict]) -> Iterator[str]:
    if len(verdicts) < 2:
        return
    phrases = {
        "holds": ("holds", "hold"),
        "mixed": ("holds in part", "hold in part"),
        "fails": ("fails", "fail"),
        "undecided": ("cannot be tested", "cannot be tested"),
    }
    if all(verdict.readings for verdict in verdicts):
        for status, scope in {"holds": "every reading", "mixed": "some readings", "fails": "no reading"}.items():
            phrases[status] = f"holds under {scope}", f"hold under {scope}"
    counts: Counter[str] = Counter(verdict.status for verdict in verdicts)
    parts = [f"{counts[key]} {forms[counts[key] > 1]}" for key, forms in phrases.items() if counts[key]]
    yield f"Of the {len(verdicts)} claims, {join_names(parts)}."
