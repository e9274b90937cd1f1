"""report.html: the self-contained report of a study."""

from collections import Counter
from dataclasses import dataclass, field, is_dataclass, replace
from pathlib import PurePath
from typing import Any

from kmx.config.figures import get_figure_formats, get_undrawable_reason
from kmx.config.redaction import redact_paths
from kmx.plan import Plan
from kmx.report.figures.cache import PreviousFileReader, get_figure_path, render_chart
from kmx.report.figures.catalog import PlannedFigure, build_study_charts, plan_figures, select_plotted_datasets
from kmx.report.figures.latex import render_figure_latex
from kmx.report.pages.page import render_page
from kmx.report.records import Study, Table
from kmx.report.tables.files import render_table_files

REPORT_FILE = "report.html"
MAX_MESSAGES = 50
_SEVERITY_ORDER = ("Failed", "Skipped", "Not converged", "Note")


@dataclass
class RunMessage:
    """A message shared by runs of one algorithm."""

    kind: str
    algorithm: str
    text: str
    run_counts: Counter[str] = field(default_factory=Counter)
    """The number of affected runs by data set."""


def list_report_paths(plan: Plan) -> list[str]:
    """List every path that `render_report_files` can return for `plan`, whatever the outcomes."""
    names, formats = [REPORT_FILE], get_figure_formats(plan.config)
    for figure in plan_figures(plan):
        suffixes = [*formats, "tex"] if _has_latex_float(figure, formats) else formats
        names += [get_figure_path(figure.stem, suffix) for suffix in suffixes]
    return names


def _has_latex_float(figure: PlannedFigure, formats: list[str]) -> bool:
    """Return whether `figure` gets a LaTeX float: it must be study-wide, and `formats` must include PDF."""
    return "pdf" in formats and not figure.dataset


def render_report_files(plan: Plan, study: Study, read_previous: PreviousFileReader) -> dict[str, bytes]:
    """Return report.html and the figure files of `study`, keyed by path in the output directory."""
    charts, formats = build_study_charts(plan, study), get_figure_formats(plan.config)
    rendered_figures = {
        figure: render_chart(_redact_record(chart), figure.stem, formats, read_previous)
        for figure, chart in charts.items()
        if chart
    }
    redacted = _redact_record(replace(study, results=[], metrics=[], comparisons=[], selected={}))
    tables = {table.name: table for table in redacted.tables}
    diagrams = {figure.metric: rendered for figure, rendered in rendered_figures.items() if figure.metric}
    statistics = [
        (metric.noun, diagrams.get(metric.name), ranks, tables.pop(f"pairs-{metric.name}", None))
        for metric in (comparison.metric for comparison in study.comparisons)
        if (ranks := tables.pop(f"ranks-{metric.name}", None))
    ]
    dataset_figures = {
        name: [rendered for figure, rendered in rendered_figures.items() if figure.dataset == name]
        for name in select_plotted_datasets(plan)
    }
    sections = [(name, get_undrawable_reason(plan.datasets[name]), dataset_figures[name]) for name in dataset_figures]
    messages = _group_run_messages(study)

    def render_table_downloads(table: Table) -> dict[str, str]:
        files = {PurePath(name).suffix[1:]: text for name, text in render_table_files(table, redacted).items()}
        return {suffix: files[suffix] for suffix in ("tex", "csv")}

    page = render_page(
        "study.html.j2",
        study=redacted,
        plan=plan,
        warning_counts={k: sum(m.run_counts.total() for m in messages if m.kind == k) for k in _SEVERITY_ORDER[:-1]},
        tables=list(tables.values()),
        render_table_downloads=render_table_downloads,
        statistics=statistics,
        figures=[rendered for figure, rendered in rendered_figures.items() if figure.entry and not figure.dataset],
        empty_figures=[figure.stem for figure in charts if figure.is_configured and figure not in rendered_figures],
        dataset_sections=[(name, reason, figures) for name, reason, figures in sections if reason or figures],
        n_plotted_datasets=len(sections),
        messages=messages,
        max_messages=MAX_MESSAGES,
    )
    files = {get_figure_path(p.stem, suffix): p.files[suffix] for p in rendered_figures.values() for suffix in formats}
    for figure, rendered in rendered_figures.items():
        if _has_latex_float(figure, formats):
            files[get_figure_path(figure.stem, "tex")] = render_figure_latex(rendered, study.name).encode()
    return {REPORT_FILE: page, **files}


def _redact_record(value: Any) -> Any:
    """Return a copy of `value` in which every absolute path, at any depth, is reduced to its file name."""
    if isinstance(value, str):
        return redact_paths(value) if "/" in value or "\\" in value else value
    if isinstance(value, list | tuple):
        return type(value)(map(_redact_record, value))
    if isinstance(value, dict):
        return {_redact_record(key): _redact_record(item) for key, item in value.items()}
    if is_dataclass(value) and not isinstance(value, type):
        return type(value)(**{name: _redact_record(item) for name, item in vars(value).items()})
    return value


def _group_run_messages(study: Study) -> list[RunMessage]:
    """Group the failures, skips, unconverged runs and diagnostic notes of `study`, most severe first."""
    messages: dict[tuple[str, str, str], RunMessage] = {}
    for run, outcome in study.results:
        entries = [("Note", note) for note in outcome.diagnostics.notes]
        if outcome.status != "ok":
            entries.append((outcome.status.capitalize(), outcome.message))
        elif outcome.converged is False:
            entries.append(("Not converged", "Scores are computed from the labels of the last iteration."))
        for kind, message in entries:
            key = kind, run.algorithm, _redact_record(message)
            if key not in messages:
                messages[key] = RunMessage(*key)
            messages[key].run_counts[run.dataset.name] += 1
    return sorted(messages.values(), key=lambda run_message: _SEVERITY_ORDER.index(run_message.kind))
