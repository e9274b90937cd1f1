"""The metrics table: data sets by algorithms, with significance markers and summary rows."""

from collections.abc import Iterator
from dataclasses import replace

from kmx.config.tables import Statistic, TableEntry
from kmx.formatting.phrases import format_count, join_names
from kmx.metrics.registry import get_builtin_name
from kmx.records import CallableReference, Dataset, Metric
from kmx.report.notes import (
    capitalize_first,
    describe_algorithms,
    describe_datasets,
    describe_methodology,
    describe_metrics,
    get_noise_rule,
)
from kmx.report.records import ALWAYS_BETTER, ALWAYS_WORSE, BETTER, WORSE, Cell, Layout, Table
from kmx.report.statistics.comparisons import compare_algorithms
from kmx.report.statistics.rank_tests import ALPHA
from kmx.report.statistics.seed_tests import MIN_SEEDS, run_seed_test
from kmx.report.summary import Estimate, Summary, orient_score
from kmx.report.tables.cells import Footnotes, format_number, merge_rounding_ties, rank_best_values
from kmx.report.tables.score_values import NumberFormat, compute_gain, compute_statistic
from kmx.report.tables.summaries import DEFAULT_SUMMARY_KINDS, SUMMARY_ROWS, build_summary_rows, describe_summary_rows

_MAX_ALGORITHM_COLUMNS = 6
_BASELINE = "Majority class"
_NO_GAIN = {"The gain is undefined: a value is missing, or the baseline is 0": ""}
_TEST_NAMES = {
    ("t", False): "Welch's t-test",
    ("t", True): "paired t-test",
    ("wilcoxon", False): "Wilcoxon's rank-sum test",
    ("wilcoxon", True): "Wilcoxon's signed-rank test",
}


