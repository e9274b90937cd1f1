"""Summary rows over data sets: mean, median, average rank, win/tie/loss and the test against the reference."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from kmx.records import Floats
from kmx.report.records import BETTER, WORSE, Cell, Comparison
from kmx.report.statistics.rank_tables import describe_exclusions, describe_sweep_pooling
from kmx.report.statistics.rank_tests import PairTest, run_rank_tests
from kmx.report.summary import compute_mean
from kmx.report.tables.cells import format_p_value, merge_rounding_ties, rank_best_values
from kmx.report.tables.score_values import GainKind, NumberFormat, compute_gain

SUMMARY_ROWS = {"mean": "Mean", "median": "Median", "rank": "Average rank", "wins": "Win/tie/loss", "p": "Holm p"}
DEFAULT_SUMMARY_KINDS = ["mean", "rank", "wins", "p"]
_AVERAGES: dict[str, Callable[[Sequence[float]], float]] = {"mean": compute_mean, "median": statistics.median}
_EMPTY_CELL = Cell("", is_summary=True)


def build_summary_rows(
    comparison: Comparison, number_format: NumberFormat, gain: tuple[int, GainKind] | None, *, mark_second: bool
) -> dict[str, list[Cell]]:
    """Return the summary rows of `comparison`, keyed as in SUMMARY_ROWS. `gain` has the baseline's column index."""
    names, test = comparison.algorithms, run_rank_tests(comparison)
    ranks = test.ranks if test and test.datasets else {}
    pairs = {pair.second: pair for pair in test.reference_pairs} if test else {}
    rank_texts = [f"{ranks[name]:.2f}" if name in ranks else "" for name in names]
    rank_cells = [
        Cell(text, value=ranks.get(name), is_summary=True) for name, text in zip(names, rank_texts, strict=True)
    ]
    averages = {
        kind: _build_average_cells(comparison, list(ranks), kind, number_format, gain, mark_second=mark_second)
        for kind in _AVERAGES
    }
    return averages | {
        "rank": _mark_best_cells(rank_cells, rank_best_values(rank_texts, "lower", mark_second=mark_second)),
        "wins": [_build_win_loss_cell(pairs[name]) if name in pairs else _EMPTY_CELL for name in names],
        "p": [_build_p_value_cell(pairs[name]) if name in pairs else _EMPTY_CELL for name in names],
    }


def _mark_best_cells(cells: list[Cell], positions: list[int]) -> list[Cell]:
    return [
        replace(c, is_best=position == 1, is_second=position == 2) for c, position in zip(cells, positions, strict=True)
    ]


def _build_average_cells(
    comparison: Comparison,
    ranked: list[str],
    kind: str,
    number_format: NumberFormat,
    gain: tuple[int, GainKind] | None,
    *,
    mark_second: bool,
) -> list[Cell]:
    """Return the mean or median of each column over the data sets on which all `ranked` algorithms have a value."""
    names, average = comparison.algorithms, _AVERAGES[kind]
    has_value = np.isfinite(comparison.means)
    is_required = np.array([name in (ranked or names) for name in names]) & has_value.any(axis=0)
    rows = has_value[:, is_required].all(axis=1)
    if not rows.any():
        return [_EMPTY_CELL] * len(names)
    scores: Floats = comparison.means[rows] * number_format.factor
    means = [average(column.tolist()) if np.isfinite(column).all() else None for column in scores.T]
    defined_texts = iter(number_format.format_means([mean for mean in means if mean is not None]))
    texts = ["" if mean is None else next(defined_texts) for mean in means]
    errors = comparison.get_rounding_errors()[rows].mean(axis=0) * number_format.factor
    competing = merge_rounding_ties(texts, means, errors.tolist(), comparison.metric.better)
    cells = [Cell(text, value=mean, is_summary=True) for text, mean in zip(texts, means, strict=True)]
    if comparison.has_mixed_units:
        cells = [_EMPTY_CELL] * len(names)
    else:
        cells = _mark_best_cells(cells, rank_best_values(competing, comparison.metric.better, mark_second=mark_second))
    if gain and (gain[1] == "percent" or not comparison.has_mixed_units):
        baseline, gain_kind = gain
        for j in set(range(len(names))) - {baseline}:
            gains = [compute_gain(a, b, gain_kind) for a, b in scores[:, [j, baseline]].tolist()]
            if len(defined := [g for g in gains if g is not None and np.isfinite(g)]) == len(gains):
                text = number_format.format_gain(average(defined), gain_kind, abs(means[j] or 1))
                cells[j] = replace(cells[j], text=text, value=average(defined))
            else:
                cells[j] = _EMPTY_CELL
    return cells


def _build_win_loss_cell(pair: PairTest) -> Cell:
    return Cell(f"{pair.wins}/{pair.ties}/{pair.losses}", is_summary=True)


def _build_p_value_cell(pair: PairTest) -> Cell:
    marker = "" if not pair.is_significant else BETTER if pair.is_first_better else WORSE
    return Cell(format_p_value(pair.holm_p), value=pair.holm_p, marker=marker, is_summary=True)


def describe_summary_rows(comparison: Comparison, kinds: Sequence[str]) -> Iterator[str]:
    if comparison.has_mixed_units and _AVERAGES.keys() & kinds:
        yield f"The {comparison.metric.noun} has each data set's own units, so it is not averaged over data sets."
    test = run_rank_tests(comparison)
    if test is None:
        return
    yield from describe_exclusions(comparison, test, "the mean and the ranks")
    pairs = test.reference_pairs
    if pairs and "wins" in kinds:
        yield f"Win/tie/loss: data sets on which the mean of {comparison.reference} is better/equal/worse."
    if pairs and "p" in kinds:
        corrected = f", corrected for {len(pairs)} comparisons" if len(pairs) > 1 else ""
        min_datasets = test.get_min_datasets(for_reference=True)
        is_underpowered = max(pair.n_tested for pair in pairs) < min_datasets
        power_note = f"; there are too few data sets for it to show a difference ({min_datasets} needed)"
        method = f"Wilcoxon's signed-rank test over the data sets{corrected}"
        yield f"Holm p: {method}{power_note if is_underpowered else ''}."
        yield describe_sweep_pooling(comparison)
