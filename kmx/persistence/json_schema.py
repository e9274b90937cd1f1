"""The objects that `kmx cluster --json` and `kmx assign --json` print. docs/cluster.md describes each key."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

import numpy as np

type JsonArray[T] = Sequence[T] | np.ndarray


class LabelsJson(TypedDict):
    """The keys that both commands print."""

    source: str
    n_rows: int
    dropped_rows: JsonArray[int]
    features: Sequence[str]
    n_clusters: int
    clusters: list[int]
    sizes: list[int]
    n_outliers: int
    notes: Sequence[str]
    unusual_rows: JsonArray[int]
    labels: JsonArray[int]


class ColumnShiftJson(TypedDict):
    shift: float
    factor: float | None
    description: str


class SharesJson(TypedDict):
    old: JsonArray[float] | None
    new: JsonArray[float]


class DriftJson(TypedDict):
    columns: dict[str, ColumnShiftJson]
    shares: SharesJson
    shares_shifted: bool


class RuleJson(TypedDict):
    cluster: int
    text: str
    n_rows: int
    precision: float


class ReasonJson(TypedDict):
    column: str
    value: str
    typical: str
    next_typical: str
    contribution: float


class ExplanationJson(TypedDict):
    """What `kmx explain --json` prints."""

    row: str
    cluster: int
    name: str | None
    next_cluster: int | None
    confidence: float | None
    unusual: bool
    columns: list[ReasonJson]
    sentences: list[str]


class AssignmentJson(LabelsJson):
    drift: DriftJson
    names: list[str]
    confidence: JsonArray[float] | None
    descriptions: list[str]
    filled_rows: JsonArray[int]
    unseen_rows: JsonArray[int]


class ExcludedColumnJson(TypedDict):
    column: str
    reason: str


class StabilityJson(TypedDict):
    overall: float | None
    clusters: JsonArray[float | None]
    verdict: str


class StatisticJson(TypedDict):
    column: str
    level: str | None
    statistic: str
    overall: float


class TraitJson(StatisticJson):
    words: str
    text: str
    value: float


class BreakdownJson(StatisticJson):
    role: str
    values: JsonArray[float]


class ProfileJson(TypedDict):
    cluster: int
    name: str | None
    size: int
    share: float
    description: str
    stability: float | None
    columns: list[TraitJson]
    other_columns: list[TraitJson]
    typical_rows: JsonArray[int]
    typical_names: list[str]
    keywords: list[str]
    typical_texts: list[str]


class KCandidateJson(TypedDict):
    k: int
    score: float | None
    silhouette: float | None
    sse: float | None
    stability: float | None
    smallest_cluster: int
    chosen: bool


class KCurveJson(TypedDict):
    measure: str
    k: list[float]
    values: list[float]


class SplitJson(TypedDict):
    cluster: int
    parts: JsonArray[int]


class ClusteringJson(LabelsJson):
    label: str | None
    classes: Sequence[str]
    left_out: list[ExcludedColumnJson]
    column_types: dict[str, str]
    scale: str
    preparation: list[str]
    algorithm: str
    parameters: dict[str, Any]
    seed: int
    converged: bool | None
    iterations: int | None
    verdict: str
    structure: str | None
    stability: StabilityJson
    profiles: list[ProfileJson]
    breakdown: list[BreakdownJson]
    explained_by: str | None
    k_table: list[KCandidateJson]
    k_reason: str
    best_division: int | None
    facts: Mapping[str, float]
    k_curve: KCurveJson | None
    centers: JsonArray[list[float]] | None
    exemplars: JsonArray[int] | None
    metrics: dict[str, float | None]
    undefined_metrics: dict[str, str]
    sampled_metrics: dict[str, int]
    advice: list[str]
    confidence: JsonArray[float] | None
    names: list[str]
    splits: list[SplitJson]
    rules: list[RuleJson]
    rules_accuracy: float | None
    rules_labels: JsonArray[int] | None


def to_json_value(value: Any) -> Any:
    """Convert `value` to built-in types, with None for infinity and NaN, which JSON cannot represent."""
    if isinstance(value, np.ndarray | np.generic):
        is_finite = value.dtype.kind in "biu" or (value.dtype.kind == "f" and np.isfinite(value).all())
        return value.tolist() if is_finite else to_json_value(value.tolist())
    if isinstance(value, dict):
        return {key: to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_value(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
