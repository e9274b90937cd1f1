"""Reading new rows with the features of a model's training file."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from kmx.column_types import ColumnType
from kmx.errors import KmxError
from kmx.formatting.phrases import format_count, format_list, quote_text
from kmx.persistence.column_schema import dump_column_type, parse_stored_type
from kmx.persistence.model_schema import FEATURES
from kmx.persistence.state import dump_state, load_state
from kmx.readers.arrow_arrays import convert_from_numpy
from kmx.readers.categories import Categorical, encode_categorical
from kmx.readers.grouping import SHARE_SUFFIX, Grouping
from kmx.readers.limits import validate_size
from kmx.readers.number_parsing import MAX_MAGNITUDE, Feature, Features, ParsedColumn, parse_columns
from kmx.readers.sparse_matrices import densify_columns
from kmx.readers.table import Column, MatrixColumn, Table
from kmx.readers.text_columns import TextEncoding, embed_columns
from kmx.readers.typed_columns import convert_column, encode_ordinal
from kmx.readers.vector_columns import expand_vector_column
from kmx.records import Floats


@dataclass(frozen=True)
class FeatureSchema:
    """The features of a training file. `persistence.model_schema.FEATURES` lists the fields by name."""

    features: list[str]
    positions: list[int]
    n_columns: int
    has_header: bool
    units: list[str]
    minima: list[float]
    maxima: list[float]
    levels: list[list[str]]
    """Each feature's levels; empty for a numeric feature."""
    missing_codes: list[list[float]]
    types: list[ColumnType]
    is_transposed: bool
    grouping: Grouping | None
    text_encoding: TextEncoding | None = None
    index_base: int | None = None
    """The index of the first column of a LIBSVM file; None for another format, or if it is unknown."""

    def dump_fields(self) -> dict[str, Any]:
        """Return the fields as the top-level keys of a model."""
        grouping = None
        if self.grouping:
            measures = {name: dump_column_type(column_type) for name, column_type in self.grouping.measures.items()}
            grouping = vars(self.grouping) | {"measures": measures}
        types = list(map(dump_column_type, self.types))
        return dump_state(self, FEATURES) | {
            "types": types,
            "transpose": self.is_transposed,
            "grouping": grouping,
            "text": self.text_encoding and vars(self.text_encoding),
            "index_base": self.index_base,
        }

    @classmethod
    def load_fields(cls, document: Mapping[str, Any]) -> Self:
        """Invert `dump_fields`. Before format 3, a feature was categorical if it had levels, and otherwise numeric."""
        fields = load_state(FEATURES, document)
        types = document.get("types") or ["categorical" if levels else "numeric" for levels in fields["levels"]]
        if grouping := document.get("grouping"):
            grouping = Grouping(
                str(grouping["column"]),
                list(map(str, grouping["keys"])),
                list(map(str, grouping["constants"])),
                {name: parse_stored_type(stored) for name, stored in grouping["measures"].items()},
                float(grouping["last_day"]),
                bool(grouping["is_series"]),
            )
        is_transposed, text, index_base = (
            bool(document.get("transpose")),
            document.get("text"),
            document.get("index_base"),
        )
        if index_base not in (None, 0, 1):
            raise ValueError(f"'index_base' must be 0, 1 or null; got {index_base!r}")
        fields |= {"text_encoding": TextEncoding.parse_stored(text) if text else None, "index_base": index_base}
        return cls(**fields, types=list(map(parse_stored_type, types)), is_transposed=is_transposed, grouping=grouping)

    def validate_fields(self) -> None:
        """Raise ValueError if the fields, as loaded from a model, are inconsistent."""
        for name, values in vars(self).items():
            if isinstance(values, list) and (len(values) != len(self.features) or not values):
                raise ValueError(f"'{name}' has length {len(values)}; expected {len(self.features)} features")
        if not all(1 <= position <= self.n_columns for position in self.positions):
            raise ValueError(f"'positions' must be from 1 to {self.n_columns}")
        if not (np.abs(self.minima + self.maxima) <= MAX_MAGNITUDE).all():
            raise ValueError(f"a feature's range is not finite or exceeds {MAX_MAGNITUDE:g}")

    def has_features(self, table: Table) -> bool:
        """Return whether `table` names every feature, so that it needs no reshaping."""
        return table.has_header and all(map(table.find_columns, self.features))

    def add_absent_columns(self, table: Table) -> Table:
        """Add to the grouped `table` the features that derive from a key or a level that its rows lack."""
        columns = list(table.columns)
        for name in self.features:
            if not table.find_columns(name) and self.grouping and name not in self.grouping.constants:
                values = np.full(table.n_rows, 0.0 if name.endswith(SHARE_SUFFIX) else np.nan)
                columns.append(Column(name, len(columns) + 1, convert_from_numpy(values)))
        return replace(table, columns=columns)

    def align_indices(self, table: Table) -> Table:
        """Return the LIBSVM `table` with the first index and the width of the training file, which it may not reach."""
        if table.index_base is None or (self.has_header and not all(name.startswith("x[") for name in self.features)):
            return table
        *columns, label = table.columns
        index_base = table.index_base if self.index_base is None else self.index_base
        by_position = dict(enumerate(columns, table.index_base - index_base + 1))
        width = max(self.positions) if self.has_header else self.n_columns
        validate_size(8 * table.n_rows * len(self.features), table.source)
        zeros = MatrixColumn(np.zeros((table.n_rows, 1)), 0)
        positions = sorted(set(self.positions).union(j for j in by_position if 1 <= j <= width))
        aligned = [Column(f"x[{j}]", j, by_position[j].content if j in by_position else zeros) for j in positions]
        notes = list(table.notes)
        if min(by_position) < 1 or max(by_position) > self.n_columns - self.has_header:
            notes.append("Ignored the indices that the clustered file does not have.")
        columns = [*aligned, replace(label, position=width + 1)] if self.has_header else aligned
        omitted_count = width - len(aligned)
        return replace(table, columns=columns, notes=notes, index_base=index_base, omitted_column_count=omitted_count)

    def densify_features(self, table: Table) -> Table:
        """Return `table` with the sparse columns that are features as dense ones, and without the other sparse ones."""
        if not any(column.is_sparse for column in table.columns):
            return table
        return densify_columns(table, None if self.grouping or self.text_encoding else set(self._match_columns(table)))

    def parse_features(self, table: Table, embedding_model: str | None = None) -> Features:
        """Parse the column of `table` that corresponds to each feature. `embedding_model` replaces the stored name."""
        embedded: dict[Column, list[Column]] = {}
        if encoding := self.text_encoding:
            is_only_column = len(table.columns) == len(encoding.columns) == 1
            texts = table.columns if is_only_column else list(map(table.get_column, encoding.columns))
            embedded, _ = embed_columns(table, texts, embedding_model, encoding)
        if any(name.endswith("[1]") for name in self.features):
            vectors = [column for column in table.columns if f"{column.name}[1]" in self.features]
            expanded = {column: expand_vector_column(table, column) for column in vectors if column not in embedded}
            components = [component for group in (expanded | embedded).values() for component in group]
            if extra := [component.name for component in components if component.name not in self.features]:
                problem = f"These vectors are longer than the model's, which has no {quote_text(extra[0])}."
                raise KmxError(problem, "Generate them in the same way as the training vectors.", table.source)
            table = replace(table, columns=table.columns + components)
        levels = dict(zip(self._match_columns(table), self.levels, strict=True))
        numeric = parse_columns([column for column in levels if not levels[column]])
        return {
            column: _convert_feature(table, column, column_type, numeric[column])
            if column in numeric
            else encode_categorical(column, levels[column])
            for column, column_type in zip(levels, self.types, strict=True)
        }

    def _match_columns(self, table: Table) -> list[Column]:
        """Match the columns of `table` to the features by name, or by position if either file has no header."""
        columns = []
        if (self.has_header or self.text_encoding) and table.has_header:
            matches = [table.find_columns(name) for name in self.features]
            if absent := [quote_text(name) for name, match in zip(self.features, matches, strict=True) if not match]:
                problem = f"The model needs {format_list(absent)}, which this file lacks."
                remedy = f"Its columns are: {format_list([column.name for column in table.columns], 25)}."
                raise KmxError(problem, remedy, table.source)
            columns = [
                next((column for column in match if column.position == position), None) or table.get_column(name)
                for name, match, position in zip(self.features, matches, self.positions, strict=True)
            ]
        elif table.source_width == self.n_columns:
            columns = [table.columns_by_position[position] for position in self.positions]
        elif len(table.columns) == len(self.features):
            columns = [table.columns[rank] for rank in np.argsort(np.argsort(self.positions))]
        if len(set(columns)) != len(self.features):
            problem = f"These {table.source_width} columns cannot be matched to the model's."
            remedy = f"Give the clustered file's {self.n_columns} columns, or its {len(self.features)} features."
            raise KmxError(problem, remedy, table.source)
        return columns

    def validate_values(self, table: Table, features: Features, X: Floats, notes: list[str]) -> None:
        """Reject changed units in `features`; note unseen levels and rows of `X` far outside the training range."""
        for j, (column, feature) in enumerate(features.items()):
            if isinstance(feature, ParsedColumn):
                if feature.unit != self.units[j] and not np.isnan(X[:, j]).all():
                    self._validate_unit(table, column, feature.unit, X[:, j], j, notes)
            elif isinstance(feature, Categorical) and len(rows := np.flatnonzero(feature.unseen)):
                notes.append(
                    f"Found {format_count(len(rows), 'row')} with a value in {column.title} that the model has not "
                    f"seen, such as {quote_text(column.get_cell(rows[0]).strip())} in {table.format_line(rows[0])}."
                )
        minima, maxima = np.array(self.minima), np.array(self.maxima)
        ranges = np.where([bool(column_type.period) for column_type in self.types], 0, maxima - minima)
        if (is_extreme := ((minima - ranges > X) | (maxima + ranges < X)) & (ranges > 0)).any():
            row, j = divmod(int(is_extreme.argmax()), len(ranges))
            notes.append(
                f"Found {format_count(int(is_extreme.any(axis=1).sum()), 'row')} far outside the clustered ones, so "
                f"the nearest cluster may be unreliable. In {table.format_line(row)}, {list(features)[j].title} is "
                f"{X[row, j]:g}, and its range was {minima[j]:g} to {maxima[j]:g}; check the units."
            )

    def _validate_unit(self, table: Table, column: Column, unit: str, values: Floats, j: int, notes: list[str]) -> None:
        """Raise if `values` in `unit` cannot be on the training scale of feature `j`."""
        expected_unit, row = self.units[j], int(np.nanargmax(np.abs(values)))
        cell, location = quote_text(column.get_cell(row).strip()), table.format_location(row, column)
        if unit and expected_unit:
            problem = f"{cell} is in {quote_text(unit)}, but the model was fitted on {quote_text(expected_unit)}."
            raise KmxError(problem, f"Convert the column to {quote_text(expected_unit)}.", location)
        new_max, training_max = abs(values[row]), max(abs(self.minima[j]), abs(self.maxima[j]))
        # A workbook stores percentages as fractions; much larger unitless numbers are on a 0 to 100 scale.
        if unit == "%" and training_max > max(2, 10 * new_max):
            problem = f"{cell} is {values[row]:g}, but the model was fitted on unitless numbers up to {training_max:g}."
            raise KmxError(problem, "Write the column without %, on the scale of the clustered file.", location)
        if expected_unit == "%" and new_max > max(2, 10 * training_max):
            problem = f"{cell} has no % sign, but the model was fitted on percentages up to {100 * training_max:g}%."
            raise KmxError(problem, "Add % to each cell of the column.", location)
        if expected_unit not in ("", "%"):
            notes.append(f"Assumed that {column.title} is in {quote_text(expected_unit)}, as in the clustered file.")


def _convert_feature(table: Table, column: Column, column_type: ColumnType, parsed: ParsedColumn) -> Feature:
    if column_type.name == "ordinal":
        return encode_ordinal(column, column_type.levels)
    is_converted = column_type.name in ("cyclic", "duration", "date") and parsed.kind != "empty"
    return convert_column(table, column, column_type, parsed).content if is_converted else parsed
