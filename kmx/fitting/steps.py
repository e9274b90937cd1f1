"""Apply the transformers that precede a method's clusterer."""

from dataclasses import replace
from typing import Any

import numpy as np

from kmx.errors import KmxError
from kmx.fitting.loading import load_step
from kmx.fitting.references import is_builtin_step
from kmx.fitting.seeds import call_with_seeded_instance
from kmx.preprocessing import fit_pipeline
from kmx.records import Dataset, TransformerSpec, get_source_dtype


def apply_transformer(step: TransformerSpec, dataset: Dataset, seed: int) -> Dataset:
    """Fit `step` on `dataset` without its classes, and return the transformed data set."""
    unlabeled = replace(dataset, y=None)

    def fit_transform(model: Any) -> Any:
        if is_builtin_step(step.code):
            return fit_pipeline(unlabeled, steps=[model])[1].X
        if hasattr(model, "fit_transform"):
            return model.fit_transform(unlabeled.X.copy())
        model.fit(unlabeled.X.copy())
        return model.transform(unlabeled.X.copy())

    output = call_with_seeded_instance(load_step(step.code), step.code, step.params, seed, fit_transform)
    remedy = "A step must return a finite 2-D array with one row per input row."
    try:
        X = np.ascontiguousarray(output.toarray() if hasattr(output, "toarray") else output, dtype=float)
    except TypeError, ValueError:
        raise KmxError(f"The step {step.code.use} returned a {type(output).__name__}.", remedy) from None
    if X.ndim != 2 or len(X) != dataset.n_rows or not X.size:
        raise KmxError(f"The step {step.code.use} returned shape {X.shape} for {dataset.n_rows} rows.", remedy)
    if not np.isfinite(X).all():
        raise KmxError(f"The step {step.code.use} returned values that are not finite.", remedy)
    return replace(dataset, X=X, feature_names=(), source_dtype=get_source_dtype(output))
