"""Aggregation of outcomes over seeds, and parameter selection for grids."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmx.config.ranges import format_params
from kmx.plan import AlgorithmSpec, Plan
from kmx.records import OUTLIER, Metric, Outcome, Run
from kmx.report.selection import list_edge_keys, select_combinations

NOT_RUN_WARNING = "Not run on this data set"
EDGE_WARNING = "A selected value is at the edge of its grid"

type RunResult = tuple[Run, Outcome]


def format_score(value: float) -> str:
    """Format `value` as in runs.csv: 12 significant digits, since the last bits differ between processors."""
    return f"{value + 0.0:.12g}"


def compute_mean(values: Sequence[float]) -> float:
    """Return the mean of `values`, independent of their order so that equal samples tie."""
    return float(format_score(math.fsum(values) / len(values)))


def orient_score(value: float, metric: Metric) -> float:
    """Negate `value` if `metric` is minimized, so that higher is always better."""
    return -value if metric.better == "lower" else value


def list_run_warnings(outcome: Outcome) -> list[str]:
    if outcome.status != "ok":
        return [f"{outcome.status.capitalize()}: {outcome.message}"]
    warnings = ["Not converged"] if outcome.converged is False else []
    if outcome.diagnostics.facts.get("damping_raised"):
        warnings.append(f"Damping raised to {outcome.diagnostics.facts['damping']:.3g}")
    return warnings


def _describe_degenerate_labels(labels: NDArray[np.integer] | None) -> str:
    """Return a warning if `labels` are mostly noise or one cluster, which some metrics score well; else ""."""
    if labels is None:
        return ""
    outlier_count = np.count_nonzero(labels == OUTLIER)
    if 2 * outlier_count > len(labels):
        return "Every row is noise" if outlier_count == len(labels) else "More than half of the rows are noise"
    return "" if outlier_count or (labels != labels[0]).any() else "Every row is in one cluster"


@dataclass(frozen=True)
class Variant:
    """An executed algorithm, or one parameter combination of its grid."""

    label: str
    spec: AlgorithmSpec
    combination: dict[str, Any] | None
    """None if the combination is selected per data set."""

    @property
    def name(self) -> str:
        return self.spec.name

    @cached_property
    def combination_text(self) -> str:
        return format_params(self.combination or {})


@dataclass(frozen=True)
class QuotedResults:
    """An algorithm's published results, as quoted in the config."""

    name: str
    source: str
    values: Mapping[tuple[str, str], tuple[float, float | None, float]]
    """(mean, standard deviation, rounding error) by (data set, metric)."""
    combination: None = None

    @property
    def label(self) -> str:
        return f"{self.name} (quoted)"


Column = Variant | QuotedResults


@dataclass(frozen=True)
class Estimate:
    """One metric of one variant on one data set."""

    mean: float | None = None
    std: float | None = None
    warnings: dict[str, str] = field(default_factory=dict)
    """Maps each warning to the fraction of runs affected, such as `1 of 5 runs`, or to "" for all."""
    is_complete: bool = False
    """Whether every run produced a value and at least one run is not reported as unconverged."""
    values: Sequence[float] = ()
    """One value per seed that produced one; empty for a quoted result."""
    rounding_error: float = 0.0
    """For a quoted result, half a unit in the last digit of `mean`."""

    def is_tied_by_rounding(self, other: Estimate) -> bool:
        """Return whether one of the means is quoted, and the other rounds to it."""
        tolerance = max(self.rounding_error, other.rounding_error)
        return self.mean is not None and other.mean is not None and abs(self.mean - other.mean) < tolerance


