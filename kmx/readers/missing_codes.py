"""Sentinel numbers, such as -99, that encode a missing value."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from kmx.errors import KmxError
from kmx.formatting.phrases import format_count, format_list, quote_text
from kmx.readers.arrow_arrays import Mask
from kmx.readers.column_names import PRICE_WORDS, has_count_name
from kmx.readers.number_parsing import Features, ParsedColumn
from kmx.readers.options import FileOptions, convert_to_list, format_option
from kmx.readers.patterns import CURRENCY, MISSING_CODES, split_words
from kmx.readers.table import Column, MatrixColumn, Table
from kmx.records import Floats, Ints

if TYPE_CHECKING:
    from kmx.readers.feature_schema import FeatureSchema

_PRIMARY_CODES = frozenset(MISSING_CODES)
_SECONDARY_CODES = [-7, -8, -66, -77, -88, -97, -98, -888, -997, -998, 77, 88, 97, 98, 888, 997, 998, 9998]
"""Codes for other kinds of nonresponse, such as a refusal. They count only together with a primary code."""
_RATING_WORDS = frozenset(["score", "points", "rate", "freq", "frequency", "price", "value", "speed", "items"])
"""Quantities that a survey may ask to rate."""
_SAMPLE_ROWS = 1000
_DIGIT_CODES = [7.0, 8.0, 9.0]
_MAX_DIGIT_CODE_FRACTION = 0.3
_MAX_CODE_FRACTION = 1 / 3
"""Among measurements, a more frequent positive number is a value."""


def find_missing_codes(
    table: Table,
    features: Features,
    X: Floats,
    row_mask: Mask,
    options: FileOptions,
    allow_missing: bool,
    schema: FeatureSchema | None,
    notes: list[str],
) -> dict[int, list[float]]:
    """Return the missing-value codes by feature index. Raise if one occurs in `X` and `allow_missing` is false."""
    explicit_codes, codes_by_feature, cell_count = _parse_explicit_codes(options), {}, 0
    used_codes: set[float] = set()
    override = format_option("missing_codes", "none")
    # Arrays encode missing values as NaN.
    maxima = {
        j: np.fmax.reduce(feature.values)
        for j, (column, feature) in enumerate(features.items())
        if explicit_codes is None and isinstance(feature, ParsedColumn)
        if not isinstance(column.content, MatrixColumn) and not column.declared_type
    }
    digit_codes = _infer_digit_codes(list(features), X, row_mask, maxima, schema)
    for j, (column, feature) in enumerate(features.items()):
        if not isinstance(feature, ParsedColumn) or (column.declared_type and not schema):
            continue
        codes = explicit_codes if explicit_codes is not None else schema.missing_codes[j] if schema else []
        codes = sorted({*codes, *digit_codes[j]}) if j in digit_codes else codes
        if j in maxima and _PRIMARY_CODES & {np.fmin.reduce(feature.values), maxima[j]}:
            training_range = (schema.minima[j], schema.maxima[j]) if schema else None
            is_price = not PRICE_WORDS.isdisjoint(split_words(column.name)) or bool(re.match(CURRENCY, feature.unit))
            codes = sorted({*codes, *_infer_codes(X[row_mask, j], training_range, is_price)})
        if not codes:
            continue
        codes_by_feature[j], rows = codes, np.flatnonzero(np.isin(X[:, j], codes) & row_mask)
        cell_count += len(rows)
        used_codes.update(np.unique(X[rows, j]).tolist())
        if len(rows) and not allow_missing:
            problem = f"{quote_text(column.get_cell(rows[0]).strip())} looks like a code for a missing value."
            remedy = f"If it is, use {format_option('missing', 'drop')} or --missing median. If not, use {override}."
            raise KmxError(problem, remedy, table.format_location(rows[0], column))
    if cell_count and explicit_codes is None:
        names = format_list([f"{code:g}" for code in sorted(used_codes)])
        notes.append(
            f"Read {names} as missing in {format_count(cell_count, 'cell')}. For valid values, use {override}."
        )
    return codes_by_feature


def _parse_explicit_codes(options: FileOptions) -> list[float] | None:
    if options.missing_codes is None:
        return None
    tokens = [token.strip().lower() for key in convert_to_list(options.missing_codes) for token in str(key).split(",")]
    try:
        return [] if tokens == ["none"] else [float(token) for token in tokens]
    except ValueError as error:
        problem = f"missing_codes must be numbers or none; got {quote_text(', '.join(tokens))}."
        raise KmxError(problem, "Give numbers, such as -99,98, or none.") from error


def _infer_codes(values: Floats, training_range: tuple[float, float] | None, is_price: bool) -> list[float]:
    """Return the conventional codes in `values` that are far outside `training_range`, or else the other values."""
    is_candidate = np.isin(values, [*_PRIMARY_CODES, *_SECONDARY_CODES])
    others = values[~is_candidate & ~np.isnan(values)]
    if not training_range and (len(others) < max(10, len(values) / 2) or others.min() == others.max()):
        return []
    low, high = training_range or (others.min(), others.max())
    are_ratings = low >= -5 and high <= 10 and (others == np.rint(others)).all()
    codes = []
    for code, count in zip(*np.unique(values[is_candidate], return_counts=True), strict=True):
        distance = max(low - code, code - high) / ((high - low) or 1)
        # A single 999 among prices may be a price.
        if code < 0:
            is_code = distance > 2 or (low >= 0 and (are_ratings or (count > 1 and code <= -99)))
        else:
            is_rare = count <= _MAX_CODE_FRACTION * len(values) or training_range is not None
            is_code = distance > 5 and (are_ratings or (count > 1 and code > 99 and is_rare))
            # Prices often end in 9, so a code must be far beyond any plausible one.
            is_code &= not is_price or (code >= 9999 and distance > 100)
        codes += [float(code)] if is_code and distance > 0 else []
    return codes if _PRIMARY_CODES.intersection(codes) else []


def _infer_digit_codes(
    columns: list[Column], X: Floats, row_mask: Mask, maxima: Mapping[int, float], schema: FeatureSchema | None
) -> dict[int, list[float]]:
    """Return, by feature index, the numbers among 7, 8 and 9 that unused values separate from a rating scale.

    The frequencies of a count variable decay gradually, whereas those of a rating scale drop to zero at its maximum.
    Columns whose names differ only in their numbers, such as q1 and q2, share one scale and are pooled.
    """
    if 9 not in maxima.values():
        return {}
    counts: dict[str, dict[int, Ints]] = {}
    for j, maximum in maxima.items():
        if maximum <= 10 or maximum in _PRIMARY_CODES:
            values = X[:_SAMPLE_ROWS, j][row_mask[:_SAMPLE_ROWS]]
            # Rows that already have no gap below 9 make the others irrelevant.
            if len(X) > _SAMPLE_ROWS and not set(range(1, 10)) <= set(values.tolist()):
                values = X[row_mask, j]
            values = values[(values >= 0) & (values <= 10)]
            if len(values) and (values == np.rint(values)).all():
                stem = re.sub(r"\d+[a-z]?", "", columns[j].key)
                counts.setdefault(stem, {})[j] = np.bincount(values.astype(np.int64), minlength=11)
    codes: dict[int, list[float]] = {}
    for by_index in counts.values():
        pooled = np.sum(list(by_index.values()), axis=0)
        if has_count_name([word for word in split_words(columns[min(by_index)].name) if word not in _RATING_WORDS]):
            continue
        if schema:
            top = int(max(schema.maxima[j] for j in by_index)) if all(schema.maxima[j] <= 7 for j in by_index) else 9
            # New rows are too few to show a gap, so the training rows must have had such codes.
            is_scale = top < 9 and any(9 in feature_codes for feature_codes in schema.missing_codes)
        else:
            top = _find_scale_top(pooled)
            is_scale = top > 0
        if is_scale and not pooled[10]:
            codes |= {j: [code for code in _DIGIT_CODES if code > top + 1] for j in by_index}
    return codes


def _find_scale_top(counts: Ints) -> int:
    """Return the top of the rating scale if the `counts` of 0 to 10 are ratings, a gap and codes; otherwise 0."""
    used = np.flatnonzero(counts)
    if not (gaps := np.flatnonzero(np.diff(used) > 1)).size or used[0] > 1:
        return 0
    top, beyond = int(used[gaps[0]]), used[gaps[0] + 1 :]
    rating_count, code_count = counts[: top + 1].sum(), counts[top + 1 :].sum()
    is_abrupt = counts[top] >= max(10, 0.04 * rating_count)
    is_rare = code_count <= _MAX_DIGIT_CODE_FRACTION * (rating_count + code_count)
    return top if top > used[0] and is_abrupt and is_rare and beyond[0] >= 7 and (9 in beyond or top <= 5) else 0
