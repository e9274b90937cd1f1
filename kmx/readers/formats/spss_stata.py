"""SPSS's .sav and .zsav and Stata's .dta, with their value labels and declared missing values.

pandas reads Stata faster, but rejects repeated value labels, has no public map from a variable to its labels, and
decodes the Windows-1252 text of Stata 13 and earlier as Latin-1.
"""

import io
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmx.readers.arrow_arrays import Cells, convert_from_numpy, make_float_array, make_text_array
from kmx.readers.isolated_parsing import parse_in_subprocess
from kmx.readers.limits import validate_size
from kmx.readers.table import Column, Table
from kmx.readers.typed_sources import build_table

_SPSS_MAGIC = (b"$FL2", b"$FL3")
# Before version 117, the header is the version, the byte order, the file type and padding.
_STATA_MAGIC = re.compile(rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01\x00")
_MIN_LABELED_FRACTION = 0.75
"""Of a variable's distinct values. A rating scale with labels only at its ends and middle has fewer."""


def matches_content(content: bytes) -> bool:
    return content.startswith(_SPSS_MAGIC) or _STATA_MAGIC.match(content) is not None


def parse_content(content: bytes, source: str, sheet: None) -> Table:
    format_name = "an SPSS file" if content.startswith(_SPSS_MAGIC) else "a Stata file"
    return parse_in_subprocess(_read_table, format_name, content, source)


def _read_table(content: bytes, source: str) -> Table:
    import pyreadstat

    read: Any = pyreadstat.read_sav if content.startswith(_SPSS_MAGIC) else pyreadstat.read_dta
    _, metadata = read(io.BytesIO(content), metadataonly=True, user_missing=True, output_format="dict")
    row_bytes = sum(max(8, width) for width in metadata.variable_storage_width.values())
    # If the header has no row count: SPSS's compression stores at most 8 bytes in one.
    validate_size(row_bytes * metadata.number_rows if metadata.number_rows else 8 * len(content), source)
    # Without user_missing, each declared missing value is None.
    variables, contents = read(io.BytesIO(content), output_format="dict")
    columns = []
    for position, (name, values) in enumerate(variables.items(), 1):
        column = Column(name, position, _convert_values(values))
        labels = contents.variable_value_labels.get(name, {})
        labels = _drop_missing_labels(labels, metadata.missing_ranges.get(name, []), column.is_text)
        columns.append(_apply_value_labels(column, labels, metadata.variable_measure[name] in ("ordinal", "scale")))
    return build_table(source, columns, len(columns[0].content) if columns else 0)


def _convert_values(values: list[Any]) -> Cells:
    """Convert the `values` of one variable. `pa.array` imports pandas, which takes longer than parsing most files."""
    match next((value for value in values if value is not None), None):
        case float():
            return make_float_array(values)
        case int():
            return make_float_array(values).cast(pa.int64())
        case str():
            return make_text_array(values)
    return pa.chunked_array([pa.array(values, from_pandas=True)])


def _drop_missing_labels(labels: Mapping[Any, str], ranges: list[Mapping[str, Any]], is_text: bool) -> dict[Any, str]:
    """Return `labels` without the codes in the missing-value `ranges`, and without Stata's .a to .z."""
    return {
        code: label
        for code, label in labels.items()
        if isinstance(code, str) == is_text and code == code
        if not any(bounds["lo"] <= code <= bounds["hi"] for bounds in ranges)
    }


def _apply_value_labels(column: Column, labels: Mapping[Any, str], is_ordered: bool) -> Column:
    """Return `column` as a dictionary of `labels` in code order, unless too few of its values have a label."""
    cells = column.cells
    if not labels:
        return column
    observed = set(cells.drop_null().unique().to_pylist()) - {""}
    if not observed or len(observed & labels.keys()) < _MIN_LABELED_FRACTION * len(observed):
        return column
    codes = sorted(observed | labels.keys())
    names = [labels.get(code) or str(code).removesuffix(".0") for code in codes]
    # Several codes may share a label.
    levels = {name: index for index, name in enumerate(dict.fromkeys(names))}
    level_indices = convert_from_numpy(np.array([levels[name] for name in names], np.int32))
    code_array = make_text_array(codes) if column.is_text else make_float_array(codes)
    indices = level_indices.take(pc.index_in(cells.cast(code_array.type), code_array)).combine_chunks()
    content = pa.DictionaryArray.from_arrays(indices, make_text_array(list(levels)).chunk(0), ordered=is_ordered)
    value_codes = None if column.is_text else cells
    return replace(column, content=pa.chunked_array([content]), declared="categories", value_codes=value_codes)
