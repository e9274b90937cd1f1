"""AnnData's .h5ad: a matrix of observations by variables, with annotations of both."""

import io
from dataclasses import replace
from typing import Any

from kmx.column_types import NUMERIC
from kmx.errors import KmxError, suggest_name
from kmx.formatting.phrases import format_list, quote_text
from kmx.readers.isolated_parsing import parse_in_subprocess
from kmx.readers.limits import validate_hdf5_nodes
from kmx.readers.options import format_option
from kmx.readers.patterns import LABEL_NAMES
from kmx.readers.table import Column, Table, normalize_name
from kmx.readers.typed_sources import convert_array, convert_in_memory_data, validate_sparse_matrix
from kmx.system.optional import import_optional

HAS_SHEETS = True


def matches_content(content: bytes) -> bool:
    return content.startswith(b"\x89HDF\r\n\x1a\n")


def parse_content(content: bytes, source: str, sheet: str | int | None) -> Table:
    import_optional("h5py", "Reading an .h5ad file", "Save the matrix as Parquet or Matrix Market")
    matrix, name, headings, annotations, notes = parse_in_subprocess(_read_matrix, "AnnData", content, source, sheet)
    table = convert_array(matrix, source, name)
    features = table.columns
    if len(headings) == len(features):
        features = [
            replace(column, heading=heading, declared_type=NUMERIC)
            for column, heading in zip(features, headings, strict=True)
        ]
    annotations = [replace(column, position=j) for j, column in enumerate(annotations, len(features) + 1)]
    return replace(table, columns=features + annotations, notes=notes)


def _read_matrix(
    content: bytes, source: str, key: str | int | None
) -> tuple[Any, str, list[str], list[Column], list[str]]:
    """Return the matrix that `key` selects, its name, its variables' names, the columns of `obs`, and notes."""
    import h5py

    anndata_io = import_optional("anndata.io", "Reading an .h5ad file", "Save the matrix as Parquet or Matrix Market")
    with h5py.File(io.BytesIO(content)) as file:
        validate_hdf5_nodes(file, source, ())
        if "obs" not in file or "var" not in file:
            raise KmxError("This HDF5 file has no 'obs' or no 'var'; expected AnnData.", "Save it as .npy.", source)
        paths = {name: path for name, path in (("X", "X"), ("raw", "raw/X")) if path in file}
        paths |= {name: f"{group}/{name}" for group in ("obsm", "layers") for name in file.get(group, ())}
        name = next((name for name in paths if normalize_name(name) == normalize_name(str(key or "X"))), None)
        if name is None:
            remedy = f"{suggest_name(key or 'X', list(paths))} Select one with {format_option('sheet', 'NAME')}."
            raise KmxError(f"There is no matrix {quote_text(str(key or 'X'))}.", remedy, source)
        variables_path = "raw/var" if paths[name] == "raw/X" else "var"
        validate_hdf5_nodes(file, source, (paths[name], "obs", variables_path))
        matrix, observations = anndata_io.read_elem(file[paths[name]]), anndata_io.read_elem(file["obs"])
        variables = anndata_io.read_elem(file[variables_path])
    if not hasattr(observations, "index"):
        raise KmxError("This file predates AnnData 0.7.", "Read it with anndata and write it again.", source)
    if len(observations) != matrix.shape[0]:
        raise ValueError(f"'obs' has {len(observations):,} rows, but '{name}' has {matrix.shape[0]:,}")
    headings = [] if paths[name].startswith("obsm/") else list(map(str, variables.index))
    others = [quote_text(other) for other in paths if other != name and key is None]
    notes = [f"Read 'X'; for {format_list(others)}, use {format_option('sheet', 'NAME')}."] if others else []
    annotations = list(map(_declare_annotation, convert_in_memory_data(observations).columns))
    matrix = matrix.to_numpy() if hasattr(matrix, "iloc") else validate_sparse_matrix(matrix)
    return matrix, name, headings, annotations, notes


def _declare_annotation(column: Column) -> Column:
    if column.declared == "a saved index":
        return column
    return replace(column, declared="the classes" if column.key in LABEL_NAMES else "not a feature")
