"""Schema of the results file, format 1, which `kmx.load` reads. The records' keys are the stored keys.

`results.json` is committed, so it omits timings and rounds to the digits that are equal on every processor.
`results-local.json` has the same schema without those limits, and supersedes the `results.json` of its digest.
"""

import csv
import io
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from kmx.errors import KmxError
from kmx.persistence.manifest import compute_digest, validate_format_version

FORMAT_VERSION = 1
RESULTS_FILE = "results.json"
LOCAL_RESULTS_FILE = "results-local.json"
RUNS_FILE = "runs.csv"
TIMINGS_FILE = "timings.csv"
LEADING_RUN_COLUMNS = ["dataset", "algorithm", "params", "seed", "status", "converged"]

type CellValues = tuple[str, float | None, bool]
"""A table cell's text, its value, and whether it summarizes the data sets."""


class TableRecord(TypedDict):
    name: str
    index_name: str
    index: list[str]
    columns: dict[str, list[str | None] | list[int | float | None]]


class ClaimRecord(TypedDict):
    claim: str
    test: str
    verdict: str
    summary: str
    reason: str


class ResultsRecord(TypedDict):
    base_digest: NotRequired[str]
    """In the local file only: the digest of the `results.json` that was written with it."""
    run_columns: list[str]
    """LEADING_RUN_COLUMNS, the metrics, and `message`."""
    runs: list[list[Any]]
    selected: list[list[str]]
    """The data set, algorithm and parameters of each combination that `select` chose."""
    tables: list[TableRecord]
    claims: list[ClaimRecord]


def build_table_record(
    name: str, index_name: str, headings: Sequence[str], rows: Iterable[tuple[str, Sequence[CellValues]]]
) -> TableRecord:
    """Convert labeled `rows` to columns of values, without the summary rows and columns.

    A column holds the cells' text only if some cell has text and no value.
    """

    def is_summary(cells: Sequence[CellValues]) -> bool:
        return bool(cells) and all(summarizes for _, _, summarizes in cells)

    data_rows = [(label, cells) for label, cells in rows if not is_summary(cells)]
    record = TableRecord(name=name, index_name=index_name, index=[label for label, _ in data_rows], columns={})
    for column_index, heading in enumerate(headings):
        cells = [row[column_index] for _, row in data_rows]
        if is_summary(cells):
            continue
        if any(text and value is None for text, value, _ in cells):
            record["columns"][heading] = [text or None for text, _, _ in cells]
        else:
            record["columns"][heading] = [value for _, value, _ in cells]
    return record


def encode_results(record: ResultsRecord) -> str:
    """Serialize `record` as JSON with one run, table or claim per line, so that diffs are readable."""

    def encode_value(value: object) -> str:
        return to_json(value, fallback=lambda numpy_scalar: numpy_scalar.item()).decode()

    members = [f'"format": {FORMAT_VERSION}']
    for key, value in record.items():
        if isinstance(value, list) and value and key != "run_columns":
            members.append(f'"{key}": [\n{",\n".join(map(encode_value, value))}\n]')
        else:
            members.append(f'"{key}": {encode_value(value)}')
    return f"{{\n{',\n'.join(members)}\n}}\n"


def read_results(directory: Path) -> ResultsRecord:
    """Return the local results of `directory` if they are valid and current, or else the committed ones."""
    text = read_text(directory / RESULTS_FILE)
    with suppress(KmxError):
        local = _decode_results(read_text(directory / LOCAL_RESULTS_FILE), directory / LOCAL_RESULTS_FILE)
        if local.get("base_digest") == compute_digest(text.encode()):
            return local
    return _decode_results(text, directory / RESULTS_FILE)


def _decode_results(text: str, path: Path) -> ResultsRecord:
    with suppress(ValidationError):
        validate_format_version(text, FORMAT_VERSION, path)
        record = TypeAdapter(ResultsRecord).validate_json(text)
        if has_valid_shape(record):
            return record
    raise build_invalid_file_error(path)


def has_valid_shape(record: ResultsRecord) -> bool:
    """Check that the runs of `record` have the expected columns, and that its runs and tables are rectangular."""
    header = record["run_columns"]
    return (
        header[: len(LEADING_RUN_COLUMNS)] == LEADING_RUN_COLUMNS
        and all(len(row) == len(header) for row in record["runs"])
        and all(len(c) == len(table["index"]) for table in record["tables"] for c in table["columns"].values())
    )


def build_invalid_file_error(path: Path) -> KmxError:
    problem = "This file is missing or invalid; expected a result file as kmx wrote it."
    return KmxError(problem, "Restore it, or run the study again.", path=path)


def read_text(path: Path) -> str:
    """Return the text of `path` with normalized line endings, or an empty string if it is not a file."""
    return path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""


def parse_csv(text: str) -> list[list[str]]:
    """Return the non-empty rows of `text`."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    return [row for row in csv.reader(io.StringIO(text, newline="")) if row]


def read_timings(directory: Path) -> dict[tuple[str, ...], float]:
    """Return the fit times in the timings.csv of `directory`, keyed by the other cells of each row."""
    timings = {}
    for *key, text in parse_csv(read_text(directory / TIMINGS_FILE)):
        with suppress(ValueError):
            if math.isfinite(seconds := float(text)):
                timings[tuple(key)] = seconds
    return timings
