"""Validate the cross-references between the sections of a config."""

from collections.abc import Iterable, Mapping
from typing import Any

from kmx.config.document import KeyPath
from kmx.config.loading import Config
from kmx.config.schema import RUN_COLUMNS
from kmx.config.tables import ClaimEntry, TableEntry
from kmx.config.validation import ErrorCollector
from kmx.errors import KmxError
from kmx.metrics.registry import find_metric
from kmx.records import Metric

_RESERVED_TABLE_NAMES = ("runs", "runs-selection", "timings", "claims", "claims-timed")
_RESERVED_METRIC_NAMES = (*RUN_COLUMNS, "message", "selected", *_RESERVED_TABLE_NAMES)
_RANK_TEST_PREFIXES = ("ranks-", "pairs-")


def validate_references(config: Config, errors: ErrorCollector, listed: dict[KeyPath, Metric]) -> dict[str, Metric]:
    """Add duplicate and unknown names to `errors`. Return the `listed` metrics and all others that `config` uses."""
    header = config.header
    algorithms = [(path, entry.label) for path, entry in config.algorithms.items()]
    groups = {(s.key_path, name): None for s in config.datasets for name in (s.group_name, s.sweep_name) if name}
    datasets = [*((spec.key_path, spec.name) for spec in config.datasets), *groups]
    _validate_unique_names(errors, datasets)
    _validate_unique_names(errors, algorithms)
    _validate_unique_file_names(errors, listed, _RESERVED_METRIC_NAMES)
    _validate_unique_file_names(errors, config.tables, _RESERVED_TABLE_NAMES)
    valid_names = {
        "data set": dict.fromkeys(name for _, name in datasets),
        "algorithm": dict.fromkeys(name for _, name in algorithms),
    }
    # An invalid entry has no name, and a reference to it would be a cascading error.
    is_complete = {
        "data set": len({path for path, _ in datasets}) == len(header.datasets),
        "algorithm": len(algorithms) == len(header.algorithms),
    }
    quoted_names = {entry.label for entry in config.algorithms.values() if entry.quoted}
    variant_names = {entry.label for entry in config.algorithms.values() if entry.variant_of}
    metrics = {metric.name: metric for metric in listed.values()}

    def validate_names(path: KeyPath, key: str, kind: str, names: Iterable[str] | None) -> None:
        if is_complete[kind]:
            errors.validate_names((*path, key), kind, names, valid_names[kind])

    def validate_runnable_names(path: KeyPath, key: str, names: Iterable[str] | None) -> None:
        validate_names(path, key, "algorithm", names)
        for name in sorted(quoted_names.intersection(names or ())):
            errors.add((*path, key), f"'{name}' is quoted, and has no runs.", "Name an algorithm that is run.")

    def validate_reference_algorithm(path: KeyPath, name: str | None) -> None:
        validate_runnable_names(path, "reference", [name] if name else [])
        if name in variant_names:
            errors.add((*path, "reference"), f"'{name}' is a variant, and is not ranked.", "Name its full method.")
        if any(entry.label == name and entry.grid and not entry.select for entry in config.algorithms.values()):
            problem = f"'reference' must be one column, but '{name}' has one per parameter combination."
            errors.add((*path, "reference"), problem, "Give it 'select', or 'params' instead of 'grid'.")

    def resolve_metrics(path: KeyPath, names: Iterable[str] | None, *, is_ranked: bool = False) -> None:
        for name in names or ():
            with errors.capture_error(path):
                if name not in metrics:
                    metrics[name] = find_metric(name, noise=header.noise)
                if is_ranked and (metrics[name].better is None or name == "seconds"):
                    remedy = "Use another metric, or give a custom one 'better: higher' or 'better: lower'."
                    raise KmxError(f"Ranking requires a deterministic metric with a direction; got '{name}'.", remedy)

    for path, entry in config.algorithms.items():
        validate_names(path, "datasets", "data set", entry.datasets)
        validate_names(path, "per_dataset", "data set", entry.per_dataset)
        validate_names(path, "per_dataset_grid", "data set", entry.per_dataset_grid)
        for metric, scores in entry.quoted.items():
            resolve_metrics((*path, "quoted", metric), [metric])
            validate_names((*path, "quoted"), metric, "data set", scores)
            for name, (mean, *_) in scores.items():
                with errors.capture_error((*path, "quoted", metric, name)):
                    if name in config.group_members:
                        raise KmxError(f"'{name}' is a group of data sets.", "Quote a score for each member.")
                    if mean > 1 and metric in metrics and _is_agreement_score(metrics[metric]):
                        raise KmxError(f"{metric} must be ≤ 1; got {mean:g}.", f"For {mean:g}%, write {mean / 100:g}.")
        resolve_metrics((*path, "select"), [entry.select] if entry.select else [], is_ranked=True)
        if entry.select and not entry.merged_grid:
            errors.add((*path, "select"), "'select' requires 'grid'.", "Add a grid, or remove 'select'.")
    for path, table in config.tables.items():
        validate_names(path, "datasets", "data set", table.datasets)
        validate_names(path, "algorithms", "algorithm", table.algorithms)
        resolve_metrics((*path, "metrics"), table.metrics)
        validate_reference_algorithm(path, table.reference)
        validate_names(path, "gain_over", "algorithm", [table.gain_over] if table.gain_over else [])
        _validate_table(config, errors, path, table, names := table.metrics or [m.name for m in listed.values()])
        undirected = [name for name in names if name in metrics and metrics[name].better is None]
        if undirected and {"best", "worst"} & {*table.cells}:
            problem = f"'{undirected[0]}' has no best or worst value."
            errors.add((*path, "cells"), problem, "Use 'min' and 'max', or list other 'metrics'.")
    _validate_unique_file_names(errors, config.figures)
    for path, figure in config.figures.items():
        validate_names(path, "datasets", "data set", figure.datasets)
        validate_runnable_names(path, "algorithms", figure.algorithms)
        resolve_metrics((*path, "metrics"), figure.metrics)
    for path, claim in config.claims.items():
        validate_names(path, "datasets", "data set", claim.datasets)
        validate_names(path, "versus_datasets", "data set", claim.versus_datasets)
        validate_runnable_names(path, "subject", [claim.subject])
        validate_names(path, "versus", "algorithm", claim.versus)
        resolve_metrics((*path, "metric"), [claim.metric, claim.versus_metric or claim.metric])
        resolve_metrics((*path, "beside"), [claim.beside] if claim.beside else [])
        for reading, names in (claim.readings or {}).items():
            validate_names((*path, "readings"), reading, "data set", names)
        _validate_claim(errors, path, claim)
    validate_reference_algorithm((), header.reference)
    resolve_metrics(("statistics",), header.statistics, is_ranked=True)
    return metrics


