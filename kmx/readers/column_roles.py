"""Assigning each column a role: feature, label or excluded."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from kmx.column_types import NUMERIC, ColumnType, build_geographic_type
from kmx.errors import KmxError
from kmx.formatting.phrases import format_list, quote_text
from kmx.readers.aggregates import find_total_columns
from kmx.readers.categories import MAX_LEVELS, Categorical
from kmx.readers.column_names import find_geographic_type
from kmx.readers.column_selection import is_disabled, resolve_explicit_roles, resolve_requested_types
from kmx.readers.identifiers import are_integers, has_identifier_name
from kmx.readers.missing_values import match_missing_cells
from kmx.readers.number_parsing import ConvertedColumn, Feature, Features, ParsedColumn, parse_column, parse_columns
from kmx.readers.options import FileOptions, format_option, format_type_option
from kmx.readers.patterns import LABEL_NAMES, split_words
from kmx.readers.table import Column, Table
from kmx.readers.text_columns import TextEncoding, embed_columns
from kmx.readers.type_inference import infer_column_types
from kmx.readers.typed_columns import TypedColumn, convert_column
from kmx.readers.vector_columns import expand_vector_column
from kmx.records import Floats

_MIN_NUMBER_FRACTION = 0.05
"""A text column with more numbers than this may be a damaged numeric column."""
_KMX_OUTPUT_NAME = re.compile(r"cluster\d*(?:confidence|unusual|flags)")
SECOND_TABLE_REASON = "in a second table, beyond an empty column"


@dataclass(frozen=True)
class Roles:
    features: list[Column]
    label: Column | None
    excluded: dict[Column, str]
    """The exclusion reason of each column. `--json` reports these strings."""
    typed: dict[Column, TypedColumn] = field(default_factory=dict)
    """The features, and the other columns whose type is already known."""
    text_encoding: TextEncoding | None = None


def assign_roles(table: Table, options: FileOptions, mixed: bool = False) -> tuple[Roles, Features]:
    """Return the column roles and parsed features of `table`. With `mixed`, categorical columns are features."""
    explicit, requested_types = resolve_explicit_roles(table, options), resolve_requested_types(table, options)
    for column, column_type in requested_types.items():
        if column_type.name == "id" and explicit.setdefault(column, "id") == "features":
            raise KmxError(f"{quote_text(column.name)} is a feature, but its type is id.", "Keep one of the two.")
    candidates, excluded = [], {}
    for column in table.columns:
        if explicit.get(column) == "features" or not (column in explicit or options.features):
            candidates.append(column)
        else:
            excluded[column] = "an ID" if explicit.get(column) == "id" else "as asked"
    texts = [column for column in candidates if requested_types.get(column) == ColumnType("text")]
    vectors, text_encoding = _expand_columns(table, candidates, texts, options)
    parsed = parse_columns([component for column in candidates for component in vectors.get(column, [column])])
    if options.label is None:
        unassigned = [column for column in table.columns if column not in explicit and column not in requested_types]
        label = _detect_label(unassigned, parsed, excluded)
    else:
        label = next((column for column, role in explicit.items() if role == "label"), None)
    inferred = {
        column: values
        for column, values in parsed.items()
        if column is not label and column not in excluded and column not in requested_types
    }
    detects_ids = not (options.features or is_disabled(table, options.id))
    typed = infer_column_types(table, inferred, inferred if detects_ids and not vectors else (), mixed)
    typed |= _convert_requested_columns(table, requested_types, parsed)
    features: dict[Column, Feature] = {}
    for column in [column for column in candidates if column is not label and column not in excluded]:
        if column in vectors:
            features |= {component: parsed[component] for component in vectors[column]}
            continue
        if column in explicit:
            if column not in requested_types:
                typed[column] = _convert_selected_column(table, column, typed[column], parsed[column], mixed)
        elif column in requested_types:
            if requested_types[column].name == "date":
                excluded[column] = "dates"
        elif reason := _find_exclusion_reason(table, column, typed, parsed[column], mixed):
            excluded[column] = reason
        if column not in excluded:
            features[column] = typed[column].content
    if not options.features:
        for reasons in _iterate_exclusions(table, features, typed, vectors, options, mixed):
            for column in reasons.keys() - requested_types.keys():
                excluded[column] = "beside text" if texts else reasons[column]
                del features[column]
    excluded = {column: excluded[column] for column in table.columns if column in excluded and column is not label}
    if not features:
        raise _build_no_features_error(table, excluded, typed, mixed)
    typed |= {
        column: TypedColumn(ColumnType("id"), parse_column(column)) for column in explicit if explicit[column] == "id"
    }
    return Roles(list(features), label, excluded, typed, text_encoding), features


def _expand_columns(
    table: Table, candidates: list[Column], texts: list[Column], options: FileOptions
) -> tuple[dict[Column, list[Column]], TextEncoding | None]:
    """Return the components of the `texts` and of the `candidates` that hold vectors, and the encoding of `texts`."""
    if options.embedding_model and not texts:
        remedy = f"Name the column to embed with {format_type_option('COLUMN', 'text')}."
        raise KmxError("embedding_model is set, but no feature has the type text.", remedy, table.source)
    # Text replaces the file's own vectors, unless `features` selects both.
    others = [column for column in candidates if column not in texts and (options.features or not texts)]
    vectors = {column: components for column in others if (components := expand_vector_column(table, column))}
    embedded, encoding = embed_columns(table, texts, options.embedding_model) if texts else ({}, None)
    return vectors | embedded, encoding


def _convert_requested_columns(
    table: Table,
    requested_types: Mapping[Column, ColumnType],
    parsed: Mapping[Column, ParsedColumn],
) -> dict[Column, TypedColumn]:
    """Convert each column to its entry in `requested_types`."""
    typed = {}
    coordinates = [column for column, column_type in requested_types.items() if column_type.name == "geographic"]
    for column, column_type in requested_types.items():
        if column_type.name == "geographic":
            column_type = _complete_geographic_type(table, column, column_type, coordinates)
        typed[column] = convert_column(table, column, column_type, parsed.get(column) or parse_column(column))
    return typed


def _complete_geographic_type(
    table: Table, column: Column, column_type: ColumnType, coordinates: list[Column]
) -> ColumnType:
    """Give `column_type` an axis and a location. The columns `coordinates` are pairs, latitude first by default."""
    if len(coordinates) % 2:
        remedy = "Give both columns the type, as in --type lat,lon=geographic."
        raise KmxError("geographic needs a latitude and a longitude.", remedy, table.source)
    pair, index = divmod(coordinates.index(column), 2)
    named = find_geographic_type(split_words(column.name))
    axis = column_type.axis or (named.axis if named else ("latitude", "longitude")[index])
    return build_geographic_type(axis == "longitude", f"pair {pair + 1}")


def _convert_selected_column(
    table: Table, column: Column, typed: TypedColumn, parsed: ParsedColumn, mixed: bool
) -> TypedColumn:
    """Return the values of `column`, which `features` selects although its type may have none by default."""
    if typed.column_type.name == "date":
        return convert_column(table, column, typed.column_type, parsed)
    if typed.column_type.name not in ("id", "text"):
        return typed
    has_numbers = np.isfinite(parsed.values).mean() > _MIN_NUMBER_FRACTION
    is_numeric = parsed.kind in ("numbers", "empty") or (has_numbers and not mixed)
    return convert_column(table, column, NUMERIC if is_numeric else ColumnType("categorical"), parsed)


def _find_exclusion_reason(
    table: Table, column: Column, typed: Mapping[Column, TypedColumn], parsed: ParsedColumn, mixed: bool
) -> str:
    """Return why `column` is not a feature by default, or "". `_iterate_exclusions` excludes numeric IDs."""
    column_type, content = typed[column].column_type, typed[column].content
    if column.declared in ("not a feature", "the classes", "a saved index"):
        return column.declared
    is_numeric = parsed.kind == "numbers"
    if _KMX_OUTPUT_NAME.fullmatch(column.key) or (
        is_numeric and re.fullmatch(r"cluster\d*", column.key) and are_integers(parsed.values)
    ):
        return "an earlier clustering"
    if column_type.name == "date" or (column_type.notation == "clock" and _follows_date(table, column, typed)):
        return "dates"
    if isinstance(content, ConvertedColumn):
        return ""
    if mixed and isinstance(content, Categorical) and content.is_informative():
        if len(content.levels) <= MAX_LEVELS or column.declared == "categories" or column_type.levels:
            return ""
        return f"over {MAX_LEVELS} categories"
    if parsed.kind == "text" and (count := int(np.isfinite(parsed.values).sum())) > _MIN_NUMBER_FRACTION * table.n_rows:
        return f"text, with numbers in only {count:,} of {table.n_rows:,} rows"
    if column.declared and parsed.kind != "empty":
        return column.declared
    if not is_numeric:
        return typed[column].id_reason or parsed.kind
    return "categories" if isinstance(content, Categorical) else ""


def _follows_date(table: Table, column: Column, typed: Mapping[Column, TypedColumn]) -> bool:
    """Return whether the times of day in `column` complete the dates before it, as in the columns Date and Time."""
    previous = table.columns[max(0, column.position - 2)]
    if previous not in typed or typed[previous].column_type.name != "date":
        return False
    *qualifiers, noun = split_words(column.name) or ["time"]
    return noun in ("time", "zeit", "uhrzeit") and set(qualifiers) <= set(split_words(previous.name))


def _iterate_exclusions(
    table: Table,
    features: Features,
    typed: Mapping[Column, TypedColumn],
    vectors: dict[Column, list[Column]],
    options: FileOptions,
    mixed: bool,
) -> Iterator[dict[Column, str]]:
    """Yield exclusions that depend on the other `features`; the caller removes each batch before the next."""
    if vectors:
        components = set().union(*vectors.values())
        yield {column: "beside vectors" for column in features if column not in components}
        return
    if position := _find_adjacent_table(table, _select_numeric_values(features)):
        yield {column: SECOND_TABLE_REASON for column in features if column.position >= position}
    yield {column: reason for column in features if (reason := typed[column].id_reason)}
    yield dict.fromkeys(find_total_columns(_select_numeric_values(features)), "a total of other columns")
    if mixed and options.missing is None:
        # Most values of such a column would be imputed.
        sparse = [column for column, feature in features.items() if _is_mostly_missing(column, feature.values)]
        yield dict.fromkeys(sparse if len(sparse) < len(features) else [], "mostly blank")


def _select_numeric_values(features: Features) -> dict[Column, Floats]:
    return {column: feature.values for column, feature in features.items() if isinstance(feature, ParsedColumn)}


def _find_adjacent_table(table: Table, values: dict[Column, Floats]) -> int | None:
    """Return the position in `table` of a second table: after an empty column, with its own row names or length."""
    if len(numeric := list(values)) < 2 or not table.has_header:
        return None
    for spacer, first in pairwise(table.columns[numeric[0].position : numeric[-1].position]):
        if not spacer.heading.strip() and first.heading and parse_column(spacer).kind == "empty":
            left = [column for column in numeric if column.position <= spacer.position]
            sides = left, numeric[len(left) :]
            last_rows = {max(np.flatnonzero(~np.isnan(values[column]))[-1] for column in side) for side in sides}
            if len(last_rows) > 1 or parse_column(first).kind in ("text", "dates") or has_identifier_name(first):
                return first.position
    return None


def _build_no_features_error(
    table: Table, excluded: dict[Column, str], typed: Mapping[Column, TypedColumn], mixed: bool
) -> KmxError:
    entries = {column: typed[column] for column in excluded if column in typed and excluded[column] != "empty"}
    texts = [column for column, entry in entries.items() if entry.column_type.name == "text"]
    usable = [
        column
        for column, entry in entries.items()
        if entry.column_type.name == "date" or np.isfinite(entry.content.values).any()
    ]
    if not mixed and any(
        isinstance(entry.content, Categorical) and entry.content.is_informative() for entry in entries.values()
    ):
        remedy = f"To cluster on categorical columns, use {format_option('scale', 'auto')}."
    elif texts and any(" " in cell for cell in texts[0].text[:20].to_pylist()):
        remedy = f"To cluster on what the text means, use {format_type_option(texts[0].name, 'text')}."
    elif usable:
        remedy = f"To cluster on one anyway, select it, as in {format_option('features', usable[0].name)}."
    else:
        remedy = "Give a file with a column of numbers or categories."
    if table.delimiter and len(table.columns) == 1:
        remedy += f" If another character is the delimiter, set it with {format_option('delimiter', 'CHARACTER')}."
    reasons = format_list([f"{column.name} ({reason})" for column, reason in excluded.items()]) or "the label"
    problem = f"There are no {'usable' if mixed else 'numeric'} columns to cluster. Left out: {reasons}."
    return KmxError(problem, remedy, table.source)


def _is_mostly_missing(column: Column, values: Floats) -> bool:
    if not np.isnan(values[:: max(1, len(values) // 1000)]).any():
        return False
    rows = np.flatnonzero(np.isnan(values))
    return 2 * len(rows) > len(values) and 2 * int(match_missing_cells(column, rows).sum()) > len(values)


def _detect_label(
    columns: list[Column], parsed: dict[Column, ParsedColumn], excluded: dict[Column, str]
) -> Column | None:
    """Return the declared or conventionally named label among `columns`; add other candidates to `excluded`."""
    label = None
    candidates = [column for column in columns if column.key in LABEL_NAMES and column.declared != "not a feature"]
    candidates.sort(key=lambda column: LABEL_NAMES.index(column.key))
    for column in [column for column in columns if column.declared == "the classes"] or candidates:
        target = parsed.get(column) or parse_column(column)
        if target.kind == "empty":
            excluded[column] = "empty"
        elif _is_continuous(target):
            excluded[column] = "a target that holds no classes"
        elif label is None:
            label = column
        else:
            excluded[column] = "a second label"
    return label


def _is_continuous(parsed: ParsedColumn) -> bool:
    values = parsed.values[np.isfinite(parsed.values)]
    return parsed.kind == "numbers" and len(np.unique(values)) > max(10, len(values) / 4) and not are_integers(values)
