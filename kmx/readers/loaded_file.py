"""Converting a table of cells to a data set, and reading the columns that are not features."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from kmx.column_types import NUMERIC, ColumnType
from kmx.errors import KmxError
from kmx.readers.aggregates import find_data_rows
from kmx.readers.arrow_arrays import Mask, cast_to_text, take_rows
from kmx.readers.categories import MAX_DECLARED_LEVELS, Categorical, detect_categorical, normalize_level
from kmx.readers.class_labels import encode_labels
from kmx.readers.column_roles import SECOND_TABLE_REASON, Roles, assign_roles
from kmx.readers.column_selection import iterate_column_keys
from kmx.readers.decimal_separators import SeparatorResolver
from kmx.readers.feature_schema import FeatureSchema
from kmx.readers.grouping import Grouping, group_table
from kmx.readers.identifiers import IDENTIFIER_REASONS, has_identifier_name
from kmx.readers.missing_codes import find_missing_codes
from kmx.readers.missing_values import apply_missing_policy, build_missing_value_error, reject_short_lines
from kmx.readers.number_parsing import Feature, ParsedColumn, parse_column, parse_columns
from kmx.readers.options import ColumnKey, FileOptions
from kmx.readers.repeated_samples import describe_repeated_samples
from kmx.readers.sparse_matrices import densify_columns, reduce_sparse_columns
from kmx.readers.table import Column, Table
from kmx.readers.text_columns import find_component_groups
from kmx.readers.transposition import transpose_table
from kmx.readers.type_inference import infer_column_types
from kmx.readers.typed_columns import TypedColumn, convert_column
from kmx.records import Dataset, Floats, Ints


@dataclass(frozen=True, eq=False)
class LoadedFile:
    """A data set and its source table. Row indices refer to the data set unless stated otherwise."""

    dataset: Dataset
    table: Table
    roles: Roles
    row_mask: Mask
    """The rows of `table` that are in `dataset`."""
    options: FileOptions
    units: tuple[str, ...] = ()
    """Each feature's unit, or an empty string."""
    unseen: Mapping[int, Mask] = field(default_factory=dict)
    """By feature index, the rows whose value is not among the schema's levels. X is NaN there."""
    decimal_separators: frozenset[str] = frozenset()
    """The decimal separators detected in the features."""
    missing_codes: Mapping[int, list[float]] = field(default_factory=dict)
    """By feature index, the numbers that encode a missing value."""
    grouping: Grouping | None = None
    source_types: Mapping[str, ColumnType] = field(default_factory=dict)
    """With `grouping`, the type of each of the file's own columns."""

    def build_annotated_dataset(self) -> Dataset:
        """Return `dataset` with added notes on the detected label and the excluded columns."""
        notes = [f"Left out {column.title}: {reason}." for column, reason in self.roles.excluded.items()]
        if len(notes) > 12:
            notes[10:] = [f"Left out {len(notes) - 10:,} more columns."]
        if self.roles.label is not None and self.options.label is None:
            notes.insert(0, f"Read {self.roles.label.title} as the true classes.")
        return replace(self.dataset, notes=(*notes, *self.dataset.notes))

    def build_feature_schema(self) -> FeatureSchema:
        """Build the schema that a model stores in order to read new rows in the same way."""
        dataset = self.dataset
        return FeatureSchema(
            list(dataset.feature_names),
            [column.position for column in self.roles.features],
            self.table.source_width,
            self.table.has_header,
            list(self.units),
            np.nanmin(dataset.X, axis=0).astype(float).tolist(),
            np.nanmax(dataset.X, axis=0).astype(float).tolist(),
            [list(dataset.categories.get(j, ())) for j in range(len(self.units))],
            [self.missing_codes.get(j, []) for j in range(len(self.units))],
            [dataset.column_types.get(j, NUMERIC) for j in range(len(self.units))],
            bool(self.options.transpose),
            self.grouping,
            self.roles.text_encoding,
            self.table.index_base,
        )

    @cached_property
    def typed_columns(self) -> dict[Column, TypedColumn]:
        """The type and values of each column of `table`, except those of a similarity matrix."""
        if self.dataset.pairwise:
            return {}
        known = self.roles.typed
        vector_positions = {column.position for column in set(self.roles.features).difference(self.table.columns)}
        unknown = [column for column in self.table.columns if column not in known]
        parsed = parse_columns(unknown)
        typed = known | infer_column_types(
            self.table, parsed, [column for column in unknown if column is not self.roles.label]
        )
        for column in unknown:
            if column.position in vector_positions:
                typed[column] = TypedColumn(NUMERIC, parsed[column])
        return {column: typed[column] for column in self.table.columns}

    @cached_property
    def column_types(self) -> dict[str, ColumnType]:
        """The type of each column by name, including those from before grouping."""
        types = {column.name: typed.column_type for column, typed in self.typed_columns.items()}
        if (label := self.roles.label) and (label.name not in types or types[label.name].name != "ordinal"):
            types[label.name] = ColumnType("binary" if len(self.dataset.class_names) == 2 else "categorical")
        return {**self.source_types, **types}

    @cached_property
    def _excluded_dates(self) -> dict[Column, Feature | None]:
        """Each excluded column of inferred dates, converted; None if its order of day and month is ambiguous."""
        dates: dict[Column, Feature | None] = {}
        for column, typed in self._iterate_descriptive_columns():
            if typed.column_type.name == "date" and isinstance(typed.content, ParsedColumn):
                try:
                    dates[column] = convert_column(self.table, column, typed.column_type, typed.content).content
                except KmxError:
                    dates[column] = None
        return dates

    def _iterate_descriptive_columns(self) -> Iterator[tuple[Column, TypedColumn]]:
        """Yield the excluded columns other than identifiers."""
        for column, reason in self.roles.excluded.items():
            typed = self.typed_columns.get(column)
            if typed and reason not in IDENTIFIER_REASONS and not has_identifier_name(column):
                yield column, typed

    def describe_ambiguous_dates(self) -> list[str]:
        """Return a note for each date column that `read_excluded_columns` omits. The notes quote no cell."""
        return [
            f"The dates in {column.title} do not describe the clusters, because the day or the month may come first. "
            f"Add --type {shlex.quote(f'{column.name}=date:day-first')}, or date:month-first."
            for column, content in self._excluded_dates.items()
            if content is None
        ]

    def read_excluded_columns(self) -> Dataset:
        """Return the excluded columns that can describe clusters, with NaN for missing values."""
        values, levels, types = {}, {}, {}
        for column, typed in self._iterate_descriptive_columns():
            column_type, content = typed.column_type, self._excluded_dates.get(column, typed.content)
            if content is None:
                continue
            with suppress(KmxError):
                if column_type.name in ("id", "text") and self.roles.excluded[column] != "empty":
                    content = detect_categorical(column, MAX_DECLARED_LEVELS) or content
                if isinstance(content, ParsedColumn):
                    if content.kind == "numbers" and column_type.name not in ("id", "text"):
                        values[column] = self._resolve_numbers(column, content)
                elif not isinstance(content, Categorical) or column_type.levels:
                    values[column] = content.values
                elif len(content.levels) > 1:
                    values[column], levels[column] = content.values, content.levels
                types[column] = ColumnType("categorical") if column_type.name in ("id", "text") else column_type
        X = np.array([column[self.row_mask] for column in values.values()]).reshape(-1, self.dataset.n_rows)
        return Dataset(
            self.dataset.name,
            np.ascontiguousarray(X.T),
            feature_names=tuple(column.name for column in values),
            categories={j: levels[column] for j, column in enumerate(values) if column in levels},
            column_types={j: types[column] for j, column in enumerate(values) if types[column] != NUMERIC},
        )

    def _resolve_numbers(self, column: Column, parsed: ParsedColumn) -> Floats:
        resolver = SeparatorResolver(self.table, {column: parsed}, self.options.decimal, [], self.decimal_separators)
        return resolver.build_matrix().ravel()

    def parse_numeric_columns(self, columns: Sequence[Column]) -> dict[Column, Floats]:
        """Parse the unambiguously numeric `columns` as features are parsed, for all rows of `table`."""
        values = {}
        for column, parsed in parse_columns(columns).items():
            if parsed.kind == "numbers":
                with suppress(KmxError):
                    values[column] = self._resolve_numbers(column, parsed)
        return values

    @cached_property
    def name_column(self) -> Column | None:
        """The excluded column that best identifies rows, preferring a heading with "name", then text values."""

        def score_column(column: Column) -> tuple[bool, ...]:
            cells = column.text[:1000].to_pylist()
            is_identifying = len(set(cells)) > 0.8 * len(cells) and sum(map(len, cells)) < 60 * len(cells)
            return is_identifying, "name" in column.key, any(map(str.isalpha, "".join(cells[:20])))

        excluded = self.roles.excluded
        candidates = (column for column in excluded if excluded[column] in IDENTIFIER_REASONS or _is_text(column))
        best = max(candidates, key=score_column, default=None)
        return best if best and score_column(best)[0] else None

    def get_row_names(self, rows: Sequence[int] | Ints) -> list[str]:
        """Return the name of each of `rows`, or its line in the file if it has none."""
        column, table_rows = self.name_column, np.flatnonzero(self.row_mask)[np.asarray(rows, np.int64)]
        unique = np.unique(table_rows)
        cells = cast_to_text(take_rows(column.cells, unique)).to_pylist() if column else [""] * len(unique)
        names = dict(zip(unique.tolist(), cells, strict=True))
        return [normalize_level(names[row] or "") or self.table.format_line(row) for row in table_rows.tolist()]