def _is_agreement_score(metric: Metric) -> bool:
    """Return whether `metric` is a built-in external validity index, which papers often report in percent."""
    return metric.requires_labels_true and metric.better == "higher" and callable(metric.function)


def _validate_unique_names(
    errors: ErrorCollector,
    names: Iterable[tuple[KeyPath, str]],
    reserved: Iterable[str] = (),
    *,
    ignore_case: bool = False,
) -> None:
    seen = set(reserved)
    for path, name in names:
        key = name.casefold() if ignore_case else name
        if key in seen:
            errors.add(path, f"The name '{name}' is already in use.", "Give this entry a unique 'name'.")
        seen.add(key)


def _validate_unique_file_names(
    errors: ErrorCollector, entries: Mapping[KeyPath, Any], reserved: Iterable[str] = ()
) -> None:
    """Require the names of `entries` to differ by more than case, which some file systems ignore."""
    _validate_unique_names(errors, [(path, entry.name) for path, entry in entries.items()], reserved, ignore_case=True)


def _validate_table(
    config: Config, errors: ErrorCollector, path: KeyPath, table: TableEntry, metrics: list[str]
) -> None:
    if isinstance(table.percent, list):
        errors.validate_names((*path, "percent"), "metric", table.percent, metrics)
    if table.reference and table.reference not in (table.algorithms or [table.reference]):
        errors.add((*path, "reference"), f"'{table.reference}' is not in this table.", "Add it to 'algorithms'.")
    needs_reference = isinstance(table.summary, list) and {"wins", "p"} & {*table.summary}
    if needs_reference and table.show != "ablation" and not (table.reference or config.header.reference):
        errors.add((*path, "summary"), "'wins' and 'p' require a reference algorithm.", "Name one under 'reference'.")
    entries = [entry for entry in config.algorithms.values() if entry.label in (table.algorithms or [entry.label])]
    if table.show == "parameters" and not any(entry.select for entry in entries):
        errors.add((*path, "show"), "No algorithm of this table selects parameters.", "Give one a grid and 'select'.")
    if table.show == "ablation" and not any(entry.variant_of for entry in entries):
        errors.add((*path, "show"), "No algorithm of this table is a variant.", "Give one 'variant_of'.")
    elif table.show == "ablation" and len({config.get_full_method(e.label) for e in entries if e.variant_of}) > 1:
        errors.add(
            (*path, "show"), "The variants have different full methods.", "List one method's under 'algorithms'."
        )
    if table.gain_over and table.gain_over not in (table.algorithms or [table.gain_over]):
        errors.add((*path, "gain_over"), f"'{table.gain_over}' is not in this table.", "Add it to 'algorithms'.")
    if any(entry.label == table.gain_over and entry.grid and not entry.select for entry in entries):
        problem = f"'gain_over' must be one column, but '{table.gain_over}' has one per parameter combination."
        errors.add((*path, "gain_over"), problem, "Give it 'select', or 'params' instead of 'grid'.")
    if "gain" in table.model_fields_set and not table.gain_over and table.show != "ablation":
        errors.add((*path, "gain"), "'gain' requires 'gain_over'.", "Name the baseline algorithm there.")
    for key in ("cells", "gain_over") if table.show not in ("metrics", "ablation") else ():
        if key in table.model_fields_set:
            errors.add((*path, key), f"'{key}' does not apply to 'show: {table.show}'.", "Remove it.")
    if table.name.lower().startswith(_RANK_TEST_PREFIXES):
        errors.add(path, f"The prefix of '{table.name}' is reserved for the rank tests.", "Choose another name.")


def _validate_claim(errors: ErrorCollector, path: KeyPath, claim: ClaimEntry) -> None:
    if claim.readings and claim.datasets:
        errors.add(path, "'datasets' cannot be combined with 'readings'.", "Remove 'datasets'.")
    if claim.readings and claim.over == "each" and len({len({*names}) for names in claim.readings.values()}) > 1:
        problem = "The readings have different numbers of data sets."
        errors.add((*path, "readings"), problem, "List the same data sets, in each reading's version.")
    if (count := 3 - [claim.versus, claim.versus_value, claim.versus_datasets].count(None)) != 1:
        remedy = "Give exactly one of: versus, versus_value, versus_datasets."
        errors.add(path, f"A claim must have one baseline key; got {count}.", remedy)
