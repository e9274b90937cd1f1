"""The rank diagram: average ranks, and groups of algorithms without a significant difference."""

from itertools import combinations

from kmx.formatting.phrases import format_count, join_names
from kmx.report.figures.charts import Chart, RankDiagram
from kmx.report.records import Comparison
from kmx.report.statistics.rank_tests import ALPHA, run_rank_tests


def build_rank_chart(comparison: Comparison) -> Chart | None:
    """Build the rank diagram of `comparison`, or return None if no pairs were tested."""
    test = run_rank_tests(comparison)
    if test is None or not (test.pairs and test.datasets):
        return None
    indices = {name: index for index, name in enumerate(test.ranks)}
    significant_pairs = {
        frozenset((indices[pair.first], indices[pair.second])) for pair in test.pairs if pair.is_significant
    }
    metric, count = comparison.metric, test.n_tested
    caption = f"Average rank by {metric.noun} over {format_count(count, 'data set')}; 1 is best. "
    if count < test.get_min_datasets() and not significant_pairs:
        cliques_label = "too few data sets to test"
        caption += (
            f"There are too few data sets to test all pairs: the tests need at least {test.describe_min_datasets()}."
        )
    else:
        cliques_label = "not shown to differ" if len(significant_pairs) < len(test.pairs) else "every pair differs"
        caption += (
            f"Two algorithms differ (Wilcoxon's test with Holm's correction over all pairs, level {ALPHA}) "
            "exactly when no bar has a dot for both."
        )
    # The reference's pairs have a smaller correction, so the summary may report differences that no bar shows.
    if others := [
        pair.second
        for pair in test.reference_pairs
        if pair.is_significant and {indices.get(pair.first), indices.get(pair.second)} not in significant_pairs
    ]:
        caption += f" Corrected for its own pairs only, {comparison.reference} differs from {join_names(others)}."
    label, ranks = f"average rank by {metric.noun}", list(test.ranks.values())
    plot = RankDiagram(label, list(indices), ranks, find_cliques(len(indices), significant_pairs), cliques_label)
    return Chart(f"{caption} {comparison.methodology}".strip(), plot)


def find_cliques(n_algorithms: int, significant_pairs: set[frozenset[int]]) -> list[list[int]]:
    """Return cliques that cover every pair of the `n_algorithms` indices that is not in `significant_pairs`.

    Pairwise tests do not depend on average ranks, so a clique need not be contiguous.
    """
    cliques: list[list[int]] = []
    for first, last in combinations(range(n_algorithms), 2):
        if {first, last} in significant_pairs or any(first in clique and last in clique for clique in cliques):
            continue
        clique = {first, last}
        for index in [*range(first, n_algorithms), *reversed(range(first))]:
            if not any({index, member} in significant_pairs for member in clique):
                clique.add(index)
        cliques.append(sorted(clique))
    return cliques
