"""The data sets that scikit-learn ships. Its iris and wine are among kmx's bundled sets."""

from typing import NamedTuple

import numpy as np

from kmx.citations import get_citation
from kmx.datasets.description import DatasetDescription
from kmx.records import Dataset


class SklearnEntry(NamedTuple):
    summary: str
    n_rows: int
    n_features: int
    class_counts: tuple[int, ...]
    """Empty for a regression data set, whose target is not loaded."""
    terms: str
    citation_key: str


SKLEARN_DATASETS = {
    "digits": SklearnEntry("8 x 8 images of handwritten digits", 1797, 64, (10,), "CC BY 4.0", "uci-digits"),
    "breast_cancer": SklearnEntry("Cell nuclei of breast masses", 569, 30, (2,), "CC BY 4.0", "uci-wdbc"),
    "diabetes": SklearnEntry("Scaled measurements of diabetes patients", 442, 10, (), "none stated", "efron2004"),
    "linnerud": SklearnEntry("Exercise counts at a fitness club", 20, 3, (), "none stated", "tenenhaus1998"),
}


def describe_sklearn_dataset(name: str) -> DatasetDescription:
    entry = SKLEARN_DATASETS[name]
    citations = (get_citation(entry.citation_key), get_citation("pedregosa2011"))
    return DatasetDescription(
        name, entry.n_rows, entry.n_features, entry.class_counts, entry.terms, citations, entry.summary
    )


def load_sklearn_dataset(name: str) -> Dataset:
    from sklearn import datasets

    entry, bunch = SKLEARN_DATASETS[name], getattr(datasets, f"load_{name}")()
    return Dataset(
        name,
        np.ascontiguousarray(bunch.data, dtype=np.float64),
        bunch.target.astype(np.int64) if entry.class_counts else None,
        class_names=tuple(map(str, bunch.target_names)) if entry.class_counts else (),
        feature_names=tuple(map(str, bunch.feature_names)),
        source=f"{get_citation(entry.citation_key).format_text()}, as shipped with scikit-learn",
    )