class _RunGroup:
    """The results of one parameter combination on one data set, in seed order."""

    def __init__(self) -> None:
        self.results: list[RunResult] = []
        self._estimates: dict[str, Estimate] = {}

    @cached_property
    def has_outliers(self) -> bool:
        # A deterministic algorithm shares one label array across seeds.
        distinct = {id(outcome.labels): outcome.labels for _, outcome in self.results}
        return any(labels is not None and labels.min() == OUTLIER for labels in distinct.values())

    @cached_property
    def _warning_counts(self) -> Counter[str]:
        outcomes = [outcome for _, outcome in self.results]
        distinct = {id(outcome.labels): outcome.labels for outcome in outcomes}
        by_labels = {key: _describe_degenerate_labels(labels) for key, labels in distinct.items()}
        return Counter(text for o in outcomes for text in (*list_run_warnings(o), by_labels[id(o.labels)]) if text)

    def get_estimate(self, metric: str) -> Estimate:
        if metric not in self._estimates:
            self._estimates[metric] = self._compute_estimate(metric)
        return self._estimates[metric]

    def _compute_estimate(self, metric: str) -> Estimate:
        if not self.results:
            return Estimate(warnings={NOT_RUN_WARNING: ""})
        scores = [outcome.scores[metric] for _, outcome in self.results if outcome.status == "ok"]
        values = [score for score in scores if not isinstance(score, str)]
        counts, total = self._warning_counts, len(self.results)
        if len(values) < len(scores):
            counts = counts + Counter(f"Undefined: {score}" for score in scores if isinstance(score, str))
        warnings = {
            text: f"{n} of {total} runs" if n < total or text.startswith("Failed") else "" for text, n in counts.items()
        }
        if not values:
            return Estimate(warnings=warnings)
        mean, std = compute_mean(values), None
        if len(values) > 1:
            varies = format_score(min(values)) != format_score(max(values))
            std = math.dist(values, [mean] * len(values)) / math.sqrt(len(values) - 1) if varies else 0.0
        is_complete = len(values) == total and counts["Not converged"] < total
        return Estimate(mean, std, warnings, is_complete, values)


