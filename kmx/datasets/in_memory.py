"""Build a Dataset from in-memory arrays or DataFrames, given in a dict config or returned by a loader."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from kmx.errors import KmxError
from kmx.readers import read_file
from kmx.readers.options import FileOptions
from kmx.records import OUTLIER, Dataset, Ints, get_source_dtype


def unpack_loader_result(result: Any) -> tuple[Any, Any]:
    """Return (X, y) from a loader's `result`; y is None if it has no labels."""
    if isinstance(result, tuple) and len(result) == 2:
        return result
    if isinstance(result, Mapping):
        for X_key, y_key in (("X", "y"), ("data", "target")):
            if X_key in result:
                return result[X_key], result.get(y_key)
    elif isinstance(result, list) or hasattr(result, "shape"):
        return result, None
    remedy = "Return X, or (X, y), or a dict with 'X' and 'y'."
    raise KmxError(f"The loader returned a {type(result).__name__}.", remedy)


def build_dataset(X: Any, y: Any, source: str, options: FileOptions, mixed: bool) -> Dataset:
    dataset, row_mask = _read_features(X, options, mixed, has_labels=y is not None)
    if y is not None:
        codes, names = encode_labels(y, len(row_mask), options.noise_label)
        dataset = replace(dataset, y=codes[row_mask], class_names=names)
    return replace(dataset, source=source)


def _read_features(X: Any, options: FileOptions, mixed: bool, has_labels: bool) -> tuple[Dataset, np.ndarray]:
    """Return `X` as a Dataset and the mask of its retained rows. A DataFrame goes through the file reader."""
    if isinstance(X, str):
        raise KmxError(f"'X' must be an array or a DataFrame; got the string {X!r:.60}.", "Name a file with 'file'.")
    is_frame = hasattr(X, "columns")
    selects_columns = any(
        key is not None
        for key in (
            options.label,
            options.id,
            options.features,
            options.ignore,
            options.type,
            options.transpose,
            options.group_by,
        )
    )
    if not is_frame and not selects_columns and (rows := _convert_to_finite_matrix(X)) is not None:
        names = tuple(f"x{j + 1}" for j in range(rows.shape[1]))
        dataset = Dataset("", np.array(rows, np.float64, order="C"), feature_names=names)
        return replace(dataset, source_dtype=get_source_dtype(rows)), np.ones(len(rows), bool)
    if has_labels or not is_frame:
        # With separate labels or without column names, every column is a feature.
        options = replace(options, label=options.label or "none", id=options.id or "none")
    file = read_file(X, options, mixed)
    return file.build_annotated_dataset(), file.row_mask


def _convert_to_finite_matrix(X: Any) -> np.ndarray | None:
    """Return `X` as a dense 2-D array of finite numbers, or None if it needs the reader's imputation or errors."""
    if np.ma.is_masked(X):
        raise KmxError("The array has masked values.", "Pass X.filled(np.nan), and set 'missing'.")
    try:
        rows = np.asarray(X.toarray() if hasattr(X, "toarray") else X)
    except ValueError:
        return None
    if rows.dtype.kind not in "biuf" or rows.ndim != 2 or not rows.size or not np.isfinite(rows).all():
        return None
    return rows


def encode_labels(values: Any, n_rows: int, noise_label: object = None) -> tuple[Ints, tuple[str, ...]]:
    """Encode `values` as class codes and sorted class names. None, NaN and `noise_label` become OUTLIER."""
    labels = np.asarray(values)
    if labels.shape not in ((n_rows,), (n_rows, 1)):
        raise KmxError(f"The labels have shape {labels.shape}; expected ({n_rows},).", "Give one label per row.")
    labels = labels.ravel()
    if labels.dtype.kind == "O":
        import pandas as pd

        labels = np.where(pd.isna(labels), "", labels.astype(str))
    unique_labels, codes = np.unique(labels, return_inverse=True)
    names = [str(value).removesuffix(".0") for value in unique_labels.tolist()]
    noise_names = {"", "nan"} if labels.dtype.kind == "f" else {""}
    if noise_label is not None:
        noise_names.add(str(noise_label).removesuffix(".0"))
    is_class = np.array([name not in noise_names for name in names])
    y = np.where(is_class, is_class.cumsum() - 1, OUTLIER)[codes].astype(np.int64)
    return y, tuple(name for name in names if name not in noise_names)
