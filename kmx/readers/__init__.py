"""Reading tabular data. The entry point is `read_file`; `load_dataset` returns only its `Dataset`.

`file_parsing` turns bytes into a `Table` of cells, and `loaded_file` converts that table to features and labels.
Both import Arrow, so they are imported on first use and configs load quickly.
"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kmx.readers.options import FileOptions, list_text_keys
from kmx.records import Dataset, Ints

if TYPE_CHECKING:
    from kmx.readers.feature_schema import FeatureSchema
    from kmx.readers.loaded_file import LoadedFile

__all__ = ["FileOptions", "load_dataset", "load_labels", "read_file"]


def read_file(
    source: Any, options: FileOptions | None = None, mixed: bool = False, schema: FeatureSchema | None = None
) -> LoadedFile:
    """Read `source`, a path, DataFrame or array, into a typed table with a role for each column.

    With `mixed`, categorical columns are features and missing values stay NaN unless `options.missing` is set.
    With `schema`, the features are those of a previously read file.
    """
    from kmx.readers.file_parsing import read_table
    from kmx.readers.loaded_file import load_table
    from kmx.readers.typed_sources import convert_in_memory_data

    options = options or FileOptions()
    is_path = isinstance(source, str | Path)
    text_keys = schema.text_encoding.columns if schema and schema.text_encoding else list_text_keys(options)
    table = read_table(Path(source), options, text_keys=text_keys) if is_path else convert_in_memory_data(source)
    table = schema.align_indices(table) if schema else table
    name = (Path(source).name.partition(".")[0] or Path(source).name) if is_path else table.source
    return load_table(table, name, options, mixed, schema)


def load_dataset(
    path: Path | str, options: FileOptions | None = None, mixed: bool = False, labels_file: Path | None = None
) -> Dataset:
    """Load the data set at `path`, with notes on excluded columns. `labels_file` overrides its label column."""
    file = read_file(path, options, mixed)
    if labels_file is None:
        return file.build_annotated_dataset()
    y, class_names, notes = load_labels(labels_file, file.table.n_rows, file.options.noise_label, file.row_mask)
    dataset = replace(file, roles=replace(file.roles, label=None)).build_annotated_dataset()
    if file.roles.label:
        notes.append(f"Left out {file.roles.label.title}: a second label.")
    return replace(dataset, y=y if class_names else None, class_names=class_names, notes=(*dataset.notes, *notes))


def load_labels(
    path: Path, n_rows: int, noise_label: object = None, row_mask: np.ndarray | None = None
) -> tuple[Ints, tuple[str, ...], list[str]]:
    """Load `n_rows` labels from `path`; return the class codes for `row_mask`, the class names and notes."""
    from kmx.readers.class_labels import encode_labels
    from kmx.readers.label_files import read_label_column

    notes: list[str] = []
    row_mask = np.ones(n_rows, bool) if row_mask is None else row_mask
    return *encode_labels(read_label_column(path, n_rows), row_mask, notes, noise_label), notes
