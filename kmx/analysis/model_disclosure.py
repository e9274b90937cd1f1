"""Keeping the values of individual rows out of a model."""

import copy
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

import numpy as np

from kmx.numeric.disclosure import MIN_DISCLOSED_SIZE, coarsen_values, compute_coarse_median, compute_coarse_range
from kmx.persistence.model_schema import ModelDocument, TransformerDocument
from kmx.readers.categories import BLANK_LEVEL
from kmx.readers.feature_schema import FeatureSchema
from kmx.records import Dataset, Floats, Ints

_IMPLIED_LEVELS = frozenset(["yes", "no", "y", "n", "true", "false", "0", "1"])
"""The name of such a level follows from that of its opposite."""


def find_rare_levels(dataset: Dataset) -> dict[int, Ints]:
    """Return, by feature index, the codes of the levels in `dataset` whose names could identify a row."""
    rare = {}
    for j, levels in dataset.categories.items():
        column = dataset.X[:, j]
        counts = np.bincount(column[~np.isnan(column)].astype(int), minlength=len(levels))
        is_implied = len(levels) == 2 and (BLANK_LEVEL in levels or {*map(str.casefold, levels)} <= _IMPLIED_LEVELS)
        if not is_implied and len(codes := np.flatnonzero(counts < MIN_DISCLOSED_SIZE)):
            rare[j] = codes
    return rare


def mask_levels(X: Floats, codes_by_feature: dict[int, Ints]) -> Floats:
    """Return a copy of `X` with NaN for the levels in `codes_by_feature`, as a model that lacks them reads it."""
    X = X.astype(float)
    for j, codes in codes_by_feature.items():
        X[np.isin(X[:, j], codes), j] = np.nan
    return X


def redact_document(
    document: ModelDocument, schema: FeatureSchema, X: Floats, rare_levels: dict[int, Ints]
) -> ModelDocument:
    """Return `document` with coarse ranges and medians of the features `X`, and without `rare_levels`."""
    redacted = copy.deepcopy(document)
    medians = [redacted["fills"]["median"]]
    for step in redacted["preparation"]:
        if step["step"] == "impute":
            medians.append(step["fitted"]["centers"])
        elif step["step"] == "fill" and step["params"]["by"] == "median":
            medians.append(step["fitted"]["values_"]["array"])
        elif step["step"] == "robust":
            medians.append(step["fitted"]["offset_"]["array"])
    for j in range(X.shape[1]):
        for values in medians:
            if j < len(values) and 0 < np.count_nonzero(X[:, j] == values[j]) < MIN_DISCLOSED_SIZE:
                values[j] = compute_coarse_median(np.sort(X[~np.isnan(X[:, j]), j]))
    assert redacted["summary"] is not None
    for j, codes in rare_levels.items():
        counts = redacted["summary"]["distributions"][j]["counts"]
        counts[:] = [0 if code in codes else count for code, count in enumerate(counts)]
    return cast(ModelDocument, redacted | _redact_schema(schema, X, rare_levels).dump_fields())


def _redact_schema(schema: FeatureSchema, X: Floats, rare_levels: dict[int, Ints]) -> FeatureSchema:
    """Return `schema` with coarse ranges of the features `X`, and without the names of `rare_levels`."""
    levels, minima, maxima = list(schema.levels), list(schema.minima), list(schema.maxima)
    for j, codes in rare_levels.items():
        levels[j] = [f"(rare level {code})" if code in codes else level for code, level in enumerate(levels[j])]
    for j in range(len(levels)):
        if not levels[j] and not schema.types[j].levels:
            minima[j], maxima[j] = compute_coarse_range(X[:, j].astype(float))
    return replace(schema, levels=levels, minima=minima, maxima=maxima)


def coarsen_dataset(dataset: Dataset, groups: list[Ints], rare_levels: dict[int, Ints]) -> Dataset:
    """Return the rows of `groups`, in that order, with each rare value replaced by one that several rows share."""
    X = mask_levels(dataset.X[np.concatenate(groups)], rare_levels)
    for block in np.split(X, np.cumsum(list(map(len, groups)))[:-1]):
        for j in range(X.shape[1]):
            if j not in dataset.categories:
                block[:, j] = coarsen_values(block[:, j])
    # Fitting needs a value in every column.
    X[:, np.isnan(X).all(axis=0)] = 0
    return replace(dataset, X=X, y=None)


def are_sums_disclosive(dataset: Dataset, *, is_grouped: bool) -> bool:
    """Return whether a numeric feature is constant but for one or two rows, whose values its mean then exposes.

    A column of 0 and 1 exposes no value, unless `is_grouped`: its name may then contain a level.
    """
    for j in set(range(dataset.X.shape[1])) - dataset.categories.keys():
        column = dataset.X[~np.isnan(dataset.X[:, j]), j]
        deviating = column[column != np.median(column[:5])]
        if len(column) < MIN_DISCLOSED_SIZE or (
            0 < len(deviating) < 3 and (is_grouped or set(deviating.tolist()) - {0, 1})
        ):
            return True
    return False


def contains_extreme_values(preparation: list[TransformerDocument], dataset: Dataset) -> bool:
    """Return whether a fitted array in `preparation` has a rare minimum, maximum or range of a numeric feature.

    Min-max scaling, for example, is defined by them.
    """
    X = dataset.X
    magnitudes = np.where(X == 0, np.nan, abs(X))
    extremes = np.array([np.fmin.reduce(X), np.fmax.reduce(X), np.fmin.reduce(magnitudes)], float)
    counts = [np.count_nonzero(values == row, axis=0) for values, row in zip((X, X, magnitudes), extremes, strict=True)]
    is_rare = np.array(counts) < MIN_DISCLOSED_SIZE
    extremes, is_rare = np.vstack([extremes, extremes[1] - extremes[0]]), np.vstack([is_rare, is_rare[0] | is_rare[1]])
    # 0 and 1 are what a transformer stores for a column that it leaves unchanged.
    extremes[~is_rare | np.isin(extremes, (0, 1))] = np.nan
    extremes[:, list(dataset.categories)] = np.nan
    arrays = (array for document in preparation for array in _iterate_arrays(document["fitted"]))
    return any(
        np.isclose(array[..., None, : X.shape[1]], extremes, rtol=1e-9, atol=0).any()
        for array in arrays
        if array.ndim and array.size and array.shape[-1] >= X.shape[1]
    )


def _iterate_arrays(fitted: Any) -> Iterator[Floats]:
    if isinstance(fitted, dict):
        for value in fitted.values():
            yield from _iterate_arrays(value)
    elif isinstance(fitted, list):
        # Lists of level codes are ragged, and hold no values.
        with suppress(ValueError):
            yield np.array(fitted, float)