def _is_text(column: Column) -> bool:
    return parse_column(replace(column, content=column.get_first_cells(1000), workbook_values=None)).kind == "text"


def load_table(
    table: Table, name: str, options: FileOptions, mixed: bool = False, schema: FeatureSchema | None = None
) -> LoadedFile:
    """Convert `table` to a data set called `name`. `options`, `mixed` and `schema` are as in `read_file`."""
    needs_reshaping = schema and (schema.is_transposed or schema.grouping) and not schema.has_features(table)
    if options.transpose or (schema and needs_reshaping and schema.is_transposed):
        # An ignored name that is in the file's header is a sample, which `transpose_table` omits.
        ignored: list[ColumnKey] = [
            key for key in iterate_column_keys(table, options, "ignore") if not table.find_columns(key)
        ]
        table, options = transpose_table(table, options), replace(options, ignore=ignored or None)
    if schema:
        table = schema.densify_features(table)
    else:
        table = reduce_sparse_columns(table, options) if mixed and options.group_by is None else densify_columns(table)
    stored = schema.grouping if schema and (needs_reshaping or options.group_by) else None
    if options.group_by is None and not stored:
        return _load_samples(table, name, options, mixed, schema)
    grouped = group_table(table, options, stored)
    table = schema.add_absent_columns(grouped.table) if schema else grouped.table
    file = _load_samples(table, name, grouped.options, mixed, schema)
    return replace(file, grouping=grouped.grouping, source_types=grouped.source_types)


