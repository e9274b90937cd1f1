"""The subset of a study that one figure shows, and its caption."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from kmx.config.figures import FigureEntry
from kmx.config.ranges import format_params
from kmx.formatting.phrases import join_names
from kmx.metrics.scoring import describe_noise_handling
from kmx.records import Metric, Run
from kmx.report.figures.charts import Chart, LinePanel, LinePlot, Plot, Scale, Size
from kmx.report.summary import RunResult, Summary, Variant

MAX_VARIANTS = 15
MAX_PANELS = 24


class FigureContext:
    """One figure's data sets, algorithm variants and caption notes."""

    def __init__(self, entry: FigureEntry, summary: Summary, *, is_for_screen: bool) -> None:
        self.entry, self.summary, self.plan = entry, summary, summary.plan
        self.size = Size(entry.width, entry.height, entry.columns, is_for_screen)
        names = list(dict.fromkeys(self.plan.config.expand_dataset_names(entry.datasets or self.plan.datasets)))
        self.variants = [
            variant
            for variant in summary.get_variants(entry.algorithms)
            if any(map(variant.spec.includes_dataset, names))
            and all((variant.combination or {}).get(key, value) == value for key, value in entry.at.items())
        ]
        specs = {variant.name: variant.spec for variant in self.variants}.values()
        self.datasets = [name for name in names if any(spec.includes_dataset(name) for spec in specs)]
        self._notes: dict[str, None] = {}

    def add_note(self, sentence: str) -> None:
        self._notes[sentence] = None

    def resolve_variant(self, dataset: str, variant: Variant, overrides: Mapping[str, Any]) -> Variant:
        """Return `variant` with its parameter combination on `dataset`, updated with `overrides`."""
        selected = self.summary.selected_combinations.get((dataset, variant.name), {})
        combination = dict(selected if variant.combination is None else variant.combination)
        for key in overrides.keys() & variant.spec.grid.keys():
            # Runs are keyed by the grid's representation of a value: 1 and 1.0 are equal but format differently.
            matches = (value for value in variant.spec.grid[key] if value == overrides[key])
            combination[key] = next(matches, overrides[key])
        return replace(variant, combination=combination)

    def select_metrics(self) -> list[Metric]:
        """Return `entry.metrics`, or one default: a selection metric, else an external one, else any other."""
        if self.entry.metrics is not None:
            return [self.plan.metrics[name] for name in dict.fromkeys(self.entry.metrics)]
        selectors = [name for v in self.variants if (name := v.spec.root.entry.select)]
        has_classes = any(self.plan.datasets[name].class_sizes for name in self.datasets)
        usable = [self.plan.metrics[name] for name in (*selectors, *self.plan.listed_metrics)]
        usable = [metric for metric in usable if has_classes or not metric.requires_labels_true]
        usable.sort(key=lambda m: (m.name not in selectors, not m.requires_labels_true, not (m.function and m.better)))
        return usable[:1]

    def note_missing_variants(self, variants: Sequence[Variant], drawn_labels: Container[str], noun: str) -> None:
        """Name in the caption those of `variants` that are not in `drawn_labels`, for lack of a `noun`."""
        if missing := [variant.label for variant in variants if variant.label not in drawn_labels]:
            self.add_note(f"There is no {noun} to draw for {join_names(missing)}.")

    def compute_divisor(self, dataset: str, metric: Metric) -> float:
        """Return the best mean of `metric` on `dataset` in this figure, by which values become comparable."""
        estimates = [self.summary.get_estimate(dataset, variant, metric.name) for variant in self.variants]
        magnitudes = [abs(estimate.mean) for estimate in estimates if estimate.mean]
        self.add_note(f"The {metric.noun} has each data set's own units, so it is divided by its best mean there.")
        return (min if metric.better == "lower" else max)(magnitudes, default=1.0)

    def limit_items[Item](self, items: Sequence[Item], max_items: int, noun: str) -> list[Item]:
        if len(items) > max_items:
            self.add_note(f"Only {max_items} of the {len(items):,} {noun} are drawn.")
        return list(items[:max_items])

    def limit_variants(self, variants: Sequence[Variant]) -> list[Variant]:
        """Return at most MAX_VARIANTS of `variants`, taken round-robin so that every algorithm is represented."""
        indices = defaultdict(list)
        for index, variant in enumerate(variants):
            indices[variant.name].append(index)
        round_robin = [index for turn in zip_longest(*indices.values()) for index in turn if index is not None]
        kept_indices = self.limit_items(round_robin, MAX_VARIANTS, "algorithms and parameter combinations")
        return [variants[index] for index in sorted(kept_indices)]

    def get_results(self, dataset: str, variant: Variant) -> list[RunResult]:
        return self.summary.get_results(dataset, self.resolve_variant(dataset, variant, self.entry.at))

    def select_run(self, dataset: str, variant: Variant) -> RunResult | None:
        """Return the run of `variant` on `dataset` with `entry.seed`, else the first successful run, else the first."""
        results = [result for result in self.get_results(dataset, variant) if self.entry.seed in (None, result[0].seed)]
        return min(results, key=lambda result: result[1].status != "ok", default=None)

    def add_seed_note(self, runs: Sequence[Run]) -> None:
        seeds = {run.seed for run in runs}
        if len(self.plan.seeds) > 1:
            seed_text = f"seed {min(seeds)}" if len(seeds) == 1 else "the first seed that succeeded"
            self.add_note(f"The runs are those with {seed_text}.")

    def build_line_plot(self, panels: list[LinePanel]) -> LinePlot:
        """Style each line in `panels` by its variant's index in the study, if that keeps the colors distinct."""
        names = dict.fromkeys(line.name for panel in panels for line in panel.lines)
        indices = {variant.label: index for index, variant in enumerate(self.summary.get_variants())}
        if len(indices) > MAX_VARIANTS or not indices.keys() >= names.keys():
            indices = {name: index for index, name in enumerate(names)}
        return LinePlot(panels, {name: indices[name] for name in names}, self.size, self.plan.config.header.reference)

    def configure_x_scale(self, default: Scale) -> Scale:
        return _override_scale(default, self.entry.x_label, self.entry.x_scale)

    def configure_y_scale(self, default: Scale) -> Scale:
        return _override_scale(default, self.entry.y_label, self.entry.y_scale)

    def build_chart(self, default_title: str, plot: Plot, metrics: Sequence[Metric] = ()) -> Chart:
        title = self.entry.title.rstrip(".") + "." if self.entry.title else default_title
        fixed_params = f"With {format_params(self.entry.at)}." if self.entry.at else ""
        noise = describe_noise_handling(list(metrics)) if self.summary.has_outliers else ""
        return Chart(" ".join(filter(None, [title, fixed_params, *self._notes, noise])), plot)


def _override_scale(default: Scale, label: str | None, scale: str | None) -> Scale:
    is_log = default.is_log if scale is None else scale == "log"
    return replace(default, label=default.label if label is None else label, is_log=is_log)
