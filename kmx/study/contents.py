"""The contents of an output directory: runs, tables, claims and the results file."""

import json
from dataclasses import replace
from typing import Any

from kmx.formatting.escaping import encode_file_stem
from kmx.persistence.manifest import compute_digest
from kmx.persistence.results import (
    LOCAL_RESULTS_FILE,
    RESULTS_FILE,
    RUNS_FILE,
    TIMINGS_FILE,
    ClaimRecord,
    ResultsRecord,
    TableRecord,
    build_table_record,
    encode_results,
)
from kmx.plan import Plan
from kmx.records import Outcome
from kmx.report.records import Study, Table
from kmx.report.summary import format_score
from kmx.report.tables.files import render_table_files
from kmx.report.tables.layout import flatten_headings
from kmx.report.tables.markdown import render_claims_markdown
from kmx.report.tables.sheets import build_runs_sheet, build_timings_sheet, escape_csv_text, render_csv

PROVENANCE_FILE = "provenance.json"
SELECTION_RUNS_FILE = "runs-selection.csv"
TABLE_SUFFIXES = (".md", ".csv", ".tex")

_CLAIMS_FILE, _TIMED_CLAIMS_FILE = "claims.md", "claims-timed.md"


def replace_seconds(outcome: Outcome, seconds: float | None) -> Outcome:
    """Return `outcome` with `seconds` as its fit time and, rounded to microseconds, as its `seconds` score."""
    if seconds is None or "seconds" not in outcome.scores:
        return outcome
    return replace(outcome, seconds=seconds, scores={**outcome.scores, "seconds": round(seconds, 6)})


def format_run_key(dataset: str, algorithm: str, params: str, seed: int) -> tuple[str, ...]:
    """Return the cells that identify a run in runs.csv and timings.csv."""
    return escape_csv_text(dataset), escape_csv_text(algorithm), escape_csv_text(params), str(seed)


def convert_table(table: Table) -> TableRecord:
    """Return the unrounded values of `table`, without deviations, markers or summaries."""
    rows = [(label, [(cell.text, cell.value, cell.is_summary) for cell in cells]) for label, cells in table.rows]
    return build_table_record(table.name, table.row_header, flatten_headings(table), rows)


def build_results_record(study: Study, *, include_timed: bool = True) -> ResultsRecord:
    """Collect the runs, tables and claims of `study`; those that depend on fit times only if `include_timed`."""
    metrics = [metric for metric in study.metrics if include_timed or metric.name != "seconds"]
    header, *runs = build_runs_sheet(study.reported_results, metrics)
    return ResultsRecord(
        run_columns=header,
        runs=runs,
        selected=list_selected_combinations(study),
        tables=[convert_table(table) for table in study.tables if include_timed or not table.is_timed],
        claims=[
            ClaimRecord(
                claim=verdict.claim,
                test=verdict.test,
                verdict=verdict.status,
                summary=verdict.summary,
                reason=verdict.reason,
            )
            for verdict in study.verdicts
            if include_timed or not verdict.is_timed
        ],
    )


def _round_floats(values: list[Any]) -> list[Any]:
    """Round the floats in `values` as runs.csv does."""
    return [float(format_score(value)) if isinstance(value, float) else value for value in values]


def render_summary_files(study: Study, *, timed: bool) -> dict[str, str]:
    """Render the tables and claims of `study` that depend on fit times if `timed`, or else the others."""
    files: dict[str, str] = {}
    for table in study.tables:
        if table.is_timed == timed:
            files |= render_table_files(table, study)
    if any(verdict.is_timed or not timed for verdict in study.verdicts):
        name = _TIMED_CLAIMS_FILE if timed else _CLAIMS_FILE
        files[name] = render_claims_markdown(study.title, study.verdicts, timed=timed)
    return files


def render_deterministic_files(study: Study) -> dict[str, str]:
    """Render the files that are identical on every rerun of `study`, by name."""
    record = build_results_record(study, include_timed=False)
    runs_csv = render_csv([record["run_columns"], *record["runs"]])
    record["runs"] = [_round_floats(row) for row in record["runs"]]
    for table in record["tables"]:
        table["columns"] = {heading: _round_floats(values) for heading, values in table["columns"].items()}
    files = {RUNS_FILE: runs_csv, RESULTS_FILE: encode_results(record), **render_summary_files(study, timed=False)}
    if selection_results := [result for result in study.results if result[0].is_for_selection]:
        metrics = [metric for metric in study.metrics if metric.name != "seconds"]
        files[SELECTION_RUNS_FILE] = render_csv(build_runs_sheet(selection_results, metrics))
    return files


def render_volatile_files(study: Study) -> dict[str, str]:
    """Render the machine-dependent timings, provenance, tables and claims of `study`, by name."""
    return {
        TIMINGS_FILE: render_csv(build_timings_sheet(study.reported_results)),
        PROVENANCE_FILE: json.dumps(study.provenance, indent=1, ensure_ascii=False) + "\n",
        **render_summary_files(study, timed=True),
    }


def render_local_results(study: Study, committed_results: str) -> str:
    """Render the unrounded results of `study`, which supersede the text `committed_results`."""
    return encode_results(build_results_record(study) | {"base_digest": compute_digest(committed_results.encode())})


def list_selected_combinations(study: Study) -> list[list[str]]:
    """Return the data set, algorithm and parameters of each combination that `select` chose in `study`."""
    selected = {
        (run.dataset.name, run.algorithm, run.params_text)
        for run, _ in (study.reported_results if study.selected else ())
        if study.selected.get((run.dataset.name, run.algorithm)) == run.combination
    }
    return [list(combination) for combination in sorted(selected)]


def list_result_paths(plan: Plan) -> list[str]:
    """Return the name of every file that this module may render for `plan`, before any run."""
    stems = [table.name for table in plan.list_tables()]
    if len(plan.config.algorithms) > 1 or plan.algorithms[0].entry.grid:
        stems += [f"{kind}-{metric}" for kind in ("ranks", "pairs") for metric in plan.metrics]
    tables = [encode_file_stem(stem) + suffix for stem in stems for suffix in TABLE_SUFFIXES]
    claims = [_CLAIMS_FILE, _TIMED_CLAIMS_FILE] if plan.config.claims else []
    runs = [RUNS_FILE, SELECTION_RUNS_FILE] if plan.selection_seeds else [RUNS_FILE]
    return [*runs, RESULTS_FILE, LOCAL_RESULTS_FILE, TIMINGS_FILE, PROVENANCE_FILE, *tables, *claims]
