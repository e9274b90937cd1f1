"""Readers are timed from a file to an array of features, against pandas told the file's exact dialect. kmx is
told nothing, and keeps every cell as typed for `-o`.
"""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from benchmarks.harness import Case, Comparison, compare_with_peers, generate_input, make_case
from kmx.readers import load_dataset

TITLE = "Reading files"


def _build_frame(X: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(X.round(6)).add_prefix("x")


def _write_csv(frame: pd.DataFrame, path: Path) -> None:
    pyarrow.csv.write_csv(pa.table(frame), path)


def _write_semicolons(frame: pd.DataFrame, path: Path) -> None:
    _write_csv(frame, path)
    path.write_bytes(path.read_bytes().translate(bytes.maketrans(b",.", b";,")).replace(b"\n", b"\r\n"))


def _write_with_text(frame: pd.DataFrame, path: Path) -> None:
    rows = np.arange(len(frame))
    _write_csv(frame.assign(name=[f"item {row}" for row in rows], label=np.array(["a", "b"])[rows % 2]), path)


# For each form: the file's name, its writer, and pandas' reader.
_FORMATS: dict[str, tuple[str, Callable, Callable]] = {
    "CSV": ("t.csv", _write_csv, pd.read_csv),
    "CSV with names and labels": ("t.csv", _write_with_text, pd.read_csv),
    "semicolons and decimal commas": ("t.csv", _write_semicolons, partial(pd.read_csv, sep=";", decimal=",")),
    "Parquet": ("t.parquet", pd.DataFrame.to_parquet, pd.read_parquet),
    "JSON Lines": (
        "t.jsonl",
        partial(pd.DataFrame.to_json, orient="records", lines=True),
        partial(pd.read_json, lines=True),
    ),
    "Stata": ("t.dta", partial(pd.DataFrame.to_stata, write_index=False), pd.read_stata),
    "xlsx": (
        "t.xlsx",
        partial(pd.DataFrame.to_excel, index=False),
        partial(pd.read_excel, engine="calamine"),
    ),
}


def _compare_table_readers(name: str, file_format: str, n_rows: int, n_columns: int) -> Comparison:
    file, write, read = _FORMATS[file_format]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, file)
        write(_build_frame(generate_input("blobs", n_rows, n_columns=n_columns)), path)
        peer = {"pandas": lambda: np.ascontiguousarray(read(path).select_dtypes("number"), float)}
        return compare_with_peers(name, lambda: load_dataset(path).X, peer, np.allclose)


def list_cases() -> Iterator[Case]:
    for n_rows in (1000, 2_000_000):
        yield make_case(f"read CSV, {n_rows:,} x 10", _compare_table_readers, "CSV", n_rows, 10)
    yield make_case("read CSV, 200 x 10,000", _compare_table_readers, "CSV", 200, 10_000)
    for file_format in list(_FORMATS)[1:]:
        n_rows = 10_000 if file_format == "xlsx" else 200_000
        yield make_case(f"read {file_format}, {n_rows:,} x 10", _compare_table_readers, file_format, n_rows, 10)
