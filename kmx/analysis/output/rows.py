"""Writing the input rows, with their original text, and their cluster labels."""

import gzip
import re
import sys
from collections.abc import Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmx.analysis.output import workbook
from kmx.errors import KmxError
from kmx.formatting.escaping import FORMULA_START_PATTERN, INNER_FORMULA_PATTERN, NUMBER_PATTERN, escape_formula
from kmx.readers import patterns
from kmx.readers.arrow_arrays import (
    TEXT_TYPE,
    Cells,
    Mask,
    cast_to_text,
    concatenate_bytes,
    convert_from_numpy,
    make_text_array,
    make_text_scalar,
    match_cells,
    take_rows,
)
from kmx.readers.file_parsing import STANDARD_INPUT
from kmx.readers.identifiers import IDENTIFIER_REASONS
from kmx.readers.loaded_file import LoadedFile
from kmx.readers.missing_values import match_missing_cells
from kmx.readers.table import Column, Table, normalize_name
from kmx.records import Floats, Ints
from kmx.report.records import Sheet
from kmx.system.atomic import replace_atomically

_BLOCK_CELLS = 1_000_000
_UNSUPPORTED_SUFFIXES = re.compile(r"\.(xls[mb]?|ods|np[yz]|mat|arff|json|zip|pdf|png)")
_NON_FORMULA_PATTERN = rf"{NUMBER_PATTERN}|\s*(?:{patterns.NUMBER}|{patterns.QUANTITY}|{patterns.MISSING}|[+=@])\s*"


def validate_format(path: Path, table: Table, overwrite: bool = False) -> None:
    """Reject a `path` whose format cannot hold `table`, or, unless `overwrite`, a workbook with foreign sheets."""
    suffix = path.suffix.lower()
    if _UNSUPPORTED_SUFFIXES.fullmatch(suffix):
        raise KmxError(f"-o must end in .csv, .tsv, .csv.gz, .xlsx or .parquet; got '{suffix}'.", path=path)
    if suffix == ".xlsx":
        workbook.validate_size(path, table)
        if not overwrite:
            workbook.validate_ownership(path)


def get_cluster_heading(table: Table) -> str:
    """Return `cluster`, with a numeric suffix if `table` already has such a column."""
    used_names = {column.key for column in table.columns}
    names = ("cluster" if n == 1 else f"cluster_{n}" for n in count(1))
    return next(name for name in names if normalize_name(name) not in used_names)


def write_rows(
    path: Path,
    file: LoadedFile,
    labels: Ints,
    details: Mapping[str, Any] | None = None,
    sheets: Mapping[str, Sheet] | None = None,
) -> None:
    """Write every row of `file` with `labels`, in the format of the suffix of `path`. Dropped rows get no label.

    Each entry of `details` has one value per label, and becomes a column such as
    `cluster_confidence`. `sheets` follow the rows in a workbook.
    """
    table, heading = file.table, get_cluster_heading(file.table)
    added = {heading: labels} | {f"{heading}_{name}": values for name, values in (details or {}).items()}
    columns = [*table.columns]
    for name, values in added.items():
        columns.append(Column(name, len(columns) + 1, _expand_column(np.asarray(values), file.row_mask)))
    headings = [column.heading if table.has_header else column.name for column in columns]
    suffixes = [suffix.lower() for suffix in path.suffixes]
    is_tab_separated = bool({".tsv", ".tab"} & set(suffixes[-2:]))
    # Decimal commas are preserved, so the semicolon delimiter must be too.
    delimiter = "\t" if is_tab_separated else ";" if table.delimiter == ";" else ","
    if str(path) == STANDARD_INPUT:
        sys.stdout.buffer.writelines(_iterate_delimited_blocks(headings, columns, delimiter))
        sys.stdout.buffer.flush()
        return
    with replace_atomically(path) as temporary_path:
        if suffixes[-1:] == [".xlsx"]:
            units = dict(zip(file.roles.features, file.units, strict=False))
            temporary_path.write_bytes(
                workbook.render_workbook(headings, columns, _parse_numeric_columns(file), units, sheets or {})
            )
        elif suffixes[-1:] == [".parquet"]:
            _write_parquet(temporary_path, columns, _parse_numeric_columns(file))
        else:
            with temporary_path.open("wb") as raw_stream:
                stream = gzip.GzipFile("", "wb", 6, raw_stream, mtime=0) if suffixes[-1:] == [".gz"] else raw_stream
                with stream:
                    if table.needs_bom:
                        stream.write("\ufeff".encode())
                    stream.writelines(_iterate_delimited_blocks(headings, columns, delimiter))


