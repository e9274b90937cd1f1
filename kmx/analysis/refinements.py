"""The options `--split`, `--name` and `--weight`: parsing, and their resolution against a file and its clusters."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kmx.errors import KmxError, suggest_name
from kmx.formatting.escaping import escape_control_characters
from kmx.formatting.phrases import format_count, quote_text
from kmx.readers.loaded_file import LoadedFile
from kmx.readers.table import normalize_name
from kmx.records import Ints

_MAX_WEIGHT = 1e6


@dataclass(frozen=True)
class Refinements:
    splits: tuple[tuple[int, int | None], ...] = ()
    """In order: each cluster to split, and its number of parts if the user gave one."""
    names: tuple[tuple[int, str], ...] = ()
    weights: tuple[tuple[str, float], ...] = ()
    """Each column's name or position, and its factor."""

    def resolve_weights(self, file: LoadedFile) -> list[tuple[str, list[int], float]]:
        """Return the name, the feature indices and the factor of each weighted column of `file`."""
        resolved = [(*_find_features(file, key), factor) for key, factor in self.weights]
        indices = [j for _, features, _ in resolved for j in features]
        if len(set(indices)) < len(indices):
            raise KmxError("--weight is given twice for one column.", "Give each column one factor.")
        if len(indices) == len(file.roles.features) > 0 and not any(factor for _, _, factor in resolved):
            raise KmxError("--weight sets every feature to 0.", "Give at least one a positive factor.")
        return [(name, features, factor) for name, features, factor in resolved if factor != 1]

    def validate_names(self, n_clusters: int) -> None:
        for cluster, _ in self.names:
            validate_cluster("--name", cluster, n_clusters)


def parse_refinements(split: Any = None, name: Any = None, weight: Any = None) -> Refinements:
    """Validate the options. Each is a mapping, a `KEY=VALUE` string or a list of them; `split` needs no value."""
    splits = [(_parse_cluster("--split", key), _parse_part_count(value)) for key, value in _iterate_pairs(split)]
    names = [(_parse_cluster("--name", key), _parse_name(key, value)) for key, value in _iterate_pairs(name)]
    if len(dict(names)) < len(names):
        raise KmxError("--name is given twice for one cluster.", "Give each cluster one name.")
    weights = [(str(key), _parse_factor(key, value)) for key, value in _iterate_pairs(weight, is_key_text=True)]
    return Refinements(tuple(splits), tuple(names), tuple(weights))


def build_name_column(labels: Ints, names: Sequence[str]) -> dict[str, Any]:
    """Return the column `name` for rows with `labels`; nothing if all `names` are empty."""
    if not any(names):
        return {}
    # Noise is -1, and so takes the last entry.
    titles = [*(name or f"cluster {cluster}" for cluster, name in enumerate(names)), "noise"]
    return {"name": np.array(titles, object)[labels]}


def validate_cluster(option: str, cluster: int, n_clusters: int) -> None:
    if cluster >= n_clusters:
        problem = f"{option} {cluster} names no cluster: the result has {format_count(n_clusters, 'cluster')}."
        raise KmxError(problem, f"Give a number from 0 to {n_clusters - 1}." if n_clusters else f"Remove {option}.")


def _iterate_pairs(option: Any, *, is_key_text: bool = False) -> Iterator[tuple[Any, Any]]:
    """Yield each key of `option` with its value, or None. With `is_key_text`, the key may contain `=`."""
    if hasattr(option, "items"):
        yield from option.items()
    elif option is not None:
        for item in option if isinstance(option, Iterable) and not isinstance(option, str) else [option]:
            text = str(item)
            key, _, value = text.rpartition("=") if is_key_text else text.partition("=")
            yield (key.strip(), value) if "=" in text else (text.strip(), None)


def _parse_cluster(option: str, key: Any) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", str(key)):
        problem = f"{option} expects a cluster number from 0; got {quote_text(str(key))}."
        raise KmxError(problem, f"Write, for example, {option} {'0=Students' if option == '--name' else 0}.")
    return int(key)


def _parse_part_count(value: Any) -> int | None:
    if value is not None and not (re.fullmatch(r"[0-9]{1,9}", str(value).strip()) and int(value) >= 2):
        raise KmxError(f"--split CLUSTER=PARTS expects 2 or more parts; got {quote_text(str(value))}.")
    return None if value is None else int(value)


def _parse_name(key: Any, value: Any) -> str:
    if value is None or not (name := " ".join(str(value).split())):
        raise KmxError(f"--name has no text for cluster {key}.", f"Write, for example, --name {key}=Students.")
    return escape_control_characters(name.encode(errors="replace").decode())


def _parse_factor(key: Any, value: Any) -> float:
    try:
        factor = float(value)
    except TypeError, ValueError:
        factor = math.nan
    if not 0 <= factor <= _MAX_WEIGHT:
        received = quote_text(str(key) if value is None else f"{key}={value}")
        problem = f"--weight expects COLUMN=FACTOR with a factor from 0 to {_MAX_WEIGHT:,.0f}; got {received}."
        raise KmxError(problem, "Write, for example, --weight income=2.5.")
    return factor


def _find_features(file: LoadedFile, key: str) -> tuple[str, list[int]]:
    """Return the name of the column `key` and the indices of its features; a column of vectors has several."""
    names = file.dataset.feature_names
    if key in names and names.count(key) == 1:
        return key, [names.index(key)]
    component = re.compile(rf"{re.escape(normalize_name(key))}\[\d+\]")
    if indices := [j for j, name in enumerate(names) if component.fullmatch(normalize_name(name))]:
        return key, indices
    column = file.table.get_column(key)
    if column not in file.roles.features:
        problem = f"--weight names {column.title}, which is not a feature."
        raise KmxError(problem, f"Add it with --features, or weight another. {suggest_name(None, names)}")
    return column.name, [file.roles.features.index(column)]
