"""Cell text, truncation and column splitting shared by all table formats."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from kmx.report.records import Cell, Row, Table


def format_cell(cell: Cell) -> str:
    return f"{cell.text} ± {cell.std_text}" if cell.std_text else cell.text


def is_summary(cells: Sequence[Cell]) -> bool:
    """Return whether the row or column `cells` aggregates over data sets."""
    return bool(cells) and all(cell.is_summary for cell in cells)


def truncate_rows(table: Table, max_rows: int) -> list[Row]:
    """Return the first `max_rows` rows of `table` and all its summary rows."""
    return [row for i, row in enumerate(table.rows) if i < max_rows or is_summary(row[1])]


def flatten_headings(table: Table) -> list[str]:
    return [f"{group}: {heading}" if group else heading for group, heading in table.columns]


def group_columns(table: Table) -> list[tuple[str, list[int]]]:
    """Return the name and column indices of each consecutive column group in `table`."""
    runs = groupby(range(len(table.columns)), lambda j: table.columns[j][0])
    return [(group, list(columns)) for group, columns in runs]


def take_columns(table: Table, columns: list[int]) -> Table:
    rows = [(label, [cells[j] for j in columns]) for label, cells in table.rows]
    # A summary row can be empty in these columns: a count has no ranks.
    rows = [row for row in rows if not is_summary(row[1]) or any(cell.text for cell in row[1])]
    return replace(table, columns=[table.columns[j] for j in columns], rows=rows)


def split_into_panels(table: Table, get_width: Callable[[int], float], max_width: float) -> list[Table]:
    """Split `table` into single-group tables whose `get_width(column)` values sum to at most `max_width`."""
    parts = []
    for _, columns in group_columns(table):
        # Find the minimum number of evenly sized panels that fit.
        widths = {column: get_width(column) for column in columns}
        for n in range(min(len(columns), math.ceil(sum(widths.values()) / max_width)), len(columns) + 1):
            split = [part.tolist() for part in np.array_split(columns, n)]
            if all(len(part) == 1 or sum(map(widths.__getitem__, part)) <= max_width for part in split):
                break
        parts += split
    return [take_columns(table, part) for part in parts] or [table]
