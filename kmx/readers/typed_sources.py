"""Converting typed data to a `Table`: arrays, Arrow tables and DataFrames."""

from collections.abc import Container, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from kmx.errors import KmxError, suggest_name
from kmx.formatting.phrases import format_list, quote_text
from kmx.readers.arrow_arrays import Cells, convert_from_numpy, make_text_array
from kmx.readers.limits import validate_size
from kmx.readers.options import format_option
from kmx.readers.patterns import LABEL_NAMES
from kmx.readers.table import Column, DeclaredKind, MatrixColumn, Table, normalize_name

CORRUPT_FILE_REMEDY = "Check that the file is complete, or save it as CSV."
MAX_COLUMNS = 2_000_000
MAX_DENSIFIED_CELLS = 10_000_000
"""A larger sparse matrix stays sparse until its columns are selected."""
_FEATURE_NAMES = ("x", "fea", "data", "features", "feature", "embeddings")
_CLASS_NAMES = ("y", "gnd", *LABEL_NAMES, "classes", "targets", "truelabels", "truth", "gt", "ytrue")


@dataclass(frozen=True)
class UnreadableArray:
    """A variable of a .mat or .npz file that is not loaded."""

    description: str
    remedy: str


def convert_in_memory_data(data: Any) -> Table:
    """Convert `data`: a pandas DataFrame or Series, an Arrow table, a sparse matrix or an array-like."""
    if hasattr(data, "iloc"):
        return _convert_dataframe(data.to_frame() if data.ndim == 1 else data)
    if hasattr(data, "__arrow_c_stream__"):
        return convert_arrow_table(pa.table(data), "the table")
    try:
        array = data if hasattr(data, "toarray") else np.asarray(data)
    except ValueError as error:
        raise KmxError("The rows differ in length.", "Give a DataFrame, a rectangular array or a path.") from error
    return convert_array(array, "the array")


def _convert_dataframe(frame: Any) -> Table:
    has_index = frame.index.names != [None] or type(frame.index).__name__ != "RangeIndex"
    columns = _convert_sparse_dataframe(frame)
    fields: list[tuple[Any, Any, DeclaredKind]] = []
    if not columns:
        # pyarrow does not convert pandas' sparse arrays.
        fields = [
            (name, values.sparse.to_dense() if _is_sparse(values.dtype) else values, "")
            for name, values in frame.items()
        ]
    for level, name in enumerate(frame.index.names if has_index else ()):
        fields.append((name or "", frame.index.get_level_values(level), "a saved index"))
    for position, (name, values, declared) in enumerate(fields, len(columns) + 1):
        try:
            cells = pa.chunked_array(pa.array(values, from_pandas=True))
        except pa.ArrowException, OverflowError:
            pairs = zip(values, values.isna(), strict=True)
            cells = make_text_array([None if is_missing else str(value) for value, is_missing in pairs])
        columns.append(_build_arrow_column(str(name), position, cells, declared))
    return build_table("the table", columns, len(frame))


def _is_sparse(dtype: Any) -> bool:
    return hasattr(dtype, "fill_value")


def _convert_sparse_dataframe(frame: Any) -> list[Column]:
    """Return the columns of `frame` if it is large and all of them are sparse with implicit zeros, or else []."""
    if frame.size <= MAX_DENSIFIED_CELLS or not all(
        _is_sparse(dtype) and dtype.kind in "biuf" and dtype.fill_value == 0 for dtype in frame.dtypes
    ):
        return []
    columns = convert_array(frame.sparse.to_coo(), "the table").columns
    return [replace(column, heading=str(name)) for column, name in zip(columns, frame.columns, strict=True)]


def convert_arrow_table(table: pa.Table, source: str) -> Table:
    # Integer categoricals and saved indexes are recorded only in the pandas metadata.
    kinds: dict[str, DeclaredKind] = {}
    with suppress(ValueError, TypeError, KeyError):
        metadata = table.schema.pandas_metadata
        for column in metadata["columns"]:
            if column["field_name"] in metadata["index_columns"]:
                kinds[column["field_name"]] = "a saved index"
            elif column["pandas_type"] == "categorical":
                kinds[column["field_name"]] = "categories"
    fields = enumerate(zip(table.column_names, table.columns, strict=True), 1)
    columns = [_build_arrow_column(name, position, cells, kinds.get(name, "")) for position, (name, cells) in fields]
    return build_table(source, columns, table.num_rows)


def _build_arrow_column(name: str, position: int, cells: Cells, declared: DeclaredKind) -> Column:
    is_dictionary = pa.types.is_dictionary(cells.type)
    return Column(name, position, cells, declared=declared or ("categories" if is_dictionary else ""))


def convert_array(array: Any, source: str, name: str = "") -> Table:
    """Convert the NumPy or SciPy `array`. With a `name`, its columns are called name[1], name[2] and so on."""
    if hasattr(array, "toarray"):
        cell_count = array.shape[0] * array.shape[-1]
        if cell_count > MAX_DENSIFIED_CELLS and max(array.shape) <= MAX_COLUMNS and array.dtype.kind in "biuf":
            return _convert_sparse_matrix(array, source, name)
        validate_size(8 * cell_count, source)
        # Converting first avoids a second dense copy.
        is_exact = array.dtype.kind in "biu" and not (array.nnz and abs(array.astype(float)).max() > 2**53)
        array = (array.astype(float) if is_exact else array).toarray("C")
    if array.dtype.names and array.ndim == 1:
        columns = [Column(field, j, _convert_to_cells(array[field])) for j, field in enumerate(array.dtype.names, 1)]
        return build_table(source, columns, len(array))
    if array.ndim not in (1, 2) or not array.size:
        problem = f"Expected a non-empty 1-D or 2-D array; got shape {array.shape}."
        raise KmxError(problem, "Save one with rows and columns.", source)
    matrix = array.reshape(len(array), -1)
    if (width := matrix.shape[1]) > MAX_COLUMNS:
        problem = f"The array has {width:,} columns; expected at most {MAX_COLUMNS:,}."
        raise KmxError(problem, "Check that each item is one row, or keep fewer columns.", source)
    # Integers that float64 would round stay integers, so that the output file keeps their digits.
    has_large_integers = matrix.dtype.kind in "iu" and np.abs(matrix).max() > 2**53
    if is_numeric := matrix.dtype.kind in "biuf" and not has_large_integers:
        matrix = matrix.astype(np.float32 if matrix.dtype == np.float32 else float, copy=False)
    contents = (MatrixColumn(matrix, j) if is_numeric else _convert_to_cells(matrix[:, j]) for j in range(width))
    columns = [Column(name and f"{name}[{j}]", j, content) for j, content in enumerate(contents, 1)]
    return build_table(source, columns, len(matrix))


