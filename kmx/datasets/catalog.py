"""The bundled data sets, which are read offline and verified by checksum."""

import bz2
import hashlib
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from kmx.citations import get_citation
from kmx.datasets.description import DatasetDescription
from kmx.errors import KmxError
from kmx.records import Dataset
from kmx.system.bundled import DATA_DIRECTORY


@dataclass(frozen=True)
class CatalogEntry:
    """A bundled data set. In its file, the class is the last column and the features precede it."""

    summary: str
    n_rows: int
    source: str
    uci_id: int | None
    file: str
    sha256: str
    features: str
    """Space-separated feature names."""
    classes: dict[str, str]
    """The class name of each code in the file."""
    header_lines: int = 0
    package: str | None = None
    """The installed package that contains the file, for a data set that kmx may not redistribute."""


def _map_codes_to_themselves(codes: str) -> dict[str, str]:
    return {code: code for code in codes.split()}


BUNDLED_DATASETS = {
    "wine": CatalogEntry(
        summary="Chemistry of wines from three cultivars",
        n_rows=178,
        source="Aeberhard and Forina, Wine, UCI Machine Learning Repository, doi:10.24432/C5PC7J, CC BY 4.0",
        uci_id=109,
        file="wine.csv",
        sha256="10e8a802908b34f86e5da8ce962f3c806694bc98450a18f61851af59f324bede",
        features="alcohol malic_acid ash ash_alcalinity magnesium total_phenols flavanoids "
        "nonflavanoid_phenols proanthocyanins color_intensity hue od280_od315 proline",
        classes={"0": "cultivar 1", "1": "cultivar 2", "2": "cultivar 3"},
        header_lines=1,
    ),
    "glass": CatalogEntry(
        summary="Oxide content of glass fragments",
        n_rows=214,
        source="German, Glass Identification, UCI Machine Learning Repository, doi:10.24432/C5WW2P, CC BY 4.0",
        uci_id=42,
        file="glass.data",
        sha256="dd67373f4baf2807345df02cbfef2093d342e61ad0d82a4fb79af43ef8ce449d",
        features="RI Na Mg Al Si K Ca Ba Fe",
        classes={
            "1": "building float",
            "2": "building non-float",
            "3": "vehicle float",
            "5": "container",
            "6": "tableware",
            "7": "headlamp",
        },
    ),
    "ecoli": CatalogEntry(
        summary="Sequence scores of E. coli proteins",
        n_rows=336,
        source="Nakai, Ecoli, UCI Machine Learning Repository, doi:10.24432/C5388M, CC BY 4.0",
        uci_id=39,
        file="ecoli.data",
        sha256="008bd8fbb1d8b34040c3c8c4e987cac2a7ebf116e008b140cc6441be5261ba1d",
        features="mcg gvh lip chg aac alm1 alm2",
        classes=_map_codes_to_themselves("cp im imS imL imU om omL pp"),
    ),
    "iris": CatalogEntry(
        summary="Flower sizes of three iris species",
        n_rows=150,
        source="Fisher, Iris, UCI Machine Learning Repository, doi:10.24432/C56C76, CC BY 4.0",
        uci_id=53,
        file="iris.csv",
        sha256="f13ffa8fdd56fd8e6c8d16d4081a3fbd3114bcd0aae4256c43205169cd9d1449",
        features="sepal_length sepal_width petal_length petal_width",
        classes={"0": "setosa", "1": "versicolor", "2": "virginica"},
        header_lines=1,
    ),
    "pima": CatalogEntry(
        summary="Diabetes tests of Pima women",
        n_rows=768,
        source="National Institute of Diabetes and Digestive and Kidney Diseases, Pima Indians Diabetes, "
        "read from the faraway package; no known licence",
        uci_id=None,
        file="datasets/pima/pima.csv.bz2",
        sha256="e3ec3cd28d5f1a3f0a51eaefb407558e62e52e6112bac314105685200207d65d",
        features="pregnant glucose diastolic triceps insulin bmi diabetes age",
        classes={"0": "negative", "1": "positive"},
        header_lines=1,
        package="faraway",
    ),
}


def describe_bundled(name: str) -> DatasetDescription:
    entry = BUNDLED_DATASETS[name]
    terms, key = ("CC BY 4.0", f"uci-{name}") if entry.uci_id else ("no known licence", name)
    n_features, class_counts = len(entry.features.split()), (len(entry.classes),)
    return DatasetDescription(name, entry.n_rows, n_features, class_counts, terms, (get_citation(key),), entry.summary)


def load_bundled(name: str) -> Dataset:
    """Load the bundled data set `name`, unscaled and in its original row order."""
    entry = BUNDLED_DATASETS[name]
    lines = _read_verified_text(name, entry).splitlines()[entry.header_lines :]
    rows = [line.replace(",", " ").split() for line in lines if line]
    features = tuple(entry.features.split())
    codes = list(entry.classes)
    return Dataset(
        name,
        np.array([row[-1 - len(features) : -1] for row in rows], dtype=np.float64),
        np.array([codes.index(row[-1]) for row in rows], dtype=np.int64),
        class_names=tuple(entry.classes.values()),
        feature_names=features,
        source=entry.source,
        redistributable=entry.package is None,
    )


def _read_verified_text(name: str, entry: CatalogEntry) -> str:
    remedy = f"Reinstall {'kmx with its dependencies' if entry.package else 'kmx'}."
    directory = DATA_DIRECTORY
    if entry.package:
        # Located without importing the package, which would import pandas.
        spec = find_spec(entry.package)
        if spec is None or spec.origin is None:
            raise KmxError(f"{name} is read from the {entry.package} package, which is missing.", remedy)
        directory = Path(spec.origin).parent
    path = directory / entry.file
    try:
        content = path.read_bytes()
    except OSError as error:
        raise KmxError(f"Cannot read the {name} data: {error.strerror}.", remedy, path=path) from error
    if hashlib.sha256(content).hexdigest() != entry.sha256:
        raise KmxError(f"The {name} data does not match its checksum.", remedy, path=path)
    return (bz2.decompress(content) if path.suffix == ".bz2" else content).decode()
