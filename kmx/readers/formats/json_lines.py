"""JSON Lines, with one object per line, and a JSON array of objects."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from kmx.errors import KmxError
from kmx.readers.arrow_arrays import Cells, make_text_array
from kmx.readers.limits import validate_size
from kmx.readers.table import Column, Table
from kmx.readers.typed_sources import build_table

IS_TEXT = True
_REMEDY = "Write one complete object for each row, on its own line, or save the table as CSV."


def matches_content(content: bytes) -> bool:
    return re.match(rb'\s*(?:\[\s*)?\{\s*["}]', content) is not None


def parse_content(content: bytes, source: str, sheet: None) -> Table:
    # Arrow's JSON reader rejects a field that mixes types, as in 1.5 and "NA".
    if is_array := re.match(rb"\s*\[", content) is not None:
        records = dict(enumerate(_parse_json(content, source, 1), 1))
    else:
        lines = enumerate(content.split(b"\n"), 1)
        records = {number: _parse_json(line, source, number) for number, line in lines if line.strip()}
    for number, record in records.items():
        if not isinstance(record, dict):
            location = f"{source}, {'row' if is_array else 'line'} {number}"
            raise KmxError("This JSON value is not an object.", _REMEDY, location)
        if len(records) == 1 and all(isinstance(value, dict | list) for value in record.values()):
            raise KmxError("This JSON file is one nested object; expected one per row.", _REMEDY, source)
    fields = _collect_fields(list(records.values()), source)
    # A null in place of a nested object is a missing value in each of that object's fields.
    parents = {name.rpartition(".")[0] for name in fields}
    names = [name for name in fields if name not in parents or any(value is not None for value in fields[name])]
    # JSON can escape a lone surrogate, which UTF-8 cannot encode.
    columns = [
        Column(name.encode(errors="replace").decode(), j, _convert_values(fields[name]))
        for j, name in enumerate(names, 1)
    ]
    return replace(build_table(source, columns, len(records)), lines=np.array(list(records)))


def _collect_fields(records: list[dict[str, Any]], source: str) -> dict[str, list[Any]]:
    """Return each field's value in each of `records`, or None where it is absent, in order of first occurrence."""
    fields: dict[str, list[Any]] = {}
    for row, record in enumerate(records):
        for name, value in _flatten_record(record) if dict in map(type, record.values()) else record.items():
            try:
                fields[name][row] = value
            except KeyError:
                validate_size(8 * len(records) * (len(fields) + 1), source)
                fields[name] = [None] * len(records)
                fields[name][row] = value
    return fields


def _parse_json(text: bytes, source: str, first_line: int) -> Any:
    try:
        return json.loads(text.decode())
    except (ValueError, RecursionError) as error:
        location = f"{source}, line {first_line + getattr(error, 'lineno', 1) - 1}"
        raise KmxError(f"Cannot read this as JSON: {getattr(error, 'msg', error)}.", _REMEDY, location) from error


def _flatten_record(record: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the fields of `record` in order; those of a nested object are named parent.child."""
    stack = [("", iter(record.items()))]
    while stack:
        prefix, items = stack[-1]
        for name, value in items:
            if isinstance(value, dict):
                stack.append((f"{prefix}{name}.", iter(value.items())))
                break
            yield prefix + name, value
        else:
            stack.pop()


def _convert_values(values: list[Any]) -> Cells:
    """Convert `values` to their common Arrow type, or to text if they have none."""
    kinds = set(map(type, values)) - {type(None)}
    sample = next(filter(None, values), [None])
    if kinds and (kinds <= {int, float} or kinds == {bool} or (kinds == {list} and type(sample[0]) in (int, float))):
        try:
            return pa.chunked_array([pa.array(values)])
        except pa.ArrowException, OverflowError, UnicodeError:
            pass
    return make_text_array(
        [value if isinstance(value, str | None) else json.dumps(value, ensure_ascii=False) for value in values]
    )