def _expand_column(values: np.ndarray, row_mask: Mask) -> Cells:
    """Return a column with `values` in the rows of `row_mask`, and null in the others."""
    cells = convert_from_numpy(values) if values.dtype.kind in "biuf" else make_text_array(values.tolist())
    if row_mask.all():
        return cells
    indices = convert_from_numpy(np.maximum(np.cumsum(row_mask) - 1, 0))
    return pc.if_else(convert_from_numpy(row_mask), cells.take(indices), pa.nulls(len(row_mask), cells.type))


def _parse_numeric_columns(file: LoadedFile) -> dict[Column, Floats]:
    """Parse the text columns of `file` that are numeric. Identifiers, zero-padded codes and long integers stay text."""
    reasons, features = file.roles.excluded, file.roles.features
    categorical = {features[j] for j in file.dataset.categories}
    columns = [
        column
        for column in file.table.columns
        if column.is_text and not column.declared and column not in categorical
        if reasons.get(column) not in (*IDENTIFIER_REASONS, "dates")
        if not match_cells(column.text, r"\s*(?:0[0-9]+|-?[0-9]{16,})\s*").any()
    ]
    return file.parse_numeric_columns(columns)


def _iterate_delimited_blocks(headings: list[str], columns: list[Column], delimiter: str) -> Iterator[bytes]:
    yield (delimiter.join(_escape_fields(make_text_array(headings), delimiter).to_pylist()) + "\n").encode()
    block_rows = max(1000, _BLOCK_CELLS // len(columns))
    separator, line_end, empty = make_text_scalar(delimiter), make_text_scalar("\n"), make_text_scalar("")
    for start in range(0, len(columns[0].cells), block_rows):
        fields = [_escape_fields(cast_to_text(column.cells.slice(start, block_rows)), delimiter) for column in columns]
        fields[-1] = pc.binary_join_element_wise(fields[-1], empty, line_end)
        yield concatenate_bytes(pc.binary_join_element_wise(*fields, separator))


def _escape_fields(text: Cells, delimiter: str) -> Cells:
    """Return `text` with spreadsheet formulas escaped, and quoted where `delimiter`, quotes or newlines require it."""
    content = concatenate_bytes(text)
    # Fast path: raw_stream numbers, with a minus sign only at the start or in an exponent, need no escaping.
    if not content.translate(None, b"0123456789.,eE-".replace(delimiter.encode(), b"")):
        n_signs = content.count(b"-") - content.count(b"e-")
        if not n_signs or n_signs == pc.sum(pc.starts_with(text, "-")).as_py():
            return text
    is_formula = match_cells(text, f"(?s)(?:{FORMULA_START_PATTERN}|.*[,;\\t\\r\\n]{INNER_FORMULA_PATTERN}).*")
    if is_formula.any():
        is_formula &= ~match_cells(text, _NON_FORMULA_PATTERN)
        escaped = [escape_formula(cell, delimiter) for cell in take_rows(text, np.flatnonzero(is_formula)).to_pylist()]
        text = pc.replace_with_mask(text, convert_from_numpy(is_formula).chunk(0), make_text_array(escaped).chunk(0))
    needs_quotes = pc.match_substring_regex(text, f'["\r\n{delimiter}]')
    if not pc.any(needs_quotes).as_py():
        return text
    quote = make_text_scalar('"')
    quoted_text = pc.binary_join_element_wise(quote, pc.replace_substring(text, '"', '""'), quote, make_text_scalar(""))
    return pc.if_else(needs_quotes, quoted_text, text)


def _write_parquet(path: Path, columns: list[Column], numbers: dict[Column, Floats]) -> None:
    import pyarrow.parquet

    arrays: dict[str, Cells] = {}
    used_names = {column.name for column in columns}
    for column in columns:
        name, cells = column.name, column.cells
        # Other programs cannot open a file in which two columns share a name.
        if name in arrays:
            name = next(other for n in count(column.position) if (other := f"{name}_{n}") not in used_names)
            used_names.add(name)
        # A column with a non-numeric cell stays text, so that the cell is preserved.
        if column in numbers and match_missing_cells(column, np.flatnonzero(np.isnan(values := numbers[column]))).all():
            cells = pc.if_else(
                convert_from_numpy(np.isnan(values)), pa.nulls(len(values), pa.float64()), convert_from_numpy(values)
            )
        elif column.declared == "categories" and cells.type == TEXT_TYPE:
            cells = cells.dictionary_encode()
        arrays[name] = cells
    with path.open("wb") as file:
        pyarrow.parquet.write_table(pa.Table.from_arrays(list(arrays.values()), list(arrays)), file)
