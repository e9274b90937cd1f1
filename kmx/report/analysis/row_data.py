"""The rows that a report lists, as JSON for its script."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from kmx.numeric.sampling import sample_evenly
from kmx.readers.arrow_arrays import cast_to_text, take_rows
from kmx.records import Ints
from kmx.report.analysis.facts import get_row_name_prefix
from kmx.report.analysis.partitions import Partition
from kmx.report.tables.sheets import escape_csv_text

if TYPE_CHECKING:
    from kmx.analysis.analysis import Analysis
    from kmx.readers.loaded_file import LoadedFile
    from kmx.readers.table import Column

_MAX_ROWS = 100_000
_MAX_BYTES = 5_000_000
_MAX_VALUE_COLUMNS = 100
_MAX_NAME_LENGTH, _MAX_CELL_LENGTH = 100, 300
_PILOT_ROWS = 300


@dataclass(frozen=True)
class RowList:
    indices: Ints
    """The sorted indices of the listed rows."""
    data: dict[str, Any] | None
    sentences: list[str]
    """What the report holds about rows."""


def build_row_list(analysis: Analysis, partitions: Sequence[Partition], drawn_rows: Ints) -> RowList:
    """List the rows that fit the size limit: `drawn_rows`, then typical rows and outliers, then a random sample."""
    clustering, file, disclosure = analysis.clustering, analysis.file, partitions[0].disclosure
    if not disclosure.show_rows:
        sentence = f"This file holds no rows, and no statistic of fewer than {disclosure.min_size} rows."
        return RowList(np.empty(0, np.int64), None, [sentence])
    order, is_outlier = clustering.preprocessed.row_order, clustering.is_outlier
    pilot = np.sort(sample_evenly(order, _PILOT_ROWS))
    all_columns = [column for column in file.table.columns if column is not file.name_column]
    row_bytes = _measure_bytes(_get_names(file, pilot)) + 8 + sum(len(str(each.k)) + 1 for each in partitions)
    columns = []
    for column in all_columns[:_MAX_VALUE_COLUMNS] if disclosure.show_values else ():
        cell_bytes = _measure_bytes(_get_cells(file, column, pilot))
        if (row_bytes + cell_bytes) * len(drawn_rows) <= _MAX_BYTES:
            columns.append(column)
            row_bytes += cell_bytes

    row_count = max(len(drawn_rows), min(_MAX_ROWS, int(_MAX_BYTES / row_bytes)))
    profiles = [profile for each in partitions if each.profiles for profile in each.profiles.clusters]
    typical_rows = np.array([row for profile in profiles for row in profile.typical_rows], np.int64)
    candidates = np.concatenate(
        [drawn_rows, typical_rows, order[is_outlier[order]][: row_count // 4], order[:row_count]]
    )
    indices = np.sort(candidates[np.sort(np.unique(candidates, return_index=True)[1])][:row_count])

    names, confidence = _get_names(file, indices), analysis.validation.confidence
    encoded_columns = [_encode_column(file, column, indices) for column in columns]
    heading = file.name_column.name if file.name_column else "row"
    texts = {heading, *names, *(column.name for column in columns)}
    texts.update(*(column["cells"] for column in encoded_columns), partitions[0].names or ())
    data = {
        "heading": heading,
        "prefix": get_row_name_prefix(file),
        "hasNames": file.name_column is not None,
        "names": names,
        "confidence": None if confidence is None else (100 * confidence[indices]).round().astype(int).tolist(),
        "isOutlier": is_outlier[indices].astype(int).tolist(),
        "columns": encoded_columns,
        "totalCount": len(order),
        "outlierCount": int(is_outlier.sum()),
        # Text that starts with a letter and has only letters, digits and spaces is never a formula.
        "csvEscapes": sorted(
            (text, escaped)
            for text in texts
            if not text.replace(" ", "").isalnum() and (escaped := escape_csv_text(text)) != text
        ),
    }
    fields = ["name" if file.name_column else "number", "cluster", *([] if confidence is None else ["confidence"])]
    if disclosure.show_values:
        scope = "" if len(columns) == len(all_columns) else f" in {len(columns):,} of {len(all_columns):,} columns"
        fields.append(f"values{scope}")
    elif len(drawn_rows):
        fields.append("position in the figure")
    ending = "so share it as you would the data" if disclosure.show_values else "but no table of the rows' values"
    sentences = [f"This file holds each row's {', '.join(fields[:-1])} and {fields[-1]}, {ending}."]
    if any(profile.typical_texts for profile in profiles):
        sentences.append("It quotes the typical texts of each cluster.")
    if len(indices) < len(order):
        listed_outliers = np.count_nonzero(is_outlier[indices])
        outliers = f", with {listed_outliers:,} of the {is_outlier.sum():,} outliers" if listed_outliers else ""
        sentences.append(f"It lists a sample of {len(indices):,} of the {len(order):,} rows{outliers}.")
        sentences.append("Sizes and profiles describe all rows.")
    return RowList(indices, data, sentences)


def _get_names(file: LoadedFile, indices: Ints) -> list[str]:
    return [_shorten_text(name, _MAX_NAME_LENGTH) for name in file.get_row_names(indices)]


def _get_cells(file: LoadedFile, column: Column, indices: Ints) -> list[str]:
    cells = cast_to_text(take_rows(column.cells, np.flatnonzero(file.row_mask)[indices])).to_pylist()
    return [_shorten_text((cell or "").strip(), _MAX_CELL_LENGTH) for cell in cells]


def _encode_column(file: LoadedFile, column: Column, indices: Ints) -> dict[str, Any]:
    cells = _get_cells(file, column, indices)
    try:
        is_text = not np.isfinite(np.array([cell or "0" for cell in cells], float)).all()
    except ValueError:
        is_text = True
    return {"name": column.name, "cells": cells, "isText": is_text}


def _shorten_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"


def _measure_bytes(texts: list[str]) -> float:
    """Return the mean size of `texts` in the page, including the escaped copies of those that look like formulas."""
    copies = [[text, escaped] for text in texts if (escaped := escape_csv_text(text)) != text]
    return len(encode_json([texts, copies]).encode(errors="replace")) / len(texts)


def encode_json(data: Any) -> str:
    """Return `data` as compact JSON that cannot end the <script> element that contains it."""
    return json.dumps(data, ensure_ascii=False, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
