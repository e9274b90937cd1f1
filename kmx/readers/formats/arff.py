"""Weka's ARFF, dense and sparse."""

import re
from dataclasses import replace

import numpy as np

from kmx.errors import KmxError
from kmx.readers.arrow_arrays import make_text_array
from kmx.readers.delimited import split_cells
from kmx.readers.dialect import Dialect
from kmx.readers.layout import build_table_from_all_rows
from kmx.readers.limits import validate_size
from kmx.readers.table import Column, DeclaredKind, MatrixColumn, Table
from kmx.readers.typed_sources import CORRUPT_FILE_REMEDY, build_table

IS_TEXT = True
_QUOTED = r"""'(?:\\.|[^'\\\n])*'|"(?:\\.|[^"\\\n])*" """.strip()
_ATTRIBUTE = re.compile(rf"(?im)^[ \t]*@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\{{.*\}}|\w+)")
_COMMENT_OR_WEIGHT = re.compile(rf"(?m)({_QUOTED})|%.*|,[ \t]*\{{[\d.eE+-]+\}}".encode())
"""Group 1 matches quoted text, which is preserved even if it contains % or braces."""
_DOUBLE_QUOTED = re.compile(rb"""(?m)'(?:\\.|[^'\\\n])*'|"((?:\\.|[^"\\\n])*)" """.strip())
_KIND_BY_TYPE: dict[str, DeclaredKind] = {"string": "text", "date": "dates", "relational": "text"}


def matches_content(content: bytes) -> bool:
    return re.match(rb"(?i)(?:%[^\n]*+|\s)*+@relation\s", content) is not None


def parse_content(content: bytes, source: str, sheet: None) -> Table:
    marker = re.search(rb"(?im)^[ \t]*@data\b.*", content)
    header = _COMMENT_OR_WEIGHT.sub(rb"\1", content[: marker.start()]) if marker else b""
    if not marker or not (attributes := _ATTRIBUTE.findall(header.decode())):
        raise KmxError("This ARFF file has no @attribute or no @data line; expected both.", CORRUPT_FILE_REMEDY, source)
    names = [name[1:-1] if name[0] in "'\"" else name for name, _ in attributes]
    types = [arff_type for _, arff_type in attributes]
    # Blank lines replace the header, so that errors report the file's line numbers.
    body = b"\n" * content.count(b"\n", 0, marker.end()) + content[marker.end() :]
    has_weights = b"{" in body and re.search(rb"(?m)^[^%\n]*,[ \t]*\{[\d.eE+-]+\}", body) is not None
    if b"%" in body or b"{" in body:
        body = _COMMENT_OR_WEIGHT.sub(rb"\1", body)
    is_sparse = body.lstrip().startswith(b"{")
    table = _parse_sparse_rows(body, names, types, source) if is_sparse else _parse_dense_rows(body, names, source)
    if has_weights:
        table.notes.append("Ignored the row weights, so every row counts once.")
    kinds = dict(zip(names, map(_get_declared_kind, types), strict=True))
    return replace(table, columns=[replace(column, declared=kinds.get(column.heading, "")) for column in table.columns])


def _get_declared_kind(arff_type: str) -> DeclaredKind:
    return "categories" if arff_type.startswith("{") else _KIND_BY_TYPE.get(arff_type.lower(), "")


def _parse_dense_rows(body: bytes, names: list[str], source: str) -> Table:
    """Parse `body` with the delimited-text parser, which is fast and preserves each cell's text."""

    def convert_to_single_quotes(match: re.Match[bytes]) -> bytes:
        return match[0] if match[1] is None else b"'%s'" % re.sub(rb"(?<!\\)'", rb"\\'", match[1])

    if b'"' in body:
        body = _DOUBLE_QUOTED.sub(convert_to_single_quotes, body)
    delimiter = "," if b"," in body or len(names) == 1 else " "
    return build_table_from_all_rows(split_cells(body, Dialect(delimiter, "'", "\\"), source), names)


def _parse_sparse_rows(body: bytes, names: list[str], types: list[str], source: str) -> Table:
    import arff

    text = body.decode()
    lines = np.flatnonzero([bool(line.strip()) for line in text.split("\n")]) + 1
    validate_size(8 * len(lines) * len(names), source)
    # liac-arff does not support dates and truncates integer attributes, so it gets simpler types.
    types = [name if name[0] == "{" else "string" if _get_declared_kind(name) else "real" for name in types]
    header = "".join(f"@attribute a{j} {arff_type}\n" for j, arff_type in enumerate(types))
    matrix = np.zeros((len(lines), len(names)))
    texts: dict[int, list[str | None]] = {}
    row = 0
    try:
        parsed = arff.loads(f"@relation r\n{header}@data\n{text}", return_type=arff.LOD_GEN)
        # An omitted value is 0, which is the first level of a nominal attribute.
        for j, (_, arff_type) in enumerate(parsed["attributes"]):
            if arff_type != "REAL":
                texts[j] = [arff_type[0] if isinstance(arff_type, list) else ""] * len(lines)
        for cells in parsed["data"]:
            for j, value in cells.items():
                if j in texts:
                    texts[j][row] = value
                else:
                    matrix[row, j] = value
            row += 1
    except (arff.ArffException, ValueError, IndexError) as error:
        remedy = "Write it as {index value, ...}, with values of their attributes' types."
        raise KmxError("Cannot parse this sparse ARFF row.", remedy, f"{source}, line {lines[row]}") from error
    contents = [make_text_array(texts[j]) if j in texts else MatrixColumn(matrix, j) for j in range(len(names))]
    return build_table(source, [Column(name, j + 1, contents[j]) for j, name in enumerate(names)], len(lines))
