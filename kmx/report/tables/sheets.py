"""Runs and tables as unformatted rows, for CSV files and the results file."""

import csv
import io
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from kmx.config.schema import RUN_COLUMNS
from kmx.formatting.escaping import escape_control_characters, escape_formula
from kmx.records import Metric, Outcome
from kmx.report.records import ALWAYS_BETTER, ALWAYS_WORSE, BETTER, WORSE, Cell, Sheet, Table
from kmx.report.summary import RunResult, format_score
from kmx.report.tables.layout import flatten_headings

_MARKER_DESCRIPTIONS = {
    BETTER: "The reference is significantly better.",
    WORSE: "The reference is significantly worse.",
    ALWAYS_BETTER: "The reference is better; neither varies.",
    ALWAYS_WORSE: "The reference is worse; neither varies.",
}


def sort_results(results: Iterable[RunResult]) -> list[tuple[list[Any], Outcome]]:
    keyed = [([run.dataset.name, run.algorithm, run.params_text, run.seed], outcome) for run, outcome in results]
    return sorted(keyed, key=lambda item: item[0])


def build_runs_sheet(results: Iterable[RunResult], metrics: Sequence[Metric]) -> Sheet:
    """Return one sorted row per run in `results`. `message` gives the reason for a failure or a missing score."""
    names = [metric.name for metric in metrics]
    sheet: Sheet = [[*RUN_COLUMNS, *names, "message"]]
    for key, outcome in sort_results(results):
        scores = [outcome.scores.get(name) if outcome.status == "ok" else None for name in names]
        reasons = [f"{name}: {score}" for name, score in zip(names, scores, strict=True) if isinstance(score, str)]
        values = [None if isinstance(score, str) else score for score in scores]
        sheet.append([*key, outcome.status, outcome.converged, *values, outcome.message or " ".join(reasons)])
    return sheet


def build_timings_sheet(results: Iterable[RunResult]) -> Sheet:
    rows = [[*key, outcome.seconds and round(outcome.seconds, 6)] for key, outcome in sort_results(results)]
    return [[*RUN_COLUMNS[:4], "seconds"], *rows]


def build_table_sheet(table: Table, *, rounded: bool) -> Sheet:
    """Return the values of `table`, each column followed by its standard deviations and notes if it has any."""

    def describe_markers(cell: Cell) -> str:
        rank_text = "Best." if cell.is_best else "Second best." if cell.is_second else ""
        footnotes = [table.footnotes[letter] for letter in cell.footnote_keys.split(",") if letter]
        return " ".join(filter(None, [rank_text, _MARKER_DESCRIPTIONS.get(cell.marker), *footnotes]))

    def get_content(cell: Cell) -> str | float | None:
        if cell.value is None:
            return cell.text or None
        # A spreadsheet would take a signed percentage for a formula.
        return cell.text.removesuffix("%") or None if rounded else cell.value

    columns: list[list[Any]] = [[table.row_header, *(label for label, _ in table.rows)]]
    for j, heading in enumerate(flatten_headings(table)):
        cells = [row[j] for _, row in table.rows]
        columns.append([heading, *map(get_content, cells)])
        if any(cell.std_text or cell.std for cell in cells):
            stds = [c.std_text or "0" if rounded and c.std is not None else c.std for c in cells]
            columns.append([f"{heading} (sd)", *stds])
        if any(cell.is_best or cell.is_second or cell.marker or cell.footnote_keys for cell in cells):
            columns.append([f"{heading} (notes)", *map(describe_markers, cells)])
    if table.noise_rule:
        columns.append(["Noise rule", *[table.noise_rule] * len(table.rows)])
    return [list(row) for row in zip(*columns, strict=True)]


@lru_cache(maxsize=1024)
def escape_csv_text(text: str) -> str:
    """Escape `text` for a CSV file. Cached, since runs.csv repeats each name many times."""
    return escape_formula(escape_control_characters(text))


def _format_csv_cell(value: Any) -> Any:
    if isinstance(value, str):
        return escape_csv_text(value)
    return format_score(value) if isinstance(value, float) else value


def render_csv(sheet: Sheet) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_format_csv_cell, row) for row in sheet)
    return text.getvalue()
