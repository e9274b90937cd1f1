"""Comparing recomputed result files with those in an output directory, cell by cell."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from itertools import zip_longest
from pathlib import Path
from typing import Any

from kmx.persistence.manifest import LOCAL_MANIFEST_FILE, read_manifest
from kmx.persistence.results import (
    LOCAL_RESULTS_FILE,
    RESULTS_FILE,
    RUNS_FILE,
    TIMINGS_FILE,
    parse_csv,
    read_text,
    read_timings,
)
from kmx.plan import Plan
from kmx.records import Outcome
from kmx.report.assemble import make_study
from kmx.report.summary import Summary
from kmx.study import contents

_RELATIVE_TOLERANCE = 1e-9
_MIN_TOLERANCE, _MAX_TOLERANCE = 1e-12, 1e-4
TOLERANCE_NOTICE = (
    f"Scores in {RUNS_FILE} and {RESULTS_FILE} have a relative tolerance of {_RELATIVE_TOLERANCE:g}, limited to "
    f"between {_MIN_TOLERANCE:g} and {_MAX_TOLERANCE:g} absolute; tables and claims must match as printed."
)
_RUN_KEY_COLUMN_COUNT = 4


def check_directory(plan: Plan, outcomes: list[Outcome], directory: Path) -> tuple[list[str], int]:
    """Return the differences between `outcomes` and the files in `directory`, and the number of files compared.

    Fit times are not reproducible, so tables that show `seconds` are rebuilt from the directory's own timings.
    """
    timings, manifest = read_timings(directory), read_manifest(directory)
    runs = Summary(plan, outcomes).runs if plan.variant_runs else plan.runs
    keys = [contents.format_run_key(run.dataset.name, run.algorithm, run.params_text, run.seed) for run in runs]
    study = make_study(plan, [contents.replace_seconds(o, timings.get(k)) for o, k in zip(outcomes, keys, strict=True)])
    files, timed_files = contents.render_deterministic_files(study), contents.render_summary_files(study, timed=True)
    if manifest and RESULTS_FILE not in manifest.file_names:
        # 0.1.0 and 0.2.0 did not write this file.
        del files[RESULTS_FILE]
    has_timings = (directory / TIMINGS_FILE).is_file()
    if has_timings:
        files |= timed_files
    differences = [line for name, text in files.items() for line in _compare_file(directory / name, text)]
    expected_names = {*files, *timed_files, TIMINGS_FILE, LOCAL_RESULTS_FILE, contents.PROVENANCE_FILE}
    extra_names = _find_result_files(directory, manifest.file_names if manifest else []) - expected_names
    differences += [f"{name}: the file is extra" for name in sorted(extra_names)]
    # These files are not committed, so a fresh clone has none of them.
    if timed_files and not has_timings and any((directory / n).exists() for n in (*timed_files, LOCAL_MANIFEST_FILE)):
        unchecked = ", ".join(timed_files)
        differences.append(f"{TIMINGS_FILE}: the file is missing, and {unchecked} cannot be checked without it")
    return differences, len(files)


def _find_result_files(directory: Path, listed_names: Iterable[str]) -> set[str]:
    """Return those of `listed_names` that exist in `directory`, and any unlisted table that has all its formats."""
    names = {name for name in listed_names if (directory / name).exists()}
    for path in directory.glob("*.tex"):
        table_names = [path.stem + suffix for suffix in contents.TABLE_SUFFIXES]
        if all((directory / name).exists() for name in table_names):
            names.update(table_names)
    return names


def _compare_file(path: Path, expected: str) -> Iterator[str]:
    """Yield a line for each cell or row of `path` that differs from the text `expected`, is missing or is extra."""
    if not path.is_file():
        yield f"{path.name}: the file is missing"
    elif (actual := read_text(path)) != expected:
        compare = {".csv": _compare_csv, ".json": _compare_json}.get(path.suffix, _compare_markup)
        yield from compare(path.name, actual, expected)


def _is_close(actual: str | float, expected: str | float) -> bool:
    try:
        difference, magnitude = abs(float(actual) - float(expected)), abs(float(expected))
    except ValueError:
        return False
    return difference <= min(max(_RELATIVE_TOLERANCE * magnitude, _MIN_TOLERANCE), _MAX_TOLERANCE)


def _compare_json(name: str, actual_text: str, expected_text: str) -> Iterator[str]:
    try:
        yield from _compare_values(f"{name}: ", json.loads(actual_text), json.loads(expected_text))
    except json.JSONDecodeError as error:
        yield f"{name}:{error.lineno}: the file is not valid JSON"


def _compare_values(location: str, actual: Any, expected: Any) -> Iterator[str]:
    """Yield a line, prefixed by `location`, for each difference between the JSON values `actual` and `expected`."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        for key in expected | actual:
            if key in actual and key in expected:
                yield from _compare_values(f"{location}[{key}]", actual[key], expected[key])
            else:
                yield f"{location}[{key}] is {'extra' if key in actual else 'missing'}"
    elif isinstance(actual, list) and isinstance(expected, list):
        if len(actual) != len(expected):
            yield f"{location}: the file has {len(actual)} items, recomputed {len(expected)}"
        else:
            for index, pair in enumerate(zip(actual, expected, strict=True)):
                yield from _compare_values(f"{location}[{index}]", *pair)
    elif repr(actual) != repr(expected) and not (
        type(actual) is type(expected) is float and _is_close(actual, expected)
    ):
        yield f"{location}: the file has {actual!r}, recomputed {expected!r}"