class Summary:
    """A study's results, indexed by data set and variant."""

    def __init__(self, plan: Plan, outcomes: Sequence[Outcome]) -> None:
        """Index `outcomes`, which belong to `plan.runs` or, to obtain only `runs`, to `plan.independent_runs`."""
        self.plan = plan
        self._run_groups: dict[tuple[str, str, str], _RunGroup] = defaultdict(_RunGroup)
        self._selection_groups: dict[tuple[str, str, str], _RunGroup] = defaultdict(_RunGroup)
        self._edge_keys: dict[tuple[str, str], list[str]] = {}
        self.regenerated_datasets: set[str] = set()
        """The names of the data sets that are regenerated for each seed."""
        self.runs = plan.independent_runs
        """`plan.runs`, in which each variant has the parameters that its full method selected."""
        self._add_results(self.runs, outcomes[: len(self.runs)])
        self.algorithms_with_selection_runs = {algorithm for _, algorithm, _ in self._selection_groups}
        selections = {spec.name: self._select_combinations(spec) for spec in plan.algorithms if spec.entry.select}
        self.selected_combinations = {
            (dataset, spec.name): combination
            for spec in plan.algorithms
            for dataset, combination in selections.get(spec.root.name, {}).items()
            if spec.includes_dataset(dataset)
        }
        self.selected_texts = {key: format_params(params) for key, params in self.selected_combinations.items()}
        variant_runs = [run for key, runs in plan.variant_runs.items() for run in runs[self.selected_texts[key]]]
        if variant_outcomes := outcomes[len(self.runs) :]:
            self._add_results(variant_runs, variant_outcomes)
        self.runs += variant_runs
        self._columns: dict[str, Sequence[Column]] = {spec.name: _list_variants(spec) for spec in plan.algorithms}
        self._columns |= {q.name: [QuotedResults(q.name, q.source, q.values)] for q in plan.quoted}

    def _add_results(self, runs: Sequence[Run], outcomes: Sequence[Outcome]) -> None:
        for run, outcome in zip(runs, outcomes, strict=True):
            groups = self._selection_groups if run.is_for_selection else self._run_groups
            groups[run.dataset.name, run.algorithm, run.combination].results.append((run, outcome))
            if run.dataset is not self.plan.datasets[run.dataset.name]:
                self.regenerated_datasets.add(run.dataset.name)

    def _select_combinations(self, spec: AlgorithmSpec) -> dict[str, dict[str, Any]]:
        metric = self.plan.metrics[spec.entry.select or ""]

        def get_score(dataset: str, combination: dict[str, Any]) -> tuple[float, bool]:
            key = dataset, spec.name, format_params(combination)
            estimate = (self._selection_groups.get(key) or self._run_groups[key]).get_estimate(metric.name)
            return math.nan if estimate.mean is None else orient_score(estimate.mean, metric), estimate.is_complete

        return select_combinations(self.plan, spec, get_score)

    def list_edge_keys(self, dataset: str, variant: Variant) -> list[str]:
        """Return the parameters that `variant` selected at the edge of their grid, unless its score is perfect."""
        spec, key = variant.spec, (dataset, variant.name)
        if variant.combination is not None or not spec.entry.select or key not in self.selected_texts:
            return []
        if key not in self._edge_keys:
            metric = self.plan.metrics[spec.entry.select]
            mean = self._get_run_group(dataset, variant).get_estimate(metric.name).mean
            can_improve = mean is not None and not (metric.requires_labels_true and mean == (metric.better == "higher"))
            self._edge_keys[key] = list_edge_keys(spec, dataset, self.selected_combinations[key]) if can_improve else []
        return self._edge_keys[key]

    def get_columns(self, algorithms: Iterable[str] | None = None) -> list[Column]:
        """Return the columns of `algorithms`, or by default of all entries without `variant_of` in config order."""
        names = algorithms or [entry.label for entry in self.plan.config.algorithms.values() if not entry.variant_of]
        return [column for name in dict.fromkeys(names) for column in self._columns.get(name, ())]

    def get_variants(self, algorithms: Iterable[str] | None = None) -> list[Variant]:
        return filter_variants(self.get_columns(algorithms))

    def _get_run_group(self, dataset: str, variant: Variant) -> _RunGroup:
        selected = self.selected_texts.get((dataset, variant.name), "")
        combination = selected if variant.combination is None else variant.combination_text
        return self._run_groups[dataset, variant.name, combination]

    def get_results(self, dataset: str, variant: Variant) -> list[RunResult]:
        return self._get_run_group(dataset, variant).results

    def get_estimate(self, dataset: str, column: Column, metric: str) -> Estimate:
        if isinstance(column, Variant):
            estimate = self._get_run_group(dataset, column).get_estimate(metric)
            is_at_edge = estimate.mean is not None and self.list_edge_keys(dataset, column)
            return replace(estimate, warnings=estimate.warnings | {EDGE_WARNING: ""}) if is_at_edge else estimate
        if (dataset, metric) in column.values:
            mean, std, rounding_error = column.values[dataset, metric]
            return Estimate(mean, std, is_complete=True, rounding_error=rounding_error)
        return Estimate(warnings={"No published value": ""})

    @cached_property
    def has_outliers(self) -> bool:
        return any(runs.has_outliers for runs in self._run_groups.values())

    def contains_outliers(self, datasets: Iterable[str], variants: Sequence[Variant]) -> bool:
        """Return whether any run of `variants` on `datasets` labels a row as an outlier.

        Combinations that `select` rejected count too, because the noise rule affects the selection.
        """
        variant_keys = {(v.name, None if v.combination is None else v.combination_text) for v in variants}
        dataset_names = {*datasets}
        return any(
            dataset in dataset_names and variant_keys & {(name, combination), (name, None)} and runs.has_outliers
            for (dataset, name, combination), runs in self._run_groups.items()
        )


def format_parameter_value(value: Any) -> str:
    return format_params({"": value}).removeprefix("=")


def filter_variants(columns: Iterable[Column]) -> list[Variant]:
    return [column for column in columns if isinstance(column, Variant)]


def _list_variants(spec: AlgorithmSpec) -> list[Variant]:
    if spec.is_tuned:
        return [Variant(_format_variant_label(spec, {}), spec, None)]
    return [Variant(_format_variant_label(spec, params), spec, params) for params in spec.list_combinations()]


def _format_variant_label(spec: AlgorithmSpec, combination: dict[str, Any]) -> str:
    """Return `spec.name` with `combination` and any parameters that deviate from the published algorithm."""
    deviations = spec.build_method(combination).deviating_params.items()
    params = {key: value for key, value in deviations if str(value) not in spec.name.lower()} | combination
    return f"{spec.name} ({format_params(params)})" if params else spec.name
