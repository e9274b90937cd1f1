"""Labeling new rows with a saved model, and flagging imputed values, unseen categories and outliers."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from kmx.analysis.capabilities import OutlierDetector
from kmx.analysis.drift import Drift, find_rescaled_columns, find_shifted_columns, have_shares_shifted
from kmx.analysis.model import Model
from kmx.errors import KmxError
from kmx.numeric.sampling import hash_rows
from kmx.preprocessing.fill import impute_missing
from kmx.readers import FileOptions, read_file
from kmx.readers.arrow_arrays import Mask
from kmx.readers.loaded_file import LoadedFile
from kmx.records import OUTLIER, Dataset, Floats, Ints

# Squares of larger values overflow.
_MAX_PREPROCESSED_MAGNITUDE = 1e150


@dataclass(frozen=True, eq=False)
class Assignment:
    """The labels that `model` predicts for the rows of `file`."""

    model: Model
    file: LoadedFile
    X: Floats
    """The preprocessed rows."""
    labels: Ints

    @cached_property
    def is_unseen(self) -> Mask:
        """A mask of the cells whose category does not occur in the training rows."""
        mask = np.zeros(self.file.dataset.X.shape, bool)
        for j, rows in self.file.unseen.items():
            mask[:, j] = rows
        return mask

    @cached_property
    def is_imputed(self) -> Mask:
        """A mask of the cells that were missing."""
        return np.isnan(self.file.dataset.X) & ~self.is_unseen

    @cached_property
    def is_outlier(self) -> Mask:
        """A mask of the rows that are noise, far outside a feature's training range, or far from their cluster."""
        model, values = self.model, self.file.dataset.X
        minima, maxima = np.array(model.columns.minima), np.array(model.columns.maxima)
        ranges = np.where(maxima > minima, maxima - minima, np.inf)
        mask = (self.labels == OUTLIER) | ((values < minima - ranges) | (values > maxima + ranges)).any(axis=1)
        if isinstance(predictor := model.labeler.predictor, OutlierDetector):
            mask |= predictor.is_unusual(self.X)
        elif model.outlier_boundary:
            mask |= model.outlier_boundary.find_outliers(self.X, self.labels)
        return mask

    @property
    def detects_outliers(self) -> bool:
        return isinstance(self.model.labeler.predictor, OutlierDetector)

    @cached_property
    def confidence(self) -> Floats | None:
        """From 0 to 1; None if the model is older than version 3. It is 0 for outliers, and after a change of unit."""
        if self.model.prototypes is None:
            return None
        if any(shift.factor and not 0.1 < shift.factor < 10 for shift in self.drift.columns):
            return np.zeros(len(self.labels))
        return np.where(self.is_outlier, 0, self.model.prototypes.compute_confidence(self.X, self.labels)).round(3)

    @cached_property
    def drift(self) -> Drift:
        model, X, columns = self.model, self.file.dataset.X, self.model.columns
        sizes = np.bincount(self.labels + 1, minlength=len(model.names) + 1)[1:]
        if (summary := model.summary) is None:
            means = model.imputation_values.get("mean", np.zeros(X.shape[1]))
            shifts = find_rescaled_columns(X, model.formats, means, columns.minima, columns.maxima)
            return Drift(shifts, None, sizes / len(X), have_shares_shifted=False)
        old_sizes, n_old = np.array(summary["sizes"]), summary["n_rows"]
        shifts = find_shifted_columns(X, self.is_unseen, model.formats, summary["distributions"])
        return Drift(shifts, old_sizes / n_old, sizes / len(X), have_shares_shifted(old_sizes, n_old, sizes, len(X)))

    def preprocess_rows(self, values: Floats) -> Floats:
        """Preprocess `values`, which are in the file's units, as the rows of `file` were."""
        return _preprocess_dataset(self.model, replace(self.file.dataset, X=values), self.file.options.missing)

    def build_detail_columns(self) -> dict[str, Any]:
        """Return the per-row columns of `--details`, by the suffix of their name."""
        features = np.array(self.model.columns.features, object)
        flags = np.full(len(self.labels), "", object)
        for row in np.flatnonzero((self.is_imputed | self.is_unseen).any(axis=1)):
            flagged = {"filled": features[self.is_imputed[row]], "unseen": features[self.is_unseen[row]]}
            flags[row] = "; ".join(f"{flag}: {', '.join(names)}" for flag, names in flagged.items() if len(names))
        confidence = {} if self.confidence is None else {"confidence": self.confidence}
        return {"unusual": self.is_outlier, "flags": flags, **confidence}


def assign_rows(model: Model, source: Any, options: FileOptions) -> Assignment:
    """Label the rows of `source`. `options.missing` and `options.decimal` default to those of the training file."""
    missing = options.missing or model.reading["missing"]
    if missing == "median" and missing not in model.imputation_values:
        raise KmxError("The model stores no medians.", "Use --missing mean, or save the model again.")
    options = replace(options, missing=missing, decimal=options.decimal or model.reading["decimal"])
    file = read_file(source, options, model.reading["mixed"], model.columns)
    return assign_file(model, file)


def assign_file(model: Model, file: LoadedFile) -> Assignment:
    """Label the rows of `file`, which has the features of `model`."""
    X = _preprocess_dataset(model, file.dataset, file.options.missing)
    if len(rows := np.flatnonzero(~(abs(X) < _MAX_PREPROCESSED_MAGNITUDE).all(axis=1))):
        location = file.table.format_location(int(np.flatnonzero(file.row_mask)[rows[0]]))
        problem = f"This row exceeds {_MAX_PREPROCESSED_MAGNITUDE:g} after preprocessing, so it cannot be assigned."
        raise KmxError(problem, "Check its units.", location)
    labels = model.labeler.predict_labels(X)
    if len(model.override_hashes):
        hashes = hash_rows(file.dataset.X)
        indices = np.searchsorted(model.override_hashes, hashes).clip(max=len(model.override_hashes) - 1)
        labels = np.where(model.override_hashes[indices] == hashes, model.override_labels[indices], labels)
    return Assignment(model, file, X, labels)


def _preprocess_dataset(model: Model, dataset: Dataset, missing: str | None) -> Floats:
    if missing in model.imputation_values:
        dataset = impute_missing(dataset, model.imputation_values[missing])
    with np.errstate(all="ignore"):
        return np.ascontiguousarray(model.pipeline.transform(dataset).X)
