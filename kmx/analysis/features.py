"""Stating a feature's values in the file's own terms, for rules, explanations and drift."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kmx.column_types import ColumnType
from kmx.formatting.typed_values import format_typed_value
from kmx.readers.feature_schema import FeatureSchema
from kmx.readers.loaded_file import LoadedFile


@dataclass(frozen=True)
class FeatureFormat:
    name: str
    unit: str
    categories: Sequence[str]
    """The levels of a categorical feature."""
    column_type: ColumnType
    span: float
    """The width of the training range, which sets the precision."""

    @property
    def levels(self) -> Sequence[str]:
        """The names that the values index, ordered or not."""
        return self.categories or self.column_type.levels

    @property
    def has_ratios(self) -> bool:
        """Whether a multiple of a value has a meaning, as in a change of unit."""
        return self.column_type.name in ("numeric", "duration")

    def format_value(self, value: float) -> str:
        if math.isnan(value):
            return "missing"
        if self.levels:
            return format_typed_value(self.column_type, value) or self.levels[round(value)]
        extra_digits = math.floor(math.log10(max(1, abs(value) / self.span))) if self.span else 2
        digits = min(13, max(4 + extra_digits, len(f"{abs(value):.0f}")))
        return format_typed_value(self.column_type, value) or self._format_number(value, digits)

    def format_threshold(self, threshold: float) -> str:
        """Format `threshold` in the file's notation, so that the same cells are at most the text as are at most it."""
        name, notation = self.column_type.name, self.column_type.notation
        if self.levels:
            return self.levels[min(max(0, math.floor(threshold)), len(self.levels) - 1)]
        if name == "date" or (name == "duration" and not notation and threshold >= 60):
            return str(format_typed_value(self.column_type, math.floor(threshold)))
        if notation == "clock":
            return str(format_typed_value(self.column_type, math.floor(threshold * 60 + 1e-9) / 60))
        return self._format_number(threshold, 11) + (" s" if name == "duration" and not notation else "")

    def _format_number(self, value: float, digits: int) -> str:
        rounded = float(f"{value * (100 if self.unit == '%' else 1):.{digits}g}") + 0.0
        number = (f"{rounded:,}" if abs(rounded) >= 1e4 else repr(rounded)).removesuffix(".0")
        return number + self.unit if self.unit in ("", "%") else f"{number} {self.unit}"


def list_feature_formats(schema: FeatureSchema) -> list[FeatureFormat]:
    spans = np.subtract(schema.maxima, schema.minima).tolist()
    columns = zip(schema.features, schema.units, schema.levels, schema.types, spans, strict=True)
    return [FeatureFormat(*fields) for fields in columns]


def group_features(file: LoadedFile) -> list[tuple[str, list[int]]]:
    """Return each column's name and feature indices. A column of vectors or of embedded text has several features."""
    table_columns = set(file.table.columns)
    groups: dict[str | int, tuple[str, list[int]]] = {}
    for j, column in enumerate(file.roles.features):
        name = column.name if column in table_columns else re.sub(r"\[\d+\]$", "", column.name)
        groups.setdefault(j if name == column.name else name, (name, []))[1].append(j)
    return list(groups.values())


def has_rule_columns(file: LoadedFile) -> bool:
    """Return whether a feature of `file` is a column of its table, which a rule could test."""
    return not file.dataset.pairwise and not set(file.table.columns).isdisjoint(file.roles.features)


def has_vector_features(file: LoadedFile) -> bool:
    """Return whether a feature of `file` is a component of a vector or of an embedded text."""
    return not set(file.table.columns).issuperset(file.roles.features)
