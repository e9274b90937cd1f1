"""Build a Plan from a config: load its data, import its user code, validate its references and expand its runs."""

import math
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from kmx import fitting
from kmx.config.algorithms import ParsedAlgorithm
from kmx.config.document import KeyPath
from kmx.config.figures import has_size_sweep
from kmx.config.loading import ConfigSource, parse_config
from kmx.config.schema import MAX_RUNS, MetricEntry, format_callable
from kmx.metrics.registry import METRICS, find_metric
from kmx.plan import Plan, QuotedScores
from kmx.records import Metric
from kmx.study.planning.algorithms import resolve_algorithms
from kmx.study.planning.context import PlanningContext
from kmx.study.planning.datasets import load_datasets
from kmx.study.planning.figures import validate_figures
from kmx.study.planning.references import validate_references
from kmx.study.planning.runs import expand_study_runs
from kmx.study.planning.selection import list_selection_seeds, validate_selection


def build_plan(source: ConfigSource) -> Plan:
    """Return the plan of the config `source`, or raise ValidationErrors with all of its errors."""
    config, errors = parse_config(source)
    header = config.header
    seeds = list(range(header.seeds)) if isinstance(header.seeds, int) else header.seeds
    if len(set(seeds)) < len(seeds):
        errors.add(("seeds",), "A value of 'seeds' is listed twice.", "List each seed once.")
    sections = [header.datasets, header.algorithms, header.metrics, header.defaults]
    input_files = set(_find_referenced_files(sections, config.directory))
    context = PlanningContext(config, errors, seeds, input_files, list_selection_seeds(config, errors, seeds))
    _validate_run_count(context)
    draws = load_datasets(context)
    datasets = {name: dataset_draws.by_seed[0] for name, dataset_draws in draws.items()}
    runnable = [key_path for key_path, entry in config.algorithms.items() if not entry.quoted]
    if not runnable and len(config.algorithms) == len(header.algorithms) > 0:
        errors.add(("algorithms",), "Every algorithm is quoted.", "Add one to run, or one with 'labels'.")
    algorithms = resolve_algorithms(context, runnable, datasets)
    listed = {
        path: metric for path, entry in config.metrics.items() if (metric := _resolve_metric(context, path, entry))
    }
    metrics = validate_references(config, errors, listed)
    validate_figures(context, datasets)
    validate_selection(config, errors)
    if has_size_sweep(list(datasets.values())) or any(figure.show == "scaling" for figure in config.figures.values()):
        metrics.setdefault("seconds", find_metric("seconds"))
    if errors:
        raise errors.build_exception()
    runs, variant_runs = expand_study_runs(context, algorithms, draws)
    quoted = [_build_quoted_scores(entry, metrics) for entry in config.algorithms.values() if entry.quoted]
    names = [metric.name for metric in listed.values()]
    input_paths, selection_seeds = frozenset(context.input_files), context.selection_seeds
    specs = list(algorithms.values())
    return Plan(
        config, seeds, datasets, specs, metrics, names, runs, quoted, draws, input_paths, selection_seeds, variant_runs
    )


def _find_referenced_files(value: Any, directory: Path) -> Iterator[Path]:
    """Yield each existing file that a string nested in `value` names, since any parameter may be a path."""
    if isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _find_referenced_files(item, directory)
    elif isinstance(value, str) and ("." in value or "/" in value):
        path = directory / os.path.expanduser(re.sub(r"(?<=\.py):\w+$", "", value))  # noqa: PTH111
        if os.path.isfile(path):  # noqa: PTH113
            yield path


def _validate_run_count(context: PlanningContext) -> None:
    config = context.config

    def count_runs(entry: ParsedAlgorithm) -> int:
        max_trials = (entry.select and config.selection.trials) or math.inf
        seed_count = len(context.seeds) + (len(context.selection_seeds) if entry.select else 0)
        names = entry.datasets or [spec.name for spec in config.datasets]
        name_counts = Counter(name if name in entry.per_dataset_grid else "" for name in names)
        sizes = {name: math.prod(map(len, entry.get_grid(name).values())) for name in name_counts}
        return seed_count * sum(count * int(min(sizes[name], max_trials)) for name, count in name_counts.items())

    counts = {key_path: count_runs(entry) for key_path, entry in config.algorithms.items()}
    if sum(counts.values()) > MAX_RUNS:
        problem = f"The study has {min(sum(counts.values()), 10**18):,} runs, and the limit is {MAX_RUNS:,}."
        context.errors.add(max(counts, key=counts.__getitem__), problem, "Use a smaller grid or fewer seeds.")
        raise context.errors.build_exception()


def _resolve_metric(context: PlanningContext, key_path: KeyPath, entry: MetricEntry) -> Metric | None:
    errors = context.errors
    with errors.capture_error(key_path):
        if entry.is_external:
            reference = context.resolve_reference(entry.use)
            requires_truth = fitting.metric_requires_labels_true(reference, entry.params)
            description = f"The value of {format_callable(entry.use)}"
            has_units = not requires_truth if entry.unitless is None else not entry.unitless
            fields: dict[str, Any] = {"function": reference, "params": entry.params, "has_units": has_units}
            return Metric(entry.label, entry.better, description, requires_truth, **fields)
        metric = find_metric(entry.use.lower(), entry.params, context.config.header.noise)
        is_renamed = entry.label.lower() != metric.name
        if entry.better:
            errors.add(key_path, f"The built-in metric '{metric.name}' has a fixed direction.", "Remove 'better'.")
        if entry.unitless is not None:
            metric = replace(metric, has_units=not entry.unitless)
        if is_renamed and metric.function is None:
            errors.add(key_path, "A value that the fit reports cannot be renamed.", f"Write '{metric.name}'.")
        elif is_renamed and entry.label.lower() in METRICS:
            errors.add(key_path, f"'{entry.label}' is another metric.", "Choose another 'name'.")
        return replace(metric, name=entry.label, noun=entry.label) if is_renamed else metric
    return None


def _build_quoted_scores(entry: ParsedAlgorithm, metrics: dict[str, Metric]) -> QuotedScores:
    values = {}
    for metric, scores in entry.quoted.items():
        # A score such as 1 or 0.8 stands for 1.00 or 0.80, since no paper rounds a fraction more coarsely.
        is_fraction = metrics[metric].digits >= 2 and all(abs(mean) <= 1 for mean, *_ in scores.values())
        for name, (mean, std, decimals) in scores.items():
            values[name, metric] = mean, std, float(f"5e{-1 - (max(decimals, 2) if is_fraction else decimals)}")
    return QuotedScores(entry.label, entry.note, values)
