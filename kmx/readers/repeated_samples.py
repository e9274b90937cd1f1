"""Detecting a table with several rows for each sample, which `group_by` reshapes."""

from collections.abc import Mapping

import numpy as np

from kmx.readers.arrow_arrays import cast_to_text, factorize_text
from kmx.readers.factors import Factor, measure_grid
from kmx.readers.identifiers import are_integers, has_identifier_name
from kmx.readers.options import format_option
from kmx.readers.patterns import split_words
from kmx.readers.table import Column, MatrixColumn, Table
from kmx.readers.typed_columns import TypedColumn

_SAMPLE_ROWS = 10_000
_MAX_COLUMNS = 8
_MIN_GROUPS = 10
_SUBJECT_WORDS = frozenset(
    "customer cust client user member account patient subject participant respondent student person".split()  # noqa: SIM905
)


def describe_repeated_samples(table: Table, typed: Mapping[Column, TypedColumn]) -> str | None:
    """Return a note if a column names subjects that repeat, or forms a grid with another column as in a long table."""
    factors = {}
    for column in table.columns[:_MAX_COLUMNS]:
        if column in typed and not isinstance(column.content, MatrixColumn):
            entry = typed[column]
            if entry.column_type.name != "numeric" or are_integers(entry.content.values[:_SAMPLE_ROWS]):
                labels, codes = factorize_text(cast_to_text(column.get_first_cells(_SAMPLE_ROWS)))
                factors[column] = Factor(labels, codes.astype(np.int64))
    row_count = min(table.n_rows, _SAMPLE_ROWS)
    candidates = []
    for column, groups in factors.items():
        words, type_name = split_words(column.name), typed[column].column_type.name
        names_subjects = bool(words) and words[0] in _SUBJECT_WORDS and (len(words) == 1 or has_identifier_name(column))
        is_name = type_name in ("id", "text", "categorical") or names_subjects
        if not is_name or not _MIN_GROUPS <= len(groups.labels) <= row_count / 1.9:
            continue
        keys = (keys for keys in factors.values() if 1 < len(keys.labels) <= 1.2 * row_count / len(groups.labels))
        if names_subjects or any(min(measure_grid(groups, key)) >= 0.9 for key in keys if key is not groups):
            candidates.append((not names_subjects, column.position, column))
    if not candidates:
        return None
    column = min(candidates)[2]
    return (
        f"Each row is clustered on its own, but the values of {column.title} repeat. "
        f"For one sample per value, use {format_option('group_by', column.name)}."
    )
