"""Data sets with a fixed name: kmx's bundled sets, scikit-learn's and those of the benchmark suite."""

import re
from collections.abc import Iterable

from kmx.datasets.catalog import BUNDLED_DATASETS, describe_bundled, load_bundled
from kmx.datasets.description import DatasetDescription
from kmx.datasets.sklearn_sets import SKLEARN_DATASETS, describe_sklearn_dataset, load_sklearn_dataset
from kmx.datasets.suite import COLLECTIONS, describe_suite_dataset, load_suite_dataset, read_suite_index
from kmx.errors import KmxError, suggest_name
from kmx.records import Dataset

# `uci/NAME` is a collection of the suite, so only a number after `uci/` refers to the repository.
_REPOSITORY_REFERENCE = re.compile(r"(openml(?=[:/])|uci(?=:|/\d+$))[:/]\s*(.+)", re.IGNORECASE)


def list_dataset_names() -> list[str]:
    return [*BUNDLED_DATASETS, *SKLEARN_DATASETS, *read_suite_index()]


def find_dataset_name(text: str) -> str | None:
    """Return the canonical name for `text`, ignoring case and the difference between hyphens and underscores."""
    name = text.strip().lower().replace("-", "_")
    if (bare_name := name.removeprefix("sklearn/")) in (*SKLEARN_DATASETS, "iris", "wine"):
        return bare_name
    return name if name in BUNDLED_DATASETS or name in read_suite_index() else None


def resolve_dataset_name(text: str) -> str:
    """Return the canonical name for `text`, or raise KmxError with the closest names."""
    if name := find_dataset_name(text):
        return name
    if text.lower() in COLLECTIONS:
        remedy = f"For that collection, write {{suite: {text.lower()}}}."
    elif matches := [name for name in read_suite_index() if name.endswith(f"/{text.lower().rpartition('/')[2]}")]:
        remedy = f"Did you mean '{matches[0]}'?"
    else:
        suggestion = suggest_name(text, list_dataset_names())
        remedy = suggestion if suggestion.startswith("Did") else "`kmx data list` shows every name."
    remedy += " Other data comes from 'file', 'files', 'loader', 'uci' or 'openml'."
    raise KmxError(f"There is no data set named '{text}'.", remedy)


def select_suite_names(texts: Iterable[str]) -> list[str]:
    """Return the canonical names of those `texts` that name a data set of the suite."""
    return [name for name in map(find_dataset_name, texts) if name in read_suite_index()]


def parse_repository_reference(text: str) -> tuple[str, str] | None:
    """Return the repository and the name or id in `text`, such as `uci:545` or `openml/iris`, if it has that form."""
    match = _REPOSITORY_REFERENCE.fullmatch(text.strip())
    return (match[1].lower(), match[2]) if match else None


def describe_repository_dataset(
    repository: str, name_or_id: str | int, version: int | None = None
) -> DatasetDescription:
    """Describe a data set of `repository`, `uci` or `openml`, downloading it unless it is cached."""
    from kmx.datasets import openml, uci

    return uci.describe_uci(name_or_id) if repository == "uci" else openml.describe_openml(name_or_id, version)


def describe_named_dataset(text: str) -> DatasetDescription:
    if (name := resolve_dataset_name(text)) in BUNDLED_DATASETS:
        return describe_bundled(name)
    return describe_sklearn_dataset(name) if name in SKLEARN_DATASETS else describe_suite_dataset(name)


def load_named_dataset(text: str, labeling: int | None = None) -> Dataset:
    """Load the data set called `text`. `labeling` is the index of the only reference labeling to load."""
    if (name := resolve_dataset_name(text)) in read_suite_index():
        return load_suite_dataset(name, labeling)
    if labeling:
        raise KmxError(f"'labeling' must be 0 for {name}; got {labeling}.", "Remove it.")
    return load_bundled(name) if name in BUNDLED_DATASETS else load_sklearn_dataset(name)
