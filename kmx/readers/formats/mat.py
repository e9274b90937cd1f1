"""MATLAB's .mat: versions 5 to 7 through SciPy, and 7.3 through h5py."""

import io
import struct
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from kmx.readers.isolated_parsing import parse_in_subprocess
from kmx.readers.limits import validate_hdf5_nodes, validate_size
from kmx.readers.table import Table
from kmx.readers.typed_sources import UnreadableArray, convert_named_arrays, validate_sparse_matrix
from kmx.system.optional import import_optional

HAS_SHEETS = True
_HEADER_BYTES = 128
_COMPRESSED_TYPE = 15
_REMEDY = "Save the rows as one numeric matrix."
_CELL_ARRAY = UnreadableArray("a cell array that holds no matrix", _REMEDY)
_OBJECT = UnreadableArray("a MATLAB object, such as a table, or a struct array", _REMEDY)


def matches_content(content: bytes) -> bool:
    return content[124:_HEADER_BYTES] in (b"\0\1IM", b"\1\0MI", b"\0\2IM", b"\2\0MI")


def parse_content(content: bytes, source: str, sheet: str | int | None) -> Table:
    if is_hdf5 := b"\2" in content[124:126]:
        import_optional("h5py", "Reading a MATLAB 7.3 file", "Save the file with MATLAB's -v7 option")
    else:
        # SciPy reports a corrupt tag.
        with suppress(zlib.error, struct.error):
            validate_size(sum(_iterate_uncompressed_sizes(content)), source)
    variables = parse_in_subprocess(_load_version_7_3 if is_hdf5 else _load_version_5, "a MATLAB file", content, source)
    return convert_named_arrays(variables, source, sheet)


def _load_version_5(content: bytes, source: str) -> dict[str, Any]:
    from scipy.io import loadmat

    variables = loadmat(io.BytesIO(content), simplify_cells=True, spmatrix=False)
    return dict(_flatten_variables({name: value for name, value in variables.items() if not name.startswith("__")}))


def _iterate_uncompressed_sizes(content: bytes) -> Iterator[int]:
    """Yield each variable's size from its tag in `content`. SciPy reports only shapes, which omit nested arrays."""
    tag = struct.Struct("<II" if content[126:127] == b"I" else ">II")
    offset = _HEADER_BYTES
    while offset + tag.size <= len(content):
        data_type, size = tag.unpack_from(content, offset)
        offset += tag.size
        if data_type == _COMPRESSED_TYPE:
            yield tag.unpack(zlib.decompressobj().decompress(content[offset : offset + 1000], tag.size))[1]
        else:
            yield size
        offset += size


def _flatten_variables(variables: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the numeric and string arrays in `variables` by name; a struct's fields are named struct.field."""
    for name, value in variables.items():
        if isinstance(value, dict):
            yield from _flatten_variables(value, f"{prefix}{name}.")
        elif hasattr(value, "toarray"):
            yield prefix + name, validate_sparse_matrix(value)
        elif isinstance(value, list | UnreadableArray) or (isinstance(value, np.ndarray) and value.dtype.names):
            yield prefix + name, _OBJECT
        elif not isinstance(value, np.ndarray):
            continue
        elif value.dtype != object or all(isinstance(cell, str) for cell in value.flat):
            yield prefix + name, value
        # The views of a multi-view data set, in MATLAB's cell array notation.
        elif views := {f"{name}{{{i}}}": view for i, view in enumerate(value.ravel("F"), 1) if np.ndim(view) == 2}:
            yield from _flatten_variables(views, prefix)
        else:
            yield prefix + name, _CELL_ARRAY


def _load_version_7_3(content: bytes, source: str) -> dict[str, Any]:
    import h5py

    with h5py.File(io.BytesIO(content)) as file:
        validate_hdf5_nodes(file, source)
        return dict(_flatten_variables(_read_hdf5_node(file, {})))


def _read_hdf5_node(node: Any, cache: dict[Any, Any]) -> Any:
    """Return the variable at `node` as SciPy would. `cache` holds each node's value, as references may repeat."""
    if node.id not in cache:
        # A cyclic reference gets this value.
        cache[node.id] = None
        cache[node.id] = (_read_hdf5_dataset if hasattr(node, "dtype") else _read_hdf5_group)(node, cache)
    return cache[node.id]


def _read_hdf5_group(group: Any, cache: dict[Any, Any]) -> Any:
    from scipy.sparse import csc_array

    if "MATLAB_sparse" not in group.attrs:
        return {name: _read_hdf5_node(child, cache) for name, child in group.items() if not name.startswith("#")}
    # An all-zero matrix has only jc.
    data, indices, indptr = (np.ravel(group.get(field, np.zeros(0, int))) for field in ("data", "ir", "jc"))
    return csc_array((data, indices, indptr), (int(group.attrs["MATLAB_sparse"]), len(indptr) - 1))


def _read_hdf5_dataset(dataset: Any, cache: dict[Any, Any]) -> Any:
    matlab_class = dataset.attrs.get("MATLAB_class")
    if "MATLAB_empty" in dataset.attrs:
        return "" if matlab_class == b"char" else None
    # MATLAB stores arrays in column-major order.
    array = np.transpose(dataset[()])
    if matlab_class == b"cell":
        cells = np.fromiter((_read_hdf5_node(dataset.file[key], cache) for key in array.ravel("F")), object)
        return cells[0] if len(cells) == 1 else cells.reshape(array.shape, order="F")
    if matlab_class == b"char":
        rows = [row.astype("<u2").tobytes().decode("utf-16-le", "replace") for row in np.atleast_2d(array)]
        return rows[0] if len(rows) == 1 else np.array(rows)
    return array.squeeze() if array.dtype.kind in "biuf" and "MATLAB_object_decode" not in dataset.attrs else _OBJECT
