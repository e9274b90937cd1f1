"""Construction of a study's tables: metrics, data sets, ablations, cluster sizes and selected parameters."""

import json
from collections import Counter
from dataclasses import replace
from numbers import Real

from kmx.config.relative_keys import get_parameter_name
from kmx.config.tables import TableEntry
from kmx.records import count_cluster_sizes
from kmx.report.notes import describe_algorithms, describe_datasets, describe_methodology
from kmx.report.records import Cell, Table
from kmx.report.summary import (
    EDGE_WARNING,
    NOT_RUN_WARNING,
    Summary,
    Variant,
    format_parameter_value,
    list_run_warnings,
)
from kmx.report.tables.cells import Footnotes
from kmx.report.tables.scores import ScoresTableBuilder, build_majority_class_cell, count_latex_notes

_MAX_LISTED_SIZES = 12


def build_study_tables(summary: Summary) -> list[Table]:
    return [_build_table(summary, entry) for entry in summary.plan.list_tables()]


def _complete_ablation_entry(summary: Summary, entry: TableEntry) -> TableEntry:
    """Return `entry` as a table of the differences between the variants of one method and that method."""
    specs = {spec.name: spec for spec in summary.plan.algorithms}
    variants = [specs[name] for name in entry.algorithms or specs if name in specs and specs[name].base]
    full_method = variants[0].root.name
    defaults = {
        "reference": full_method,
        "gain_over": full_method,
        "summary": ["mean", "wins", "p"],
        "second_best": False,
        "datasets": [name for name in summary.plan.datasets if any(spec.includes_dataset(name) for spec in variants)],
    }
    update = {key: value for key, value in defaults.items() if getattr(entry, key) is None}
    algorithms = [full_method, *(entry.algorithms or [spec.name for spec in variants])]
    return entry.model_copy(update=update | {"algorithms": algorithms})


def _build_table(summary: Summary, entry: TableEntry) -> Table:
    entry = _complete_ablation_entry(summary, entry) if entry.show == "ablation" else entry
    datasets = list(dict.fromkeys(entry.datasets or summary.plan.datasets))
    builders = {"datasets": _build_datasets_table, "sizes": _build_sizes_table, "parameters": _build_parameters_table}
    if entry.show not in builders:
        table = ScoresTableBuilder(summary, entry, datasets).build_table()
    else:
        table = builders[entry.show](summary, entry, datasets)
        if summary.plan.config.header.reference:
            table = replace(table, layout=replace(table.layout, n_notes=count_latex_notes(summary, entry)))
    return replace(table, layout=replace(table.layout, **entry.latex.model_dump(exclude_none=True)))


def _format_sizes(sizes: list[int]) -> str:
    overflow = f"/... ({len(sizes)} in total)" if len(sizes) > _MAX_LISTED_SIZES else ""
    return "/".join(map(str, sizes[:_MAX_LISTED_SIZES])) + overflow


def _build_datasets_table(summary: Summary, entry: TableEntry, names: list[str]) -> Table:
    datasets = [summary.plan.datasets[name] for name in names]
    unclassified = {d.name: d.n_rows - sum(d.class_sizes) for d in datasets if d.y is not None}
    rows = []
    for dataset in datasets:
        sizes = sorted(dataset.class_sizes, reverse=True)
        counts = [dataset.n_rows, None if dataset.pairwise else dataset.X.shape[1], len(sizes) or None]
        cells = [Cell(str(n or ""), value=n) for n in counts]
        cells += [Cell(_format_sizes(sizes)), build_majority_class_cell(dataset)]
        if any(unclassified.values()):
            n = unclassified.get(dataset.name)
            cells.append(Cell("" if n is None else str(n), value=n))
        rows.append((dataset.name, cells))
    headings = ["Rows", "Features", "Classes", "Class sizes", "Majority class", "No class"]
    columns = [("", heading) for heading in headings[: len(rows[0][1])]]
    notes = [*entry.notes, *(f"Source of {d.name}: {d.source}." for d in datasets), *describe_datasets(summary, names)]
    return Table(entry.name, entry.title or "Data sets", "Data set", columns, rows, notes=notes)