def _load_samples(
    table: Table, name: str, options: FileOptions, mixed: bool, schema: FeatureSchema | None
) -> LoadedFile:
    """Convert `table`, which has one row per sample, to a data set."""
    notes = list(table.notes)
    if schema:
        features = schema.parse_features(table, options.embedding_model)
        pairs = zip(features.items(), schema.types, strict=True)
        typed = {column: TypedColumn(column_type, feature) for (column, feature), column_type in pairs}
        roles = Roles(list(features), None, {}, typed)
    else:
        roles, features = assign_roles(table, options, mixed)
        if options.group_by is None and (note := describe_repeated_samples(table, roles.typed)):
            notes.append(note)
    types = {j: roles.typed[column].column_type for j, column in enumerate(features)}
    types = {
        j: column_type for j, column_type in types.items() if column_type is not NUMERIC and column_type != NUMERIC
    }
    resolver = SeparatorResolver(table, features, options.decimal, notes)
    X = resolver.build_matrix()
    categoricals = {j: feature for j, feature in enumerate(features.values()) if isinstance(feature, Categorical)}
    levels = {j: feature.levels for j, feature in categoricals.items() if not types.get(j, NUMERIC).levels}
    not_additive = {j for j, column_type in types.items() if column_type.name == "date"} | categoricals.keys()
    # A group is not a total, whatever its values.
    is_grouped = options.group_by is not None
    row_mask = np.ones(len(X), bool) if is_grouped else find_data_rows(table, roles.features, X, not_additive, notes)
    if SECOND_TABLE_REASON in roles.excluded.values():
        # The second table may have more rows.
        row_mask[np.flatnonzero(~np.isnan(X).all(axis=1))[-1] + 1 :] = False
    policy = "stop" if options.missing == "error" or (options.missing is None and not mixed) else options.missing
    codes = find_missing_codes(table, features, X, row_mask, options, policy != "stop", schema, notes)
    code_masks = {j: np.isin(X[:, j], codes[j]) for j in codes}
    # X may be the caller's array.
    X = X.copy() if code_masks else X
    for j, is_code in code_masks.items():
        X[is_code, j] = np.nan
    if schema:
        schema.validate_values(table, features, X if row_mask.all() else np.where(row_mask[:, None], X, np.nan), notes)
    row_mask = apply_missing_policy(table, features, X, row_mask, policy, mixed, code_masks, notes)
    if not row_mask.all():
        X = X[row_mask]
        # Remove levels that occur only in dropped rows, such as Total.
        for j in () if schema else levels:
            used_codes = np.unique(X[~np.isnan(X[:, j]), j])
            X[:, j] = np.where(np.isnan(X[:, j]), np.nan, np.searchsorted(used_codes, X[:, j]))
            levels[j] = tuple(levels[j][int(code)] for code in used_codes)
    if not schema and (candidates := np.flatnonzero(np.isnan(X[0]))).size:
        for j in candidates[np.isnan(X[:, candidates]).all(axis=0)]:
            remedy = "The column has no value to impute from."
            raise build_missing_value_error(table, [roles.features[j]], row_mask[:, None], remedy, features)
    y, class_names = None, tuple[str, ...]()
    if roles.label is not None:
        reject_short_lines(table, [roles.label], row_mask)
        y, class_names = encode_labels(roles.label, row_mask, notes, options.noise_label)
    dataset = Dataset(
        name,
        X,
        y if class_names else None,
        class_names,
        tuple(column.name for column in roles.features),
        source=table.source,
        notes=tuple(notes),
        categories=levels,
        column_types=types,
        coordinate_groups=find_component_groups(
            roles.features, schema.text_encoding if schema else roles.text_encoding
        ),
        source_dtype=np.float32 if all(column.is_float32 for column in roles.features) else np.float64,
        is_column_subset=table.omitted_column_count > 0 and not options.features,
    )
    units = tuple(feature.unit if isinstance(feature, ParsedColumn) else "" for feature in features.values())
    unseen = {j: categorical.unseen[row_mask] for j, categorical in categoricals.items() if categorical.unseen.any()}
    return LoadedFile(dataset, table, roles, row_mask, options, units, unseen, resolver.separators, codes)
