"""Migration of the output directories of kmx 0.1.0 and 0.2.0, which have no results file.

Every file name, heading and phrase here is frozen as those releases wrote it. Import none of them from `report/`.
"""

import csv
import html
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from kmx.persistence.manifest import Manifest, compute_digest
from kmx.persistence.results import (
    CellValues,
    ClaimRecord,
    ResultsRecord,
    TableRecord,
    build_invalid_file_error,
    build_table_record,
    has_valid_shape,
    parse_csv,
    read_text,
    read_timings,
)

_SUMMARY_LABELS = ("Mean", "Average rank", "Win/tie/loss", "Holm p")
_CLAIM = re.compile(r"^## (\d+)\. (.*)\n\nTest: (.*)\n\nVerdict: \*\*(\w+)\*\*: (.*)\.$", re.MULTILINE)
_SELECTION_NOTE = re.compile(r"^- (.*) shows, on each data set, the grid cell .* Chosen: (.*)\.$", re.MULTILINE)
# The apostrophe before a cell that a spreadsheet would run as a formula. Numbers never got one.
_FORMULA_ESCAPE = re.compile(r"^'(?=\s*[=+\-@]|[\t\r])(?!\s*[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?\s*$)")


def migrate_results(directory: Path, manifest: Manifest) -> ResultsRecord:
    """Build the results record of a `directory` that 0.1.0 or 0.2.0 wrote, without modifying it."""
    record = _read_unrounded_cache(directory) or _parse_result_files(directory, manifest)
    selected = manifest.selected_combinations
    record["selected"] = _parse_selection_notes(directory, manifest, record["runs"]) if selected is None else selected
    return record


def _read_unrounded_cache(directory: Path) -> ResultsRecord | None:
    """Read the private cache of 0.2.0 in `directory`. Return None if it is missing, invalid or stale."""
    digests = [compute_digest(read_text(directory / name).encode()) for name in ("manifest.json", "timings.csv")]
    with suppress(OSError, ValueError, LookupError, TypeError):
        cache = json.loads((directory / ".kmx/results.json").read_bytes())
        if cache["edition"] == ["0.2.0", *digests]:
            header, *runs = cache["runs"]
            tables = [_convert_cached_table(table) for table in cache["tables"]]
            claims = [
                ClaimRecord(
                    claim=v["claim"], test=v["test"], verdict=v["finding"], summary=v["summary"], reason=v["reason"]
                )
                for v in cache["verdicts"]
            ]
            return ResultsRecord(run_columns=header, runs=runs, selected=[], tables=tables, claims=claims)
    return None


def _convert_cached_table(table: dict[str, Any]) -> TableRecord:
    headings = [f"{group}: {heading}" if group else heading for group, heading in table["columns"]]
    rows = [(label, [(c["text"], c["value"], c["summary"]) for c in cells]) for label, cells in table["rows"]]
    return build_table_record(table["name"], table["row_header"], headings, rows)


def _parse_result_files(directory: Path, manifest: Manifest) -> ResultsRecord:
    """Parse the CSV and Markdown files that `manifest` lists, whose numbers are rounded."""
    name = "runs.csv"
    try:
        record = _parse_runs(directory)
        for name in manifest.file_names:
            if name.endswith(".csv") and name not in ("runs.csv", "timings.csv") and (directory / name).is_file():
                record["tables"].append(_parse_table(directory / name))
    except ValueError, LookupError, OSError, csv.Error:
        raise build_invalid_file_error(directory / name) from None
    texts = [read_text(directory / name) for name in ("claims.md", "claims-timed.md") if name in manifest.file_names]
    for _, *fields in sorted(_CLAIM.findall("\n".join(texts)), key=lambda match: int(match[0])):
        claim, test, verdict, summary = map(_unescape_markdown, fields)
        record["claims"].append(ClaimRecord(claim=claim, test=test, verdict=verdict, summary=summary, reason=""))
    return record


def _unescape_cell(text: str) -> str:
    return _FORMULA_ESCAPE.sub("", text)


def _unescape_markdown(text: str) -> str:
    return html.unescape(re.sub(r"\\(.)", r"\1", text))


def _parse_runs(directory: Path) -> ResultsRecord:
    """Parse the runs.csv of `directory`, and add a `seconds` column if it has timings."""
    header, *rows = parse_csv(read_text(directory / "runs.csv"))
    timings, runs = read_timings(directory), []
    for row in rows:
        dataset, algorithm, params, seed, status, converged, *cells, message = map(_unescape_cell, row)
        scores = [float(cell) if cell else None for cell in cells] + ([timings.get(tuple(row[:4]))] if timings else [])
        has_converged = {"True": True, "False": False}.get(converged)
        runs.append([dataset, algorithm, params, int(seed), status, has_converged, *scores, message])
    header = [*map(_unescape_cell, header[:-1]), *(["seconds"] if timings else []), header[-1]]
    record = ResultsRecord(run_columns=header, runs=runs, selected=[], tables=[], claims=[])
    if not has_valid_shape(record):
        raise build_invalid_file_error(directory / "runs.csv")
    return record


def _parse_table(path: Path) -> TableRecord:
    header, *rows = [[*map(_unescape_cell, row)] for row in parse_csv(read_text(path))]
    annotations = {f"{heading} ({kind})" for heading in header for kind in ("sd", "notes")} | {"Noise rule"}
    indices = [index for index, heading in enumerate(header) if index and heading not in annotations]
    # Summaries follow the data sets, along whichever axis holds those.
    has_summary_columns = header[0] == "Algorithm" and not path.name.startswith("ranks-")

    def parse_cell(row: list[str], index: int) -> CellValues:
        is_summary = (header[0] == "Data set" and row[0] in _SUMMARY_LABELS) or (
            has_summary_columns and header[index].rpartition(": ")[2] in _SUMMARY_LABELS
        )
        try:
            return row[index], float(row[index]), is_summary
        except ValueError:
            return row[index], None, is_summary

    cells = [(row[0], [parse_cell(row, index) for index in indices]) for row in rows]
    return build_table_record(unquote(path.stem), header[0], [header[index] for index in indices], cells)


def _parse_selection_notes(directory: Path, manifest: Manifest, runs: list[list[Any]]) -> list[list[str]]:
    """Find the combinations among `runs` that `select` chose, which 0.1.0 recorded only in its tables' notes."""
    texts = (_unescape_markdown(read_text(directory / name)) for name in manifest.file_names if name.endswith(".md"))
    notes = dict(match for text in texts for match in _SELECTION_NOTE.findall(text))
    selected = []
    for dataset, algorithm, params in dict.fromkeys(tuple(row[:3]) for row in runs):
        if choice := re.search(f"(?:^|; ){re.escape(dataset)}: ([^;]*)", notes.get(algorithm, "")):
            settings = {
                f"{key}={value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
                for key, value in json.loads(params).items()
            }
            if settings >= set(re.split(r", (?=\w+=)", choice[1])):
                selected.append([dataset, algorithm, params])
    return selected