def _convert_sparse_matrix(array: Any, source: str, name: str) -> Table:
    from scipy.sparse import csc_array

    matrix = csc_array(array, dtype=np.float32 if array.dtype == np.float32 else float, copy=True)
    matrix.sum_duplicates()
    columns = [Column(name and f"{name}[{j + 1}]", j + 1, MatrixColumn(matrix, j)) for j in range(matrix.shape[1])]
    return build_table(source, columns, matrix.shape[0])


def validate_sparse_matrix(matrix: Any) -> Any:
    """Return `matrix`, or raise ValueError if its indices are corrupt; SciPy does not check them on loading."""
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)
    return matrix


def convert_named_arrays(variables: Mapping[str, Any], source: str, key: str | int | None) -> Table:
    """Convert the matrix that `key` selects from `variables`, appending each vector with one value per row."""
    unreadable = {name: array for name, array in variables.items() if isinstance(array, UnreadableArray)}
    arrays = {name: array for name, array in variables.items() if np.prod(np.shape(array)) > 1}
    dense = {name: array for name, array in arrays.items() if isinstance(array, np.ndarray)}
    vectors = {name: np.ravel(array) for name, array in dense.items() if array.size in array.shape}
    matrix_name = _select_matrix([*arrays, *unreadable], vectors, unreadable, source, key)
    if skipped := unreadable.get(matrix_name):
        raise KmxError(f"{quote_text(matrix_name)} is {skipped.description}.", skipped.remedy, source)
    matrix = vectors.pop(matrix_name, arrays[matrix_name])
    label_names = [name for name in vectors if _get_base_name(name) in _CLASS_NAMES]
    notes = [f"Skipped {quote_text(name)}, {array.description}." for name, array in unreadable.items()]
    if key is None and len(arrays) > len(vectors) + 1:
        notes.append(f"Read {quote_text(matrix_name)}; for another array, use {format_option('sheet', 'NAME')}.")
    label_lengths = {len(vectors[name]) for name in label_names}
    if matrix.shape[0] not in label_lengths and matrix.shape[-1] in label_lengths:
        matrix = matrix.T
        notes.append(f"Transposed {quote_text(matrix_name)}, since it has one column per label.")
    table = convert_array(matrix, source, matrix_name)
    aligned = [name for name in vectors if len(vectors[name]) == table.n_rows]
    # A single vector is the label regardless of its name, unless its values are continuous.
    label = next((name for name in label_names if name in aligned), aligned[0] if len(aligned) == 1 else None)
    columns = [
        Column(name, j, _convert_to_cells(vectors[name]), declared="the classes" if name == label else "not a feature")
        for j, name in enumerate(aligned, len(table.columns) + 1)
    ]
    return replace(table, columns=table.columns + columns, notes=notes)


def _get_base_name(name: str) -> str:
    """Normalize `name` without its struct and its cell index, so that set.X{2} becomes x."""
    return normalize_name(name.rpartition(".")[2].partition("{")[0])


def _select_matrix(
    names: list[str], vectors: Container[str], unreadable: Container[str], source: str, key: str | int | None
) -> str:
    if key is not None:
        matches = (
            [key] if key in names else [name for name in names if normalize_name(name) == normalize_name(str(key))]
        )
        if not matches:
            raise KmxError(f"There is no array {quote_text(str(key))}.", suggest_name(key, names), source)
        return str(matches[0])
    matrices = [name for name in names if name not in vectors] or names
    # An unreadable array may hold the features, so it takes precedence over a vector, which may hold the labels.
    readable = [name for name in matrices if name not in unreadable]
    candidates = [name for name in matrices if _get_base_name(name) in _FEATURE_NAMES] or readable or matrices[:1]
    if not candidates:
        raise KmxError("There is no numeric array.", "Save the rows as one matrix, outside any cell array.", source)
    if len(candidates) > 1:
        problem = f"There are several arrays: {format_list([quote_text(name) for name in candidates])}."
        raise KmxError(problem, f"Select one, as in {format_option('sheet', candidates[0])}.", source)
    return candidates[0]


def _convert_to_cells(values: np.ndarray) -> Cells:
    if values.ndim == 1 and values.dtype.kind in "biuf":
        return convert_from_numpy(values.astype({"f": np.float64, "u": np.uint64}.get(values.dtype.kind, np.int64)))
    return make_text_array([value.decode("latin-1") if isinstance(value, bytes) else str(value) for value in values])


def build_table(source: str, columns: list[Column], n_rows: int) -> Table:
    if not columns or not n_rows:
        raise KmxError("There are no rows.", CORRUPT_FILE_REMEDY, source)
    return Table(source, columns, np.arange(1, n_rows + 1))