def _build_sizes_table(summary: Summary, entry: TableEntry, datasets: list[str]) -> Table:
    variants = summary.get_variants(entry.algorithms)
    footnotes = Footnotes()

    def build_mode_cell(dataset: str, variant: Variant) -> Cell:
        outcomes = [outcome for _, outcome in summary.get_results(dataset, variant)]
        frequencies: Counter[tuple[str, tuple[str, ...]]] = Counter()
        for outcome in outcomes:
            sizes = [] if outcome.labels is None else list(count_cluster_sizes(outcome.labels).values())
            frequencies[_format_sizes(sorted(sizes, reverse=True)), tuple(list_run_warnings(outcome))] += 1
        (text, warnings), n = frequencies.most_common(1)[0] if frequencies else (("", (NOT_RUN_WARNING,)), 0)
        frequency_note = {"The most frequent sizes": f"{n} of {len(outcomes)} runs"} if n < len(outcomes) else {}
        return Cell(text, footnote_keys=footnotes.assign_letters(dict.fromkeys(warnings, "") | frequency_note))

    rows = [(dataset, [build_mode_cell(dataset, variant) for variant in variants]) for dataset in datasets]
    columns = [("", variant.label) for variant in variants]
    notes = [*entry.notes, *describe_algorithms(variants), *describe_datasets(summary, datasets)]
    title, legend = entry.title or "Cluster sizes", describe_methodology(summary, [], datasets, variants)
    return Table(entry.name, title, "Data set", columns, rows, footnotes.texts, notes, legend=legend)


def _build_parameters_table(summary: Summary, entry: TableEntry, datasets: list[str]) -> Table:
    """Build a table with one row for each of `datasets` and one column per parameter that `select` chose."""
    variants = [v for v in summary.get_variants(entry.algorithms) if v.spec.entry.select]
    is_shared = summary.plan.config.selection.scope != "dataset"
    # A relative key is shown as the parameter's value and, where data sets share a selection, also as the ratio.
    tuned_parameters = [
        (variant, key)
        for variant in variants
        for key in dict.fromkeys(
            name
            for key, values in variant.spec.grid.items()
            if len(values) > 1 or variant.spec.entry.default_range_keys is None
            for name in (*[key] * is_shared, get_parameter_name(key))
        )
    ]
    footnotes = Footnotes()

    def build_parameter_cell(dataset: str, variant: Variant, key: str) -> Cell:
        combination = summary.selected_combinations.get((dataset, variant.name), {})
        if key not in (*combination, *map(get_parameter_name, combination)):
            warning = "Not in the grid of this data set" if combination else NOT_RUN_WARNING
            return Cell("", footnote_keys=footnotes.assign_letters({warning: ""}))
        if not is_shared and summary.get_estimate(dataset, variant, variant.spec.entry.select or "").mean is None:
            return Cell("", footnote_keys=footnotes.assign_letters({"No parameter combination produced a score": ""}))
        value = (json.loads(summary.get_results(dataset, variant)[0][0].params_text) | combination)[key]
        is_at_edge = get_parameter_name(key) in map(get_parameter_name, summary.list_edge_keys(dataset, variant))
        letters = footnotes.assign_letters({EDGE_WARNING: ""} if is_at_edge else {})
        is_number = isinstance(value, Real) and not isinstance(value, bool)
        return Cell(format_parameter_value(value), footnote_keys=letters, value=value if is_number else None)

    rows = [(name, [build_parameter_cell(name, *parameter) for parameter in tuned_parameters]) for name in datasets]
    columns = [("", f"{variant.label}: {key}") for variant, key in tuned_parameters]
    rule = "Parameter combinations with a missing value rank last, and ties go to the first."
    notes = [*entry.notes, rule, *describe_algorithms(variants)]
    title, legend = entry.title or "Selected parameters", describe_methodology(summary, [], datasets, variants)
    return Table(entry.name, title, "Data set", columns, rows, footnotes.texts, notes, legend=legend)