class ScoresTableBuilder:
    """Builds the metrics table for one `TableEntry`."""

    def __init__(self, summary: Summary, entry: TableEntry, datasets: list[str]) -> None:
        plan = summary.plan
        self.summary, self.entry, self.datasets = summary, entry, datasets
        self.metrics = [plan.metrics[name] for name in dict.fromkeys(entry.metrics or plan.listed_metrics)]
        self.algorithms = summary.get_columns(entry.algorithms)
        names, reference = [v.name for v in self.algorithms], entry.reference or plan.config.header.reference
        self.reference = names.index(reference) if reference in names and len(names) > 1 else None
        self.mark_second = self.reference is not None if entry.second_best is None else entry.second_best
        requested_summary = self.reference is not None if entry.summary is None else entry.summary
        kinds = DEFAULT_SUMMARY_KINDS if requested_summary is True else requested_summary or []
        self.summary_kinds: list[str] = list(dict.fromkeys(kinds)) if len(datasets) > 1 else []
        self.statistics = list(dict.fromkeys(entry.cells))
        self.gain = (names.index(entry.gain_over), entry.gain) if entry.gain_over in names else None
        self._footnotes = Footnotes()
        self._has_constant_difference = False
        self._summary_sentences: list[str] = []

    def build_table(self) -> Table:
        metrics, entry = self.metrics, self.entry
        formats = [NumberFormat(m, entry.digits, 100 if self._is_percentage(m) else 1) for m in metrics]
        # blocks[metric][dataset][algorithm], built by data set so that footnote letters are in row order.
        by_dataset = [[self._build_row(name, s, f) for f in formats] for name in self.datasets for s in self.statistics]
        blocks = [list(block) for block in zip(*by_dataset, strict=True)]
        summaries = [self._build_summary_rows(number_format) for number_format in formats]
        kinds = [kind for kind in self.summary_kinds if any(cell.text for rows in summaries for cell in rows[kind])]
        for block, rows in zip(blocks, summaries, strict=True):
            block += [rows[kind] + [Cell("", is_summary=True)] * entry.baseline for kind in kinds]

        labels = [algorithm.label for algorithm in self.algorithms] + [_BASELINE] * entry.baseline
        suffixes = [f" ({statistic})" for statistic in self.statistics] if self.statistics[1:] else [""]
        row_labels = [name + suffix for name in self.datasets for suffix in suffixes] + [SUMMARY_ROWS[k] for k in kinds]
        row_header, headings = "Data set", labels
        many_algorithms = len(labels) > max(_MAX_ALGORITHM_COLUMNS, len(self.datasets) * len(suffixes))
        if entry.rows == "algorithms" or (entry.rows is None and many_algorithms):
            row_header, row_labels, headings = "Algorithm", labels, row_labels
            blocks = [[list(column) for column in zip(*block, strict=True)] for block in blocks]
        columns = [(m.name if len(metrics) > 1 else "", heading) for m in metrics for heading in headings]
        nouns = {f.metric.name: f.metric.noun + (" (%)" if f.factor != 1 else "") for f in formats}
        title = entry.title or self._build_title(list(nouns.values()))
        if len(headings) == 1 < len(metrics):
            columns = [("", metric.name) for metric in metrics]
            title = f"{title} ({headings[0]})" if entry.title else title
        lines = [(label, [cell for block in blocks for cell in block[i]]) for i, label in enumerate(row_labels)]
        # Drop columns without values or footnotes: a baseline or summary that does not apply to the metric.
        kept_columns = [
            j for j in range(len(columns)) if any(cells[j].text or cells[j].footnote_keys for _, cells in lines)
        ]
        methodology = describe_methodology(self.summary, metrics, self.datasets, self.algorithms)
        footer = " ".join(dict.fromkeys(filter(None, [*self._summary_sentences, methodology])))

        def build_legend(best_marker: str, *, has_underline: bool) -> str:
            sentences = self._describe_cell_format(formats, best_marker=best_marker, has_underline=has_underline)
            return " ".join([*sentences, footer]).strip()

        return Table(
            entry.name,
            title,
            row_header,
            [columns[j] for j in kept_columns],
            [(label, [cells[j] for j in kept_columns]) for label, cells in lines],
            self._footnotes.texts,
            [*entry.notes, *self._collect_notes()],
            is_timed=any(metric.name == "seconds" for metric in metrics),
            noise_rule=get_noise_rule(self.summary, metrics, self.datasets, self.algorithms),
            legend=build_legend("in bold", has_underline=True),
            terminal_legend=build_legend("marked *", has_underline=True),
            plain_text_legend=build_legend("marked *", has_underline=False),
            layout=Layout(
                caption_legend=" ".join(self._describe_cell_format(formats, with_std=entry.latex.spread != "none")),
                footer=footer,
                n_notes=count_latex_notes(self.summary, entry) if self.reference is not None else None,
                headings={name: capitalize_first(noun) for name, noun in nouns.items() if len(metrics) > 1},
            ),
        )

    def _is_percentage(self, metric: Metric) -> bool:
        if isinstance(self.entry.percent, list):
            return metric.name in self.entry.percent
        is_bounded = metric.requires_labels_true or get_builtin_name(metric) == "silhouette"
        is_fraction = metric.better == "higher" and is_bounded
        return self.entry.percent and (is_fraction or isinstance(metric.function, CallableReference))

    def _build_row(self, dataset: str, statistic: Statistic, number_format: NumberFormat) -> list[Cell]:
        """Return one cell per algorithm with `statistic` of `number_format.metric` on `dataset`."""
        metric, factor = number_format.metric, number_format.factor
        estimates = [self.summary.get_estimate(dataset, algorithm, metric.name) for algorithm in self.algorithms]
        magnitude = max((abs(e.mean) * factor for e in estimates if e.mean is not None), default=1)
        digits, is_mean = number_format.get_digits(magnitude), statistic == "mean"

        def format_value(value: float | None, estimate: Estimate) -> str:
            # A mean of integer values needs one decimal.
            decimals = digits or int(bool(estimate.std))
            return "" if value is None else format_number(value * factor, decimals, magnitude)

        def format_std(estimate: Estimate) -> str:
            text = format_value(estimate.std, estimate)
            return text if text and float(text) else ""

        values = [compute_statistic(estimate, statistic, metric) for estimate in estimates]
        texts = list(map(format_value, values, estimates, strict=True))
        competing = [text if e.is_complete else "" for text, e in zip(texts, estimates, strict=True)]
        competing = merge_rounding_ties(competing, values, [e.rounding_error for e in estimates], metric.better)
        ranks = rank_best_values(competing, metric.better, mark_second=self.mark_second)
        cells = [
            Cell(
                text,
                format_std(estimate) if is_mean else "",
                is_best=rank == 1,
                is_second=rank == 2,
                marker=self._compute_significance_marker(dataset, metric, estimates, texts, j) if is_mean else "",
                footnote_keys=self._footnotes.assign_letters(estimate.warnings),
                value=value and value * factor,
                std=estimate.std and estimate.std * factor if is_mean else None,
            )
            for j, (estimate, value, text, rank) in enumerate(zip(estimates, values, texts, ranks, strict=True))
        ]
        if self.gain:
            baseline, kind = self.gain
            for j in set(range(len(cells))) - {baseline}:
                gain = compute_gain(cells[j].value, cells[baseline].value, kind)
                text = "" if gain is None else number_format.format_gain(gain, kind, magnitude)
                cells[j] = replace(cells[j], text=text, value=gain, std_text="", std=None)
                if gain is None:
                    cells[j] = Cell(
                        "", footnote_keys=cells[j].footnote_keys or self._footnotes.assign_letters(_NO_GAIN)
                    )
        if self.entry.baseline:
            majority_cell = build_majority_class_cell(self.summary.plan.datasets[dataset])
            if majority_cell.value and get_builtin_name(metric) in ("accuracy", "purity"):
                value = majority_cell.value * factor
                cells.append(replace(majority_cell, text=format_number(value, digits, magnitude), value=value))
            else:
                cells.append(Cell(""))
        return cells

    def _compute_significance_marker(
        self, dataset: str, metric: Metric, estimates: list[Estimate], texts: list[str], column: int
    ) -> str:
        """Return the marker that compares the reference with `estimates[column]` over seeds."""
        if self.reference is None or metric.better is None or column == self.reference:
            return ""
        reference, other = estimates[self.reference], estimates[column]
        result = run_seed_test(reference, other, self.entry.test, paired=dataset in self.summary.regenerated_datasets)
        if result:
            p, effect = result
            return "" if p > ALPHA else BETTER if orient_score(effect, metric) > 0 else WORSE
        are_constant = all(
            e.is_complete and e.std == 0 and len(e.values) >= MIN_SEEDS[self.entry.test] for e in (reference, other)
        )
        if not are_constant or texts[self.reference] == texts[column]:
            return ""
        self._has_constant_difference = True
        return ALWAYS_BETTER if orient_score(reference.values[0] - other.values[0], metric) > 0 else ALWAYS_WORSE

    def _build_summary_rows(self, number_format: NumberFormat) -> dict[str, list[Cell]]:
        if not self.summary_kinds:
            return {}
        reference = None if self.reference is None else self.algorithms[self.reference].name
        metric, is_ablation = number_format.metric, self.entry.show == "ablation"
        comparison = compare_algorithms(
            self.summary, metric, self.datasets, self.algorithms, reference, is_ablation=is_ablation
        )
        self._summary_sentences += describe_summary_rows(comparison, self.summary_kinds)
        return build_summary_rows(comparison, number_format, self.gain, mark_second=self.mark_second)

    def _build_title(self, nouns: list[str]) -> str:
        labels = [algorithm.label for algorithm in self.algorithms]
        algorithms_text = labels[0] if len(labels) == 1 else format_count(len(labels), "algorithm")
        datasets_text = self.datasets[0] if len(self.datasets) == 1 else format_count(len(self.datasets), "data set")
        if self.entry.show == "ablation":
            return f"Ablation of {self.entry.reference}: {join_names(nouns)} on {datasets_text}"
        return f"{capitalize_first(join_names(nouns))} of {algorithms_text} on {datasets_text}"

    def _describe_cell_format(
        self,
        formats: list[NumberFormat],
        *,
        with_std: bool = True,
        best_marker: str = "in bold",
        has_underline: bool = True,
    ) -> Iterator[str]:
        """Yield the legend sentences that explain the cell format. `best_marker` completes "The best is"."""
        n_seeds = len(self.summary.plan.seeds)
        if n_seeds == 1:
            yield "One seed."
        elif self.statistics != ["mean"]:
            words = [f"{s} ± standard deviation" if s == "mean" and with_std else s for s in self.statistics]
            yield f"{capitalize_first(join_names(words))} over {n_seeds} seeds."
            if self.summary_kinds:
                yield "The summaries are of the means."
        elif with_std:
            yield f"Mean ± standard deviation over {n_seeds} seeds (no ± where it rounds to 0)."
        else:
            yield f"Mean over {n_seeds} seeds."
        if self.gain:
            baseline = self.algorithms[self.gain[0]].label
            unit = f", in percent of {baseline}" if self.gain[1] == "percent" else ""
            yield f"A signed value is the algorithm's minus that of {baseline}{unit}."
        if self.entry.title and (nouns := [f.metric.noun for f in formats if f.factor != 1]):
            yield f"{capitalize_first(join_names(nouns))} in percent."
        if len(self.algorithms) > 1 and any(metric.better for metric in self.metrics):
            marks_second = has_underline and self.mark_second and len(self.algorithms) > 2
            second = ", the second best underlined" if marks_second else ""
            yield f"The best on each data set is {best_marker}{second}."
            if self.reference is not None:
                yield self._describe_significance_markers(self.algorithms[self.reference].label, n_seeds)

    def _describe_significance_markers(self, reference: str, n_seeds: int) -> str:
        markers = f"{BETTER} or {WORSE}: {reference} is significantly better or worse"
        min_seeds = MIN_SEEDS[self.entry.test]
        if n_seeds < min_seeds:
            seed_count_note = f"There are too few seeds to test individual cells ({min_seeds} needed)."
            return f"{markers} (p ≤ {ALPHA}). {seed_count_note}" if "p" in self.summary_kinds else seed_count_note
        pairings = sorted({dataset in self.summary.regenerated_datasets for dataset in self.datasets})
        test = ", or on regenerated data ".join(_TEST_NAMES[self.entry.test, paired] for paired in pairings)
        constant_note = f" {ALWAYS_BETTER} or {ALWAYS_WORSE}: it is better or worse, untested as neither varies."
        return (
            f"{markers} ({test} over the seeds, p ≤ {ALPHA}).{constant_note if self._has_constant_difference else ''}"
        )

    def _collect_notes(self) -> Iterator[str]:
        yield from describe_metrics(self.summary, self.metrics, self.datasets)
        yield from describe_algorithms(self.algorithms)
        yield from describe_datasets(self.summary, self.datasets)


def count_latex_notes(summary: Summary, entry: TableEntry) -> int | None:
    """Return the number of notes in LaTeX: those in `entry.notes`, or None (all) if `latex_notes` is set."""
    return None if "latex_notes" in summary.plan.config.header.model_fields_set else len(entry.notes)


def build_majority_class_cell(dataset: Dataset) -> Cell:
    sizes = dataset.class_sizes
    return Cell(f"{max(sizes) / sum(sizes):.3f}", value=max(sizes) / sum(sizes)) if sizes else Cell("")
