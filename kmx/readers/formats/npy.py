"""NumPy's .npy and .npz, and SciPy's sparse .npz."""

import io
from typing import Any

import numpy as np

from kmx.errors import KmxError
from kmx.readers.limits import read_zip_member_sizes
from kmx.readers.table import Table
from kmx.readers.typed_sources import UnreadableArray, convert_array, convert_named_arrays, validate_sparse_matrix

HAS_SHEETS = True
_OBJECT_ARRAY = UnreadableArray(
    "an array of Python objects, which could run code if loaded",
    "Convert it with astype(float) or astype(str), and save it again.",
)


def matches_content(content: bytes) -> bool:
    return content.startswith(b"\x93NUMPY") or any(name.endswith(".npy") for name in read_zip_member_sizes(content))


def parse_content(content: bytes, source: str, sheet: str | int | None) -> Table:
    try:
        loaded = np.load(io.BytesIO(content), allow_pickle=False)
        if not isinstance(loaded, np.ndarray):
            loaded = {name: _read_member(loaded, name) for name in loaded}
            if {"format", "shape", "data"} <= set(loaded):
                from scipy.sparse import load_npz

                loaded = validate_sparse_matrix(load_npz(io.BytesIO(content)))
    except Exception as error:
        # The header is parsed as a Python literal, so a corrupt file raises many exception types.
        remedy = "Save a complete numeric array; object arrays are never loaded, as unpickling could run code."
        raise KmxError(f"Cannot read this as a NumPy array: {error}.", remedy, source) from error
    if isinstance(loaded, dict):
        return convert_named_arrays(loaded, source, sheet)
    if sheet is not None:
        raise KmxError(f"sheet is {sheet!r}, but this file has a single unnamed array.", "Omit sheet.", source)
    return convert_array(loaded, source)


def _read_member(archive: Any, name: str) -> Any:
    try:
        return archive[name]
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        return _OBJECT_ARRAY
