"""The LIBSVM and SVMlight format: a label or a comma-separated list of labels, then index:value pairs."""

import io
import re
from dataclasses import replace
from itertools import islice

from kmx.errors import KmxError
from kmx.readers.arrow_arrays import convert_from_numpy, make_text_array
from kmx.readers.table import Column, Table
from kmx.readers.typed_sources import CORRUPT_FILE_REMEDY, convert_array

IS_TEXT = True
_LABELS = rb"[-+\d.eE]+(?:,[-+\d.eE]+)*"
_ROW = re.compile(rb"\s*(%s(?!\S))?(?:\s+qid:\d+)?(?:\s*\d+:(?:[-+\d.eE]++|(?i:nan)))*\s*" % _LABELS)
_TIME_OF_DAY = re.compile(rb"(?<!\S)[012]?\d:[0-5]\d(?!\S)")
_ROW_WITHOUT_SINGLE_LABEL = re.compile(rb"(?m)^[ \t]*[-+\d.eE]+[,:]")
_SAMPLE_LINES = 20


def matches_content(content: bytes) -> bool:
    lines = (line.partition(b"#")[0] for line in islice(io.BytesIO(content), 50 * _SAMPLE_LINES))
    has_label = has_pair = False
    for line in islice(filter(bytes.strip, lines), _SAMPLE_LINES):
        if not (match := _ROW.fullmatch(line)):
            return False
        has_label |= match[1] is not None
        has_pair |= b":" in _TIME_OF_DAY.sub(b"", line)
    return has_label and has_pair


def parse_content(content: bytes, source: str, sheet: None) -> Table:
    from sklearn.datasets import load_svmlight_file

    is_multilabel = _ROW_WITHOUT_SINGLE_LABEL.search(content) is not None
    try:
        X, labels = load_svmlight_file(io.BytesIO(content), multilabel=is_multilabel, zero_based=True)
    except (ValueError, OverflowError) as error:
        raise KmxError(f"Cannot read this as LIBSVM: {str(error).rstrip('.')}.", CORRUPT_FILE_REMEDY, source) from error
    index_base = int(X.nnz > 0 and X.indices.min() > 0)
    table = convert_array(X[:, index_base:], source, "x")
    if is_multilabel:
        # With commas, the labels 1 and 2 would parse as the number 1.2.
        cells = make_text_array([" & ".join(f"{label:.15g}" for label in row) for row in labels])
        table.notes.append("Rows have several labels or none, so each combination of labels is a class.")
    else:
        cells = convert_from_numpy(labels)
    label = Column("label", len(table.columns) + 1, cells, declared="the classes")
    return replace(table, columns=[*table.columns, label], index_base=index_base)
