"""Files that contain only labels, one for each row of another file."""

from pathlib import Path

import numpy as np

from kmx.errors import KmxError
from kmx.formatting.phrases import format_count
from kmx.readers.arrow_arrays import convert_from_numpy, make_text_array
from kmx.readers.dialect import NO_DELIMITER, WHITESPACE
from kmx.readers.file_parsing import read_cells
from kmx.readers.layout import build_table_from_all_rows
from kmx.readers.number_parsing import parse_column
from kmx.readers.options import FileOptions
from kmx.readers.patterns import LABEL_NAMES
from kmx.readers.sparse_matrices import densify_columns
from kmx.readers.table import Column, Grid, Table, normalize_name


def read_label_column(path: Path, n_rows: int) -> Column:
    """Read the labels at `path`. `n_rows` determines whether they have a header or are all on one line."""
    table = _read_headerless_table(path)
    columns = [column for column in table.columns if column.declared != "a saved index"] or table.columns
    if table.n_rows == 1 and len(columns) == n_rows > 1:
        return Column(table.source, 1, make_text_array([column.get_cell(0) for column in columns]))
    has_header = table.n_rows == n_rows + 1 and not table.has_header and table.columns[0].is_text
    if table.n_rows != n_rows + has_header:
        problem = f"The label file has {format_count(table.n_rows, 'row')}, but the data has {n_rows:,}."
        raise KmxError(problem, "Give one label for each row, with ? for no class.", table.source)
    names = [normalize_name(column.get_cell(0) if has_header else column.heading) for column in columns]
    columns = [Column(table.source, 1, column.cells[int(has_header) :], declared=column.declared) for column in columns]
    for column, name in zip(columns, names, strict=True):
        if name in LABEL_NAMES or column.declared == "the classes" or len(columns) == 1:
            return column
    one_hot = np.column_stack([parse_column(column).values for column in columns])
    if np.isin(one_hot, (0, 1)).all() and (one_hot.sum(axis=1) == 1).all():
        return Column(table.source, 1, convert_from_numpy(one_hot.argmax(axis=1)))
    if len(columns) == 2 and len(columns[0].text.unique()) == n_rows:
        return columns[1]
    problem = f"The label file has {len(columns):,} columns; expected one column of labels."
    raise KmxError(problem, "Keep only that column, or name it 'label'.", table.source)


def _read_headerless_table(path: Path, delimiter: str | None = None) -> Table:
    cells = read_cells(path, FileOptions(delimiter=delimiter))
    table = build_table_from_all_rows(cells, []) if isinstance(cells, Grid) else densify_columns(cells)
    # The space in a class name such as Iris setosa is not a delimiter.
    if table.delimiter == WHITESPACE and table.n_rows > 1 and parse_column(table.columns[0]).kind != "numbers":
        return _read_headerless_table(path, NO_DELIMITER)
    return table
