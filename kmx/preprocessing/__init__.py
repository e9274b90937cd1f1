"""Transformers that preprocess the features, one per module.

A module's name is its step name in configs. `TRANSFORMER` is its class: a dataclass whose fields are the
parameters. `persistence.model_schema` lists the fitted attributes that a model saves.
"""

import pkgutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib import import_module
from typing import Any, Literal, Self

import numpy as np

from kmx.errors import KmxError, suggest_name
from kmx.persistence.model_schema import TRANSFORMER_SCHEMAS, TransformerDocument
from kmx.persistence.state import dump_state, restore_state
from kmx.preprocessing._base import Transformer
from kmx.preprocessing._representation import select_representation
from kmx.preprocessing.auto import AutoScaler
from kmx.preprocessing.weight import ColumnWeight, find_encoded_columns
from kmx.records import Dataset, Floats

ScaleMethod = Literal["none", "zscore", "minmax", "robust", "log", "auto"]


def list_transformer_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]


def get_transformer_class(name: str) -> Any:
    if name not in list_transformer_names():
        raise KmxError(f"There is no step '{name}'.", suggest_name(name, list_transformer_names()))
    return import_module(f"{__name__}.{name}").TRANSFORMER


@dataclass(frozen=True)
class Pipeline:
    """A sequence of fitted transformers."""

    transformers: Sequence[Transformer] = ()

    def transform(self, dataset: Dataset) -> Dataset:
        for transformer in self.transformers:
            dataset = transformer.transform(dataset)
        return dataset

    def inverse_transform(self, X: Floats) -> Floats | None:
        """Return `X` in the original units, or None if a transformer is not invertible."""
        for transformer in reversed(self.transformers):
            if (original := transformer.inverse_transform(X)) is None:
                return None
            X = original
        return X

    @property
    def descriptions(self) -> list[str]:
        """One sentence for each transformer that changed the data."""
        return [sentence for transformer in self.transformers if (sentence := transformer.describe_fit())]

    def to_documents(self) -> list[TransformerDocument]:
        names = [type(transformer).__module__.rpartition(".")[2] for transformer in self.transformers]
        return [
            {"step": name, "params": asdict(transformer), "fitted": dump_state(transformer, TRANSFORMER_SCHEMAS[name])}
            for name, transformer in zip(names, self.transformers, strict=True)
        ]

    @classmethod
    def from_documents(cls, documents: Sequence[TransformerDocument]) -> Self:
        transformers = [get_transformer_class(document["step"])(**document["params"]) for document in documents]
        for transformer, document in zip(transformers, documents, strict=True):
            restore_state(transformer, TRANSFORMER_SCHEMAS[document["step"]], document["fitted"])
        return cls(transformers)


def fit_pipeline(
    dataset: Dataset,
    scale: ScaleMethod = "none",
    missing: str | None = None,
    steps: Sequence[Transformer] = (),
    weights: Sequence[tuple[str, Sequence[int], float]] = (),
) -> tuple[Pipeline, Dataset]:
    """Fit angle encoding, imputation, scaling, one-hot encoding and `steps`; return the pipeline and its output.

    `missing="nearest"` imputes from similar rows, as `scale="auto"` does unless `missing` is "mean" or "median".
    `scale="auto"` also selects the representation of images, series and counts. `weights` has the name, the feature
    indices and the factor of each column to multiply between the encoding and `steps`.
    """
    transformers: list[Transformer] = []
    if has_angles := any(column_type.period for column_type in dataset.column_types.values()):
        transformers.append(get_transformer_class("coordinates")())
    if missing in ("mean", "median"):
        transformers.append(get_transformer_class("fill")(missing))
    elif missing == "nearest" or scale == "auto":
        transformers.append(get_transformer_class("impute")())
    elif has_angles:
        # A missing angle in a new row can be imputed only after it is encoded.
        transformers.append(get_transformer_class("fill")("mean"))
    if scale != "none":
        transformers.append(get_transformer_class(scale)())
    if dataset.categories and scale != "auto":
        transformers.append(get_transformer_class("encode")())
    weight_steps = {ColumnWeight(name, factor): features for name, features, factor in weights}
    transformers += [*weight_steps, *steps]
    if transformers and dataset.pairwise:
        raise KmxError("A similarity matrix has no features to preprocess.", "Remove the scaling and the steps.")
    source = dataset
    for i, transformer in enumerate(transformers):
        if scale == "auto" and isinstance(transformer, AutoScaler):
            # Any other representation mixes the columns, after which none could be weighted.
            emphasized = [j for _, features, factor in weights if factor > 1 for j in features]
            transformer = transformers[i] = AutoScaler(emphasized) if weights else select_representation(dataset)
        if isinstance(transformer, ColumnWeight) and transformer in weight_steps:
            columns = find_encoded_columns(source, weight_steps[transformer], transformers[:i])
            transformer.fit_columns(columns, dataset.X.shape[1])
        else:
            transformer.fit(dataset)
        dataset = transformer.transform(dataset)
    if transformers and not np.isfinite(dataset.X).all():
        raise KmxError("Preprocessing overflowed: the values are too large.", "Convert the columns to larger units.")
    return Pipeline(transformers), dataset