def _index_rows(text: str, key_column_count: int) -> tuple[list[str], dict[str, list[str]]]:
    """Return the header of the CSV `text`, and its rows keyed by their first `key_column_count` cells."""
    header, *rows = parse_csv(text) or [[]]
    rows_by_key = {}
    key_counts: Counter[str] = Counter()
    for row in rows:
        key = ", ".join(f"{column} {value}" for column, value in zip(header[:key_column_count], row, strict=False))
        key_counts[key] += 1
        rows_by_key[key if key_counts[key] == 1 else f"{key} (copy {key_counts[key]})"] = row
    return header, rows_by_key


def _compare_csv(name: str, actual_text: str, expected_text: str) -> Iterator[str]:
    is_runs_file = name in (RUNS_FILE, contents.SELECTION_RUNS_FILE)
    key_column_count = _RUN_KEY_COLUMN_COUNT if is_runs_file else 1
    actual_header, actual = _index_rows(actual_text, key_column_count)
    header, expected = _index_rows(expected_text, key_column_count)
    yield from (f"{name}: column {column} is missing" for column in header if column not in actual_header)
    yield from (f"{name}: column {column} is extra" for column in actual_header if column not in header)
    for key, row in expected.items():
        if key not in actual:
            yield f"{name}: row [{key}] is missing"
            continue
        if len(actual[key]) > len(actual_header):
            yield f"{name}: row [{key}] has extra cells {actual[key][len(actual_header) :]}"
        actual_cells = dict(zip_longest(actual_header, actual[key]))
        for column, value in dict(zip(header, row, strict=True)).items():
            actual_value = actual_cells.get(column, value)
            if actual_value is None:
                yield f"{name}: row [{key}], column {column} is missing"
            elif actual_value != value and not (is_runs_file and _is_close(actual_value, value)):
                yield f"{name}: row [{key}], column {column}: the file has {actual_value!r}, recomputed {value!r}"
    yield from (f"{name}: row [{key}] is extra" for key in actual if key not in expected)


def _compare_markup(name: str, actual_text: str, expected_text: str) -> Iterator[str]:
    """Diff the Markdown or LaTeX file `name` by line, and by cell within the rows of a table."""
    separator = r"(?<!\\)\|" if name.endswith(".md") else r"(?<!\\)&|\\\\$"
    header_rule = "| :--" if name.endswith(".md") else r"\midrule"
    actual, expected = actual_text.splitlines(), expected_text.splitlines()

    def split_cells(line: str) -> list[str]:
        texts = (cell.strip() for cell in re.split(separator, line.removeprefix("|")))
        return [re.sub(r"^\\multicolumn\{1\}\{\w\}\{(.*)\}$", r"\1", text) for text in texts]

    def compare_lines(i: int, j: int) -> Iterator[str]:
        old, new = split_cells(actual[i]), split_cells(expected[j])
        header = next(
            (split_cells(expected[k - 1]) for k in range(j, 0, -1) if expected[k].startswith(header_rule)), []
        )
        if len(old) == len(new) == len(header) > 1 and old != new:
            for column, before, after in zip(header, old, new, strict=True):
                if before != after:
                    yield f"row [{new[0]}], column {column}: the file has '{before}', recomputed '{after}'"
        else:
            yield f"the file has '{actual[i]}', recomputed '{expected[j]}'"

    for tag, i1, i2, j1, j2 in SequenceMatcher(None, actual, expected).get_opcodes():
        for i, j in zip_longest(range(i1, i2), range(j1, j2)) if tag != "equal" else ():
            if i is None:
                yield f"{name}:{i2 + 1}: the line '{expected[j]}' is missing"
            elif j is None:
                yield f"{name}:{i + 1}: the line '{actual[i]}' is extra"
            elif actual[i] != expected[j]:
                yield from (f"{name}:{i + 1}: {change}" for change in compare_lines(i, j))
